"""The whole cell as one URDF, and its transforms. Every link and joint has its arm's name in front."""

import copy
import xml.etree.ElementTree as ET
from collections.abc import Iterator, Sequence

from keyhole.geometry.poses import Floats, pose, turned
from keyhole.robots import urdf
from keyhole.robots.arm import Arm
from keyhole.robots.ros2_control import hardware_tag
from keyhole.spec.values import WORLD

LINK_RGBA, INSTRUMENT_RGBA = "0.92 0.92 0.94 1", "0.25 0.27 0.3 1"


def prefixed(arm: Arm, name: str) -> str:
    return f"{arm.name}_{name}"


def cell_urdf(arms: Sequence[Arm]) -> str:
    cell = ET.Element("robot", name="keyhole")
    ET.SubElement(cell, "link", name=WORLD)
    for arm in arms:
        instrument = {body.link for body in arm.robot.bodies if body.instrument}
        for element in copy.deepcopy([*arm.robot.urdf.findall("link"), *arm.robot.urdf.findall("joint")]):
            if element.tag == "link" and element.find("visual") is None:
                _show_capsules(element, element.get("name") in instrument)
            element.set("name", prefixed(arm, element.attrib["name"]))
            for child in element:
                for key in {"link", "joint"} & set(child.attrib):
                    child.set(key, prefixed(arm, child.attrib[key]))
            cell.append(element)
        cell.extend(copy.deepcopy(arm.robot.urdf.findall("material")))
        root = prefixed(arm, arm.robot.chain.root)
        mount = urdf.add_joint(cell, prefixed(arm, "mount"), WORLD, root, arm.base[:3, 3].tolist())
        mount.findall("origin")[0].set("rpy", " ".join(map(str, arm.spec.base.rpy if arm.spec.base else [0] * 3)))
    cell.extend(
        hardware_tag(arm) for arm in arms if arm.spec.backend == "ros2_control" and arm.spec.ros2_control.hardware
    )
    ET.indent(cell)
    return ET.tostring(cell, encoding="unicode")


def _show_capsules(link: ET.Element, instrument: bool) -> None:
    visuals = [copy.deepcopy(collision) for collision in link.findall("collision")]
    for capsule in urdf.capsules(link):
        for end in (capsule.a, capsule.b):
            visuals.append(ball := ET.Element("visual"))
            ET.SubElement(ball, "origin", xyz=" ".join(f"{x:.6f}" for x in end))
            ET.SubElement(ET.SubElement(ball, "geometry"), "sphere", radius=str(capsule.radius))
    for visual in visuals:
        visual.tag = "visual"
        material = ET.SubElement(visual, "material", name="instrument" if instrument else "link")
        ET.SubElement(material, "color", rgba=INSTRUMENT_RGBA if instrument else LINK_RGBA)
        link.append(visual)


def transforms(arm: Arm, q: Floats | None) -> Iterator[tuple[str, str, Floats]]:
    """`(parent, child, pose)` of the moving joints at `q`, or of the fixed ones if `q` is None."""
    chain = arm.robot.chain
    if q is None:
        yield WORLD, prefixed(arm, chain.root), arm.base
    for joint in chain.joints:
        if (joint.get("type") == "fixed") != (q is None):
            continue
        child, placed = urdf.linked(joint, "child"), urdf.origin(joint)
        if q is not None:
            link = chain.links[child]
            frame = chain.frames[link.frame]
            motion = link.in_frame[2, :3] * (frame["multiplier"] * q[frame["variable"]] + frame["offset"])
            placed = placed @ (pose(motion) if frame["slides"] else turned(motion))
        yield prefixed(arm, urdf.linked(joint, "parent")), prefixed(arm, child), placed
