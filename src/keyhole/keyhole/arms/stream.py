"""A 1 kHz stream of joint positions that follows a path within a Franka's limits, whatever the path does."""

from collections.abc import Sequence

import numpy as np

from keyhole.geometry.poses import Floats
from keyhole.robots.robot import Robot

CYCLE_S = 0.001
ACCELERATION_SHARE = 0.6
# Late commands are swapped for the robot's own guesses, which can multiply the jerk that it sees by ten.
JERK_SHARE = 0.05
SAME_RAD = 4e-7
GAIN_PER_S = 40.0
MAX_CORRECTION = 0.02  # rad/s


class Stream:
    def __init__(self, robot: Robot) -> None:
        import ruckig  # an extra

        count = len(robot.joint_names)
        self._generator = ruckig.Ruckig(count, CYCLE_S)
        self._input, self._output = ruckig.InputParameter(count), ruckig.OutputParameter(count)
        self._input.control_interface = ruckig.ControlInterface.Velocity
        self._input.synchronization = ruckig.Synchronization.No
        self._jerk = JERK_SHARE * robot.per_joint("jerk")[:count]
        self._input.max_acceleration = (ACCELERATION_SHARE * robot.per_joint("acceleration")[:count]).tolist()
        self._input.max_jerk = self._jerk.tolist()
        self._speed = 0.95 * robot.chain.speed[:count]
        self._last: list[float] | None = None
        self._before: Sequence[float] | None = None

    def restart(self) -> None:
        self._last = self._before = None

    def continues(self, q_d: Sequence[float]) -> bool:
        """Whether the robot's last command is the one that the latest `step` went on from."""
        return self._before is not None and max(abs(a - b) for a, b in zip(q_d, self._before, strict=True)) < SAME_RAD

    def step(
        self, path: Floats | None, view: tuple[list[float], list[float], list[float]] | None
    ) -> list[float] | None:
        """The command that follows the last, or follows the robot's `view` of it: `q_d`, `dq_d` and `ddq_d`.

        `path` is the position, velocity and acceleration to be at by then. None means stop.
        """
        given = self._input
        if view is not None:
            q_d, dq_d, ddq_d = view
            velocity = np.array(dq_d) + 0.5 * CYCLE_S * np.array(ddq_d)  # a backward difference is half a cycle old
            given.current_position, given.current_velocity, given.current_acceleration = q_d, velocity.tolist(), ddq_d
        elif self._last is None:
            return None
        else:
            self._output.pass_to_input(given)  # finer than the robot's view, which is in single precision
            q_d = self._last
        self._before = q_d
        if path is None:
            given.target_velocity = [0.0] * len(q_d)
        else:
            error = path[0] - CYCLE_S * path[1] - q_d
            correction = np.minimum(np.maximum(GAIN_PER_S * error, -MAX_CORRECTION), MAX_CORRECTION)
            # Where the path's speed would level off. Given an acceleration to end at, Ruckig swings out to meet it.
            level = path[1] + path[2] * np.abs(path[2]) / (2 * self._jerk) + correction
            given.target_velocity = np.minimum(np.maximum(level, -self._speed), self._speed).tolist()
        self._generator.reset()
        self._generator.update(given, self._output)
        self._last = self._output.new_position
        return self._last
