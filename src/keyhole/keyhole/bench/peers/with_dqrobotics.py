"""dqrobotics: its QP controller, with inequalities for the port, the tip against a sphere, and joint limits."""

import numpy as np
from dqrobotics import DQ, E_, Ad, cross, k_, translation, vec4
from dqrobotics.robot_control import ControlObjective, DQ_ClassicQPController
from dqrobotics.robot_modeling import DQ_Kinematics
from dqrobotics.robots import FrankaEmikaPandaRobot
from dqrobotics.solvers import DQ_QuadprogSolver
from dqrobotics.utils import DQ_Geometry

from keyhole.bench.scene import GAIN_PER_S, MARGIN_M, PORT, Scene
from keyhole.geometry.poses import Floats


class Peer:
    def __init__(self, scene: Scene) -> None:
        if scene.sphere is None:
            raise NotImplementedError("it has no meshes")
        arm, self._period_s = scene.arm, scene.cell.period_s
        self.q, self._chain = arm.start.copy(), arm.robot.chain
        self._robot = robot = FrankaEmikaPandaRobot.kinematics()  # the FR3's geometry too
        for place in (robot.set_reference_frame, robot.set_base_frame, robot.set_effector):
            place(DQ([1]))
        length_m = np.linalg.norm(arm.robot.tip_pose(self.q)[:3, 3] - translation(robot.fkm(self.q)).vec3())
        robot.set_effector(1 + 0.5 * E_ * length_m * k_)
        self._port, self._centre = DQ(PORT), DQ(scene.sphere[0])
        self._keep_m = scene.sphere[1] + MARGIN_M + arm.robot.shaft.capsule.radius
        self._solver = DQ_QuadprogSolver()
        self._controller = DQ_ClassicQPController(robot, self._solver)
        self._controller.set_control_objective(ControlObjective.Translation)
        self._controller.set_gain(GAIN_PER_S)
        self._controller.set_damping(1e-4)
        self._rows = np.vstack([np.zeros((2, 7)), np.eye(7), -np.eye(7)])
        self._bounds = np.zeros(16)

    def step(self, target: Floats) -> None:
        q, rows, bounds = self.q, self._rows, self._bounds
        pose, jacobian = self._robot.fkm(q), self._robot.pose_jacobian(q)
        tip, direction = translation(pose), Ad(pose.P(), k_)
        line, line_jacobian = direction + E_ * cross(tip, direction), DQ_Kinematics.line_jacobian(jacobian, pose, k_)
        rows[0] = DQ_Kinematics.line_to_point_distance_jacobian(line_jacobian, line, self._port)
        bounds[0] = GAIN_PER_S * (0.0005**2 - DQ_Geometry.point_to_line_squared_distance(self._port, line))
        tip_jacobian = DQ_Kinematics.translation_jacobian(jacobian, pose)
        rows[1] = -DQ_Kinematics.point_to_point_distance_jacobian(tip_jacobian, tip, self._centre)
        bounds[1] = GAIN_PER_S * (DQ_Geometry.point_to_point_squared_distance(tip, self._centre) - self._keep_m**2)
        bounds[2:9] = np.minimum(self._chain.speed, GAIN_PER_S * (self._chain.upper - q))
        bounds[9:] = np.minimum(self._chain.speed, GAIN_PER_S * (q - self._chain.lower))
        self._controller.set_inequality_constraint(rows, bounds)
        self.q = q + self._period_s * self._controller.compute_setpoint_control_signal(q, vec4(DQ(target)))
