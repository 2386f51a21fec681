"""FR3 or Panda arms, through their own network interface."""

from keyhole_ros.launching import description
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return description("franka.yaml", simulation=False)
