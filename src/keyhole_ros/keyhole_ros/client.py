"""A short visit to a running graph, for the command line."""

import time

import rclpy
from crtk_msgs.msg import StringStamped
from keyhole_msgs.msg import GuardStatus
from rclpy.exceptions import InvalidTopicNameException

from keyhole.errors import InputError
from keyhole.loop import topics
from keyhole_ros import messages
from keyhole_ros.runtime import RELIABLE

DISCOVERY_S, WATCH_S = 8.0, 1.0


def ask(arm: str, command: str | None, domain: int | None) -> list[GuardStatus]:
    """Send a state command, if there is one, and return the arm's statuses of the next moment."""
    rclpy.init(args=[], domain_id=domain)
    try:
        node, statuses = rclpy.create_node("keyhole_cli"), list[GuardStatus]()
        node.create_subscription(GuardStatus, f"{arm}/{topics.STATUS}", statuses.append, RELIABLE)
        publisher = node.create_publisher(StringStamped, f"{arm}/{topics.GUARDED_COMMAND}", RELIABLE)
        deadline_s = time.monotonic() + DISCOVERY_S
        while not (statuses and publisher.get_subscription_count()):
            if time.monotonic() > deadline_s:
                raise InputError(f"no guard of an arm {arm!r} answers in ROS domain {node.context.get_domain_id()}")
            rclpy.spin_once(node, timeout_sec=0.05)
        if command is not None:
            publisher.publish(messages.state_command(time.time_ns(), command))
        deadline_s = time.monotonic() + (WATCH_S if command else WATCH_S / 4)
        while time.monotonic() < deadline_s:
            rclpy.spin_once(node, timeout_sec=0.05)
        return statuses
    except InvalidTopicNameException:
        raise InputError(f"{arm!r} is not an arm's name") from None
    finally:
        rclpy.try_shutdown()
