"""A cell as MoveIt needs it, for planning an arm's approach to its port."""

import xml.etree.ElementTree as ET
from collections.abc import Iterator
from itertools import combinations
from typing import Any

from keyhole import folders
from keyhole.cell import Cell
from keyhole.errors import InputError
from keyhole.fixtures import port
from keyhole.fixtures.rules import Apart
from keyhole.geometry.poses import Floats, pose, z_along
from keyhole.geometry.shapes import Mesh, box
from keyhole.robots import urdf
from keyhole.robots.arm import Arm
from keyhole.robots.description import cell_urdf, prefixed
from keyhole.robots.reach import reach
from keyhole.spec.reading import read_yaml

STANDOFF_M = 0.05
PADDING_M = 0.01  # around every link, beyond the largest margin
PATIENT_M = (0.3, 0.3, 0.1)  # a slab behind each port stands for the body wall, which no cell describes


def goal(arm: Arm) -> Floats:
    """Joints with the instrument on the port's axis, outside it."""
    if arm.port is None:
        raise InputError(f"{arm.name} has no port to approach")
    q = reach(arm.robot, arm.port.xyz - STANDOFF_M * port.axis(arm), port.axis(arm))
    if q is None:
        raise InputError(f"{arm.name} cannot reach a pose {STANDOFF_M * 1e3:g} mm outside its port")
    return q[: len(arm.robot.joint_names)]


def obstacles(cell: Cell) -> Iterator[tuple[str, Mesh]]:
    """In world. The other arms are part of the robot's description."""
    for name, structure in cell.anatomy.items():
        yield name, structure.shape.surface.coarsened(20_000).placed(structure.pose)
    for name, arm in cell.arms.items():
        if arm.port is not None:
            behind = pose(arm.port.xyz) @ z_along(port.axis(arm)) @ pose((0, 0, PATIENT_M[2] / 2))
            yield f"patient at {name}", box(PATIENT_M).placed(behind)
    if cell.spec.table is not None:
        yield "table", box((6, 6, 0.1)).placed(pose((0, 0, cell.spec.table.height - 0.05)))


def allowed_contacts(cell: Cell, arm: Arm) -> Iterator[tuple[str, str]]:
    """Links and obstacles whose contact is no reason to refuse a plan for `arm`."""
    for other in cell.arms.values():
        moving = {other.robot.bodies[i].link for i in (*other.robot.link_bodies, *other.robot.instrument_bodies)}
        for link in {body.link for body in other.robot.bodies} - (moving if other is arm else set()):
            yield from ((prefixed(other, link), name) for name, _ in obstacles(cell))


def srdf(cell: Cell) -> str:
    """A group for each arm. Links are checked against each other exactly where the guard checks them."""
    robot = ET.Element("robot", name="keyhole")
    for name, arm in cell.arms.items():
        group = ET.SubElement(robot, "group", name=name)
        ET.SubElement(
            group, "chain", base_link=prefixed(arm, arm.robot.chain.root), tip_link=prefixed(arm, urdf.SHAFT_LINK)
        )
        home = ET.SubElement(robot, "group_state", name="home", group=name)
        for joint, value in zip(arm.robot.joint_names, arm.robot.home.tolist(), strict=False):
            ET.SubElement(home, "joint", name=prefixed(arm, joint), value=str(value))
        links = [body.link for body in arm.robot.bodies]
        checked = {(links[r.body], links[r.other_body]) for r in cell.rules[f"{name}: itself"] if isinstance(r, Apart)}
        for first, second in combinations(dict.fromkeys(links), 2):
            if (first, second) not in checked:
                ET.SubElement(
                    robot,
                    "disable_collisions",
                    link1=prefixed(arm, first),
                    link2=prefixed(arm, second),
                    reason="Adjacent",
                )
    ET.indent(robot)
    return ET.tostring(robot, encoding="unicode")


def configuration(cell: Cell, arm: Arm) -> dict[str, Any]:
    """moveit_py's parameters, from `config/moveit/planning.yaml` and the cell."""
    settings = read_yaml(folders.shipped("config/moveit/planning.yaml"))
    names, robot = [prefixed(arm, joint) for joint in arm.robot.joint_names], arm.robot
    limits = {
        name: {
            "has_velocity_limits": True,
            "max_velocity": speed,
            "has_acceleration_limits": True,
            "max_acceleration": rate,
        }
        for name, speed, rate in zip(
            names, robot.chain.speed.tolist(), robot.per_joint("acceleration").tolist(), strict=False
        )
    }
    margins_m = [structure.spec.margin for structure in cell.anatomy.values()]
    action = {"type": "FollowJointTrajectory", "action_ns": "follow_joint_trajectory", "default": True, "joints": names}
    settings["planning_scene_monitor_options"]["joint_state_topic"] = arm.spec.ros2_control.joint_states
    return settings | {
        "robot_description": cell_urdf(list(cell.arms.values())),
        "robot_description_semantic": srdf(cell),
        "robot_description_kinematics": {arm.name: settings.pop("kinematics")},
        "robot_description_planning": {
            "joint_limits": limits,
            "default_robot_padding": PADDING_M + max(margins_m, default=0.0),
        },
        "moveit_simple_controller_manager": {"controller_names": [arm.controller_name], arm.controller_name: action},
    }
