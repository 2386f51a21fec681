"""A robot with its instrument: kinematics, limits and the capsules that outline it."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keyhole import folders
from keyhole.errors import InputError, unknown
from keyhole.geometry.poses import Floats, moved
from keyhole.geometry.shapes import Capsule
from keyhole.robots import urdf
from keyhole.robots.chain import Chain
from keyhole.robots.kinematics import INERTIA
from keyhole.spec.cell_file import ToolSpec
from keyhole.spec.reading import check, read_yaml
from keyhole.spec.values import Section

MAX_BODIES = 24
SKELETON_RADIUS_M = 0.06  # for links whose collision shapes are meshes, which Keyhole does not open

# For joints that a datasheet leaves out: a user's arm, and the jaw of a tool.
_ARM_JOINT = {"acceleration": 5.0, "jerk": 2500.0, "servo_acceleration": 0.6}
_ARM_JOINT |= {"stiffness": 3000.0, "damping": 120.0, "armature": 0.2}
_JAW_JOINT = {"acceleration": 20.0, "jerk": 10_000.0, "servo_acceleration": 12.5}
_JAW_JOINT |= {"stiffness": 3.0, "effort_stiffness": 3.0, "effort_damping": 0.04, "damping": 0.04, "armature": 0.0002}


class Datasheet(Section):
    """What URDF cannot say, from `config/robots/`."""

    flange: str | None = None
    own_instrument: bool = False
    remote_centre: bool = False
    min_manipulability: float = 0.0
    home: list[float] = []
    acceleration: list[float] = []
    jerk: list[float] = []
    servo_acceleration: list[float] = []
    stiffness: list[float] = []
    damping: list[float] = []
    armature: list[float] = []
    effort_stiffness: list[float] = []
    effort_damping: list[float] = []


@dataclass(frozen=True)
class Body:
    """A capsule that is fixed in one of the chain's frames."""

    link: str
    frame: int
    capsule: Capsule
    instrument: bool


