"""The schema of the cell file. `docs/cell-file.md` describes every key."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, ValidationInfo, field_validator, model_validator

from keyhole import folders
from keyhole.errors import unknown
from keyhole.spec.camera import CameraSpec
from keyhole.spec.catheter import CarmSpec, CatheterSpec
from keyhole.spec.reading import check, read_yaml
from keyhole.spec.tissue import PhysicsSpec, TissueSpec
from keyhole.spec.values import (
    Angles,
    AnyCase,
    Direction,
    File,
    Margin,
    Metres,
    Name,
    Number,
    Point,
    PoseSpec,
    Section,
    Size,
    Units,
    beside_the_file,
)

VERSION = 1
MAX_ARMS = 4
MAX_STRUCTURES = 64
MAX_BODIES = 16
SIMULATED_BACKENDS = ("ideal", "mujoco")

Offset = Annotated[Number, Field(ge=-0.02, le=0.02)]
Topic = Annotated[str, Field(pattern=r"^/?[A-Za-z]\w*(/[A-Za-z]\w*)*$")]


class ToolSpec(Section):
    """A capsule around the flange's z, from the flange to the tip. Jaws, if any, are its last part."""

    length: Annotated[Number, Field(ge=0.02, le=1.5)] = 0.42
    radius: Annotated[Number, Field(ge=0.0005, le=0.05)] = 0.0025
    mass: Annotated[Number, Field(gt=0, le=3)] = 0.2
    jaw_length: Annotated[Number, Field(ge=0.002, le=0.05)] | None = None
    offset: tuple[Offset, Offset] = (0.0, 0.0)
    centre_of_mass: Point | None = None
    jaw_opening: Annotated[Number, Field(gt=0, le=2)] = 1.0
    cuts: bool = False

    @model_validator(mode="after")
    def _jaws_fit(self) -> Self:
        if (self.jaw_length or 0) > self.length / 2:
            raise ValueError("jaw_length must be at most half of length")
        if self.cuts and self.jaw_length is None:
            raise ValueError("a tool that cuts needs its jaw_length")
        return self


def _named_tool(raw: Any) -> Any:
    if not isinstance(raw, str):
        return raw
    files = {path.stem: path for path in sorted(folders.shipped("config/tools").glob("*.yaml"))}
    if raw.lower() not in files:
        raise ValueError(unknown("tool", raw, files))
    return read_yaml(files[raw.lower()])


class PortSpec(Section):
    xyz: Point
    tolerance: Annotated[Number, Field(ge=0.00005, le=0.005)] = 0.0005
    axis: Direction | None = None
    max_tilt: Annotated[Number, Field(ge=0.02, le=1.55)] = 1.3
    diameter: Annotated[Number, Field(gt=0, le=0.2)] | None = None
    min_depth: Annotated[Number, Field(ge=0.002, le=1.5)] = 0.01
    max_depth: Annotated[Number, Field(ge=0.005, le=1.5)] | None = None

    @model_validator(mode="after")
    def _depths_in_order(self) -> Self:
        if self.max_depth is not None and self.max_depth <= self.min_depth:
            raise ValueError(f"max_depth must be above min_depth, {self.min_depth}")
        return self


class StartSpec(Section):
    tip: Point | None = None
    joints: Annotated[list[Number], Field(max_length=16)] | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        self.one_of("tip", "joints")
        return self


class LimitsSpec(Section):
    """The joint limits can only lower the robot's own."""

    tip_speed: Annotated[Number, Field(ge=0.0005, le=0.5)] | None = None
    joint_speed: Annotated[Number, Field(ge=0.01)] | None = None
    joint_acceleration: Annotated[Number, Field(ge=0.05)] | None = None
    joint_jerk: Annotated[Number, Field(ge=20)] | None = None


class CollisionSpec(Section):
    """A Franka's reflex thresholds, for every axis [N] and every joint [N·m]."""

    force: Annotated[Number, Field(ge=1, le=100)] = 15.0
    torque: Annotated[Number, Field(ge=1, le=50)] = 10.0


class Ros2ControlSpec(Section):
    """Without `hardware` the arm's own stack is running already. With it, the launch file starts one."""

    hardware: Annotated[Literal["mock", "simulated", "real"], AnyCase] | None = None
    controller: Topic | None = None  # by default the arm's name and `_controller`
    joint_states: Topic = "joint_states"
    prefix: str | None = None  # before each joint's name there; by default the arm's name and an underscore
    plugin: Annotated[str, Field(pattern=r"^\w+/\w+$")] = "franka_hardware/FrankaHardwareInterface"


