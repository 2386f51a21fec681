"""The guard's commands, which arrive with jitter, as a smooth path on an arm's own clock."""

import math
from collections import deque

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keyhole.geometry.poses import Floats
from keyhole.robots.stopping import StopPlan

LEAD_S = 0.024  # of commands are kept in hand: the controller may be this late
MAX_CLOCK_SKEW = 0.04
SKEW_GAIN_PER_S, SKEW_LAG_S = 2.0, 0.2
SILENCE_S = 0.1
SMOOTHING_S = 0.022


class Follower:
    """A cubic B-spline through a moving average of the commands, whose derivatives are averages of their differences.

    It stays within their limits, and within some micrometres of their path. If the commands run out while
    the arm moves, it runs the last one's stop, sets `starved`, and takes no more.
    """

    def __init__(self, first: StopPlan, period_s: float) -> None:
        self._period_s, self._lead = period_s, 4 + math.ceil(LEAD_S / period_s)
        self._points, self._last = deque([first.q] * self._lead), first
        self._phase, self._spare, self._silent_s = 0.0, 0.0, 0.0
        self._recent = deque([first.q] * math.ceil(SMOOTHING_S / period_s), maxlen=math.ceil(SMOOTHING_S / period_s))
        self.starved = False

    def push(self, command: StopPlan) -> None:
        if not self.starved:
            self._append(command.q)
            self._last, self._silent_s = command, 0.0

    def _append(self, q: Floats) -> None:
        self._recent.append(q)
        self._points.append(q + (np.array(self._recent) - q).sum(axis=0) / len(self._recent))

    @property
    def at_rest(self) -> bool:
        return all(point is self._points[0] or (point == self._points[0]).all() for point in self._points)

    @property
    def finished(self) -> bool:
        return self._silent_s > SILENCE_S and self.at_rest

    @property
    def backlog_s(self) -> float:
        """How much more it has in hand than it needs."""
        return (len(self._points) - self._lead) * self._period_s

    def advance(self, dt: float) -> Floats:
        """Position, velocity and acceleration, shape (3, joints), `dt` further on."""
        points = self._points
        self._silent_s += dt
        # The two clocks differ a little, so the path is played a little faster or slower to keep the lead.
        self._spare += min(1.0, dt / SKEW_LAG_S) * (self.backlog_s - self._spare)
        rate = 1.0 + max(-MAX_CLOCK_SKEW, min(SKEW_GAIN_PER_S * self._spare, MAX_CLOCK_SKEW))
        self._phase += rate * dt / self._period_s
        while self._phase >= 1:
            self._phase -= 1
            points.popleft()
            if len(points) < 4:
                self._run_out()
        if (
            abs(len(points) - self._lead) > 2
            and (points[0] == points[3]).all()
            and (points[0] == points[4 % len(points)]).all()
        ):
            # At rest, time can be added or skipped for nothing.
            points.appendleft(points[0]) if len(points) < self._lead else points.popleft()
        t, u, per_s = self._phase, 1 - self._phase, rate / self._period_s
        weights = [
            [u**3 / 6, 2 / 3 - t * t + t**3 / 2, 2 / 3 - u * u + u**3 / 2, t**3 / 6],
            [w * per_s for w in (-u * u / 2, t * (1.5 * t - 2), u * (2 - 1.5 * u), t * t / 2)],
            [w * per_s * per_s for w in (u, 3 * t - 2, 3 * u - 2, t)],
        ]
        origin = points[0]
        state = np.array(weights) @ (np.array([origin, points[1], points[2], points[3]]) - origin)
        state[0] += origin
        return state

    def _run_out(self) -> None:
        stop = self._last.positions(self._period_s)[1:]
        self.starved |= bool(np.abs(stop[-1] - self._last.q).max() > 1e-6)
        # A long stop is queued in one go, so its average is taken for all of it at once.
        size = len(self._recent)
        rows = np.vstack([*self._recent, stop, *[stop[-1]] * size]) - stop[-1]
        self._points.extend(stop[-1] + sliding_window_view(rows[1:], size, axis=0).mean(axis=-1))
        self._recent.extend([stop[-1]] * size)
        self._last = StopPlan(self._points[-1], 0 * stop[-1], 0 * stop[-1], 0.0, 1.0)
