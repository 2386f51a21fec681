"""CT scans as they are stored, and brought onto the patient's axes."""

import itertools
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from keyhole.endovascular.volume import Volume
from keyhole.errors import InputError
from keyhole.geometry.labels import MAX_VOXELS, is_volume, read_volume
from keyhole.geometry.poses import Floats, moved, pose
from keyhole.spec.values import METRES_PER_UNIT

AIR_HU = -1024
ALIGNED = 0.02  # a scan is oblique if its far corner is off the axes by more voxels than this


class Scan(NamedTuple):
    values: NDArray[Any]  # (i, j, k)
    affine: Floats  # from an index to LPS [m]

    def corners(self) -> Floats:
        return moved(self.affine, list(itertools.product(*((0, n - 1) for n in self.values.shape))))


def in_metres(affine: Floats, units: str) -> Floats:
    return np.diag([*[METRES_PER_UNIT[units]] * 3, 1]) @ affine


def read_ct(path: Path) -> Scan:
    """A NIfTI or NRRD file, or a folder with one DICOM series."""
    if path.is_dir():
        from keyhole.endovascular.dicom import read_series

        scan = Scan(*read_series(path))
    elif is_volume(path) or not path.exists():
        volume = read_volume(path)
        if len(volume.layers) != 1:
            raise InputError(f"{path}: expected one 3-D volume, got {len(volume.layers)}")
        scan = Scan(volume.layers[0], in_metres(volume.affine, volume.units))
    else:
        raise InputError(f"{path}: a CT is a .nii, .nii.gz or .nrrd file, or the folder of a DICOM series")
    extent_m = np.linalg.norm(scan.affine[:3, :3], axis=0) * scan.values.shape
    if min(scan.values.shape) < 2 or not 0.01 <= extent_m.max() <= 2.5:
        size = " × ".join(f"{side * 1e3:.4g}" for side in extent_m)
        raise InputError(f"{path}: {scan.values.shape} voxels that span {size} mm are not the scan of a patient")
    require_hounsfield(path, scan.values)
    return scan


def require_hounsfield(path: Path, values: NDArray[Any]) -> None:
    if values.dtype.kind not in "iuf":
        raise InputError(f"{path}: its values are not Hounsfield units: they are of the type {values.dtype}")
    low, high = float(values.min()), float(values.max())
    if not low <= -30 or not 100 <= high - low < 70_000 or np.median(values[::3, ::3, ::3]) > 2500:
        raise InputError(
            f"{path}: its values, {low:g} to {high:g}, are not Hounsfield units, in which air is -1000 and fat -100. "
            "It may be an MR image or a mask, be normalised, or lack its rescale intercept"
        )


def stored_orientation(scan: Scan) -> str:
    """Three letters that say where each index grows."""
    order, signs = _nearest_axes(scan.affine)
    return "".join(("LPS" if signs[axis] > 0 else "RAI")[axis] for axis in np.argsort(order))


def _nearest_axes(affine: Floats) -> tuple[list[int], Floats]:
    """The stored axis that runs most nearly along each of x, y and z, and which way."""
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    order = list(max(itertools.permutations(range(3)), key=lambda p: np.abs(directions[range(3), p]).sum()))
    return order, np.sign(directions[range(3), order])


def upright(scan: Scan, source: Path) -> Volume:
    """The same voxels in LPS order, as floats. An oblique or sheared scan is interpolated."""
    order, signs = _nearest_axes(scan.affine)
    steps, corners = scan.affine[:3, order] * signs, scan.corners()
    spacing, counts = np.linalg.norm(steps, axis=0).round(10), np.array(scan.values.shape)[order]
    values = np.flip(scan.values.transpose(order), np.flatnonzero(signs < 0).tolist()).T
    ordered = np.empty(values.shape, np.float32)
    np.maximum(values, np.float32(AIR_HU), out=ordered, casting="unsafe")  # scanners pad with -2048 or less
    if (np.abs(steps - np.diag(spacing)) @ counts < ALIGNED * spacing).all():
        return Volume(ordered, corners.min(axis=0), spacing)
    affine = pose(moved(scan.affine, np.where(signs < 0, counts - 1, 0)[np.argsort(order)]))
    affine[:3, :3] = steps
    counts = np.ceil(np.ptp(corners, axis=0) / spacing - 1e-3).astype(int) + 1
    if math.prod(counts.tolist()) > MAX_VOXELS:
        raise InputError(f"{source}: set upright, it is over the limit of {MAX_VOXELS:,} voxels")
    origin = corners.mean(axis=0) - spacing * (counts - 1) / 2
    return Volume(resample(Scan(ordered.T, affine), origin, spacing, counts, 1, AIR_HU), origin, spacing)


def resample(scan: Scan, origin: Floats, spacing: Floats, counts: NDArray[Any], order: int, beyond: float) -> Any:
    """Onto a grid of the patient's axes, as (z, y, x). `order` is 0 for labels and 1 for intensities."""
    grid = pose(origin) @ np.diag([*spacing, 1])
    index = (np.linalg.inv(scan.affine) @ grid)[np.ix_([2, 1, 0, 3], [2, 1, 0, 3])]
    shape = tuple(counts[::-1])
    return ndimage.affine_transform(scan.values.T, index, 0, shape, order=order, mode="grid-constant", cval=beyond)
