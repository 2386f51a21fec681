"""Environments, datasets, training and screening."""
