"""dVRK PSMs and MTMs, through a running dvrk_system."""

from keyhole_ros.launching import description
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return description("dvrk.yaml", simulation=False)
