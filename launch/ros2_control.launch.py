"""Arms under ros2_control: mock, simulated in MuJoCo, or real."""

from launch import LaunchDescription

from keyhole_ros.launching import description


def generate_launch_description() -> LaunchDescription:
    return description("ros2_control.yaml", "enable", "hardware")
