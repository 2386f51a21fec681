"""A short visit to a running graph, for the command line."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rclpy
from crtk_msgs.msg import StringStamped
from keyhole_msgs.msg import GuardStatus
from rclpy.exceptions import InvalidTopicNameException
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Joy

from keyhole.errors import InputError
from keyhole.loop import topics
from keyhole_ros import messages
from keyhole_ros.runtime import RELIABLE

DISCOVERY_S, WATCH_S = 8.0, 1.0


@contextmanager
def joystick(domain: int | None) -> Iterator[Callable[[list[float], list[int]], None]]:
    """A function that publishes axes and buttons on `joy`."""
    rclpy.init(args=[], domain_id=domain, signal_handler_options=SignalHandlerOptions.NO)
    try:
        publisher = rclpy.create_node("keyhole_keys").create_publisher(Joy, "joy", RELIABLE)
        yield lambda axes, buttons: publisher.publish(messages.joy(axes, buttons))
    finally:
        rclpy.try_shutdown()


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
