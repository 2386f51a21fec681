"""The contract of a simulated arm, and the arm that follows exactly."""

from typing import Protocol

import numpy as np

from keyhole.geometry.poses import Floats
from keyhole.robots.arm import Arm


class SimulatedArm(Protocol):
    """Positions are those of the robot's variables: its joints, then its jaw if it has one."""

    position: Floats
    velocity: Floats

    def step(self, command: Floats) -> None:
        """Take a position command, and advance by one control period."""

    def load(self, force_n: Floats, torque_n_m: Floats) -> None:
        """Bear this on the instrument from now on. Both are in world, and the torque is about its origin."""


class IdealArm:
    def __init__(self, arm: Arm, period_s: float) -> None:
        self.position, self.velocity, self._period_s = arm.start.copy(), np.zeros(len(arm.start)), period_s

    def step(self, command: Floats) -> None:
        self.position, self.velocity = command.copy(), (command - self.position) / self._period_s

    def load(self, force_n: Floats, torque_n_m: Floats) -> None:
        pass


def simulate(arm: Arm, period_s: float) -> SimulatedArm:
    if arm.ideal:
        return IdealArm(arm, period_s)
    from keyhole.arms.mujoco_arm import MujocoArm

    return MujocoArm(arm, period_s)
