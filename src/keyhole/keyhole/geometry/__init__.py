"""Poses, meshes, label volumes and the distances to them."""
