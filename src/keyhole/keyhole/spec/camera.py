"""The cell file's `cameras` section, and the names of a camera's topics."""

from collections.abc import Collection
from typing import Annotated

from pydantic import BeforeValidator, Field, StrictInt

from keyhole.errors import InputError, unknown
from keyhole.spec.values import Number, PoseSpec, Section

Pixels = Annotated[StrictInt, Field(ge=16, le=4096)]
Focal = Annotated[Number, Field(ge=10, le=20_000)]
Serial = Annotated[str, BeforeValidator(str), Field(pattern=r"^\w{1,32}$")]

# Under `camera/<name>/`. realsense-ros 4.56 calls a D405's colour rectified, which it is not.
COLOUR, COLOUR_RECT = "color/image_raw", "color/image_rect_raw"
DEPTH, ALIGNED = "depth/image_rect_raw", "aligned_depth_to_color/image_raw"
# Keyhole's own: depth that keeps the device's 0.1 mm, and a simulated camera's labels.
ALIGNED_METRES, MASK = "aligned_depth_to_color/image_metres", "mask/image_raw"


def info_of(image_topic: str) -> str:
    return f"{image_topic.rpartition('/')[0]}/camera_info"


def chosen(source: object, names: Collection[str], wanted: str | None) -> str:
    """The name of the camera that is meant, among those of a cell."""
    if wanted is not None and names and wanted not in names:
        raise InputError(f"{source}: {unknown('camera', wanted, names)}")
    if wanted is None and len(names) > 1:
        raise InputError(f"{source}: has the cameras {', '.join(names)}; choose one with --camera")
    return next(iter(names), "camera") if wanted is None or not names else wanted


class CameraSpec(Section):
    """`pose` places the optical frame in world, or in the flange of `arm` if it rides on one.

    The intrinsics are a D405's at 848 × 480 unless given. A `simulated` camera renders the cell.
    """

    pose: PoseSpec = Field(default_factory=PoseSpec)
    arm: str | None = None
    simulated: bool = False
    serial: Serial | None = None
    rate: Annotated[Number, Field(ge=1, le=90)] = 30.0
    width: Pixels = 848
    height: Pixels = 480
    fx: Focal = 435.0
    fy: Focal = 435.0
    cx: Number = 423.5
    cy: Number = 239.5