def _robot(name: str, info: ValidationInfo) -> str:
    """A shipped robot's name, or the whole path of a URDF file."""
    return str(beside_the_file(Path(name), info)) if Path(name).suffix else name.strip().lower()


class ArmSpec(Section):
    robot: Annotated[str, AfterValidator(_robot)]
    flange: str | None = None
    backend: Annotated[Literal["mujoco", "ideal", "franka", "dvrk", "ros2_control"], AnyCase] = "mujoco"
    address: str | None = None
    collision: CollisionSpec = Field(default_factory=CollisionSpec)
    ros2_control: Ros2ControlSpec = Field(default_factory=Ros2ControlSpec)
    base: PoseSpec | None = None
    tool: Annotated[ToolSpec, BeforeValidator(_named_tool)] | None = None
    port: PortSpec | None = None
    start: StartSpec | None = None
    limits: LimitsSpec = Field(default_factory=LimitsSpec)

    @property
    def simulated(self) -> bool:
        return self.backend in SIMULATED_BACKENDS

    @property
    def virtual(self) -> bool:
        """Whether no real robot is behind it, so that the cell decides where it starts."""
        return self.simulated or (
            self.backend == "ros2_control" and self.ros2_control.hardware in ("mock", "simulated")
        )

    @model_validator(mode="after")
    def _backend_fits(self) -> Self:
        robots = {"franka": ("fr3", "panda"), "dvrk": ("psm_classic", "psm_si")}.get(self.backend)
        if robots and self.robot not in robots:
            raise ValueError(f"backend: {self.backend} drives {' and '.join(robots)}, not {self.robot}")
        direct = self.backend == "franka" or (self.backend == "ros2_control" and self.ros2_control.hardware == "real")
        if direct and not self.address:
            raise ValueError("a real Franka needs its `address`")
        return self


class MasterSpec(Section):
    """A dVRK MTM, whose name is this section's key. `rpy` turns its frame into world."""

    arm: str
    scale: Annotated[Number, Field(ge=0.02, le=1)] = 0.2
    rpy: Angles = (0.0, 0.0, 0.0)
    stiffness: Annotated[Number, Field(ge=0, le=200)] = 30.0
    max_force: Annotated[Number, Field(ge=0, le=4)] = 2.0
    # The dVRK's names in 2.4, then in 2.3.
    clutch: list[Topic] = ["console/clutch", "footpedals/clutch"]
    operator_present: list[Topic] = ["console/operator_present", "footpedals/coag"]


class HandheldSpec(Section):
    """A gamepad, the keyboard or a tracker. `rpy` turns its axes into world."""

    scale: Annotated[Number, Field(ge=0.02, le=1)] = 0.25
    rpy: Angles = (0.0, 0.0, 0.0)


class SphereSpec(Section):
    radius: Size


class CapsuleSpec(Section):
    """Along z, centred. `length` is between the centres of its two ends."""

    radius: Size
    length: Size


class BoxSpec(Section):
    size: tuple[Size, Size, Size]


class PlaneSpec(Section):
    """Through the origin. The normal points to the free side."""

    normal: Direction = (0.0, 0.0, 1.0)


class PrimitiveSpec(Section):
    """A placed primitive shape."""

    sphere: SphereSpec | None = None
    capsule: CapsuleSpec | None = None
    box: BoxSpec | None = None
    plane: PlaneSpec | None = None
    pose: PoseSpec = Field(default_factory=PoseSpec)


class FieldSpec(Section):
    spacing: Annotated[Number, Field(ge=0.0002, le=0.005)] = 0.001


class BreathingSpec(Section):
    """Simulated motion: the structure moves by `amplitude * sin(2π t / period)` in world."""

    amplitude: Point
    period: Annotated[Number, Field(ge=0.2)] = 4.0


class MovingSpec(Section):
    """Where a moving structure's pose comes from."""

    topic: Topic | None = None
    frame: Annotated[str, Field(min_length=1)] | None = None
    breathing: BreathingSpec | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        self.one_of("topic", "frame", "breathing")
        return self


