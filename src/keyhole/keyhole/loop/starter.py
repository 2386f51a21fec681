"""Runs a node graph as processes, where `ros2 launch` is not installed.

The nodes are forked, so they start with the libraries, compiled code and anatomy that are loaded here.
"""

import importlib.util
import json
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Sequence
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

from keyhole.errors import InputError
from keyhole.realtime import STOP_SIGNALS, end_with_parent, set_name

if TYPE_CHECKING:
    from keyhole.loop.graph import Node

GRACE_S = 15.0


def require_ros() -> None:
    missing = [name for name in ("rclpy", "keyhole_msgs", "keyhole_ros") if importlib.util.find_spec(name) is None]
    if missing:
        raise InputError(
            f"this needs ROS 2, and {', '.join(missing)} cannot be imported. Use ./run in a checkout, or source "
            "a workspace built with colcon. `keyhole run` works without ROS"
        )


def _become(node: "Node", environment: dict[str, str]) -> None:
    os.setsid()  # so that a node gets no Ctrl-C but the one that the starter passes on
    end_with_parent()
    set_name(node.name)
    os.dup2(2, 1)  # standard output is for the command's result
    os.environ.clear()
    os.environ.update(environment)
    values = [f"{key}:={json.dumps(value, ensure_ascii=False)}" for key, value in node.parameters.items()]
    sys.argv = [
        node.executable,
        "--ros-args",
        "-r",
        f"__node:={node.name}",
        *(word for v in values for word in ("-p", v)),
    ]
    importlib.import_module(f"keyhole_ros.nodes.{node.executable}").main()


def _start(node: "Node", environment: dict[str, str]) -> BaseProcess:
    process = multiprocessing.get_context("fork").Process(target=_become, args=(node, environment), name=node.name)
    # A node inherits blocked signals, and unblocks them when it has handlers of its own.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    return process


def run_graph(nodes: Sequence["Node"], environment: dict[str, str]) -> list[str]:
    """Run until a node ends for good or a signal comes, then stop the rest. Returns what went wrong."""
    signals: list[int] = []

    def note(number: int, _: Any) -> None:
        signals.append(number)

    importlib.import_module("keyhole_ros.runtime")
    handlers = {number: signal.signal(number, note) for number in STOP_SIGNALS}
    processes: dict[str, BaseProcess] = {}
    started_s: dict[str, float] = {}
    ended: list[str] = []
    try:
        while not (signals or ended):
            for node in nodes:
                if node.name in processes:
                    if (status := processes[node.name].exitcode) is None:
                        continue
                    if not node.restarts(status, time.monotonic() - started_s[node.name]):
                        ended.append(node.name)
                        continue
                    print(f"keyhole: the {node.name} node ended; starting it again", file=sys.stderr, flush=True)
                processes[node.name], started_s[node.name] = _start(node, environment), time.monotonic()
            time.sleep(0.05)
    finally:
        _stop(list(processes.values()))
        for number, handler in handlers.items():
            signal.signal(number, handler)
    problems = [
        f"the {name} node " + (f"died of {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}")
        for name, process in processes.items()
        if (code := process.exitcode)
    ]
    if "script" in processes and "script" not in ended and not problems:
        problems.append("the run was stopped before its script ended")
    return problems


def _stop(processes: Sequence[BaseProcess]) -> None:
    """Ask every node to end, which brings the arms to rest first, and kill any that does not."""
    for process in processes:
        process.terminate()
    deadline_s = time.monotonic() + GRACE_S
    for process in processes:
        process.join(max(0.0, deadline_s - time.monotonic()))
        process.kill()
        process.join()
