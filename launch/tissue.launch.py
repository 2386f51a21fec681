"""Two arms and four soft organs, with a simulated D405, in a ROS domain of their own."""

from launch import LaunchDescription

from keyhole_ros.launching import description


def generate_launch_description() -> LaunchDescription:
    return description("tissue.yaml", simulation=True, layout="tissue")
