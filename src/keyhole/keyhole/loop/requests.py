"""One arm's targets, which arrive at any rate, as a target for every control step."""

import math

import numpy as np

from keyhole.geometry.poses import Floats, pose_from_quaternion, quaternion, rotation_vector, turned
from keyhole.guard.sensing import SILENCE_S, STALE_S
from keyhole.robots.arm import Arm

# A velocity command leads the instrument by at most this, so that pushing at a wall stores no motion.
LEASH_M, LEASH_RAD = 0.005, 0.3
RESTING_LEASH_M = 0.0005  # nor does an arm that has fallen behind go on when the stick is let go


class Request:
    def __init__(self, arm: Arm) -> None:
        self._arm, self.heard_s = arm, -math.inf
        self.tip: Floats | None = None
        self.orientation: Floats | None = None
        self.jaw: float | None = None
        self._twist: Floats | None = None
        self._velocity, self._jaw_heard_s = np.zeros(3), -math.inf
        self._sample, self._sampled_s, self._lead_s = np.zeros(3), -math.inf, 0.0

    def forget_tip(self) -> None:
        self.tip = self.orientation = self._twist = None
        self.heard_s = self._sampled_s = -math.inf

    def drop(self) -> None:
        self.forget_tip()
        self.jaw = None

    def set_jaw(self, opening_rad: float, now_s: float) -> None:
        self.jaw, self._jaw_heard_s = opening_rad, now_s

    def set_target(self, tip: Floats, orientation: Floats | None, stamp_s: float, now_s: float) -> None:
        # A stamp on the controller's own clock is free of the network's jitter.
        sampled_s = stamp_s if abs(stamp_s - now_s) < STALE_S else now_s
        interval_s = sampled_s - self._sampled_s
        if interval_s > 1e-4:
            with np.errstate(all="ignore"):
                velocity = (tip - self._sample) / interval_s
            steady = interval_s <= STALE_S and math.hypot(*velocity) < 2 * self._arm.tip_speed_m_per_s
            self._velocity, self._lead_s = (velocity, min(2 * interval_s, STALE_S)) if steady else (np.zeros(3), 0.0)
        self._sample, self._sampled_s, self.heard_s = tip, sampled_s, now_s
        self.tip, self.orientation, self._twist = tip, orientation, None

    def set_twist(self, twist: Floats, now_s: float) -> None:
        """Linear [m/s] then angular [rad/s] velocity of the tip, in world."""
        if self._twist is None:
            self.tip = self.orientation = None
        self._twist, self.heard_s = twist, now_s

    def advance(self, now_s: float, dt: float, command: Floats) -> bool:
        """Move `tip` and `orientation` on to the end of this step. False if there is no live target."""
        if now_s - self.heard_s >= SILENCE_S:
            if self.jaw is None or now_s - self._jaw_heard_s >= SILENCE_S:
                self.drop()
                return False
            # Only the jaw is asked to move, so the tip stays where it is.
            if self.heard_s > -math.inf or self.tip is None:
                self.forget_tip()
                self.tip = self._arm.robot.tip_pose(command)[:3, 3]
            return True
        if self._twist is None:
            self.tip = self._sample + self._velocity * max(-STALE_S, min(now_s + dt - self._sampled_s, self._lead_s))
        else:
            self._integrate(self._twist, dt, self._arm.robot.tip_pose(command))
        return True

    def _integrate(self, twist: Floats, dt: float, present: Floats) -> None:
        if not np.isfinite(twist).all():
            self.tip = np.full(3, math.nan)
            return
        linear, angular = _limited(twist[:3], self._arm.tip_speed_m_per_s), _limited(twist[3:], 2.0)
        lead = (0 if self.tip is None else self.tip - present[:3, 3]) + linear * dt
        self.tip = present[:3, 3] + _limited(lead, LEASH_M if linear.any() else RESTING_LEASH_M)
        if self.orientation is not None or angular.any():
            asked = present if self.orientation is None else pose_from_quaternion((0, 0, 0), self.orientation.tolist())
            turn = rotation_vector(turned(angular * dt)[:3, :3] @ asked[:3, :3] @ present[:3, :3].T)
            self.orientation = np.array(quaternion(turned(_limited(turn, LEASH_RAD)) @ present))


def _limited(vector: Floats, length: float) -> Floats:
    return vector * (length / max(math.hypot(*vector), length))
