"""The cell file's `catheter` and `carm` sections."""

import math
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from keyhole.spec.values import AnyCase, File, Number, Section

ORBIT_RANGE_RAD = (math.radians(-30), math.radians(90))
TILT_RANGE_RAD = (math.radians(-45), math.radians(45))
MAX_SEGMENTS = 2000
MODES = ("demo", "teleop", "replay", "validate_fluoroscopy", "idle", "lockstep")

Whole = Annotated[int, BeforeValidator(str)]  # so that "3" is a number, and `true` is not
Branch = Annotated[str, Field(min_length=1, max_length=80)]


class CatheterSpec(Section):
    """The patient, the task and the instrument."""

    twin: File | None = None
    patient: Annotated[Whole, Field(ge=0)] | None = None  # the seed of a procedural one
    access: Branch | None = None
    goal: Branch | None = None
    start: Annotated[Literal["access", "near"], AnyCase] = "access"
    arrival: Annotated[Number, Field(ge=0.001, le=0.05)] = 0.008
    arm: Annotated[Literal["panda"], AnyCase] | None = None

    length: Annotated[Number, Field(ge=0.1, le=3)] = 1.2
    radius: Annotated[Number, Field(ge=0.0002, le=0.002)] = 0.0005
    segment: Annotated[Number, Field(ge=0.0005, le=0.006)] = 0.0044
    tip_length: Annotated[Number, Field(ge=0.005, le=0.06)] = 0.025
    bending: Annotated[Number, Field(ge=1e-6, le=1e-3)] = 4.909e-5  # EI [N m²]
    torsion: Annotated[Number, Field(ge=1e-6, le=1e-3)] = 3.776e-5  # GJ [N m²]
    friction: Annotated[Number, Field(ge=0, le=1)] = 0.1
    wall_stiffness: Annotated[Number, Field(ge=500, le=1e5)] = 2e4  # of one contact [N/m]
    max_push: Annotated[Number, Field(ge=0.05, le=5)] = 1.0  # the drive slips above this [N]

    shaft_mu: Annotated[Number, Field(ge=0, le=1e4)] = 800.0  # [1/m]
    marker_mu: Annotated[Number, Field(ge=0, le=1e4)] = 3000.0
    marker_length: Annotated[Number, Field(ge=0, le=0.02)] = 0.002

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.twin is not None and self.patient is not None:
            raise ValueError("give either twin or patient, which is the seed of a procedural one")
        if self.length / self.segment > MAX_SEGMENTS:
            raise ValueError(f"length / segment is over the limit of {MAX_SEGMENTS} segments")
        return self


class PlaneSpec(Section):
    """The angles of a second, fixed plane."""

    orbit: Annotated[Number, Field(ge=-math.pi, le=math.pi)] = math.pi / 2
    tilt: Annotated[Number, Field(ge=-0.7854, le=0.7854)] = 0.0


class CarmSpec(Section):
    """The imaging system, and how its image is shown at first."""

    size: Annotated[Whole, Field(ge=16, le=2048)] = 1024
    detector: Annotated[Number, Field(ge=0.05, le=0.8)] = 0.6144  # its side
    source_to_detector: Annotated[Number, Field(ge=0.6, le=2)] = 1.02
    source_to_isocentre: Annotated[Number, Field(ge=0.4, le=1.5)] = 0.51
    orbit: Annotated[Number, Field(ge=-0.5236, le=1.5708)] = math.pi / 4
    tilt: Annotated[Number, Field(ge=-0.7854, le=0.7854)] = 0.0
    second_plane: PlaneSpec | None = None
    follow: bool = True  # the table keeps the tip in view
    device: Annotated[str, AnyCase, Field(pattern=r"^(cpu|warp_cpu|cuda(:\d+)?)$")] = "cpu"
    photons: Annotated[Number, Field(ge=0, le=1e14)] = 3e10  # per m² and frame, unattenuated; 0 is no noise
    kerma_rate: Annotated[Number, Field(gt=0, le=0.01)] = 3.3e-4  # [Gy/s] through 0.2 m of water

    view: Annotated[Literal["plain", "contrast", "subtraction"], AnyCase] = "plain"
    polarity: Annotated[Literal["fluoro", "diagnostic"], AnyCase] = "fluoro"
    level: Annotated[Number, Field(ge=-1, le=1)] = 0.0
    width: Annotated[Number, Field(ge=0.25, le=4)] = 1.0
    gamma: Annotated[Number, Field(ge=0.2, le=5)] = 1.0
    cinematic: bool = False
    guidance: bool = False

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.source_to_detector < self.source_to_isocentre + 0.15:
            raise ValueError("source_to_detector must exceed source_to_isocentre by 0.15 or more")
        return self
