"""What every kind of recording yields, and the images that they hold."""

import io
import re
import warnings
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from keyhole.capture.lens import MAX_SIDE_PX, Depth, DepthImager, Lens, Picture
from keyhole.errors import InputError, require_file, unknown

MAX_IMAGE_BYTES = 200_000_000
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
NO_EXTRINSICS = "The recording does not place its depth imager; it is taken to coincide with colour, as on a D405."
# By the name of ROS or the SDK: bytes in a pixel, and the way to RGB.
COLOUR_FORMATS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    **dict.fromkeys(("mono8", "y8"), (1, cv2.COLOR_GRAY2RGB)),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), (2, cv2.COLOR_YUV2RGB_YUY2)),
    **dict.fromkeys(("uyvy", "yuv422"), (2, cv2.COLOR_YUV2RGB_UYVY)),
}

T = TypeVar("T")


class Frame(NamedTuple):
    """`images` decodes it, so a frame that is skipped costs little. Its depth is as the depth imager saw it."""

    name: str  # of its files, or its number
    time_ns: int
    images: Callable[[], tuple[Picture, Depth]]


class Recording:
    """`lens` is the colour imager's. Points and masks are in its image."""

    path: Path
    lens: Lens
    depth_imager: DepthImager | None = None  # None if the depth is aligned already
    count: int | None = None  # of frames, where that is known before they are read
    warnings: tuple[str, ...] = ()

    def frames(self) -> Generator[Frame, None, None]:
        raise NotImplementedError

    def read(self, frame: Frame) -> tuple[Picture, Depth, Depth]:
        """Colour, depth aligned to it, and depth as measured."""
        (colour, depth_m), imager = frame.images(), self.depth_imager
        for what, image, lens in (
            ("colour", colour, self.lens),
            ("depth", depth_m, imager.lens if imager else self.lens),
        ):
            if image.shape[:2] != lens.shape:
                raise InputError(
                    f"{self.path}: the {what} of frame {frame.name} is {size(image.shape)}, "
                    f"and its camera's intrinsics are for {size(lens.shape)}"
                )
        return colour, imager.aligned(depth_m, self.lens) if imager else depth_m, depth_m


def paired(colours: Iterator[T], depths: Iterator[T], time_ns: Callable[[T], int]) -> Iterator[tuple[T, T]]:
    """Each depth image, after the colour image that is nearest to it in time."""
    colour, following, used = next(colours, None), next(colours, None), False
    if colour is None:
        return
    for depth in depths:
        at_ns = time_ns(depth)
        # Of equally near ones, an unused one: some writers stamp every image with zero.
        while following is not None and abs(time_ns(following) - at_ns) < abs(time_ns(colour) - at_ns) + used:
            colour, following, used = following, next(colours, None), False
        used = True
        yield colour, depth


def size(shape: tuple[int, ...]) -> str:
    return f"{shape[1]} × {shape[0]}"


def metres(counts: NDArray[Any], metres_per_count: float) -> Depth:
    """The greatest count is what a saturated pixel holds, and is no depth."""
    return np.where(counts == 0xFFFF, 0, counts).astype(np.float32) * np.float32(metres_per_count)


def rgb(source: object, rows: NDArray[np.uint8], width: int, encoding: str) -> Picture:
    """From rows of bytes, which may be padded."""
    if encoding not in COLOUR_FORMATS:
        raise InputError(f"{source}: {unknown('colour format', encoding, COLOUR_FORMATS)}")
    channels, conversion = COLOUR_FORMATS[encoding]
    pixels = rows[:, : width * channels].reshape(len(rows), width, channels).copy()
    return pixels if conversion is None else np.asarray(cv2.cvtColor(pixels, conversion))


def decoded(source: object, data: bytes, colour: bool = False) -> NDArray[Any]:
    """An image file's content: as RGB if `colour`, and otherwise as it is stored."""
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION if colour else cv2.IMREAD_UNCHANGED
    try:
        # Pillow reads the header alone. OpenCV, which decodes faster, would make room for whatever that declares.
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=FORMATS) as header:
            large = max(header.size) > MAX_SIDE_PX
        image = None if large else cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except (Image.DecompressionBombError, OSError, ValueError, cv2.error) as error:
        large, image = isinstance(error, Image.DecompressionBombError), None
    if large:
        raise InputError(f"{source}: the image is over the limit of {MAX_SIDE_PX} pixels a side")
    if image is None:
        raise InputError(f"{source}: not a readable image; it may be truncated or damaged")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if colour else image


def read_image(path: Path, colour: bool = False) -> NDArray[Any]:
    require_file(path, MAX_IMAGE_BYTES)
    return decoded(path, path.read_bytes(), colour)


def png(image: NDArray[Any]) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image)[1].tobytes()


def images_in(folder: Path) -> dict[str, Path]:
    """By stem, with 2 before 10. Hidden files, such as the `._` ones of macOS, are left out."""
    found = [p for p in folder.iterdir() if p.suffix.lower() in (".png", ".jpg", ".jpeg") and p.name[0] != "."]
    found.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(24), path.stem))
    return {path.stem: path for path in found}
