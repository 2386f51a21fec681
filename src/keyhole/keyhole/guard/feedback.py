"""What an operator is told and feels near a wall."""

import math
from dataclasses import dataclass

import numpy as np

from keyhole.geometry.poses import Floats
from keyhole.guard import records
from keyhole.guard.layout import Layout, allowance_m
from keyhole.guard.proximity import measure_pairs


@dataclass(frozen=True)
class Feedback:
    """One arm, at its last command. Without anatomy, `nearest` is empty and the clearance infinite."""

    nearest: str  # the structure that is least far outside its margin
    clearance_m: float  # from its surface to the instrument's
    margin_m: float
    point: Floats  # on the instrument's axis, where it is nearest
    normal: Floats  # from the structure to that point
    warning: float  # 0 at `warning_distance` outside any wall's margin, 1 at it
    force_n: Floats  # in world
    port_error_m: float  # this and the next are from the measured joints
    tracking_error_m: float


class Sensor:
    def __init__(self, layout: Layout) -> None:
        self._layout, pairs, arm_of = layout, layout.pairs, layout.core["bodies"]["arm"]
        self._is_anatomy = np.array([name in layout.cell.anatomy for name in layout.pair_names], bool)
        self._arm = arm_of[pairs["body"]]
        self._other_arm = np.where(pairs["kind"] == records.BODY, arm_of[pairs["other"]], -1)
        # A cone is felt at the hand only through the arm, and an arm's own links not at all.
        self._felt = (pairs["kind"] != records.CONE) & (self._arm != self._other_arm)

    def read(self) -> list[Feedback]:
        layout, settings = self._layout, self._layout.cell.spec.feedback
        pairs, arms = layout.pairs, layout.core["arms"]
        near = pairs["bound"] - pairs["margin"] < settings.warning_distance
        chosen = np.flatnonzero(pairs["active"] & (self._is_anatomy | (self._felt & near)))
        gaps, points, normals = np.empty(len(chosen)), np.empty((len(chosen), 3)), np.empty((len(chosen), 3))
        measure_pairs(layout.address, chosen, gaps, points, normals)
        places = list(zip(chosen.tolist(), gaps.tolist(), points, normals, strict=True))
        readings = []
        for arm in layout.arms:
            a, state = arm.index, arms[arm.index]
            wish = state["target"] - state["tip"] if state["state"] == records.FOLLOWING else None
            nearest = ("", math.inf, np.zeros(3), np.zeros(3))
            warning, pushes = 0.0, dict[str, tuple[float, Floats]]()
            for p, gap_m, point, normal in places:
                if a not in (self._arm[p], self._other_arm[p]):
                    continue
                name, normal = layout.pair_names[p], normal if self._arm[p] == a else -normal
                if self._is_anatomy[p] and gap_m < nearest[1]:
                    nearest = (name, gap_m, point, normal)
                closeness = min(1.0, 1.0 - (gap_m - state["pad"]) / settings.warning_distance)
                warning = max(warning, closeness)
                # The instrument never enters the wall, so the spring is on how far the target is in it.
                if wish is not None and closeness > 0:
                    depth_m = closeness * (-float(normal @ wish) - max(gap_m, 0.0))
                    if depth_m > pushes.get(name, (0.0,))[0]:
                        pushes[name] = (depth_m, normal)
            force = settings.stiffness * sum((depth_m * normal for depth_m, normal in pushes.values()), np.zeros(3))
            force *= min(1.0, settings.max_force / (math.hypot(*force) + 1e-12))
            name, gap_m, point, normal = nearest
            margin_m = layout.cell.anatomy[name].spec.margin if name else 0.0
            errors_m = float(state["measured_port_error"]), float(state["tracking_error"])
            clearance_m = gap_m + margin_m + allowance_m(arm)
            readings.append(Feedback(name, clearance_m, margin_m, point, normal, float(warning), force, *errors_m))
        return readings
