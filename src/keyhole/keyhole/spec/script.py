"""A script: tip targets over time, joined by straight lines."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from keyhole.errors import InputError, unknown
from keyhole.spec.table import Row, read_rows

SETTLE_S = 1.0  # a run goes on this long after the last row, for the tip to arrive
MAX_DURATION_S = 86_400.0
MAX_COORDINATE_M = 20.0
MAX_ANGLE_RAD = 2 * math.pi + 1e-3
COLUMNS = ("x", "y", "z", "roll", "jaw")


def read_point(row: Row) -> list[float]:
    point = [row.number("x"), row.number("y"), row.number("z")]
    if max(map(abs, point)) > MAX_COORDINATE_M:
        raise row.error(f"{point} is over {MAX_COORDINATE_M:g} m away; x, y and z are in metres")
    return point


@dataclass(frozen=True)
class Script:
    """For each arm, rows of `t, x, y, z, roll, jaw` in order of time, with NaN for a roll or jaw not given."""

    waypoints: dict[str, NDArray[np.float64]]

    @classmethod
    def load(cls, path: Path, arms: Sequence[str]) -> "Script":
        by_lower_case = {name.lower(): name for name in arms}
        rows: dict[str, array[float]] = {}
        for row in read_rows(path, ("t", "arm", "x", "y", "z"), ("roll", "jaw")):
            arm = by_lower_case.get(row.cells.get("arm", "").lower())
            if arm is None:
                raise row.error(unknown("arm", row.cells.get("arm", ""), arms))
            t_s, tip = row.number("t"), read_point(row)
            if not 0 <= t_s <= MAX_DURATION_S:
                raise row.error(f"t must be from 0 to {MAX_DURATION_S:g} seconds, got {t_s:g}")
            roll, jaw = row.number("roll", empty=math.nan), row.number("jaw", empty=math.nan)
            if abs(roll) > MAX_ANGLE_RAD or abs(jaw) > MAX_ANGLE_RAD:
                raise row.error("roll and jaw are in radians, within ±2π")
            earlier = rows.setdefault(arm, array("d"))
            if earlier and t_s < earlier[-6]:
                raise row.error(f"t goes back from {earlier[-6]:g} to {t_s:g} for the arm {arm}")
            earlier.extend((t_s, *tip, roll, jaw))
        if not rows:
            raise InputError(f"{path}: the script has no rows under its headings")
        return cls({arm: np.array(values).reshape(-1, 6) for arm, values in rows.items()})

    @property
    def duration_s(self) -> float:
        return max(float(rows[-1, 0]) for rows in self.waypoints.values()) if self.waypoints else 0.0

    def starting_at(self, tips: dict[str, NDArray[np.float64]]) -> "Script":
        """The same script, in which an arm whose first row is after t = 0 goes there from its tip."""
        return Script({
            arm: np.vstack([[0.0, *tips[arm], math.nan, math.nan], rows]) if rows[0, 0] > 0 else rows
            for arm, rows in self.waypoints.items()
        })  # fmt: skip

    @cached_property
    def _knots(self) -> dict[str, dict[int, NDArray[np.float64]]]:
        """The times and values at which each column is given. A node samples them a hundred times a second."""
        return {
            arm: {
                k: np.ascontiguousarray(rows[given][:, [0, k + 1]].T)
                for k, given in enumerate(~np.isnan(rows[:, 1:].T))
                if given.any()
            }
            for arm, rows in self.waypoints.items()
        }

    def sample(self, arm: str, t_s: NDArray[np.float64]) -> NDArray[np.float64]:
        """`x, y, z, roll, jaw` at each time, shape (n, 5). A column that is never given is NaN."""
        samples = np.full((len(t_s), len(COLUMNS)), math.nan)
        for column, knots in self._knots.get(arm, {}).items():
            samples[:, column] = np.interp(t_s, *knots)
        return samples
