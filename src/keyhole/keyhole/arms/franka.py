"""An FR3 through pylibfranka, or a Panda through panda-py, which carries libfranka 0.9.2."""

import importlib
import importlib.util
import re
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
MAX_PATH_GAP_RAD = 0.03
RESTING_RAD_PER_S = 1e-5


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
    """`exchange` is called every 1 or 2 ms with the robot's state. It must be quick, and may call `push`."""

    def __init__(self, arm: Arm, period_s: float, exchange: Callable[[Any], None]) -> None:
        self._arm, self._period_s, self._exchange, self._stream = arm, period_s, exchange, Stream(arm.robot)
        self._library = library = importlib.import_module(BINDINGS[arm.spec.robot])
        self._follower: Follower | None = None
        self.fault: str | None = None
        self.recovering = False
        self.moving = False
        self.success_rate: float | None = None  # the robot's own figure for the last 100 cycles of this motion
        self._cycles, self._unplayed_s = 0, 0.0
        self._next: list[float] = []
        try:
            # The default refuses an ordinary kernel. The success rate says whether this one is good enough.
            self._robot = library.Robot(arm.spec.address, library.RealtimeConfig.kIgnore)
        except Exception as error:  # the bindings' exceptions share no base
            raise InputError(f"{arm.spec.address}: {explain_mismatch(str(error)) or error}") from None

    def push(self, command: StopPlan) -> None:
        if self.fault is None:
            self._follower = self._follower or Follower(command, self._period_s)
            self._follower.push(command)

    @property
    def backlog_s(self) -> float:
        return self._follower.backlog_s if self._follower and not self._follower.starved else 0.0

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
                self._move(state.q)
        except Exception as error:  # a reflex, the emergency stop, or a refused command
            self.fault = " ".join(str(error).removeprefix("libfranka: ").split())[:300]
        self._follower = None if self.fault else self._follower
        self.moving, self.success_rate = False, None

    def _move(self, q: list[float]) -> None:
        assert self._follower is not None
        if np.abs(self._follower.advance(0)[0] - q).max() > MAX_START_GAP_RAD:
            raise RuntimeError("the first command is not where the arm is")
        self.moving, self._cycles, self._next = True, 0, self._stream.restart()
        if self._arm.spec.robot == "panda":  # libfranka 0.9.2 has only the callback interface

            def callback(state: Any, period: Any) -> Any:
                command = self._answer(state, period.to_sec())
                self._prepare(state, period.to_sec())
                return command

            self._robot.control_joint_velocity(callback, limit_rate=False, cutoff_frequency=1000.0)
        else:
            control = self._robot.start_joint_velocity_control(self._library.ControllerMode.JointImpedance)
            while True:
                state, period = control.readOnce()
                control.writeOnce(command := self._answer(state, period.to_sec()))
                if command.motion_finished:
                    break
                self._prepare(state, period.to_sec())
        self._follower = None

    def _answer(self, state: Any, period_s: float) -> Any:
        """The answer is due within 300 µs, so it is ready beforehand, unless the robot had to guess the last."""
        assert self._follower is not None
        dq_d, ddq_d = state.dq_d, state.ddq_d
        self._next = self._stream.reconcile(dq_d, ddq_d, max(0, round(period_s / CYCLE_S) - 1)) or self._next
        command = self._library.JointVelocities(self._next)
        command.motion_finished = (
            self._follower.finished
            and max(map(abs, dq_d + self._next)) < RESTING_RAD_PER_S
            and max(map(abs, ddq_d)) < 0.01
        )
        return command

    def _prepare(self, state: Any, period_s: float) -> None:
        """Work out the next answer."""
        assert self._follower is not None
        self._cycles, self._unplayed_s = self._cycles + 1, self._unplayed_s + period_s
        if self._cycles > 100:
            self.success_rate = state.control_command_success_rate
        if self._unplayed_s > 1.5 * CYCLE_S:  # every second cycle: the stream smooths over more than that anyway
            self._exchange(state)
            path, q, self._unplayed_s = self._follower.advance(self._unplayed_s), state.q, 0.0
            self._stream.aim(None if self._follower.finished else path, q)
            if self._follower.starved:
                self.stop("the controller fell silent, and the arm braked by itself")
            if self._stream.error_rad > MAX_PATH_GAP_RAD:
                self.stop("the arm left the guarded path")
        self._next = self._stream.step()


def _describe(mode: str) -> str:
    known = {
        "Reflex": "the robot is in a reflex",
        "UserStopped": "the emergency stop is pressed",
        "Guiding": "the arm is being hand-guided",
    }
    return known.get(mode, f"the robot is in the mode {mode}; unlock its joints and activate FCI in Desk")
