"""The arguments of a step: checked, and written into the guard's records."""

import math
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keyhole.errors import InputError
from keyhole.geometry.poses import Floats, pose, pose_from_quaternion
from keyhole.guard import records
from keyhole.guard.layout import Layout

PerArm = Sequence[Any] | Floats | None


class Request(NamedTuple):
    tips: list[Floats | None]
    orientations: list[Floats | None]
    rolls: list[Floats | None]
    jaws: list[Floats | None]
    clutch: list[Floats | None]


def numbers(name: str, value: Any, shape: tuple[int, ...]) -> Floats:
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name}: expected numbers of shape {shape}, got {reprlib.repr(value)}") from None
    if array.shape != shape:
        raise InputError(f"{name}: expected the shape {shape}, got {array.shape}")
    return array


class Requests:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._arms, self._none = layout, layout.arms, [None] * len(layout.arms)
        arms, self._tips = layout.core["arms"], layout.core["tips"]
        self._turn, self._orientation, self._jaw = arms["turn"], arms["orientation"], arms["jaw"]
        self._clutch, self._turn_tracked = arms["clutch"], arms["turn_tracked"]
        self._zero_roll: list[Floats] = []
        self.lingering = False  # whether the records hold more than a plain step would clear

    def set_zero_roll(self, q: Floats, keep: bool) -> None:
        if not keep:
            parts = self._layout.cell.split(q)
            self._zero_roll = [arm.robot.tip_pose(part) for arm, part in zip(self._arms, parts, strict=True)]

    def _per_arm(self, name: str, values: Any, shape: tuple[int, ...]) -> list[Any]:
        if values is None:
            return self._none
        count = len(self._arms)
        if isinstance(values, list | tuple) and len(values) == count:
            return [None if value is None else numbers(name, value, shape) for value in values]
        # One arm's value may stand alone.
        alone = count == 1 and np.ndim(values) == len(shape)
        return list(numbers(name, [values] if alone else values, (count, *shape)))

    def parse(self, tips: Any, orientations: PerArm, rolls: PerArm, jaws: PerArm, clutch: Any) -> Request:
        request = Request(
            self._per_arm("tips", tips, (3,)),
            self._per_arm("orientations", orientations, (4,)),
            self._per_arm("rolls", rolls, ()),
            self._per_arm("jaws", jaws, ()),
            [clutch] * len(self._arms) if isinstance(clutch, bool | np.bool_) else self._per_arm("clutch", clutch, ()),
        )
        if any(a is not None and b is not None for a, b in zip(request.orientations, request.rolls, strict=True)):
            raise InputError("give an arm an orientation or a roll, not both")
        return request

    def apply(self, request: Request) -> tuple[int, int | None]:
        """Returns a bit for each arm with a target, and an arm whose orientation or jaw is not finite."""
        given, bad_arm, self.lingering = 0, None, False
        for a, (tip, quaternion, roll, jaw, clutch) in enumerate(zip(*request, strict=True)):
            turn, asked = records.NO_TURN, None
            if quaternion is not None:
                turn, asked = records.FULL_TURN, pose_from_quaternion((0, 0, 0), quaternion.tolist())
            elif roll is not None:
                angle = float(roll) if math.isfinite(roll) else math.nan
                turn, asked = records.ROLL_ONLY, self._zero_roll[a] @ pose(rpy=(0, 0, angle))
            if not (math.isfinite(0 if asked is None else asked.sum()) and math.isfinite(0 if jaw is None else jaw)):
                bad_arm = a
                continue
            if tip is not None:
                given, self._tips[a] = given | 1 << a, tip
            if tip is not None or asked is not None:
                self._turn_tracked[a] &= self._turn[a] == turn
                self._turn[a] = turn
            if asked is not None:
                self._orientation[a] = asked[:3, :3].T
            if jaw is not None:
                self._jaw[a] = jaw
            self._clutch[a] = bool(clutch)
            self.lingering |= bool(clutch) or self._turn[a] != records.NO_TURN
        self.lingering |= bad_arm is not None
        return given, bad_arm

    def rejected(self, request: Request) -> Floats | None:
        """A rigid tool's direction follows from its tip and port. This is the swing from there to the one asked."""
        if request.orientations is self._none:
            return None
        swings = np.zeros((len(self._arms), 3))
        for a, (arm, quaternion) in enumerate(zip(self._arms, request.orientations, strict=True)):
            if quaternion is None or arm.port is None or arm.robot.wristed or not self._turn[a]:
                continue
            (x, y, z), (u, v, w) = self._layout.core["arms"]["target"][a] - arm.port.xyz, self._orientation[a, 2]
            axis = np.array([y * w - z * v, z * u - x * w, x * v - y * u])
            angle = math.atan2(sine := math.hypot(*axis), x * u + y * v + z * w)
            swings[a] = angle * (axis / sine if sine > 1e-12 else self._orientation[a, 0])
        return swings
