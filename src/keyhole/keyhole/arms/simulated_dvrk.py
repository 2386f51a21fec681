"""A dVRK to rehearse on. It keeps the real one's habits, the dangerous ones too."""

import math
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from keyhole.arms.mujoco_arm import MujocoArm
from keyhole.geometry.poses import Floats, pose, rotation_vector, turned
from keyhole.robots.arm import Arm

HOMING_S, WARNING_S = 0.3, 2.0
DEFAULT_TOOL = "LARGE_NEEDLE_DRIVER:400006"
MOTOR_JOINTS = ["yaw", "pitch", "insertion", "disc_1", "disc_2", "disc_3", "disc_4"]
HAND_N_PER_M, HAND_N_S_PER_M, HANDLE_KG = 150.0, 3.0, 0.8  # a light grip, which is the hardest to keep stable


class Link:
    """A network that delays and loses messages."""

    def __init__(self, delay_s: float, loss: float, seed: int = 0) -> None:
        self._delay_s, self._loss, self._random = delay_s, loss, np.random.default_rng(seed)
        self._in_transit: deque[tuple[float, Callable[[], None]]] = deque()
        self._now_s = 0.0

    def send(self, deliver: Callable[[], None]) -> None:
        if not self._loss or self._random.random() >= self._loss:
            self._in_transit.append((self._now_s + self._delay_s, deliver))

    def advance(self, now_s: float) -> None:
        self._now_s = now_s
        while self._in_transit and self._in_transit[0][0] <= now_s:
            self._in_transit.popleft()[1]()


class Device:
    """CRTK's state machine. It starts disabled, and drops what it is sent until it is enabled and homed."""

    def __init__(self) -> None:
        self.state, self.homed, self._homing_s = "DISABLED", False, math.inf
        self.dropped = False

    @property
    def ready(self) -> bool:
        return self.state == "ENABLED" and self.homed

    @property
    def busy(self) -> bool:
        return self._homing_s < math.inf

    def on_state_command(self, command: str) -> None:
        changes = {"enable": ("DISABLED", "ENABLED"), "pause": ("ENABLED", "PAUSED"), "resume": ("PAUSED", "ENABLED")}
        if command == "disable":
            self.state = "DISABLED"
        elif command == "unhome":
            self.homed = False
        elif command == "home" and self.state == "ENABLED":
            self._homing_s = HOMING_S
        elif self.state == changes.get(command, ("", ""))[0]:
            self.state = changes[command][1]

    def accepts(self) -> bool:
        self.dropped |= not self.ready
        return self.ready

    def step(self, dt: float) -> None:
        self._homing_s -= dt
        if self._homing_s <= 0:
            self.homed, self._homing_s = self.state == "ENABLED", math.inf


class Psm(Device):
    """It obeys `servo_jp` by order, at any speed, and holds the last one for ever."""

    def __init__(self, arm: Arm, period_s: float) -> None:
        super().__init__()
        self.arm, self.tool = arm, DEFAULT_TOOL
        self.plant, self.setpoint = MujocoArm(arm, period_s, velocity_feedforward=False), arm.start.copy()

    def servo(self, part: slice, positions: Sequence[float] | Floats) -> None:
        chain = self.arm.robot.chain
        if self.accepts() and self.tool and len(positions) == len(self.setpoint[part]):
            self.setpoint[part] = np.clip(positions, chain.lower[part], chain.upper[part])

    def step(self, dt: float) -> None:
        super().step(dt)
        self.plant.step(self.setpoint)


class Mtm(Device):
    """A handle in a springy hand. It keeps its last wrench for ever."""

    def __init__(self) -> None:
        super().__init__()
        self.pose, self.hand, self.gripper = pose((0, -0.3, -0.15)), pose((0, -0.3, -0.15)), 0.0
        self.force, self.absolute, self.velocity = np.zeros(3), False, np.zeros(3)
        self.effort_mode = False
        self.locked: Floats | None = None

    def servo_force(self, force_n: Floats) -> None:
        if self.accepts():
            self.force, self.effort_mode = force_n, True

    def lock(self, orientation: Floats | None) -> None:
        if self.accepts() and self.effort_mode:
            self.locked = orientation

    def step(self, dt: float) -> None:
        super().step(dt)
        if not (self.ready and self.effort_mode):
            return
        push = self.force if self.absolute else self.pose[:3, :3] @ self.force
        self.velocity += (
            dt / HANDLE_KG * (push + HAND_N_PER_M * (self.hand - self.pose)[:3, 3] - HAND_N_S_PER_M * self.velocity)
        )
        self.pose[:3, 3] += dt * self.velocity
        if self.locked is not None:
            self.hand[:3, :3] = self.locked[:3, :3]  # the hand goes with the wrist
        error = rotation_vector(self.hand[:3, :3] @ self.pose[:3, :3].T)
        self.pose[:3, :3] = turned(min(1.0, 10 * dt) * error)[:3, :3] @ self.pose[:3, :3]
