"""FR3 or Panda arms, through their own network interface."""

from launch import LaunchDescription

from keyhole_ros.launching import description


def generate_launch_description() -> LaunchDescription:
    return description("franka.yaml", "enable")
