"""A 1 kHz stream of joint velocities that keeps a Franka on a path, within its limits whatever the path does.

The robot differentiates positions three times, so that a late one can be a reflex. Velocities bear a thousand
times the error.
"""

import math
from collections.abc import Sequence

import numpy as np

from keyhole.geometry.poses import Floats
from keyhole.robots.robot import Robot

CYCLE_S = 0.001
ACCELERATION_SHARE = 0.6
JERK_SHARE, GUESS_SHARE = 0.05, 0.15  # of the limit on jerk: for the path, and for the robot's guess at a late command
GAIN_PER_S = 10.0  # the robot integrates the stream for its joint impedance, which would ring at four times this
DEAD_BAND_RAD = 0.0001  # what friction leaves is not hunted


class Stream:
    def __init__(self, robot: Robot) -> None:
        import ruckig  # an extra

        count = len(robot.joint_names)
        self._generator = ruckig.Ruckig(count, CYCLE_S)
        self._input, self._output = ruckig.InputParameter(count), ruckig.OutputParameter(count)
        self._input.control_interface = ruckig.ControlInterface.Velocity
        self._input.synchronization = ruckig.Synchronization.No
        jerk = robot.per_joint("jerk")[:count]
        self._input.max_acceleration = (ACCELERATION_SHARE * robot.per_joint("acceleration")[:count]).tolist()
        self._input.max_jerk = (JERK_SHARE * jerk).tolist()
        self._slack = (GUESS_SHARE * jerk * CYCLE_S**2).tolist()
        self._jerks, self._speeds = self._input.max_jerk, (0.95 * robot.chain.speed[:count]).tolist()
        self._before = [0.0] * count
        self.error_rad = 0.0  # of the joint that was farthest from the path

    def aim(self, path: Floats | None, q: Sequence[float]) -> None:
        """`path` is the position, velocity and acceleration to have two cycles after `q` was measured. None stops."""
        if path is None:
            self._input.target_velocity, self.error_rad = [0.0] * len(q), 0.0
            return
        positions, velocities, accelerations = path.tolist()  # NumPy is slower on seven numbers
        errors = [p - 2 * CYCLE_S * v - measured for p, v, measured in zip(positions, velocities, q, strict=True)]
        self.error_rad, targets = max(map(abs, errors)), []
        for error, v, a, jerk, speed in zip(errors, velocities, accelerations, self._jerks, self._speeds, strict=True):
            # Where the path's speed would level off. Given an acceleration to end at, Ruckig swings out to meet it.
            target = v + a * abs(a) / (2 * jerk)
            if abs(error) > DEAD_BAND_RAD:
                target += GAIN_PER_S * (error - math.copysign(DEAD_BAND_RAD, error))
            targets.append(target if abs(target) < speed else math.copysign(speed, target))
        self._input.target_velocity = targets

    def step(self) -> list[float]:
        """The command that follows the last."""
        output = self._output
        return self._step_from(output.new_velocity, output.new_acceleration)

    def restart(self) -> list[float]:
        """The first command, from rest."""
        self._input.target_velocity = rest = [0.0] * len(self._slack)
        return self._step_from(rest, rest)

    def reconcile(self, dq_d: list[float], ddq_d: list[float], missed: int) -> list[float] | None:
        """A command in place of the latest, if the robot had to guess the ones before it and that now matters."""
        if not missed and all(abs(a - b) < s for a, b, s in zip(dq_d, self._before, self._slack, strict=True)):
            return None
        # It guesses at constant acceleration. A view beyond the reach of that has been overtaken by a late command.
        slack, acceleration = np.array(self._slack), np.array(self._input.current_acceleration)
        velocity = _within(dq_d, self._before + missed * CYCLE_S * acceleration, (missed + 2) * slack)
        return self._step_from(velocity, _within(ddq_d, acceleration, 1.5 * slack / CYCLE_S))

    def _step_from(self, velocity: list[float], acceleration: list[float]) -> list[float]:
        given = self._input
        self._before = given.current_velocity = velocity
        given.current_acceleration = acceleration
        self._generator.reset()
        self._generator.update(given, self._output)
        return self._output.new_velocity


def _within(values: list[float], centre: Floats, reach: Floats) -> list[float]:
    return np.minimum(np.maximum(values, centre - reach), centre + reach).tolist()
