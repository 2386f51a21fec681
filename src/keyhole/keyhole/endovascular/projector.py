"""Line integrals through a volume, by Joseph's method: one bilinear sample in each slice that a ray crosses.

Rays are grouped by the axis that they run most nearly along. For a regular grid of their slopes against that axis,
the samples in any slice form a regular grid too, so a slice is added by two one-dimensional resamplings. That holds
at any orbit and tilt. The detector's pixels are then looked up by their slopes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from keyhole.compiled import INDEX, Array, kernel
from keyhole.endovascular.lanes import LANES, TILE, add_between, blend_rows
from keyhole.endovascular.view import View
from keyhole.endovascular.volume import Volume, occupied_box
from keyhole.geometry.poses import Floats

Image = NDArray[np.float32]

RAYS_PER_VOXEL = 2.0  # at the isocentre
RAYS_PER_PIXEL = 4.0  # or this many, if that is fewer
_ORDERS = ((0, 2, 1), (1, 2, 0), (2, 1, 0))  # for each axis: across the slices, across their rows, along the rows
_PROBES = np.linspace(0, 1, 33)


class Projector(Protocol):
    def __call__(self, views: Sequence[View]) -> Image:
        """∫μ ds for views of one size, shape (views, size, size)."""


def projector_on(device: str, volume: Volume, fineness: float = 1.0) -> Projector:
    """`volume` holds the attenuation in 1/mm. `fineness` is the CPU's: a GPU traces each pixel's own ray."""
    if device == "cpu":
        return SliceProjector(volume, fineness)
    from keyhole.endovascular.projector_warp import WarpProjector

    return WarpProjector(volume, device)


def without_air(volume: Volume) -> Volume:
    box = occupied_box(volume.values)
    return Volume(volume.values[box], volume.origin + volume.spacing * [s.start for s in box[::-1]], volume.spacing)


class _Slices(NamedTuple):
    voxels: NDArray[np.uint16]  # (slice, row, along), with a border of zeros around each slice
    spans: NDArray[np.int32]  # (slice, row, 2): where each row's tissue starts and stops


class SliceProjector:
    """On one thread of the CPU. `fineness` multiplies the rays, along each side of the image."""

    def __init__(self, volume: Volume, fineness: float = 1.0) -> None:
        volume = without_air(volume)
        self._origin, self._spacing, self._fineness = volume.origin, volume.spacing, fineness
        self._per_m = float(volume.values.max(initial=1e-12)) * 1000 / 65535  # of one count
        self._counts = np.empty(volume.values.shape, np.uint16)
        for k, plane in enumerate(volume.values):
            self._counts[k] = plane * np.float32(1000 / self._per_m) + np.float32(0.5)
        self._slices: dict[int, _Slices] = {}

    def prepare(self, axes: Sequence[int] = (0, 1)) -> None:
        """Lay out the volume for rays along these axes now, and not when the first such ray comes."""
        for axis in set(axes) - set(self._slices):
            turned = self._counts.transpose([2 - k for k in _ORDERS[axis]])
            voxels: NDArray[np.uint16] = np.zeros(np.add(turned.shape, (0, 2, 2 + 2 * LANES)).tolist(), np.uint16)
            for k in range(0, voxels.shape[1] - 2, 8):  # in slabs that stay in the cache
                voxels[:, 1:-1, 1 : -1 - 2 * LANES][:, k : k + 8] = turned[:, k : k + 8]
            filled: NDArray[np.bool_] = voxels != 0
            spans = np.stack([filled.argmax(axis=2), voxels.shape[2] - filled[..., ::-1].argmax(axis=2)], axis=2)
            spans[~filled.any(axis=2)] = (filled.shape[2], 0)
            self._slices[axis] = _Slices(voxels, spans.astype(np.int32))

    def __call__(self, views: Sequence[View]) -> Image:
        images = np.zeros((len(views), views[0].size, views[0].size), np.float32)
        for view, image in zip(views, images, strict=True):
            rays = view.rays / self._spacing  # in voxels
            edge = _PROBES * (view.size - 1)
            probes = rays[0] + edge[:, None] * rays[1] + edge[:, None, None] * rays[2]
            sizes = np.abs(probes)
            # Wide enough that a pixel's axis is also one of its nearest probes'.
            slack = np.abs(rays[1:]).sum(axis=0).max() * edge[1] * 2
            for axis in range(3):
                for sign in (1, -1):
                    near = sign * probes[..., axis] >= np.maximum(sizes.max(axis=2) - slack, 1e-9)
                    if near.any() and self._counts.size:
                        self._add_face(view, rays, axis, sign, probes[near], image)
        return images

    def _add_face(self, view: View, rays: Floats, axis: int, sign: int, probes: Floats, image: Image) -> None:
        self.prepare([axis])
        order = list(_ORDERS[axis])
        slopes = np.clip(probes[:, order[1:]] / (sign * probes[:, [axis]]), -1, 1)
        depth = view.source_to_isocentre_m / self._spacing[axis]  # in slices
        pixel = self._spacing[axis] / self._spacing[order[1:]] / view.focal_px
        steps = np.maximum(1 / (RAYS_PER_VOXEL * depth), pixel / RAYS_PER_PIXEL) / self._fineness
        low = (np.floor(slopes.min(axis=0) / steps) - 1) * steps
        rows, columns = np.ceil((slopes.max(axis=0) - low) / steps).astype(int) + 3
        sums = np.zeros((math.ceil(rows / TILE), columns, TILE), np.float32)
        source = ((view.source - self._origin) / self._spacing)[order] + (0, 1, 1)
        voxels, spans = self._slices[axis]
        scratch = np.zeros((voxels.shape[2] + LANES) * TILE, np.float32)
        work = (scratch, np.empty(TILE, np.int64), np.empty(TILE, np.float32))
        _add_slices(voxels, spans, source, float(sign), low, steps, sums, *work)
        face = np.ascontiguousarray(sums.transpose(0, 2, 1)).reshape(-1, columns)
        signed = np.ascontiguousarray(rays[:, order] * (sign, 1, 1), dtype=np.float32)
        grid = np.array([*low, *(1 / steps), *self._spacing[order] * self._per_m], np.float32)
        _look_up(face, signed, grid, image, np.empty((4, view.size), np.float32))


@kernel
def _add_slices(
    voxels: Array,
    spans: Array,
    source: Array,
    sign: float,
    low: Array,
    steps: Array,
    sums: Array,
    columns: Array,
    starts: Array,
    shares: Array,
) -> None:
    """`sums[tile, i, j]` is the ray whose slopes are `low + steps (tile TILE + j, i)`."""
    slices, rows, width = voxels.shape
    for tile in range(len(sums)):
        for k in range(slices):
            depth = (k - source[0]) * sign
            top, down = source[1] + depth * (low[0] + steps[0] * tile * TILE), depth * steps[0]
            if depth < 1.0 or top >= rows - 1 or top + down * (TILE - 1) <= 0.0:
                continue
            begin, end = width, 0
            for r in range(int(max(top, 0.0)), min(int(top + down * (TILE - 1)) + 2, rows)):
                begin, end = min(begin, spans[k, r, 0] - 1), max(end, spans[k, r, 1])
            left, across = source[2] + depth * low[1], depth * steps[1]
            first = max(math.ceil((begin - left) / across), 0)
            stop = min(math.ceil((end - left) / across), sums.shape[1])
            if first >= stop:
                continue
            for j in range(TILE):
                at = min(max(top + down * j, 0.0), rows - 1.0)
                above = min(int(at), rows - 2)
                starts[j], shares[j] = (k * rows + above) * width, at - above
            for x in range(int(left + across * first), int(left + across * (stop - 1)) + 2, LANES):
                for j in range(0, TILE, LANES):
                    blend_rows(columns, x * TILE + j, voxels, x, width, starts, shares, j)
            # Fixed point, with 32 bits of fraction.
            place, stride = int(max(left + across * first, 0.0) * 2.0**32), int(across * 2.0**32)
            for i in range(tile * sums.shape[1] + first, tile * sums.shape[1] + stop):
                share = np.float32(place & 0xFFFFFFFF) * np.float32(2.0**-32)
                add_between(sums, i * TILE, columns, (place >> 32) * TILE, share)
                place += stride


@kernel
def _look_up(face: Array, rays: Array, grid: Array, image: Array, work: Array) -> None:
    """Fill in the pixels whose rays belong to this face. `grid` is its low slopes, 1 / steps, and a voxel's weight."""
    size, zero, one = INDEX(image.shape[1]), np.float32(0.0), np.float32(1.0)
    rows, columns, weights = work[0], work[1], work[2]
    low_row, low_column, per_row, per_column, w0, w1, w2 = grid[0], grid[1], grid[2], grid[3], grid[4], grid[5], grid[6]
    last_row, last_column = np.float32(face.shape[0] - 1.01), np.float32(face.shape[1] - 1.01)
    da, db, dc = rays[1, 0], rays[1, 1], rays[1, 2]
    for v in range(size):
        y = np.float32(v)
        a0, b0, c0 = rays[0, 0] + y * rays[2, 0], rays[0, 1] + y * rays[2, 1], rays[0, 2] + y * rays[2, 2]
        for u in range(size):  # apart from the loop below, so that it is vectorised
            x = np.float32(np.int32(u))
            a, b, c = a0 + x * da, b0 + x * db, c0 + x * dc
            p, q = b / a, c / a
            mine = a * np.float32(1.00001) >= max(abs(b), abs(c))
            rows[u] = min(max((p - low_row) * per_row, zero), last_row)
            columns[u] = min(max((q - low_column) * per_column, zero), last_column)
            weights[u] = np.sqrt(w0 * w0 + (p * w1) * (p * w1) + (q * w2) * (q * w2)) if mine else zero
        for u in range(size):
            if weights[u] > zero:
                j, i = INDEX(rows[u]), INDEX(columns[u])
                s, t = rows[u] - np.float32(j), columns[u] - np.float32(i)
                above = face[j, i] * (one - t) + face[j, i + INDEX(1)] * t
                below = face[j + INDEX(1), i] * (one - t) + face[j + INDEX(1), i + INDEX(1)] * t
                image[v, u] = (above + (below - above) * s) * weights[u]
