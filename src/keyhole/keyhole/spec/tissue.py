"""The cell file's `tissue` and `physics` sections."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from keyhole.spec.values import AnyCase, File, Margin, Number, Point, PoseSpec, Section, Units

Colour = tuple[Annotated[Number, Field(ge=0, le=1)], ...]


class RegionSpec(Section):
    """A box in world."""

    min: Point
    max: Point

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if any(low > high for low, high in zip(self.min, self.max, strict=True)):
            raise ValueError("min must not be above max on any axis")
        return self


class TissueSpec(Section):
    """A soft body. With a `margin` it is also a wall, which follows it as it deforms."""

    file: File | None = None
    phantom: Annotated[Literal["liver", "appendix", "caecum", "bowel", "gallbladder"], AnyCase] | None = None
    units: Units | None = None
    pose: PoseSpec = Field(default_factory=PoseSpec)
    modulus: Annotated[Number, Field(ge=200, le=5e6)] = 12_000.0
    poisson: Annotated[Number, Field(ge=0, le=0.49)] = 0.45
    density: Annotated[Number, Field(ge=100, le=5000)] = 1050.0
    damping: Annotated[Number, Field(ge=0, le=200)] = 20.0
    friction: Annotated[Number, Field(ge=0, le=2)] = 0.3
    cell_size: Annotated[Number, Field(ge=0.0002, le=0.05)] | None = None
    fixed: Annotated[list[RegionSpec], Field(max_length=64)] = []
    shape: Annotated[Literal["loaded", "unloaded"], AnyCase] = "loaded"
    margin: Margin | None = None
    protect_from: Annotated[list[str], Field(min_length=1, max_length=16)] | None = None
    colour: Annotated[Colour, Field(min_length=3, max_length=3)] | None = None

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        if self.one_of("file", "phantom") == "phantom" and self.units is not None:
            raise ValueError("units does not apply to a phantom")
        if self.protect_from and self.margin is None:
            raise ValueError("protect_from needs a margin")
        return self


class PhysicsSpec(Section):
    """How all the tissue is simulated."""

    solver: Annotated[Literal["explicit", "vbd"], AnyCase] = "explicit"
    device: Annotated[str, AnyCase, Field(pattern=r"^(cpu|warp_cpu|cuda(:\d+)?)$")] = "cpu"
    gravity: Annotated[Number, Field(ge=0, le=30)] = 9.81
    grasp: Annotated[Literal["live", "rest", "friction"], AnyCase] = "live"
