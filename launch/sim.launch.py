"""A simulated cell, in a ROS domain of its own."""

from launch import LaunchDescription

from keyhole_ros.launching import description


def generate_launch_description() -> LaunchDescription:
    return description("sim.yaml", simulation=True)
