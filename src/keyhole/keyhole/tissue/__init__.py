"""Soft bodies: meshing, the two solvers, contact, grasp and cut."""
