"""The catheter: an inextensible Cosserat rod that is fed through a sheath, with a steerable tip."""

import copy
import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from keyhole.endovascular.centreline import arc_lengths, resampled
from keyhole.endovascular.lumen import Lumen
from keyhole.endovascular.rod_contact import FAR_M
from keyhole.endovascular.rod_records import CONTACT, ROD, SEGMENT
from keyhole.endovascular.rod_stepping import advance
from keyhole.geometry.poses import Floats, pose, quaternion, z_along
from keyhole.spec.catheter import CatheterSpec

TIME_STEP_S = 1 / 120
MAX_BEND_RAD = 1.5
DENSITY_KG_PER_M3 = 1100.0
DRAG_N_S_PER_M2 = 0.03  # of a slender body in blood
EXACTNESS = 0.9  # all of Newton's matrix would turn singular just as the rod starts to buckle
_NO_WALL = Lumen(np.zeros((1, 1, 1), np.float32), np.zeros(3))


class Rod:
    """A rod laid along the first `length_m` of `path`, shape (n, 3), in the lumen's frame. It has no self-contact.

    The sheath's mouth is at the path's start, and points along it. Without a lumen the rod is free.
    """

    def __init__(
        self, spec: CatheterSpec, lumen: Lumen | None, path: Floats, length_m: float = 0.0, roll_rad: float = 0.0
    ) -> None:
        self._lumen = lumen or _NO_WALL
        self._tip_segments = math.ceil(spec.tip_length / spec.segment - 1e-9)
        self._segment_m = spec.tip_length / self._tip_segments
        count = math.ceil(spec.length / self._segment_m - 1e-9) + 1
        self._rods, self._segments = np.zeros(1, ROD), np.zeros(count, SEGMENT)
        self._contacts = np.zeros((count, 2), CONTACT)
        self._contacts["gap"] = FAR_M
        self._rod = self._rods[0]
        self.rotation_rad = self.bend_rad = 0.0
        settings = {
            "last_first": count - self._tip_segments - 1,
            "segment": self._segment_m,
            "mass": DENSITY_KG_PER_M3 * math.pi * spec.radius**2,
            "drag": DRAG_N_S_PER_M2,
            "wall": spec.wall_stiffness if lumen else 0.0,
            "exactness": EXACTNESS,
        }
        settings |= {key: getattr(spec, key) for key in ("radius", "bending", "torsion", "friction", "max_push")}
        for key, value in settings.items():
            self._rod[key] = value
        self._lay(path - self._lumen.origin, length_m, roll_rad)
        self._advance(0.0, 0.0, 0.0, TIME_STEP_S, 0)

    def _lay(self, path: Floats, length_m: float, roll_rad: float) -> None:
        segments, step_m = self._segments, self._segment_m
        used = min(max(math.ceil(length_m / step_m - 1e-9), self._tip_segments + 1), len(segments) - 1)
        first = self._rod["first"] = len(segments) - used
        segments["length"][first:] = step_m
        segments["length"][first] = np.clip(length_m - (used - 1) * step_m, 1e-6, step_m)
        aims = resampled(path, arc_lengths(path), np.cumsum(segments["length"][first:]))
        frame = (z_along(path[1] - path[0]) @ pose(rpy=(0, 0, roll_rad)))[:3, :3]
        point, turn = path[0], np.array(quaternion(frame))
        segments["end"][first - 1], segments["turn"][first - 1] = point, turn
        for i, aim in enumerate(aims, first):
            frame = frame @ z_along((aim - point) @ frame)[:3, :3]  # the least turn, so that it starts untwisted
            point, unsigned = point + frame[:, 2] * segments["length"][i], np.array(quaternion(frame))
            turn = unsigned * math.copysign(1, unsigned @ turn)
            segments["end"][i], segments["turn"][i] = point, turn

    def copy(self) -> Self:
        other = copy.copy(self)
        # As bytes: NumPy copies records field by field.
        other._rods, other._segments, other._contacts = (
            array.view(np.uint8).copy().view(array.dtype) for array in (self._rods, self._segments, self._contacts)
        )
        other._rod = other._rods[0]
        return other

    def _advance(self, feed_m: float, spin_rad: float, bend_rad: float, dt_s: float, steps: int) -> float:
        return advance(
            self._rods, self._segments, self._contacts, self._lumen.grid, feed_m, spin_rad, bend_rad, dt_s, steps
        )

    def drive(self, feed_m_per_s: float, spin_rad_per_s: float, bend_rad_per_s: float, steps: int = 1) -> float:
        """Advance by `steps` of TIME_STEP_S. Returns the length fed, which is less where the drive slips."""
        duration_s = steps * TIME_STEP_S
        bend_rad = min(max(self.bend_rad + bend_rad_per_s * duration_s, -MAX_BEND_RAD), MAX_BEND_RAD)
        each = (feed_m_per_s * TIME_STEP_S, spin_rad_per_s * TIME_STEP_S, (bend_rad - self.bend_rad) / steps)
        self.rotation_rad, self.bend_rad = self.rotation_rad + spin_rad_per_s * duration_s, bend_rad
        return self._advance(*each, TIME_STEP_S, steps)

    def settle(self, steps: int, tip_force_n: ArrayLike = (0, 0, 0), tip_moment_n_m: ArrayLike = (0, 0, 0)) -> None:
        """Come to rest, in long time steps, under loads on the tip whose directions are fixed in space."""
        self._rod["tip_force"], self._rod["tip_moment"] = tip_force_n, tip_moment_n_m
        # A moment that is fixed in space has no energy, so Newton's symmetric matrix does not describe it.
        self._rod["exactness"] = 0.0 if np.any(tip_moment_n_m) else EXACTNESS
        self._advance(0.0, 0.0, 0.0, 100.0, steps)
        self._segments["moved"] = 0.0

    @property
    def nodes(self) -> Floats:
        """From the sheath to the tip, shape (n, 3)."""
        return self._segments["end"][self._rod["first"] - 1 :] + self._lumen.origin

    @property
    def frames(self) -> Floats:
        """The quaternion of the sheath and of each segment, shape (n, 4). The tip bends towards x."""
        return self._segments["turn"][self._rod["first"] - 1 :]

    @property
    def tip_segments(self) -> int:
        return self._tip_segments

    @property
    def inserted_m(self) -> float:
        first = self._rod["first"]
        return float(self._segments["length"][first] + (len(self._segments) - first - 1) * self._segment_m)

    @property
    def penetration_m(self) -> float:
        """How far the rod presses the wall in, at the deepest."""
        return abs(float(self._rod["penetration"]))

    @property
    def wall_force_n(self) -> float:
        """The greatest force between the wall and one segment."""
        return float(self._rod["wall_force"])

    @property
    def push_n(self) -> float:
        """The force that the drive feels along the sheath."""
        return float(self._rod["push"])
