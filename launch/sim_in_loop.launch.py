"""Real and simulated parts in one cell, on the wall clock."""

from launch import LaunchDescription

from keyhole_ros.launching import description


def generate_launch_description() -> LaunchDescription:
    return description("sim_in_loop.yaml", "enable", "rehearse")
