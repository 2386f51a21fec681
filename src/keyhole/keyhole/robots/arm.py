"""One arm of a cell: its robot, port, limits and start."""

import math
from typing import NamedTuple

import numpy as np

from keyhole.errors import InputError
from keyhole.geometry.poses import Floats, pose
from keyhole.robots.reach import reach
from keyhole.robots.robot import Robot
from keyhole.spec.cell_file import ArmSpec, PortSpec

DEFAULT_DEPTH_M = 0.03
FLANGE_STANDOFF_M = 0.02  # of the shaft stays outside the port
MAX_START_PORT_ERROR_M = 0.005
DOWN = np.array([0.0, 0.0, -1.0])


class Servo(NamedTuple):
    """How closely a backend follows its commands."""

    allowance_m: float = 0.00025  # added to its margins before any error is measured
    port_share: float = 0.7  # of a port's tolerance, which accelerating may use up
    acceleration: float = math.inf  # rad/s²


SERVOS = {
    "ideal": Servo(allowance_m=0.0),
    "dvrk": Servo(allowance_m=0.0006),  # its commands come late or not at all, and its joints lag unequally
    # Its driver's smoothing takes some of the port, and brings a reversal of this within the jerk that it uses.
    "franka": Servo(port_share=0.45, acceleration=2.0),
}


class Arm:
    """Raises InputError with the key at fault first, such as `start: …`."""

    def __init__(self, name: str, index: int, spec: ArmSpec) -> None:
        self.name, self.index, self.spec = name, index, spec
        self.ideal, self.servo = spec.backend == "ideal", SERVOS.get(spec.backend, Servo())
        self.tip_speed_m_per_s = spec.limits.tip_speed or (0.1 if spec.simulated else 0.05)
        self.base = pose(spec.base.xyz, spec.base.rpy) if spec.base else np.eye(4)
        try:
            self.robot = Robot(spec.robot, spec.tool, self.base, spec.flange)
        except InputError as error:
            raise InputError(f"robot: {error}") from None
        self.port = spec.port
        if self.robot.sheet.remote_centre:
            self._centre_on_port()
        shaft = self.robot.shaft.capsule
        self.shaft_length_m = float(np.linalg.norm(shaft.b - shaft.a))
        self.start = self._start()
        a, b = self.robot.ends(self.robot.shaft, self.start)
        self.start_direction = (b - a) / self.shaft_length_m
        if self.port is not None and spec.simulated:
            self._require_in_port(a, np.array(self.port.xyz))
        elif spec.start is not None and spec.start.joints is not None:  # parked, and to be docked
            self.start_direction = self.robot.tip_pose(self.robot.home)[:3, 2]

    @property
    def stiffness(self) -> Floats:
        """Of its joint servo. A real Franka under ros2_control is on a softer one, in the trajectory controller."""
        soft = self.spec.backend == "ros2_control" and not self.spec.virtual and self.robot.sheet.effort_stiffness
        return self.robot.per_joint("effort_stiffness" if soft else "stiffness")

    @property
    def control_names(self) -> list[str]:
        """Its joints' names under ros2_control."""
        prefix = self.spec.ros2_control.prefix
        return [(f"{self.name}_" if prefix is None else prefix) + name for name in self.robot.joint_names]

    @property
    def controller_name(self) -> str:
        return self.spec.ros2_control.controller or f"{self.name}_controller"

    def _centre_on_port(self) -> None:
        """A PSM's base is its remote centre, so one of the two places the other."""
        if self.port is None:
            self.port = PortSpec(xyz=tuple(self.base[:3, 3]))
        elif self.spec.base is None or "xyz" not in self.spec.base.model_fields_set:
            self.base[:3, 3] = self.port.xyz
            self.robot = Robot(self.spec.robot, self.spec.tool, self.base, self.spec.flange)
        elif (apart_m := np.linalg.norm(self.base[:3, 3] - self.port.xyz)) > self.port.tolerance / 5:
            raise InputError(
                f"port: is {apart_m * 1e3:.2f} mm from base.xyz, which on a PSM is the remote centre; "
                "give only one of them"
            )

    def _start(self) -> Floats:
        start, robot = self.spec.start, self.robot
        if start is not None and start.joints is not None and self.spec.virtual:
            return self._given_joints(np.array(start.joints))
        if not self.spec.virtual or (start is None and (self.port is None or robot.sheet.remote_centre)):
            return robot.home.copy()
        if self.port is None:
            assert start is not None
            tip = np.array(start.tip)
            q = reach(robot, tip, DOWN)
            q = reach(robot, tip, None) if q is None else q
        else:
            port = np.array(self.port.xyz)
            tip = np.array(start.tip) if start else port + DEFAULT_DEPTH_M * np.array(self.port.axis or DOWN)
            depth_m = float(np.linalg.norm(tip - port))
            if not 0.001 <= depth_m <= self.shaft_length_m:
                raise InputError(
                    f"start: unreachable: the tip is {depth_m:.4g} m from the port, and must be from "
                    f"0.001 m to the shaft's length, {self.shaft_length_m:.4g} m"
                )
            q = reach(robot, tip, (tip - port) / depth_m)
        if q is None:
            through = f" through the port at {list(self.port.xyz)}" if self.port else ""
            raise InputError(
                f"start: unreachable: no joint positions of the {self.spec.robot} put the tip at "
                f"{tip.round(6).tolist()}{through}; move the base, the port or the tip"
            )
        return q

    def _given_joints(self, joints: Floats) -> Floats:
        chain = self.robot.chain
        if len(joints) != len(self.robot.joint_names):
            raise InputError(f"start.joints: needs {len(self.robot.joint_names)} values, got {len(joints)}")
        q = chain.variables(joints)
        # A little past a limit is a state that real arms get into. Far past it is a mistake of units.
        past = np.maximum(chain.lower - q, q - chain.upper) / (chain.upper - chain.lower)
        if past.max() > 0.05:
            j = int(past.argmax())
            raise InputError(
                f"start.joints: unreachable: {chain.names[j]} is {q[j]:g}, and its range is "
                f"{chain.lower[j]:g} to {chain.upper[j]:g} (units are radians and metres)"
            )
        return q

    def _require_in_port(self, shaft_base: Floats, port: Floats) -> None:
        along_m = np.clip((port - shaft_base) @ self.start_direction, 0, self.shaft_length_m)
        error_m = np.linalg.norm(shaft_base + along_m * self.start_direction - port)
        if error_m > MAX_START_PORT_ERROR_M:
            raise InputError(f"start: the shaft misses the port by {error_m * 1e3:.1f} mm")
