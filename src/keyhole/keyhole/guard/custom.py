"""Fixtures written in Python: checked along each stop, and turned into contacts for the next QP."""

import math

import numpy as np

from keyhole.compiled import Record
from keyhole.fixtures.rules import Barrier, Custom, Shaft
from keyhole.guard.layout import Layout, view
from keyhole.guard.records import MAX_CONTACTS, TOLERANCE_M
from keyhole.guard.survey import STANDOFF_M


class CustomWall:
    def __init__(self, layout: Layout, rule: Custom) -> None:
        self._core, self._rule = layout.core, rule
        self._arm: Record = view(layout.core["arms"], rule.arm)
        self._sweep = layout.core["bodies"]["sweep"][int(self._arm["shaft"])]
        self._radius_m = layout.arms[rule.arm].robot.shaft.capsule.radius
        self.floor_m = -math.inf  # rises to zero, so that a start inside can leave and never go deeper

    def _barriers(self, s: float) -> tuple[Shaft, list[Barrier]]:
        base, end = self._sweep[:2] + s * self._sweep[2:4] + s * s * self._sweep[4:]
        shaft = Shaft(base, end, self._radius_m)
        barriers = list(self._rule.barriers(shaft))
        if not all(np.isfinite([barrier.gap_m, *barrier.point, *barrier.normal]).all() for barrier in barriers):
            raise ValueError("a barrier is not finite")
        return shaft, barriers

    def _least_m(self) -> float:
        """The least gap at the middle and end of the stop that was last planned."""
        end_s = float(self._core["next_brake"]["end_s"])
        return min((barrier.gap_m for s in (0, end_s / 2, end_s) for barrier in self._barriers(s)[1]), default=0.0)

    def admits_candidate(self) -> bool:
        return self._least_m() >= self.floor_m - TOLERANCE_M

    def add_contacts(self) -> None:
        core, sweep = self._core, self._sweep
        if self.floor_m < 0:
            self.floor_m = max(self.floor_m, min(0.0, self._least_m()))
        horizon_s = float(core["horizon_s"])
        for s in (0.0, horizon_s):
            shaft, barriers = self._barriers(s)
            axis = shaft.end - shaft.base
            for gap_m, point, normal in barriers[: MAX_CONTACTS - int(core["contact_count"])]:
                u = float(np.clip((point - shaft.base) @ axis / (axis @ axis), 0, 1))
                slope = float(np.asarray(normal) @ (sweep[2] + u * (sweep[3] - sweep[2])))
                if s > 0 and slope >= 0:
                    continue
                gap_m -= s * slope + self.floor_m
                gap_m = min(0.0, gap_m + STANDOFF_M) if gap_m < 0 else max(0.0, gap_m - float(self._arm["pad"]))
                core["contacts"][int(core["contact_count"])] = (
                    self._arm["shaft"],
                    u,
                    -1,
                    0,
                    normal,
                    gap_m / horizon_s,
                    False,
                )
                core["contact_count"] += 1
