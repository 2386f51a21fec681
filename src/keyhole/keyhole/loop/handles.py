"""Operators' devices, as targets: a dragged handle, a gamepad and a tracker."""

import math
from collections.abc import Sequence

import numpy as np

from keyhole.geometry.poses import Floats, pose
from keyhole.spec.cell_file import HandheldSpec

SETTLED_S, STILL_M = 1.0, 0.0003
STALE_S = 0.2
DEAD_ZONE = 0.08
SCALES = (0.1, 0.25, 0.5, 1.0)
JAW_RAD_PER_S = 1.0
# The joy package's order for an Xbox pad.
A, B, X, Y, DEAD_MAN, NEXT_SCALE, STOP, ENABLE = range(8)
LEFT_X, LEFT_Y, _, RIGHT_X, RIGHT_Y = range(5)


class Handle:
    """A target that someone drags. After they let go it lasts until the tip is still, or until they leave."""

    def __init__(self) -> None:
        self.target: Floats | None = None
        self.holder: object = None
        self.jaw: float | None = None
        self._released, self._still_s, self._seen = True, math.inf, np.zeros(4)

    def drag(self, target: Floats, holder: object, released: bool) -> None:
        if np.isfinite(target).all() and (self._released or holder == self.holder):
            self.target, self.holder, self._released, self._still_s = target, holder, released, math.inf

    def set_jaw(self, opening_rad: float) -> None:
        self.jaw, self._still_s = opening_rad, math.inf

    def drop(self) -> None:
        self.target, self.jaw, self._released = None, None, True

    def watch(self, tip: Floats, jaw: float, now_s: float) -> None:
        seen = np.append(tip, 0.01 * jaw)
        if self._still_s == math.inf or np.linalg.norm(seen - self._seen) > STILL_M:
            self._seen, self._still_s = seen, now_s
        if self._released and now_s - self._still_s > SETTLED_S:
            self.drop()


class Handheld:
    """Nothing moves unless the dead-man button is held, and its messages keep coming."""

    def __init__(self, spec: HandheldSpec, arm_count: int) -> None:
        self._spec, self._arm_count, self._to_world = spec, arm_count, pose(rpy=spec.rpy)[:3, :3]
        self.arm, self.scale = 0, spec.scale
        self._axes, self._buttons, self._joy_s = np.zeros(8), [False] * 8, -math.inf
        self._tracked: tuple[float, Floats] | None = None
        self._offset: Floats | None = None
        self._jaw: float | None = None

    def on_joy(self, axes: Sequence[float], buttons: Sequence[int], now_s: float) -> str | None:
        """Returns the state command that a button asks for, if any."""
        before, self._buttons = self._buttons, [bool(b) for b in (*buttons, *[0] * 8)][:8]
        self._axes, self._joy_s = np.clip(np.nan_to_num([*axes, *[0.0] * 8][:8], posinf=0, neginf=0), -1, 1), now_s
        pressed = [now and not was for now, was in zip(self._buttons, before, strict=True)]
        if pressed[NEXT_SCALE] or pressed[Y]:
            self.release()
        if pressed[NEXT_SCALE]:
            self.scale = next((scale for scale in SCALES if scale > self.scale), SCALES[0])
        if pressed[Y] and not self._buttons[DEAD_MAN]:
            self.arm = (self.arm + 1) % self._arm_count
        return "disable" if pressed[STOP] else "enable" if pressed[ENABLE] else "take_over" if pressed[X] else None

    def on_tracker(self, placed: Floats, now_s: float) -> None:
        jumped = self._tracked is not None and np.linalg.norm((placed - self._tracked[1])[:3, 3]) > 0.1
        self._offset = None if jumped else self._offset  # a tracker that finds itself again is not a hand that moved
        self._tracked = (now_s, placed) if np.isfinite(placed).all() else None

    def release(self) -> None:
        self._offset = self._jaw = None

    def held(self, now_s: float) -> bool:
        if not (held := self._buttons[DEAD_MAN] and now_s - self._joy_s < STALE_S):
            self.release()
        return held

    def target(self, tip: Floats, now_s: float) -> Floats | None:
        """The tracker's pose for the tip, relative to where both were when the button went down."""
        if self._tracked is None or now_s - self._tracked[0] > STALE_S:
            self._offset = None
            return None
        rotation, position = (
            self._to_world @ self._tracked[1][:3, :3],
            self.scale * self._to_world @ self._tracked[1][:3, 3],
        )
        if self._offset is None:
            self._offset = pose(tip[:3, 3] - position)
            self._offset[:3, :3] = rotation.T @ tip[:3, :3]
        target = pose(position + self._offset[:3, 3])
        target[:3, :3] = rotation @ self._offset[:3, :3]
        return target

    def twist(self, tip: Floats, tip_speed_m_per_s: float) -> Floats:
        sticks = np.sign(self._axes) * np.maximum(np.abs(self._axes) - DEAD_ZONE, 0) / (1 - DEAD_ZONE)
        linear = self._to_world @ [-sticks[LEFT_X], sticks[LEFT_Y], sticks[RIGHT_Y]]
        return self.scale * np.concatenate([tip_speed_m_per_s * linear, -2 * sticks[RIGHT_X] * tip[:3, 2]])

    def jaw(self, measured: float, dt: float) -> float | None:
        if change := JAW_RAD_PER_S * dt * (self._buttons[B] - self._buttons[A]):
            self._jaw = float(
                np.clip((measured if self._jaw is None else self._jaw) + change, measured - 0.2, measured + 0.2)
            )
        return self._jaw
