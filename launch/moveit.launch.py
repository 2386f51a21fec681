"""As ros2_control.launch.py, and MoveIt brings each arm to its port first."""

from launch import LaunchDescription

from keyhole_ros.launching import description


def generate_launch_description() -> LaunchDescription:
    return description("moveit.yaml", "enable", "hardware", approach=True)
