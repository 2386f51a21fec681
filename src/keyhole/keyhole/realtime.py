"""What a process that keeps a deadline asks of Linux, and a way to do something once in each period."""

import contextlib
import ctypes
import math
import os
import signal
from pathlib import Path

ROBOT_PRIORITY, DRIVER_PRIORITY, CONTROL_PRIORITY = 60, 45, 40
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_MCL_CURRENT, _MCL_ONFAULT = 1, 4


class Every:
    """True once in each period of whatever clock it is given."""

    def __init__(self, period_s: float) -> None:
        self._period_s, self._next_s = period_s, -math.inf

    def __call__(self, now_s: float) -> bool:
        if now_s < self._next_s - 1e-9:
            return False
        self._next_s = max(self._next_s, now_s - self._period_s / 2) + self._period_s
        return True


def set_priority(priority: int) -> None:
    """Above 0 is real time for every thread, with memory locked, where the user may. Below 0 is niceness."""
    if priority < 0:
        os.nice(-priority)
    for thread in Path("/proc/self/task").iterdir() if priority > 0 else ():
        with contextlib.suppress(PermissionError, ProcessLookupError):
            os.sched_setscheduler(int(thread.name), os.SCHED_FIFO, os.sched_param(priority))
    if priority > 0:
        ctypes.CDLL(None).mlockall(_MCL_CURRENT | _MCL_ONFAULT)  # fails harmlessly under a low `memlock` limit


def set_name(name: str) -> None:
    """As `ps` and `top` show it."""
    ctypes.CDLL(None).prctl(_PR_SET_NAME, f"kh_{name}".encode())


def end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
