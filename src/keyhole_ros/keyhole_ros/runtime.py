"""What every node shares: parameters, signals, and a wait loop that is fast enough for 1 kHz."""

import gc
import inspect
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions

from keyhole.errors import InputError
from keyhole.realtime import STOP_SIGNALS, Every, set_priority
from keyhole_ros import messages

RELIABLE = QoSProfile(depth=10)
DEEP = QoSProfile(depth=200)
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
KEPT = QoSProfile(depth=200, durability=DurabilityPolicy.TRANSIENT_LOCAL)  # for a recorder that connects late
NEWEST = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
ANY = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)  # as a subscription, matches every publisher
SERVICES_S = 0.05
LINGER_S, MAX_LINGER_S = 0.5, 10.0
_EPOCH_NS = time.time_ns() - time.monotonic_ns()
MAX_BURST = 2000  # messages taken from one topic at a time, so that a flood cannot starve the rest


def wall_ns(monotonic_ns: int | None = None) -> int:
    """The wall clock, without its steps: now, or at that reading of the monotonic one."""
    return (monotonic_ns or time.monotonic_ns()) + _EPOCH_NS


class Process(Node):
    """A node that is a whole process. `run` returns when `stopping` is set and it has ended in good order."""

    stopping = False  # set by SIGINT and SIGTERM

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._listeners: list[tuple[Any, Callable[..., None], bool, int]] = []
        self._wait_set: Any = None
        self._others, self._handles = SingleThreadedExecutor(), list[Any]()
        self._services_due = Every(SERVICES_S)
        self._told_s = self._busy_s = time.monotonic()
        self._others.add_node(self)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", RELIABLE)
        self.cell_path = Path(self.parameter("cell", "", "The cell file."))

    def parameter(self, name: str, default: Any, description: str) -> Any:
        descriptor = ParameterDescriptor(description=description, read_only=True)
        return self.declare_parameter(name, default, descriptor).value

    def listen(
        self,
        kind: Any,
        topic: str,
        callback: Callable[..., None],
        qos: QoSProfile = ANY,
        info: bool = False,
        raw: bool = False,
    ) -> Any:
        """Subscribe. With `info` the callback also gets rclpy's dictionary about the message."""
        handler: Any = (
            (lambda message, about: callback(message, about)) if info else (lambda message: callback(message))
        )
        subscription = self.create_subscription(kind, topic, handler, qos, raw=raw)
        self._listeners.append((subscription, callback, info, min(qos.depth, MAX_BURST)))
        self._wait_set = None
        return subscription

    def forget(self, subscription: Any) -> None:
        self._listeners = [entry for entry in self._listeners if entry[0] is not subscription]
        self._wait_set = None
        self.destroy_subscription(subscription)

    def wait(self, timeout_s: float) -> None:
        """Handle the messages that come within `timeout_s`, in the order in which their topics were listed.

        rclpy's executor builds a wait set and a task for every message, which takes several times as long.
        """
        if self._wait_set is None:
            self._handles = [service.handle for service in self.services]
            self._wait_set = rclpy_implementation.WaitSet(
                len(self._listeners), 0, 0, 0, len(self._handles), 0, self.context.handle
            )
        self._wait_set.clear_entities()
        for subscription, *_ in self._listeners:
            self._wait_set.add_subscription(subscription.handle)
        # Services, parameters among them, are rare: they are looked at now and then, and left to the executor.
        serving = self._services_due(time.monotonic())
        for handle in self._handles if serving else ():
            self._wait_set.add_service(handle)
        self._wait_set.wait(max(0, int(timeout_s * 1e9)))
        ready = self._wait_set.get_ready_entities("subscription")
        for subscription, callback, info, burst in self._listeners if ready else ():
            for _ in range(burst if subscription.handle.pointer in ready else 0):
                if (taken := subscription.handle.take_message(subscription.msg_type, subscription.raw)) is None:
                    break
                callback(*taken) if info else callback(taken[0])
        for _ in self._wait_set.get_ready_entities("service") if serving else ():
            self.spin_others()

    def spin_others(self) -> None:
        """One turn of rclpy's executor, for services and for what a library has subscribed to."""
        self._others.spin_once(timeout_sec=0)

    def diagnose(self, time_ns: int, entries: list[tuple[str, bytes, str, dict[str, object]]]) -> None:
        self._diagnostics.publish(messages.diagnostics(time_ns, entries))

    def second_publisher(self, topics: list[str]) -> str | None:
        """Says which of the topics has more than one publisher, if any has."""
        for topic in topics:
            if self.count_publishers(self.resolve_topic_name(topic)) > 1:
                return f"a second node publishes {self.resolve_topic_name(topic)}"
        return None

    def done(self, busy: bool, linger_s: float = LINGER_S) -> bool:
        """Whether a node that serves an arm may end: it was told to, and has been idle for a while since."""
        now_s = time.monotonic()
        if not self.stopping:
            self._told_s = self._busy_s = now_s
        self._busy_s = now_s if busy else self._busy_s
        return now_s - self._busy_s > linger_s or now_s - self._told_s > MAX_LINGER_S

    def run(self) -> int:
        """Returns the exit status."""
        raise NotImplementedError


def main(kind: Callable[[], Process], priority: int = 0) -> None:
    def stop(*_: Any) -> None:
        Process.stopping = True

    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    set_priority(min(priority, 0))
    if priority > 0:
        # Publishing through shared memory waits for a lock of each subscriber's, however low its priority.
        os.environ.setdefault("FASTDDS_BUILTIN_TRANSPORTS", "UDPv4")
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = kind()
        if priority > 0:
            inspect.stack()  # rclpy's logger does this, and its first 100 ms must not come with a fault
        gc.freeze()  # or a full collection of everything imported would stall the loop for 100 ms
        set_priority(max(priority, 0))  # only now, or loading would stall a graph that is already running
        status = node.run()
        node.destroy_node()
    except (InputError, OSError) as error:
        print(f"keyhole: {error}", file=sys.stderr)
        status = 2
    finally:
        rclpy.try_shutdown()
    sys.exit(status)
