"""A simulated cell, in a ROS domain of its own."""

from keyhole_ros.launching import description
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return description("sim.yaml", simulation=True)
