"""A command together with the checked stop that follows it."""

import math
from typing import NamedTuple

import numpy as np

from keyhole.geometry.poses import Floats


class StopPlan(NamedTuple):
    """The path is q + v s + bend s (s + dt) / 2. Each step s grows by `speed` dt, and `speed` falls by `drop`."""

    q: Floats
    v: Floats
    bend: Floats
    speed: float
    drop: float

    def part(self, joints: slice) -> "StopPlan":
        return StopPlan(self.q[joints], self.v[joints], self.bend[joints], self.speed, self.drop)

    def positions(self, dt: float) -> Floats:
        """The command, then one row for each step of the stop. The last two rows are the same."""
        speeds = np.maximum(self.speed - self.drop * np.arange(math.ceil(self.speed / self.drop) + 1), 0)
        s = dt * np.concatenate([[0], np.cumsum(speeds)])[:, None]
        return self.q + s * (self.v + 0.5 * self.bend * (s + dt))
