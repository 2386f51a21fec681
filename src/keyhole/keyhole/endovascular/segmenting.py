"""Vessels from a contrast scan that has no labels: the longest bright tube, and all that is joined to it.

Bone is as bright, but has a shell that is brighter than its core, which a vessel has not. Heart chambers that hold
contrast are included.
"""

from pathlib import Path
from typing import Any

import edt
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from keyhole.endovascular.vessel_masks import Vessels
from keyhole.endovascular.volume import Volume, occupied_box
from keyhole.errors import InputError

WORKING_M = 0.0014  # finer voxels are averaged first
SEED_LEVELS_HU = (350, 250, 180, 120)
SEED_RADIUS_M = 0.0035  # a thinner seed can be a rib
MIN_RADIUS_M, MIN_LENGTH_M = 0.0012, 0.06
SOFT_TISSUE_HU = 40

Mask = NDArray[np.bool_]


def segment(ct: Volume, source: Path) -> Vessels:
    factors = np.maximum(np.round(WORKING_M / ct.spacing[::-1]), 1).astype(int)
    spacing = ct.spacing[::-1] * factors
    values = ndimage.uniform_filter(ct.values, factors)[tuple(slice(k // 2, None, k) for k in factors)]
    values = ndimage.gaussian_filter(values, 0.0007 / spacing)
    seed = _seed(values, spacing)
    if seed is None:
        raise InputError(
            f"{source}: no contrast-filled vessel over 8 mm wide was found; give the vessels with --vessels"
        )
    level = float(np.median(values[seed]))
    bright = values > (level + SOFT_TISSUE_HU) / 2
    core = _depth(bright & (values < 1.4 * level + 60), spacing) > MIN_RADIUS_M + spacing.min() / 2
    parts = ndimage.label(core & (values > 0.7 * level) | seed)[0]
    joined = parts == parts[seed][0]
    box, found = _around(occupied_box(joined), spacing), np.zeros_like(joined)
    near = _depth(~joined[box], spacing) <= MIN_RADIUS_M + spacing.min()
    found[box] = ndimage.binary_fill_holes(bright[box] & near)
    index = [
        np.minimum(np.arange(n) // k, m - 1) for n, k, m in zip(ct.values.shape, factors, found.shape, strict=True)
    ]
    return Vessels(found[np.ix_(*index)].view(np.uint8), ["vessel"])


def _depth(mask: Mask, spacing: NDArray[Any]) -> NDArray[np.float32]:
    return edt.edt(np.ascontiguousarray(mask), anisotropy=tuple(spacing * 1e3)) / np.float32(1e3)


def _around(box: tuple[slice, ...], spacing: NDArray[Any]) -> tuple[slice, ...]:
    margins = np.ceil(0.01 / spacing).astype(int)
    return tuple(slice(max(side.start - k, 0), side.stop + k) for side, k in zip(box, margins, strict=True))


def _seed(values: NDArray[np.float32], spacing: NDArray[Any]) -> Mask | None:
    """The core of the longest tube that is not bone, at the highest level that shows one."""
    shortest_m = min(MIN_LENGTH_M, 0.8 * float((spacing * values.shape).min()))
    for level in SEED_LEVELS_HU:
        parts = ndimage.label(_depth(values > level, spacing) > SEED_RADIUS_M + spacing.min() / 2)[0]
        boxes = ndimage.find_objects(parts)
        lengths = [
            max((side.stop - side.start) * step for side, step in zip(box, spacing, strict=True)) for box in boxes
        ]
        for k in np.argsort(lengths)[::-1][:8]:
            if lengths[k] < shortest_m:
                break
            box = _around(boxes[k], spacing)
            near, core = values[box], parts[box] == k + 1
            rim = ~core & (_depth(~core, spacing) < SEED_RADIUS_M + 2 * spacing.min())
            low, middle, high = np.percentile(near[core], [25, 50, 75])
            if high - low < 0.35 * middle and np.percentile(near[rim], 90) < 1.1 * middle + 20:
                return parts == k + 1
    return None
