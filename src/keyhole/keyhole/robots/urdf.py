"""Reading and extending URDF."""

import math
import xml.etree.ElementTree as ET
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keyhole.errors import InputError, require_file
from keyhole.geometry.poses import Floats, moved, pose
from keyhole.geometry.shapes import Capsule
from keyhole.spec.cell_file import ToolSpec

MAX_BYTES = 2_000_000
JAW = "jaw"
SHAFT_LINK, TIP_LINK = "shaft_link", "tip_link"


def read_urdf(path: Path) -> ET.Element:
    require_file(path, MAX_BYTES)
    try:
        robot = ET.parse(path).getroot()
    except (ET.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: not valid XML: {error}") from None
    if robot.tag != "robot":
        raise InputError(f"{path}: not URDF: its root is not <robot>")
    if any("xacro" in element.tag for element in robot.iter()):
        raise InputError(f"{path}: this is xacro; expand it first with `xacro {path.name} > robot.urdf`")
    return robot


def numbers(element: ET.Element, tag: str, key: str, default: Sequence[float] | None = None) -> list[float]:
    """The attribute `key` of a child element. Raises ValueError where it is missing or not finite."""
    child = element.find(tag)
    text = None if child is None else child.get(key)
    where = f"{element.tag} {element.get('name', '')}: <{tag} {key}>"
    if text is None and default is None:
        raise ValueError(f"{where} is missing")
    try:
        values = list(default or ()) if text is None else [float(word) for word in text.split()]
    except ValueError:
        values = []
    if not values or not all(map(math.isfinite, values)) or (default and len(values) != len(default)):
        raise ValueError(f"{where} must be {len(default or 'x')} finite number(s), got {text!r}")
    return values


def linked(joint: ET.Element, end: str) -> str:
    """The name of a joint's `parent` or `child` link."""
    child = joint.find(end)
    if child is None or not child.get("link"):
        raise ValueError(f"joint {joint.get('name')}: <{end} link> is missing")
    return child.attrib["link"]


def origin(element: ET.Element) -> Floats:
    return pose(numbers(element, "origin", "xyz", (0, 0, 0)), numbers(element, "origin", "rpy", (0, 0, 0)))


def capsules(link: ET.Element) -> Iterator[Capsule]:
    """Capsules, in the link's frame, around its primitive collision shapes."""
    for collision in link.findall("collision"):
        half = np.zeros(3)
        if collision.find("geometry/cylinder") is not None:
            radius = numbers(collision, "geometry/cylinder", "radius")[0]
            half[2] = numbers(collision, "geometry/cylinder", "length")[0] / 2
        elif collision.find("geometry/sphere") is not None:
            radius = numbers(collision, "geometry/sphere", "radius")[0]
        elif collision.find("geometry/box") is not None:
            size = np.array(numbers(collision, "geometry/box", "size", (0, 0, 0)))
            half[size.argmax()], radius = size.max() / 2, math.hypot(*np.sort(size)[:2]) / 2
        else:
            continue
        a, b = moved(origin(collision), [-half, half])
        yield Capsule(a, b, radius)


def inertia(link: ET.Element) -> tuple[float, Floats, Floats]:
    """A link's mass, the pose of its centre of mass, and the inertia tensor in that pose."""
    inertial = link.find("inertial")
    if inertial is None:
        return 0.0, np.eye(4), np.zeros((3, 3))
    tensor = [[numbers(inertial, "inertia", "i" + "".join(sorted(a + b)), (0,))[0] for a in "xyz"] for b in "xyz"]
    return numbers(inertial, "mass", "value", (0,))[0], origin(inertial), np.array(tensor)


def add_joint(robot: ET.Element, name: str, parent: str, child: str, xyz: Sequence[float]) -> ET.Element:
    joint = ET.SubElement(robot, "joint", name=name, type="fixed")
    ET.SubElement(joint, "parent", link=parent)
    ET.SubElement(joint, "child", link=child)
    ET.SubElement(joint, "origin", xyz=" ".join(map(str, xyz)))
    return joint


def add_tool(robot: ET.Element, flange: str, tool: ToolSpec) -> None:
    """Hang a straight instrument on the flange, with the link names that the PSM's has."""
    length_m = math.hypot(*tool.offset, tool.length)
    shaft_m = length_m - (tool.jaw_length or 0)
    # The drive sits at the flange, so the centre of mass is well up the shaft.
    _add_rod(robot, SHAFT_LINK, shaft_m, tool.radius, tool.mass, (tool.centre_of_mass or (0, 0, shaft_m / 4))[2])
    lean = f"{-math.asin(tool.offset[1] / length_m)} {math.atan2(tool.offset[0], tool.length)} 0"
    add_joint(robot, "shaft", flange, SHAFT_LINK, (0, 0, 0)).findall("origin")[0].set("rpy", lean)
    ET.SubElement(robot, "link", name=TIP_LINK)
    add_joint(robot, "tip", SHAFT_LINK, TIP_LINK, (0, 0, length_m))
    if tool.jaw_length is None:
        return
    for name, share in ((JAW, 1.0), ("jaw_1", 0.5), ("jaw_2", -0.5)):
        link = _add_rod(robot, f"{name}_link", tool.jaw_length, tool.radius, 0.001, tool.jaw_length / 2)
        joint = add_joint(robot, name, SHAFT_LINK, f"{name}_link", (0, 0, shaft_m))
        joint.set("type", "revolute")
        ET.SubElement(joint, "axis", xyz="1 0 0")
        lower, upper = sorted((0.0, share * tool.jaw_opening))
        ET.SubElement(joint, "limit", lower=str(lower), upper=str(upper), velocity="3", effort="0.2")
        if name == JAW:
            link.remove(link.findall("collision")[0])
        else:
            ET.SubElement(joint, "mimic", joint=JAW, multiplier=str(share))


def set_jaw_length(robot: ET.Element, length_m: float) -> None:
    """Fit a PSM with longer or shorter jaws on the same wrist."""
    robot.findall("joint[@name='tip']/origin")[0].set("xyz", f"0 0 {length_m}")
    for name in ("jaw_1_link", "jaw_2_link"):
        robot.findall(f"link[@name='{name}']/collision/origin")[0].set("xyz", f"0 0 {length_m / 2}")
        robot.findall(f"link[@name='{name}']/collision/geometry/cylinder")[0].set("length", str(length_m))


def _add_rod(robot: ET.Element, name: str, length: float, radius: float, mass: float, centre_m: float) -> ET.Element:
    link = ET.SubElement(robot, "link", name=name)
    inertial, collision = ET.SubElement(link, "inertial"), ET.SubElement(link, "collision")
    axial = mass * radius**2 / 2
    across = str(mass * length**2 / 12 + axial)
    ET.SubElement(inertial, "origin", xyz=f"0 0 {centre_m}")
    ET.SubElement(inertial, "mass", value=str(mass))
    ET.SubElement(inertial, "inertia", ixx=across, iyy=across, izz=str(axial), ixy="0", ixz="0", iyz="0")
    ET.SubElement(collision, "origin", xyz=f"0 0 {length / 2}")
    ET.SubElement(ET.SubElement(collision, "geometry"), "cylinder", radius=str(radius), length=str(length))
    return link