def _switch(raw: Any) -> Any:
    return ({} if raw else None) if isinstance(raw, bool) else raw


def _labels(raw: Any) -> Any:
    labels = raw if isinstance(raw, list) else [raw]
    if not labels or any(type(label) not in (int, str) for label in labels):
        raise ValueError("must be a whole number, a name, or a list of them")
    return labels


class AnatomySpec(PrimitiveSpec):
    file: File | None = None
    phantom: Annotated[Literal["liver", "vessel", "membrane"], AnyCase] | None = None
    units: Units | None = None
    label: Annotated[list[StrictInt | str], BeforeValidator(_labels)] | None = None
    field: Annotated[FieldSpec | None, BeforeValidator(_switch)] = None
    margin: Margin = 0.004
    moving: MovingSpec | None = None

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        kind = self.one_of("file", "phantom", "sphere", "capsule", "box", "plane")
        for key in ("units", "label") if kind == "phantom" else ("units", "label", "field"):
            if kind != "file" and getattr(self, key) is not None:
                raise ValueError(f"{key} does not apply to a {kind}")
        return self


class TableSpec(Section):
    height: Metres = 0.0
    margin: Margin = 0.002


class FeedbackSpec(Section):
    warning_distance: Annotated[Number, Field(ge=0.001, le=0.02)] = 0.01
    stiffness: Annotated[Number, Field(ge=0, le=2000)] = 300.0
    max_force: Annotated[Number, Field(ge=0, le=10)] = 3.0


class CellSpec(Section):
    version: StrictInt = VERSION
    rate: Annotated[Number, Field(ge=50, le=2000)] = 500.0
    script: File | None = None
    solver: Annotated[str, AnyCase] = "daqp"
    arms: Annotated[dict[Name, ArmSpec], Field(max_length=MAX_ARMS)] = {}
    anatomy: Annotated[dict[Name, AnatomySpec], Field(max_length=MAX_STRUCTURES)] = {}
    tissue: Annotated[dict[Name, TissueSpec], Field(max_length=MAX_BODIES)] = {}
    physics: PhysicsSpec = Field(default_factory=PhysicsSpec)
    catheter: CatheterSpec | None = None
    carm: CarmSpec = Field(default_factory=CarmSpec)
    table: TableSpec | None = None
    instrument_margin: Margin = 0.002
    # Each entry is checked by the fixture type that it names.
    fixtures: Annotated[dict[Name, dict[str, Any]], Field(max_length=MAX_STRUCTURES)] = {}
    sets: Annotated[dict[Name, list[str]], Field(max_length=MAX_STRUCTURES)] = {}
    masters: Annotated[dict[Name, MasterSpec], Field(max_length=MAX_ARMS)] = {}
    cameras: Annotated[dict[Name, CameraSpec], Field(max_length=MAX_ARMS)] = {}
    handheld: HandheldSpec = Field(default_factory=HandheldSpec)
    feedback: FeedbackSpec = Field(default_factory=FeedbackSpec)

    @field_validator("version")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(f"this Keyhole reads cell files of version {VERSION}, not {version}")
        return version

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        names = [*self.anatomy, *self.tissue, *self.fixtures]
        for group in (names, [*self.arms, *self.masters]):
            folded = [name.lower() for name in group]
            for name in group:
                if folded.count(name.lower()) > 1:
                    raise ValueError(f"the name {name!r} is used twice")
        uses = [(f"{name}.arm", master.arm) for name, master in self.masters.items()]
        uses += [(f"{name}.arm", camera.arm) for name, camera in self.cameras.items() if camera.arm]
        uses += [
            (f"tissue.{name}.protect_from", arm) for name, t in self.tissue.items() for arm in t.protect_from or ()
        ]
        for key, arm in uses:
            if arm not in self.arms:
                raise ValueError(f"{key}: {unknown('arm', arm, self.arms)}")
        for set_name, members in self.sets.items():
            for member in members:
                if member not in names:
                    raise ValueError(f"sets.{set_name}: {unknown('fixture', member, names)}")
        return self

    @property
    def lockstep(self) -> bool:
        """Whether the simulator owns time. With any real part, the wall clock does."""
        return not self.masters and all(arm.simulated for arm in self.arms.values())

    @classmethod
    def load(cls, path: Path) -> "CellSpec":
        return check(cls, read_yaml(path), path)
