"""mink: tip and port tasks, joint limits, and one collision pair. MuJoCo makes a mesh convex."""

import mink
import mujoco
import numpy as np

from keyhole.arms.mujoco_arm import model_spec
from keyhole.bench.scene import GAIN_PER_S, MARGIN_M, PORT, Scene
from keyhole.geometry.poses import Floats
from keyhole.robots import urdf


class _Port(mink.Task):
    """The shaft's two offsets from the port. mink's frame tasks would mix its rotation into them."""

    def __init__(self, body: int) -> None:
        super().__init__(cost=np.full(2, 10.0))
        self._body, self._jacobian = body, np.empty((3, 7))

    def compute_error(self, configuration: mink.Configuration) -> Floats:
        return (configuration.data.xpos[self._body] - PORT) @ self._across(configuration)

    def compute_jacobian(self, configuration: mink.Configuration) -> Floats:
        mujoco.mj_jac(configuration.model, configuration.data, self._jacobian, None, PORT, self._body)
        return self._across(configuration).T @ self._jacobian

    def _across(self, configuration: mink.Configuration) -> Floats:
        return configuration.data.xmat[self._body].reshape(3, 3)[:, :2]


class Peer:
    def __init__(self, scene: Scene) -> None:
        arm, spec, self._period_s = scene.arm, model_spec(scene.arm), scene.cell.period_s
        size = [arm.robot.shaft.capsule.radius, arm.shaft_length_m / 2, 0]
        shaft = spec.body(urdf.SHAFT_LINK)
        shaft.add_geom(name="shaft", type=mujoco.mjtGeom.mjGEOM_CAPSULE, size=size, pos=[0, 0, size[1]])
        if scene.sphere:
            spec.worldbody.add_geom(name="organ", pos=scene.sphere[0], size=[scene.sphere[1], 0, 0])
        else:
            spec.add_mesh(name="organ", uservert=scene.mesh.vertices.ravel(), userface=scene.mesh.faces.ravel())
            spec.worldbody.add_geom(name="organ", type=mujoco.mjtGeom.mjGEOM_MESH, meshname="organ")
        model = spec.compile()
        self._configuration = mink.Configuration(model, arm.start)
        self._tip = mink.FrameTask(urdf.TIP_LINK, "body", 1.0, 0.0, gain=GAIN_PER_S * self._period_s)
        self._rotation = mink.SO3.from_matrix(arm.robot.tip_pose(arm.start)[:3, :3])
        self._tasks = [self._tip, _Port(model.body(urdf.SHAFT_LINK).id)]
        self._limits = [
            mink.ConfigurationLimit(model),
            mink.VelocityLimit(model, dict(zip(arm.robot.joint_names, arm.robot.chain.speed, strict=True))),
            mink.CollisionAvoidanceLimit(
                model,
                [(["shaft"], ["organ"])],
                minimum_distance_from_collisions=MARGIN_M,
                collision_detection_distance=5 * MARGIN_M,
            ),
        ]

    def step(self, target: Floats) -> None:
        self._tip.set_target(mink.SE3.from_rotation_and_translation(self._rotation, target))
        velocity = mink.solve_ik(self._configuration, self._tasks, self._period_s, "daqp", 1e-4, limits=self._limits)
        self._configuration.integrate_inplace(velocity, self._period_s)

    @property
    def q(self) -> Floats:
        return np.array(self._configuration.q)
