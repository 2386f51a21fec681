"""From a vessel mask to a lumen with a smooth wall."""

from pathlib import Path
from typing import Any

import edt
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from keyhole.endovascular.lumen import BAND_M, MARGIN_M, SPACING_M, Lumen
from keyhole.endovascular.volume import Volume, occupied_box
from keyhole.errors import InputError

BEYOND_THE_SCAN_M = 0.012  # a vessel that the scan's edge cuts goes straight on this far, and ends there
GAP_M = 0.003  # pieces that come within twice this of each other are joined
MAX_CELLS, MAX_LITRES = 200_000_000, 8
_AROUND = np.ones((3, 3, 3), bool)


def one_tree(mask: Volume) -> NDArray[np.bool_]:
    """The largest piece, after small gaps between pieces are closed. Nothing else is closed: two vessels that run
    side by side must not fuse."""
    reach = np.maximum(np.round(GAP_M / mask.spacing[::-1]), 1).astype(int)
    box = occupied_box(mask.values)
    inside = np.pad(mask.values[box] != 0, np.column_stack([reach, reach]))
    parts, count = ndimage.label(inside, _AROUND)
    if count > 1:
        size = 2 * reach + 1
        two = ndimage.maximum_filter(parts, size) > ndimage.minimum_filter(np.where(inside, parts, count + 1), size)
        inside |= two & ndimage.minimum_filter(ndimage.maximum_filter(inside, size), size, mode="constant")
        parts = ndimage.label(inside, _AROUND)[0]
    kept = np.zeros(mask.values.shape, bool)
    kept[box] = (parts == np.bincount(parts[inside]).argmax())[tuple(slice(k, -k) for k in reach)]
    return kept


def _finer(values: NDArray[Any], axis: int, step: float) -> NDArray[Any]:
    """Interpolated along one axis, at this step in voxels."""
    at = np.arange(0, values.shape[axis] - 1, step)
    below = at.astype(int)
    share = (at - below).astype(np.float32).reshape([-1 if k == axis else 1 for k in range(3)])
    return values.take(below, axis) * (1 - share) + values.take(below + 1, axis) * share


def _distances(field: NDArray[np.float32]) -> NDArray[np.float32]:
    """The signed distance, in cells, to where `field` is zero."""
    depth = edt.edt(field > 0) - edt.edt(field <= 0)
    beside = np.argwhere(np.abs(depth[1:-1, 1:-1, 1:-1]) == 1) + 1
    depth -= np.copysign(np.float32(0.5), depth)
    # That put the wall midway between two cells. Find where it is, and move the distances around it too.
    slopes = [(field[*(beside + step).T] - field[*(beside - step).T]) / 2 for step in np.eye(3, dtype=int)]
    errors = field[*beside.T] / np.maximum(np.linalg.norm(slopes, axis=0), 1e-6) - depth[*beside.T]
    shifts, weights = np.zeros_like(depth), np.zeros_like(depth)
    shifts[*beside.T], weights[*beside.T] = np.clip(errors, -0.5, 0.5), 1
    return depth + ndimage.uniform_filter(shifts, 5) / np.maximum(ndimage.uniform_filter(weights, 5), np.float32(0.02))


def lumen_of(mask: Volume, source: Path) -> Lumen:
    if (litres := np.count_nonzero(mask.values) * mask.spacing.prod() * 1000) > MAX_LITRES:
        raise InputError(f"{source}: {litres:.0f} litres are marked as vessel, which is over the limit of {MAX_LITRES}")
    box, spacing = occupied_box(mask.values), mask.spacing[::-1]
    cut = np.array([(side.start == 0, side.stop == n) for side, n in zip(box, mask.values.shape, strict=True)])
    beyond = cut * np.ceil(BEYOND_THE_SCAN_M / spacing).astype(int)[:, None]
    margin = np.ceil(MARGIN_M / spacing).astype(int)[:, None] + [1, 2]
    filled = np.pad(np.pad(mask.values[box] != 0, beyond, "edge"), margin).astype(np.float32)
    if (spacing / SPACING_M * filled.shape).prod() > MAX_CELLS:
        raise InputError(f"{source}: the box around the vessels is over the limit of {MAX_CELLS / 1e6:g} litres")
    first = [side.start for side in box] - beyond[:, 0] - margin[:, 0]
    for axis in np.argsort(spacing, kind="stable"):
        filled = _finer(filled, axis, SPACING_M / spacing[axis])
    filled = ndimage.gaussian_filter(filled, 0.3 * spacing / SPACING_M, truncate=3)
    # The level falls where the nearby peak does, or a vessel that is one voxel wide would close.
    peak = ndimage.maximum_filter(filled, 2 * np.ceil(spacing / SPACING_M - 1e-6).astype(int) + 1)
    filled -= 0.49 * np.maximum(peak, 0.7, out=peak) ** 3
    del peak
    depth = ndimage.gaussian_filter(_distances(filled), 0.8, truncate=3, mode="nearest")
    grid = np.maximum(depth * np.float32(SPACING_M) + np.float32(BAND_M), 0)
    if grid.max() <= BAND_M + 1e-4:
        raise InputError(f"{source}: the vessel label is too thin to leave a lumen")
    return Lumen(grid, mask.origin + first[::-1] * mask.spacing)
