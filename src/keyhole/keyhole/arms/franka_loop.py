"""The 1 kHz loop of a Franka, in a process without ROS: one of DDS's locks can be held for several cycles.

The driver's node starts it and talks to it through a socket pair, on which the loop never waits. When the node
ends, however it does, the loop runs the last command's checked stop and ends too.
"""

import contextlib
import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from keyhole import realtime
from keyhole.arms.franka import Franka
from keyhole.errors import InputError
from keyhole.robots.arm import Arm
from keyhole.robots.stopping import StopPlan

MAX_MESSAGE_BYTES = 65536


class Reading(NamedTuple):
    """All of the loop's state, so that a lost one costs nothing."""

    monotonic_ns: int
    q: list[float]
    dq: list[float]
    enabled: bool
    moving: bool
    fault: str | None
    success_rate: float | None
    backlog_s: float


class Link:
    """One end of the pair. Only the node and its own child hold them, so pickles are safe.

    Plans and readings go as plain lists, which pickle much faster than arrays and named tuples.
    """

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self.end, self.closed = end, False

    def send(self, message: object) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            self.end.send(pickle.dumps(message))

    def send_plan(self, plan: StopPlan) -> None:
        self.send((plan.q.tolist(), plan.v.tolist(), plan.bend.tolist(), plan.speed, plan.drop))

    def receive(self) -> Iterator[Any]:
        while not self.closed:
            try:
                data = self.end.recv(MAX_MESSAGE_BYTES)
            except BlockingIOError:
                return
            except ConnectionResetError:  # the other end left something unread, and its last words are still to come
                continue
            self.closed = not data
            if data:
                yield pickle.loads(data)


def start(arm: Arm, period_s: float) -> Link:
    """The link takes a `StopPlan` or a state command. It gives `Reading`s' fields, and a text if the loop must end."""
    mine, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        link, fd = Link(mine), theirs.fileno()
        link.send((arm.name, arm.spec, period_s))
        command = [sys.executable, "-P", "-c", f"from {__name__} import main; main({fd})"]
        subprocess.Popen(command, pass_fds=[fd], start_new_session=True)
    return link


class Loop:
    def __init__(self, link: Link, arm: Arm, period_s: float) -> None:
        self._link, self._franka = link, Franka(arm, period_s, self._exchange)
        self._enabled, self._state_due = False, realtime.Every(max(period_s, 0.002))

    def _exchange(self, state: Any) -> None:
        franka, now_ns = self._franka, time.monotonic_ns()
        for message in self._link.receive():
            if isinstance(message, tuple):
                if self._enabled:
                    franka.push(StopPlan._make((*np.array(message[:3]), *message[3:])))
                continue
            franka.recovering |= message == "enable" and bool(franka.fault or not self._enabled)
            self._enabled = message == "enable" or (self._enabled and message != "disable")
        if self._state_due(now_ns * 1e-9):
            enabled = self._enabled and not franka.recovering
            more = franka.moving, franka.fault, franka.success_rate, franka.backlog_s
            self._link.send((now_ns, state.q, state.dq, enabled, *more))

    def run(self) -> None:
        while not self._link.closed:  # a motion ends inside `spin`, and only at rest
            self._franka.spin()


def main(fd: int) -> None:
    for number in realtime.STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    link = Link(socket.socket(fileno=fd))
    name, spec, period_s = pickle.loads(link.end.recv(MAX_MESSAGE_BYTES))
    realtime.set_name(f"{name}_loop")
    try:
        loop = Loop(link, Arm(name, 0, spec), period_s)
        gc.freeze()
        realtime.set_priority(realtime.ROBOT_PRIORITY)
        loop.run()
    except InputError as error:
        link.send(str(error))
    except Exception as error:  # the network, whose exception each binding names differently
        link.send(f"the connection was lost: {error}")
    os._exit(0)  # Ruckig's bindings would list every frozen object as a leak
