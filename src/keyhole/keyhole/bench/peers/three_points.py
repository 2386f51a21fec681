"""The three-point method: MuJoCo's Jacobians, NumPy and qpsolvers, with a trilinear field for a mesh."""

import mujoco
import numpy as np
import qpsolvers

from keyhole.arms.mujoco_arm import model_spec
from keyhole.bench.scene import GAIN_PER_S, MARGIN_M, PORT, Scene
from keyhole.geometry.field import bake_mesh
from keyhole.geometry.poses import Floats
from keyhole.robots import urdf

BEHIND_TIP_M = (0.0, 0.03, 0.06)


class Peer:
    def __init__(self, scene: Scene) -> None:
        self._arm, self._period_s, self._sphere = scene.arm, scene.cell.period_s, scene.sphere
        self._model = model_spec(scene.arm).compile()
        self._data, self._body = mujoco.MjData(self._model), self._model.body(urdf.TIP_LINK).id
        self.q = self._data.qpos
        self.q[:] = scene.arm.start
        self._keep_m, self._damping = MARGIN_M + scene.arm.robot.shaft.capsule.radius, 1e-4 * np.eye(7)
        if self._sphere is None:
            field = bake_mesh(scene.mesh, 0.002, 0.02)
            self._distances, self._origin, self._spacing = (
                np.sqrt(field.squared),
                field.grid_in_shape[:3, 3],
                field.spacing,
            )
            self._last_cell = np.array(field.squared.shape) - 1.001

    def _distance(self, point: Floats) -> tuple[float, Floats]:
        if self._sphere is not None:
            offset = point - self._sphere[0]
            length = float(np.sqrt(offset @ offset))
            return length - self._sphere[1], offset / length
        x, y, z = np.minimum(np.maximum((point - self._origin) / self._spacing, 0), self._last_cell).tolist()
        (i, u), (j, v), (k, w) = ((int(c), c % 1) for c in (x, y, z))
        ((a, b), (c, d)), ((e, f), (g, h)) = self._distances[i : i + 2, j : j + 2, k : k + 2].tolist()
        ab, cd, ef, gh = a + w * (b - a), c + w * (d - c), e + w * (f - e), g + w * (h - g)
        low, high = ab + v * (cd - ab), ef + v * (gh - ef)
        by_z = (1 - u) * (b - a + v * (d - c - b + a)) + u * (f - e + v * (h - g - f + e))
        gradient = np.array([high - low, (1 - u) * (cd - ab) + u * (gh - ef), by_z]) / self._spacing
        return low + u * (high - low), gradient

    def _jacobian(self, point: Floats) -> Floats:
        jacobian = np.empty((3, 7))
        mujoco.mj_jac(self._model, self._data, jacobian, None, point, self._body)
        return jacobian

    def step(self, target: Floats) -> None:
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_comPos(self._model, self._data)
        tip, axes, chain = self._data.xpos[self._body], self._data.xmat[self._body].reshape(3, 3), self._arm.robot.chain
        rows, bounds, jacobian = np.empty((7, 7)), np.empty(7), self._jacobian(tip)
        for i, behind_m in enumerate(BEHIND_TIP_M):
            point = tip - behind_m * axes[:, 2]
            distance, gradient = self._distance(point)
            rows[i] = -gradient @ (self._jacobian(point) if i else jacobian)
            bounds[i] = GAIN_PER_S * (distance - self._keep_m)
        offset, rows[3:5] = (tip - PORT) @ axes[:, :2], axes[:, :2].T @ self._jacobian(PORT)
        rows[5:], bounds[3:5], bounds[5:] = -rows[3:5], GAIN_PER_S * (3.5e-4 - offset), GAIN_PER_S * (3.5e-4 + offset)
        wanted = GAIN_PER_S * (target - tip)
        wanted *= min(1.0, self._arm.tip_speed_m_per_s / (np.sqrt(wanted @ wanted) + 1e-12))
        lower = np.maximum(-chain.speed, GAIN_PER_S * (chain.lower - self.q))
        upper = np.minimum(chain.speed, GAIN_PER_S * (chain.upper - self.q))
        hessian = jacobian.T @ jacobian + self._damping
        velocity = qpsolvers.solve_qp(hessian, -wanted @ jacobian, rows, bounds, lb=lower, ub=upper, solver="daqp")
        if velocity is not None:
            self.q += self._period_s * velocity
