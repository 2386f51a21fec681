"""A 1 kHz stream of joint positions that follows a path within a Franka's limits, whatever the path does."""

from collections.abc import Sequence

import numpy as np
import ruckig

from keyhole.geometry.poses import Floats
from keyhole.robots.robot import Robot

CYCLE_S = 0.001
SHARE = 0.6  # of the limits on acceleration and jerk: the robot judges by differences, across missed cycles too
SAME_RAD = 4e-7
GAIN_PER_S = 40.0
MAX_CORRECTION = 0.02  # rad/s


class Stream:
    def __init__(self, robot: Robot) -> None:
        count = len(robot.joint_names)
        self._generator = ruckig.Ruckig(count, CYCLE_S)
        self._input, self._output = ruckig.InputParameter(count), ruckig.OutputParameter(count)
        self._input.control_interface = ruckig.ControlInterface.Velocity
        self._input.synchronization = ruckig.Synchronization.No
        self._acceleration = SHARE * robot.per_joint("acceleration")[:count]
        self._input.max_acceleration = self._acceleration.tolist()
        self._input.max_jerk = (SHARE * robot.per_joint("jerk")[:count]).tolist()
        self._speed = 0.95 * robot.chain.speed[:count]
        self._last: list[float] | None = None

    def restart(self) -> None:
        self._last = None

    def step(self, q_d: Sequence[float], dq_d: Sequence[float], ddq_d: Sequence[float], path: Floats | None) -> list[float]:
        """The next command. `q_d` and its rates are the robot's view of the last, across any missed cycle.

        `path` is the position, velocity and acceleration to be at by then. None means stop.
        """
        given = self._input
        if self._last is not None and max(abs(a - b) for a, b in zip(q_d, self._last, strict=True)) < SAME_RAD:
            self._output.pass_to_input(given)  # finer than the robot's view, which is in single precision
            q_d = self._last
        else:
            velocity = np.array(dq_d) + 0.5 * CYCLE_S * np.array(ddq_d)  # a backward difference is half a cycle old
            given.current_position, given.current_velocity, given.current_acceleration = q_d, velocity.tolist(), ddq_d
        if path is None:
            given.target_velocity = given.target_acceleration = [0.0] * len(q_d)
        else:
            error = path[0] - CYCLE_S * path[1] - q_d
            correction = np.minimum(np.maximum(GAIN_PER_S * error, -MAX_CORRECTION), MAX_CORRECTION)
            given.target_velocity = np.minimum(np.maximum(path[1] + correction, -self._speed), self._speed).tolist()
            given.target_acceleration = np.minimum(np.maximum(path[2], -0.9 * self._acceleration), 0.9 * self._acceleration).tolist()
        self._generator.reset()
        self._generator.update(given, self._output)
        self._last = self._output.new_position
        return self._last
