"""Kinematic chains and limits, read from URDF."""
