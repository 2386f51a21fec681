"""Teleoperation from a dVRK MTM: its motion to guarded targets, and the wall's force back to the hand."""

import math
from typing import NamedTuple

import numpy as np

from keyhole.geometry.poses import Floats, pose, rotation_vector
from keyhole.robots.arm import Arm
from keyhole.spec.cell_file import MasterSpec

STALE_S = 0.1
ALIGNED_RAD = math.radians(5)
GRIPPER_RAD = math.radians(60)  # the MTM's gripper, fully open
JAW_CATCH_UP_RAD_PER_S = 0.5
FORCE_LAG_S = 0.01
# A delayed spring gives energy back, stiffness times delay, and this damping takes some of it out.
DAMPING_N_S_PER_M, FULL_DAMPING_N = 3.0, 0.1


class Output(NamedTuple):
    target: Floats | None  # the tip's pose in world
    jaw: float | None
    force_n: Floats  # in the MTM's frame
    lock: Floats | None  # the orientation that the MTM's wrist is to take, in its frame


class Master:
    """Set the attributes as messages come, and call `step` for each pose of the MTM."""

    def __init__(self, spec: MasterSpec, arm: Arm, wall_stiffness_n_per_m: float) -> None:
        self._spec, self._arm, self._to_world = spec, arm, pose(rpy=spec.rpy)[:3, :3]
        self._gain = spec.stiffness / max(wall_stiffness_n_per_m * spec.scale, 1.0)
        self.present = self.clutched = self.enabled = False
        self.gripper: float | None = None
        self.joints, self.joints_s = arm.start, -math.inf
        self.wall_force_n, self.wall_force_s = np.zeros(3), -math.inf
        self._offset: Floats | None = None  # from the hand to the tip: None while not engaged
        self._jaw_offset, self._force_n = 0.0, np.zeros(3)
        self._last: tuple[float, Floats] | None = None

    def step(self, now_s: float, hand: Floats | None) -> Output:
        """`hand` is None if the MTM's pose is stale or invalid."""
        last, valid = self._last, hand is not None and np.isfinite(hand).all()
        self._last = (now_s, hand[:3, 3]) if hand is not None and valid else None
        if hand is None or not (valid and self.enabled and now_s - self.joints_s < STALE_S):
            return self._release(None)
        tip = self._arm.robot.tip_pose(self.joints)
        matched = np.eye(4)
        matched[:3, :3] = self._to_world.T @ tip[:3, :3]
        # Through a port a rigid tool cannot follow the wrist anyway, so only a wristed one is matched.
        lock = matched if self._arm.robot.wristed else None
        if not self.present or self.clutched or last is None or now_s - last[0] > STALE_S:
            return self._release(lock)
        rotation, position = self._to_world @ hand[:3, :3], self._spec.scale * (self._to_world @ hand[:3, 3])
        if self._offset is None:
            if lock is not None and np.linalg.norm(rotation_vector(tip[:3, :3] @ rotation.T)) > ALIGNED_RAD:
                return self._release(lock)
            # What is left of any difference is kept, so that engaging moves nothing.
            self._offset = pose(tip[:3, 3] - position)
            self._offset[:3, :3] = rotation.T @ tip[:3, :3]
            self._jaw_offset = math.nan
        target = pose(position + self._offset[:3, 3])
        target[:3, :3] = rotation @ self._offset[:3, :3]
        dt = max(now_s - last[0], 1e-3)
        return Output(target, self._jaw(dt), self._force(now_s, dt, (hand[:3, 3] - last[1]) / dt), None)

    def _release(self, lock: Floats | None) -> Output:
        self._offset, self._force_n = None, np.zeros(3)
        return Output(None, None, self._force_n, lock)

    def _jaw(self, dt: float) -> float | None:
        if self.gripper is None or not self._arm.robot.has_jaw:
            return None
        wanted = self.gripper / GRIPPER_RAD * self._arm.robot.chain.upper[-1]
        if math.isnan(self._jaw_offset):
            self._jaw_offset = self.joints[-1] - wanted
        self._jaw_offset -= float(np.clip(self._jaw_offset, -JAW_CATCH_UP_RAD_PER_S * dt, JAW_CATCH_UP_RAD_PER_S * dt))
        return wanted + self._jaw_offset

    def _force(self, now_s: float, dt: float, velocity: Floats) -> Floats:
        fresh = now_s - self.wall_force_s < STALE_S and np.isfinite(self.wall_force_n).all()
        force = self._gain * self._to_world.T @ self.wall_force_n if fresh else np.zeros(3)
        if size_n := float(np.linalg.norm(force)):
            damping = DAMPING_N_S_PER_M * min(1.0, size_n / FULL_DAMPING_N) * float(velocity @ force) / size_n
            force *= np.clip(size_n - damping, 0, self._spec.max_force) / size_n  # a wall never pulls
        self._force_n = self._force_n + dt / (dt + FORCE_LAG_S) * (force - self._force_n)
        return self._force_n
