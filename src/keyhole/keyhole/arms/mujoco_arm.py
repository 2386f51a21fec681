"""An arm with dynamics, behind a joint impedance servo.

The servo is a spring and a damper with gravity compensation, within the torque limits. It knows nothing of
inertia or friction, and it gets each command one control cycle late.
"""

import copy
import math
import xml.etree.ElementTree as ET
from typing import Any

import mujoco
import numpy as np

from keyhole.errors import InputError
from keyhole.geometry.poses import Floats, quaternion
from keyhole.robots.arm import Arm

PHYSICS_STEP_S = 0.001
STIFF_CONSTRAINT = [0.9999, 0.9999, 0.001, 0.5, 2]


def model_spec(arm: Arm) -> Any:
    """The arm's links, joints and mimics as a MuJoCo specification, without shapes or actuators."""
    robot = copy.deepcopy(arm.robot.urdf)
    for parent in (*robot.findall("link"), *robot.findall("joint")):
        for element in [child for child in parent if child.tag in ("visual", "collision", "mimic")]:
            parent.remove(element)
    ET.SubElement(ET.SubElement(robot, "mujoco"), "compiler", fusestatic="false")
    spec = mujoco.MjSpec.from_string(ET.tostring(robot, encoding="unicode"))
    root, (x, y, z, w) = spec.body(arm.robot.chain.root), quaternion(arm.base)
    root.pos, root.quat = arm.base[:3, 3], (w, x, y, z)
    return spec


class MujocoArm:
    def __init__(self, arm: Arm, period_s: float, velocity_feedforward: bool = True) -> None:
        self._period_s, self._substeps = period_s, math.ceil(period_s / PHYSICS_STEP_S - 1e-9)
        chain = arm.robot.chain
        moving = [joint.attrib["name"] for joint in chain.joints if joint.get("type") != "fixed"]
        try:
            self.model = self._with_servo(arm, moving).compile()
        except ValueError as error:
            raise InputError(f"{arm.robot.path}: MuJoCo cannot simulate it; try `backend: ideal`: {error}") from None
        self.data = mujoco.MjData(self.model)
        for name, frame in zip(moving, chain.frames[1:], strict=True):
            self.data.joint(name).qpos = frame["multiplier"] * arm.start[frame["variable"]] + frame["offset"]
        self._index = np.array([self.model.joint(name).qposadr[0] for name in chain.names])
        self._lead_s = velocity_feedforward * arm.robot.per_joint("damping") / arm.robot.per_joint("stiffness")
        self._setpoint = self._in_transit = self.position = arm.start.copy()
        self.velocity, self._loaded = np.zeros(len(arm.start)), False
        self._holder = self.data.body(arm.robot.bodies[arm.robot.shaft_index].link)

    def _with_servo(self, arm: Arm, moving: list[str]) -> Any:
        robot, spec = arm.robot, model_spec(arm)
        spec.option.timestep = self._period_s / self._substeps
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        for body in spec.bodies[1:]:
            body.gravcomp = 1
        gains = zip(*(robot.per_joint(key) for key in ("stiffness", "damping", "armature")), strict=True)
        for name, (stiffness, damping, armature) in zip(robot.chain.names, gains, strict=True):
            joint = spec.joint(name)
            joint.armature, joint.actgravcomp = armature, True
            servo = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
            servo.set_to_position(kp=stiffness, kv=damping)
        for name, frame in zip(moving, robot.chain.frames[1:], strict=True):
            if name not in robot.chain.names:
                driver = robot.chain.names[frame["variable"]]
                mimic = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=name, name2=driver)
                mimic.data[:5] = (frame["offset"], frame["multiplier"], 0, 0, 0)
                mimic.solref, mimic.solimp = (2 * spec.option.timestep, 1), STIFF_CONSTRAINT
        return spec

    def load(self, force_n: Floats, torque_n_m: Floats) -> None:
        fx, fy, fz = force_n.tolist()
        if fx or fy or fz or self._loaded:
            (x, y, z), (tx, ty, tz) = self._holder.xipos.tolist(), torque_n_m.tolist()
            self._holder.xfrc_applied = (fx, fy, fz, tx - y * fz + z * fy, ty - z * fx + x * fz, tz - x * fy + y * fx)
            self._loaded = bool(fx or fy or fz)

    def step(self, command: Floats) -> None:
        goal, self._in_transit = self._in_transit, command.copy()
        change = goal - self._setpoint
        # The damper acts on the velocity's error, which to a position actuator is a lead in its setpoint.
        start = self._setpoint + change * (self._lead_s / self._period_s)
        for substep in range(self._substeps):
            self.data.ctrl = start + change * (substep / self._substeps)
            mujoco.mj_step(self.model, self.data)
        self._setpoint = goal
        self.position, self.velocity = self.data.qpos[self._index], self.data.qvel[self._index]
