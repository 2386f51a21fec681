"""dVRK PSMs and MTMs, through a running dvrk_system."""

from launch import LaunchDescription

from keyhole_ros.launching import description


def generate_launch_description() -> LaunchDescription:
    return description("dvrk.yaml", "enable", "rehearse")