class Robot:
    """`name` is a shipped robot, or a URDF file."""

    def __init__(
        self,
        name: str,
        tool: ToolSpec | None = None,
        base: Floats | None = None,
        flange: str | None = None,
    ) -> None:
        self.path, self.sheet = _find(name)
        self.urdf = urdf.read_urdf(self.path)
        base = np.eye(4) if base is None else base
        if self.sheet.own_instrument and tool is not None:
            if tool.model_fields_set != {"jaw_length"} or tool.jaw_length is None:
                raise InputError(f"{name} carries its own instrument; `tool` can give only its jaw_length")
            urdf.set_jaw_length(self.urdf, tool.jaw_length)
        try:
            self.flange = _flange(Chain(self.urdf, base), flange or self.sheet.flange)
            if not self.sheet.own_instrument:
                urdf.add_tool(self.urdf, self.flange, tool or ToolSpec())
            self.chain = Chain(self.urdf, base)
            self.bodies, self.inertias = self._outline(), self._inertias()
        except ValueError as error:
            raise InputError(f"{self.path}: {error}") from None
        self.has_jaw = self.chain.names[-1] == urdf.JAW
        self.joint_names = self.chain.names[: -1 if self.has_jaw else None]
        self.shaft_index = [body.link for body in self.bodies].index(urdf.SHAFT_LINK)
        self.shaft = self.bodies[self.shaft_index]
        self.instrument_bodies = [i for i, body in enumerate(self.bodies) if body.instrument]
        # The base and the first link that moves stand on their mount, and no motion lowers them.
        self.link_bodies = [i for i, body in enumerate(self.bodies) if body.frame > 1 and not body.instrument]
        self.wristed = self.chain.links[urdf.TIP_LINK].frame != self.shaft.frame
        middle = ((self.chain.lower + self.chain.upper) / 2)[: len(self.joint_names)]
        self.home = self.chain.variables(self.sheet.home or middle)

    def per_joint(self, key: str) -> Floats:
        """One of the datasheet's lists, with a value for every variable."""
        given = getattr(self.sheet, key)
        rest = self.chain.names[len(given) :]
        return np.array(given + [(_JAW_JOINT if name == urdf.JAW else _ARM_JOINT)[key] for name in rest])

    def flange_pose(self, q: ArrayLike) -> Floats:
        """In world, shape (..., 4, 4). On a PSM this is the frame of the dVRK's `measured_cp`."""
        return self.chain.pose(self.flange, q)

    def tip_pose(self, q: ArrayLike) -> Floats:
        """In world, shape (..., 4, 4). Its z points out of the instrument."""
        return self.chain.pose(urdf.TIP_LINK, q)

    def ends(self, body: Body, q: ArrayLike) -> tuple[Floats, Floats]:
        """The two ends of a body's axis in world, each of shape (..., 3). A shaft's run towards the tip."""
        pose = self.chain.frame_pose(body.frame, q)[..., :3, :]
        return pose @ [*body.capsule.a, 1], pose @ [*body.capsule.b, 1]

    def _outline(self) -> list[Body]:
        bodies = []
        for element in self.urdf.findall("link"):
            name = element.get("name", "")
            link, shapes = self.chain.links[name], list(urdf.capsules(element))
            if not shapes and element.find("collision") is not None:
                below = [urdf.origin(j)[:3, 3] for j in self.chain.joints if urdf.linked(j, "parent") == name]
                shapes = [Capsule(np.zeros(3), end, SKELETON_RADIUS_M) for end in below or [np.zeros(3)]]
            for shape in shapes:
                a, b = moved(link.in_frame, [shape.a, shape.b])
                instrument = urdf.SHAFT_LINK in (*link.ancestors, name)
                bodies.append(Body(name, link.frame, Capsule(a, b, shape.radius), instrument))
        if len(bodies) > MAX_BODIES:
            raise ValueError(f"{len(bodies)} collision shapes is over the limit of {MAX_BODIES}")
        return bodies

    def _inertias(self) -> NDArray[Any]:
        count = len(self.chain.frames)
        masses, moments, tensors = np.zeros(count), np.zeros((count, 3)), np.zeros((count, 3, 3))
        for element in self.urdf.findall("link"):
            link, (mass, centre, tensor) = self.chain.links[element.get("name", "")], urdf.inertia(element)
            placed = link.in_frame @ centre
            masses[link.frame] += mass
            moments[link.frame] += mass * placed[:3, 3]
            tensors[link.frame] += placed[:3, :3] @ tensor @ placed[:3, :3].T + _point_inertia(mass, placed[:3, 3])
        inertias = np.zeros(count, INERTIA)
        for f, mass in enumerate(masses):
            centre = moments[f] / max(mass, 1e-12)
            principal, axes = np.linalg.eigh(tensors[f] - _point_inertia(mass, centre))
            inertias[f] = (mass, centre, axes.T, principal)
        return inertias


def _point_inertia(mass: float, point: Floats) -> Floats:
    return mass * (point @ point * np.eye(3) - np.outer(point, point))


@cache
def _find(name: str) -> tuple[Path, Datasheet]:
    shipped = {path.stem: path for path in sorted(folders.shipped("config/robots").glob("*.yaml"))}
    if sheet := shipped.get(name):
        return folders.shipped(f"urdf/{sheet.stem}.urdf"), check(Datasheet, read_yaml(sheet), sheet)
    path = Path(name)
    if not path.suffix:
        raise InputError(f"{unknown('robot', name, shipped)}, or a URDF file")
    return path, Datasheet(min_manipulability=0.002)


def _flange(chain: Chain, name: str | None) -> str:
    if name is None:
        last = [link for link, place in chain.links.items() if place.frame == len(chain.frames) - 1]
        ends = [link for link in last if not any(link in other.ancestors for other in chain.links.values())]
        if len(ends) > 1 or any(chain.frames["parent"][1:] != np.arange(len(chain.frames) - 1)):
            raise ValueError(f"say which link holds the instrument with `flange:`; it ends in {', '.join(ends)}")
        return ends[0]
    if name not in chain.links:
        raise ValueError(unknown("flange link", name, chain.links))
    return name
