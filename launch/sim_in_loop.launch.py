"""Real and simulated parts in one cell, on the wall clock."""

from keyhole_ros.launching import description
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return description("sim_in_loop.yaml", simulation=False)
