"""placo: a soft tip task, a hard port task, joint limits, and one collision pair."""

import copy
import json
import tempfile
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import placo

from keyhole.bench.scene import MARGIN_M, PORT, Scene
from keyhole.geometry.poses import Floats
from keyhole.robots import urdf


class Peer:
    def __init__(self, scene: Scene) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "collisions.json").write_text(json.dumps([[urdf.SHAFT_LINK, "organ"]]))
            ET.ElementTree(_description(scene, Path(folder))).write(Path(folder, "robot.urdf"))
            self._robot = robot = placo.RobotWrapper(folder)
        self._names = scene.arm.robot.joint_names
        for name, position in zip(self._names, scene.arm.start, strict=True):
            robot.set_joint(name, position)
        robot.update_kinematics()
        self._solver = solver = placo.KinematicsSolver(robot)
        solver.mask_fbase(True)
        solver.dt = scene.cell.period_s
        solver.enable_joint_limits(True)
        solver.enable_velocity_limits(True)
        self._tip = solver.add_position_task(urdf.TIP_LINK, np.zeros(3))
        self._tip.configure("tip", "soft", 1.0)
        port = solver.add_relative_position_task(urdf.SHAFT_LINK, "port", np.zeros(3))
        port.mask.set_axises("xy")
        port.configure("port", "hard", 1.0)
        solver.add_regularization_task(1e-4)
        avoid = solver.add_avoid_self_collisions_constraint()
        avoid.configure("organ", "hard")
        avoid.self_collisions_margin, avoid.self_collisions_trigger = MARGIN_M, 5 * MARGIN_M

    def step(self, target: Floats) -> None:
        self._tip.target_world = target
        self._solver.solve(True)
        self._robot.update_kinematics()

    @property
    def q(self) -> Floats:
        return np.array([self._robot.get_joint(name) for name in self._names])


def _description(scene: Scene, folder: Path) -> ET.Element:
    robot, root = copy.deepcopy(scene.arm.robot.urdf), scene.arm.robot.chain.root
    for link in robot.findall("link"):
        for collision in link.findall("collision") if link.get("name") != urdf.SHAFT_LINK else []:
            link.remove(collision)
    ET.SubElement(robot, "link", name="port")
    urdf.add_joint(robot, "port_joint", root, "port", PORT.tolist())
    geometry = ET.SubElement(ET.SubElement(ET.SubElement(robot, "link", name="organ"), "collision"), "geometry")
    if scene.sphere:
        ET.SubElement(geometry, "sphere", radius=str(scene.sphere[1]))
    else:
        import trimesh

        trimesh.Trimesh(scene.mesh.vertices, scene.mesh.faces).export(folder / "organ.stl")
        ET.SubElement(geometry, "mesh", filename=str(folder / "organ.stl"))
    urdf.add_joint(robot, "organ_joint", root, "organ", scene.sphere[0].tolist() if scene.sphere else (0, 0, 0))
    return robot
