"""An FR3 through pylibfranka, or a Panda through panda-py, which carries libfranka 0.9.2."""

import importlib
import importlib.util
import math
import re
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from keyhole.arms.follower import Follower
from keyhole.arms.stream import CYCLE_S, Stream
from keyhole.errors import InputError
from keyhole.robots.arm import Arm
from keyhole.robots.stopping import StopPlan
from keyhole.spec.cell_file import ToolSpec

BINDINGS = {"fr3": "pylibfranka", "panda": "panda_py.libfranka"}
# For each version of the robot's protocol: its system's version, and the libfranka that speaks it.
PROTOCOLS = {
    10: ("5.9.0", "0.18"),
    9: ("5.7.2", "0.15"),
    8: ("5.7.0", "0.14.1"),
    7: ("5.5.0", "0.13.3"),
    6: ("5.2.0", "0.10"),
    5: ("4.2.1", "0.9.2"),
}
MAX_START_GAP_RAD = 0.01
MAX_PATH_GAP_RAD = 0.003
RESTING_RAD_PER_S = 1e-5
MAX_LATE_S, MIN_WAIT_S = 0.001, 0.00015


def require_binding(arm: Arm) -> None:
    for module in (BINDINGS[arm.spec.robot].split(".")[0], "ruckig"):
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"{arm.name} needs {module}: install the `{arm.spec.robot}` extra, pip install '.[{arm.spec.robot}]'"
            )


def explain_mismatch(text: str) -> str | None:
    """What to do about libfranka's complaint that its protocol is not the robot's."""
    found = re.search(r"[Ss]erver version:? (\d+).*?[Ll]ibrary version:? (\d+)", text, re.DOTALL)
    if found is None:
        return None
    robot, library = map(int, found.groups())
    system, libfranka = PROTOCOLS.get(robot, ("unknown", "that Franka lists for it"))
    advice = {
        10: "It is an FR3: use `robot: fr3`, with pylibfranka 0.21.",
        5: "It is a Panda: use `robot: panda`, with panda-py.",
    }.get(robot, "Update an FR3's system to 5.9.0 or later, or a Panda's to 4.2.1.")
    needs = f"protocol {robot} (system {system} or later, libfranka {libfranka})"
    return f"the robot speaks {needs}, and this library speaks {library}. {advice}"


