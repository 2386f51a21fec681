"""Masks of organs from files, and of instruments from files, a prompt or their shape."""

from functools import reduce
from pathlib import Path

import numpy as np

from keyhole.capture.composite import Instruments
from keyhole.capture.frames import Frame, images_in, read_image, size
from keyhole.capture.images import grown, nearest
from keyhole.capture.lens import Depth, Mask
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats, moved, z_along
from keyhole.geometry.shapes import Mesh, grid_mesh

FRINGE_PX = 3  # stereo depth is wrong this far beside an instrument
SAME_PLACE_M = 0.003


def read_mask(path: Path, shape: tuple[int, int]) -> Mask:
    """What is brighter than half of the brightest, so that 0 and 1 do as well as black and white with soft edges."""
    image = read_image(path)
    if image.shape[:2] != shape:
        raise InputError(f"{path}: is {size(image.shape)}, and the recording's colour image is {size(shape)}")
    image = np.atleast_3d(image)
    if image.shape[2] == 4:
        paint, opacity = image[..., :3], image[..., 3:]
        shown = (paint * (opacity / np.float32(max(opacity.max(), 1)))).astype(image.dtype)
        image = shown if shown.any() or opacity.all() else opacity  # or else it is black paint on a transparent layer
    brightness = reduce(np.maximum, np.moveaxis(image, 2, 0))
    mask = brightness > brightness.max() / 2
    colours = image[brightness > 0].astype(np.int64) @ 65536 ** np.arange(image.shape[2])
    *_, second, first = 0, 0, *np.sort(np.unique(colours, return_counts=True)[1])
    if (second > max(0.25 * first, 50) or first < 0.02 * len(colours)) and path.suffix.lower() == ".png":
        raise InputError(f"{path}: holds several labels or a picture; a mask is one colour on black")
    return mask


class InstrumentFiles:
    """One mask for every frame, or a folder of masks that are named as the frames are, or by their numbers."""

    def __init__(self, path: Path, shape: tuple[int, int]) -> None:
        self.path, self._shape, self.used = path, shape, not path.is_dir()
        self._fixed = None if path.is_dir() else self._read(path)
        self._files = {name.lstrip("0"): file for name, file in images_in(path).items()} if path.is_dir() else {}

    def _read(self, file: Path) -> Mask:
        return grown(read_mask(file, self._shape), FRINGE_PX)

    def __call__(self, frame: Frame, depth_m: Depth) -> Mask | None:
        file = self._files.get(frame.name.lstrip("0"))
        self.used |= file is not None
        return self._fixed if file is None else self._read(file)


def while_in_place(mask: Mask, depth_m: Depth) -> Instruments:
    """An instrument as one frame shows it, for as long as it stays there. Where it moves, the median removes it."""
    core = ~grown(~mask, 1)
    measured = core & (depth_m > 0)
    limit_m = nearest(depth_m, measured)[0] + SAME_PLACE_M if measured.any() else np.full(mask.shape, SAME_PLACE_M)
    return lambda _, other_m: grown(core & (other_m < limit_m), FRINGE_PX + 2)


def tube(a: Floats, b: Floats, radius_m: float) -> Mesh:
    """A shaft, closed a radius beyond each end, and in short pieces, which a lens can bend."""
    along = np.linspace(-radius_m, np.linalg.norm(b - a) + radius_m, 48)
    radii, around = np.array([0, *[radius_m] * len(along), 0])[:, None], np.arange(16) * np.pi / 8
    z = np.pad(along, 1, "edge")[:, None] + 0 * around
    points = np.stack([radii * np.cos(around), radii * np.sin(around), z], axis=-1)
    return grid_mesh(moved(z_along(b - a), points) + a, wrap=True)
