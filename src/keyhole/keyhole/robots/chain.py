"""A URDF's joints as the frames that the compiled kinematics work on."""

import math
import xml.etree.ElementTree as ET
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from keyhole.errors import unknown
from keyhole.geometry.poses import Floats, z_along
from keyhole.robots import urdf
from keyhole.robots.kinematics import FRAME, frame_jacobian, frame_poses, new_poses

MAX_JOINTS = 15  # mimics included
MAX_VARIABLES = 8
CONTINUOUS_RANGE_RAD = 2 * math.pi  # cables limit even a joint that URDF calls continuous


@dataclass(frozen=True)
class Link:
    frame: int
    in_frame: Floats
    ancestors: tuple[str, ...]  # the links above it, from the root down


class Chain:
    """The kinematics of one URDF, with its root at `base` in world. Raises ValueError for a bad URDF.

    The variables are the joints that mimic no other, from the root outwards, and the jaw last.
    """

    def __init__(self, robot: ET.Element, base: Floats) -> None:
        self.root = root_link(robot)
        self.links = {self.root: Link(0, base, ())}
        self.joints = _root_first(robot, self.root)
        moving = [joint for joint in self.joints if joint.get("type") != "fixed"]
        own = sorted((j for j in moving if j.find("mimic") is None), key=lambda j: j.get("name") == urdf.JAW)
        if not 0 < len(own) <= MAX_VARIABLES or len(moving) > MAX_JOINTS:
            raise ValueError(
                f"has {len(own)} joints and {len(moving) - len(own)} mimics; "
                f"the limits are 1 to {MAX_VARIABLES} joints, and {MAX_JOINTS} with mimics"
            )
        self.names = [joint.get("name", "") for joint in own]
        self.slides = np.array([joint.get("type") == "prismatic" for joint in own])
        self.lower, self.upper, self.speed = np.array([_limits(joint) for joint in own]).T
        self.frames = np.zeros(1 + len(moving), FRAME)
        for joint in self.joints:
            self._attach(joint, 1 + moving.index(joint) if joint in moving else None)

    def _attach(self, joint: ET.Element, index: int | None) -> None:
        parent_name = urdf.linked(joint, "parent")
        parent = self.links[parent_name]
        placed, ancestors = parent.in_frame @ urdf.origin(joint), (*parent.ancestors, parent_name)
        if index is None:
            self.links[urdf.linked(joint, "child")] = Link(parent.frame, placed, ancestors)
            return
        axis = urdf.numbers(joint, "axis", "xyz", (1, 0, 0))
        if joint.get("type") not in ("revolute", "continuous", "prismatic") or not any(axis):
            raise ValueError(f"joint {joint.get('name')}: must be fixed, or turn or slide on a non-zero axis")
        mimic = joint.find("mimic")
        driver = joint.get("name", "") if mimic is None else mimic.get("joint", "")
        if driver not in self.names:
            raise ValueError(f"joint {joint.get('name')} mimics an {unknown('joint', driver, self.names)}")
        onto_z = z_along(axis)
        placed = placed @ onto_z
        self.frames[index] = (
            parent.frame,
            self.names.index(driver),
            joint.get("type") == "prismatic",
            urdf.numbers(joint, "mimic", "multiplier", (1,))[0],
            urdf.numbers(joint, "mimic", "offset", (0,))[0],
            placed[:3, :3].T,
            placed[:3, 3],
        )
        self.links[urdf.linked(joint, "child")] = Link(index, onto_z.T, ancestors)

    def variables(self, q: ArrayLike) -> Floats:
        """Joint positions, shape (..., n), as contiguous floats with a closed jaw added if it is left out."""
        q = np.asarray(q, dtype=np.float64)
        if self.names[-1] == urdf.JAW and q.shape[-1:] == (len(self.names) - 1,):
            q = np.concatenate([q, np.zeros((*q.shape[:-1], 1))], axis=-1)
        if q.shape[-1:] != (len(self.names),):
            raise ValueError(f"expected positions of {', '.join(self.names)}; got the shape {q.shape}")
        return np.require(q, requirements=["C", "W"])

    def frame_pose(self, frame: int, q: ArrayLike) -> Floats:
        """A frame's pose in world, shape (..., 4, 4), for joint positions of shape (..., n)."""
        q = self.variables(q)
        out = np.zeros((*q.shape[:-1], 4, 4))
        out[..., 3, 3] = 1
        rows = q.reshape(-1, q.shape[-1])
        frame_poses(self.frames, new_poses(len(self.frames)), frame, rows, out.reshape(-1, 4, 4))
        return out

    def pose(self, link: str, q: ArrayLike) -> Floats:
        """As `frame_pose`, for a link."""
        return self.frame_pose(self.links[link].frame, q) @ self.links[link].in_frame

    def jacobian(self, link: str, q: ArrayLike) -> Floats:
        """The velocity and spin of a link's origin in world by the speed of each variable, shape (6, n)."""
        q, out = self.variables(q), np.zeros((6, len(self.names)))
        point = self.pose(link, q)[:3, 3].copy()
        frame_jacobian(self.frames, new_poses(len(self.frames)), self.links[link].frame, point, q, out)
        return out


def root_link(robot: ET.Element) -> str:
    children = [urdf.linked(joint, "child") for joint in robot.findall("joint")]
    roots = [link.get("name", "") for link in robot.findall("link") if link.get("name") not in children]
    if len(roots) != 1 or len(set(children)) < len(children):
        raise ValueError(f"its links must form one tree; roots found: {', '.join(roots) or 'none'}")
    return roots[0]


def _root_first(robot: ET.Element, root: str) -> list[ET.Element]:
    below: dict[str, list[ET.Element]] = {}
    for joint in robot.findall("joint"):
        below.setdefault(urdf.linked(joint, "parent"), []).append(joint)
    ordered = list(below.pop(root, []))
    for joint in ordered:
        ordered += below.pop(urdf.linked(joint, "child"), [])
    if below:
        raise ValueError(f"the link {next(iter(below))} is not connected to {root}")
    return ordered


def _limits(joint: ET.Element) -> tuple[float, float, float]:
    if joint.get("type") == "continuous":
        return -CONTINUOUS_RANGE_RAD, CONTINUOUS_RANGE_RAD, urdf.numbers(joint, "limit", "velocity", (1,))[0]
    lower, upper, speed = (urdf.numbers(joint, "limit", key)[0] for key in ("lower", "upper", "velocity"))
    if lower >= upper or speed <= 0:
        raise ValueError(f"joint {joint.get('name')}: needs lower < upper, and a velocity above zero")
    return lower, upper, speed