class Franka:
    """`exchange` is called every millisecond with the robot's state. It must be quick, and may call `push`."""

    def __init__(self, arm: Arm, period_s: float, exchange: Callable[[Any], None]) -> None:
        self._arm, self._period_s, self._exchange, self._stream = arm, period_s, exchange, Stream(arm.robot)
        self._library = library = importlib.import_module(BINDINGS[arm.spec.robot])
        self._follower: Follower | None = None
        self.fault: str | None = None
        self.recovering = False
        self.moving = False
        self.success_rate: float | None = None  # the robot's own figure for the last 100 cycles of this motion
        self._cycles = 0
        self._next: list[float] | None = None
        try:
            # The default refuses an ordinary kernel. The success rate says whether this one is good enough.
            self._robot = library.Robot(arm.spec.address, library.RealtimeConfig.kIgnore)
        except Exception as error:  # the bindings' exceptions share no base
            raise InputError(f"{arm.spec.address}: {explain_mismatch(str(error)) or error}") from None

    def push(self, command: StopPlan) -> None:
        if self.fault is None:
            self._follower = self._follower or Follower(command, self._period_s)
            self._follower.push(command)

    def stop(self, reason: str) -> None:
        """Run the checked stop, and take no command until `recovering` is set."""
        self.fault = self.fault or reason

    def _configure(self) -> None:
        arm, robot, tool = self._arm, self._robot, self._arm.spec.tool or ToolSpec()
        torques, forces = [arm.spec.collision.torque] * 7, [arm.spec.collision.force] * 6
        robot.set_collision_behavior(torques, torques, forces, forces)
        robot.set_joint_impedance(arm.robot.per_joint("stiffness")[:7].tolist())
        across = tool.mass * tool.length**2 / 12
        inertia = np.diag([across, across, tool.mass * tool.radius**2]).ravel().tolist()
        robot.set_load(tool.mass, list(tool.centre_of_mass or (0, 0, tool.length / 4)), inertia)

    def spin(self) -> None:
        """Wait for one state; or, if there are commands, follow them until they end."""
        state = self._robot.read_once()
        self._exchange(state)
        mode = state.robot_mode.name.removeprefix("k")
        try:
            if self.recovering:
                self.recovering, self._follower = False, None
                if mode == "Reflex":
                    self._robot.automatic_error_recovery()
                elif mode != "Idle":
                    raise RuntimeError(_describe(mode))
                self._configure()
                self.fault = None
            elif mode in ("Reflex", "UserStopped") or (self._follower and mode != "Idle"):
                self.stop(_describe(mode))
            elif self._follower and self.fault is None:
                self._move(np.array(state.q))
        except Exception as error:  # a reflex, the emergency stop, or a refused command
            self.fault = " ".join(str(error).removeprefix("libfranka: ").split())[:300]
        self._follower = None if self.fault else self._follower
        self.moving, self.success_rate = False, None

    def _move(self, q: Any) -> None:
        assert self._follower is not None
        if np.abs(self._follower.advance(0)[0] - q).max() > MAX_START_GAP_RAD:
            raise RuntimeError("the first command is not where the arm is")
        self._stream.restart()
        self.moving, self._cycles = True, 0
        self._prepare(0.0, None)
        if self._arm.spec.robot == "panda":  # libfranka 0.9.2 has only the callback interface

            def callback(state: Any, period: Any) -> Any:
                command = self._answer(state, period.to_sec())
                self._after_answer(state)
                return command

            self._robot.control_joint_position(callback, limit_rate=False, cutoff_frequency=1000.0)
        else:
            self._answer_until_finished(
                self._robot.start_joint_position_control(self._library.ControllerMode.JointImpedance)
            )
        self._follower = None

    def _answer_until_finished(self, control: Any) -> None:
        """After a stall, only a state that was waited for is answered. A late answer undoes the robot's guesses."""
        finished, in_step, last_s = False, True, math.inf
        while not finished:
            asked_s = time.monotonic()
            state, period = control.readOnce()
            period_s, waited = period.to_sec(), time.monotonic() - asked_s > MIN_WAIT_S
            command, now_s = self._answer(state, period_s), time.monotonic()
            in_step = now_s - last_s < period_s + MAX_LATE_S and (waited or (in_step and period_s < 1.5 * CYCLE_S))
            if in_step:
                control.writeOnce(command)
                finished = command.motion_finished
            last_s = now_s
            self._after_answer(state)

    def _prepare(self, elapsed_s: float, state: Any) -> None:
        """Work out the next command: from the robot's `state`, or without one from the last command."""
        assert self._follower is not None
        path = self._follower.advance(elapsed_s)
        view = None if state is None else (state.q_d, state.dq_d, state.ddq_d)
        self._next = self._stream.step(None if self._follower.finished else path, view)
        if self._next is not None and self._cycles % 10 == 0 and np.abs(path[0] - self._next).max() > MAX_PATH_GAP_RAD:
            self.stop("the stream left the guarded path")

    def _answer(self, state: Any, period_s: float) -> Any:
        """The answer is due within 300 µs, so it is ready beforehand, unless a cycle was missed."""
        assert self._follower is not None
        q_d = state.q_d
        if period_s > 1.5 * CYCLE_S or not self._stream.continues(q_d):
            self._prepare(max(0.0, period_s - CYCLE_S), state)
        finished = (
            self._follower.finished
            and max(map(abs, state.dq_d)) < RESTING_RAD_PER_S
            and max(map(abs, state.ddq_d)) < 0.01
        )
        command = self._library.JointPositions(self._next)
        command.motion_finished = finished
        return command

    def _after_answer(self, state: Any) -> None:
        assert self._follower is not None
        self._cycles += 1
        if self._cycles > 100:
            self.success_rate = state.control_command_success_rate
        if self._follower.starved:
            self.stop("the controller fell silent, and the arm braked by itself")
        self._exchange(state)
        self._prepare(CYCLE_S, None)


def _describe(mode: str) -> str:
    known = {
        "Reflex": "the robot is in a reflex",
        "UserStopped": "the emergency stop is pressed",
        "Guiding": "the arm is being hand-guided",
    }
    return known.get(mode, f"the robot is in the mode {mode}; unlock its joints and activate FCI in Desk")
