"""A simulated catheter and C-arm, in a ROS domain of their own."""

from launch import LaunchDescription

from keyhole_ros.catheter_launching import description


def generate_launch_description() -> LaunchDescription:
    return description()
