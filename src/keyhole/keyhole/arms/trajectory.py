"""The guard's commands as a stream of trajectories, each of which ends in the checked stop."""

from collections import deque
from typing import NamedTuple

import numpy as np

from keyhole.geometry.poses import Floats
from keyhole.robots.stopping import StopPlan

LEAD_NS = 45_000_000  # each command is played this long after its stamp
TRANSIT_NS = 8_000_000  # allowed for a message to reach the trajectory controller
KNOT_S = 0.01
TAIL_KNOTS = 8
TORN_RAD = 1e-4


def is_torn(step: Floats, velocity: Floats) -> bool:
    """Whether a joint state mixes two instants: no one span of time explains its step from the last one."""
    span_s = step @ velocity / (velocity @ velocity + 1e-12)
    return bool(np.abs(step - span_s * velocity).max() > TORN_RAD)


class Trajectory(NamedTuple):
    start_ns: int
    t_s: Floats
    q: Floats
    v: Floats


class TrajectoryStream:
    """Successive trajectories share their knots and times, so the arm never notices that one replaces another.

    If one would come too late, the arm has begun the last one's stop: `starved` is set, and no more are made.
    """

    def __init__(self, period_s: float) -> None:
        self._period_s, self._stride = period_s, max(1, round(KNOT_S / period_s))
        self._knots: deque[tuple[int, Floats, Floats]] = deque()
        self._count, self._previous, self._stop_begins_ns = 0, np.empty(0), 0
        self._moving = self.starved = False

    def push(self, command: StopPlan, stamp_ns: int, now_ns: int) -> Trajectory | None:
        if now_ns + TRANSIT_NS > self._stop_begins_ns:
            self.starved |= self._moving
            self._knots.clear()
            self._count, self._previous = 0, command.q
        previous, self._previous, self._count = self._previous, command.q, self._count + 1
        if self.starved or (self._count - 1) % self._stride:
            return None
        dt, play_ns = self._period_s, stamp_ns + LEAD_NS
        path = np.vstack([previous, command.positions(dt)])
        speeds = np.vstack([(path[2:] - path[:-2]) / (2 * dt), 0 * previous])  # exactly zero at the end
        self._knots.append((play_ns, command.q, speeds[0]))
        while len(self._knots) > 1 and self._knots[1][0] < now_ns - TRANSIT_NS:
            self._knots.popleft()
        tail = np.unique(np.linspace(0, len(speeds) - 1, TAIL_KNOTS + 1).round().astype(int))[1:]
        times_ns, q, v = zip(*self._knots, strict=True)
        t_s = np.concatenate([np.subtract(times_ns, times_ns[0]) * 1e-9, (play_ns - times_ns[0]) * 1e-9 + tail * dt])
        self._stop_begins_ns, self._moving = play_ns, bool(np.abs(path[-1] - command.q).max() > 1e-6)
        return Trajectory(times_ns[0], t_s, np.vstack([*q, path[tail + 1]]), np.vstack([*v, speeds[tail]]))
