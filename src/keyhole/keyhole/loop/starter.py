"""Runs a node graph as processes, where `ros2 launch` is not installed."""

import contextlib
import ctypes
import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

from keyhole.errors import InputError
from keyhole.loop.graph import Node

GRACE_S = 15.0
_PR_SET_PDEATHSIG = 1
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def require_ros() -> None:
    missing = [name for name in ("rclpy", "keyhole_msgs", "keyhole_ros") if importlib.util.find_spec(name) is None]
    if missing:
        raise InputError(
            f"this needs ROS 2, and {', '.join(missing)} cannot be imported. Use ./run in a checkout, or source "
            "a workspace built with colcon. `keyhole run` works without ROS"
        )


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def start(node: Node, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    arguments = [word for key, value in node.parameters.items() for word in ("-p", f"{key}:={json.dumps(value, ensure_ascii=False)}")]
    command = [sys.executable, "-m", f"keyhole_ros.nodes.{node.executable}", "--ros-args", *arguments]
    # Idle BLAS threads spin for a while, on cores that the control loop needs.
    environment = environment | {"OPENBLAS_NUM_THREADS": "1"}
    # In a session of its own a node gets no Ctrl-C but the one that this process passes on.
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=2, start_new_session=True, preexec_fn=_end_with_parent
    )


def run_graph(nodes: Sequence[Node], environment: dict[str, str]) -> list[str]:
    """Run until a node ends or a signal comes, then stop the rest. Returns what went wrong."""
    signals: list[int] = []

    def note(number: int, _: Any) -> None:
        signals.append(number)

    handlers = {number: signal.signal(number, note) for number in _SIGNALS}
    processes: dict[str, subprocess.Popen[bytes]] = {}
    try:
        for node in nodes:
            processes[node.parameters.get("name", node.executable)] = start(node, environment)
        while not signals and all(process.poll() is None for process in processes.values()):
            time.sleep(0.02)
        ended = {name: process.returncode for name, process in processes.items() if process.poll() is not None}
    finally:
        killed = stop(list(processes.values()))
        for number, handler in handlers.items():
            signal.signal(number, handler)
    problems = [
        f"the {name} node " + (f"died of {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}")
        for name, process in processes.items()
        if (code := process.returncode) and (name in ended or code > 0 or process in killed)
    ]
    if "script" in processes and ended.get("script") is None and not problems:
        problems.append("the run was stopped before its script ended")
    return problems


def stop(processes: Sequence[subprocess.Popen[bytes]]) -> list[subprocess.Popen[bytes]]:
    """Ask every node to end, which brings the arms to rest first. Returns those that had to be killed."""
    for process in processes:
        process.send_signal(signal.SIGINT)
    deadline_s, killed = time.monotonic() + GRACE_S, []
    for process in processes:
        try:
            process.wait(max(0.0, deadline_s - time.monotonic()))
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            killed.append(process)
    return killed
