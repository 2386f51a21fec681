"""Baked distance fields that never overstate a distance.

A field stores the exact squared distance D at the nodes of a grid. For any set, D(x) - |x|² is concave,
so for weights w that are positive, sum to one and have their centre at x,

    D(x) ≥ Σ wᵢ D(xᵢ) - Σ wᵢ |xᵢ - x|².

Quadratic B-spline weights qualify, their second sum is the constant |spacing|² / 4, and the result has a
continuous gradient. That lower bound is the field's value.
"""

import hashlib
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyhole import folders
from keyhole.compiled import Array, Record, inner, kernel, reader_of, record, small
from keyhole.geometry.labels import Voxels
from keyhole.geometry.poses import Floats, moved, pose
from keyhole.geometry.shapes import Mesh
from keyhole.geometry.tree import nearest_triangle
from keyhole.geometry.vectors import ZERO, Vec, along, clip, dot, norm, put_row, row, scale, sub, unit, vec

VERSION = 1
MAX_MESH_NODES = 12_000_000
MAX_REFINED_NODES = 40_000_000
BEYOND_MARGIN_M = 0.009  # how far past the margin a mesh's nodes are exact; farther out they are lower bounds
BLOCK = 3

GRID = record(address=int, shape=(int, 3), spacing=3, shrink=float)
_value_at = reader_of(record(squared=np.float32))


@dataclass(frozen=True, eq=False)
class Field:
    """Squared distances [m²] on a grid whose first node is the origin of `grid_in_shape`."""

    squared: NDArray[np.float32]
    spacing: Floats
    grid_in_shape: Floats
    source: Mesh | Voxels
    shrink: float = 1.0  # covers the shear of a tilted scan, whose grid is treated as square

    @property
    def surface(self) -> Mesh:
        return self.source.surface

    @property
    def grid(self) -> NDArray[Any]:
        return np.array([(self.squared.ctypes.data, self.squared.shape, self.spacing, self.shrink)], GRID)

    def distances(self, points: Floats) -> tuple[Floats, Floats]:
        """Lower bounds on the distances from points, shape (n, 3), and the directions in which they grow."""
        to_grid = np.linalg.inv(self.grid_in_shape)
        if points.ndim != 2 or not np.isfinite(points).all():
            raise ValueError("expected finite points of shape (n, 3)")
        distances, normals = np.empty(len(points)), np.empty((len(points), 3))
        _sample_many(self.grid, np.ascontiguousarray(moved(to_grid, points)), distances, normals)
        return distances, normals @ to_grid[:3, :3]


def bake_mesh(mesh: Mesh, spacing_m: float, margin_m: float) -> Field:
    """The field of a mesh. The spacing grows if the grid would pass `MAX_MESH_NODES`."""
    low, high = mesh.bounds + np.array([[-1], [1]]) * (margin_m + 0.01)
    spacing_m = max(spacing_m, float(np.prod(high - low) / MAX_MESH_NODES) ** (1 / 3))
    shape = tuple(np.ceil((high - low) / spacing_m).astype(int) + 3)

    def compute() -> NDArray[np.float32]:
        squared = np.empty(shape, np.float32)
        _bake(*mesh.tree.addresses, low - spacing_m, spacing_m, margin_m + BEYOND_MARGIN_M, squared)
        return squared

    squared = _cached(compute, shape, mesh.vertices, mesh.faces, np.array([spacing_m, margin_m]))
    return Field(squared, np.full(3, spacing_m), pose(low - spacing_m), mesh)


def bake_voxels(voxels: Voxels, spacing_m: float, margin_m: float) -> Field:
    """The field of a union of voxels. Its nodes include every voxel corner, so their distances are exact."""
    sizes = np.linalg.norm(voxels.affine[:3, :3], axis=0)
    pad_m = margin_m + 0.008
    finest_m = float(np.prod(sizes * voxels.mask.shape + 2 * pad_m) / MAX_REFINED_NODES) ** (1 / 3)
    splits = np.maximum(1, np.minimum(np.ceil(sizes / spacing_m - 0.01), sizes // finest_m)).astype(int)
    spacing = sizes / splits
    pads = np.minimum(np.ceil(pad_m / spacing), 40).astype(int) + 1
    shape = tuple(splits * voxels.mask.shape + 2 * pads + 1)

    def compute() -> NDArray[np.float32]:
        import edt

        solid = voxels.mask
        for axis in range(3):
            widths = [(pads[k], pads[k] + 1) if k == axis else (0, 0) for k in range(3)]
            solid = np.pad(np.repeat(solid, splits[axis], axis), widths)
            solid |= np.roll(solid, 1, axis)  # a voxel touches the nodes on both of its sides
        free = np.logical_not(solid, out=solid)
        return edt.edtsq(free, anisotropy=tuple(spacing), parallel=min(4, os.cpu_count() or 1))

    squared = _cached(compute, shape, np.packbits(voxels.mask), spacing, pads, splits)
    grid_in_shape = voxels.affine @ pose([-0.5] * 3) @ np.diag([*1 / sizes, 1]) @ pose(-pads * spacing)
    shrink = float(np.linalg.svd(grid_in_shape[:3, :3], compute_uv=False).min())
    return Field(squared, spacing, grid_in_shape, voxels, shrink)


def _cached(
    compute: Callable[[], NDArray[np.float32]], shape: tuple[int, ...], *inputs: NDArray[Any]
) -> NDArray[np.float32]:
    digest = hashlib.sha256(repr((VERSION, shape)).encode())
    for array in inputs:
        digest.update(np.ascontiguousarray(array).data)
    path = folders.cache("fields") / f"{digest.hexdigest()[:32]}.npy"
    try:
        squared = np.load(path, allow_pickle=False)
        if squared.shape == shape and squared.dtype == np.float32 and squared.flags.c_contiguous:
            return squared
    except (OSError, ValueError, EOFError):
        pass
    squared = np.ascontiguousarray(compute())
    partial = path.with_suffix(f".{os.getpid()}.npy")
    try:
        np.save(partial, squared)
        partial.replace(path)
    except OSError:  # a full disk costs only the next bake
        partial.unlink(missing_ok=True)
    return squared


@kernel
def _bake(nodes: int, triangles: int, origin: Array, spacing: float, exact: float, squared: Array) -> None:
    blocks = [(size + BLOCK - 1) // BLOCK for size in squared.shape]
    for bi, bj, bk in np.ndindex(blocks[0], blocks[1], blocks[2]):
        centre = along(vec(origin), (BLOCK * bi + 1.0, BLOCK * bj + 1.0, BLOCK * bk + 1.0), spacing)
        there = nearest_triangle(nodes, triangles, centre, ZERO, 3.0 * exact)[0]
        for i in range(BLOCK * bi, min(BLOCK * (bi + 1), squared.shape[0])):
            for j in range(BLOCK * bj, min(BLOCK * (bj + 1), squared.shape[1])):
                for k in range(BLOCK * bk, min(BLOCK * (bk + 1), squared.shape[2])):
                    point = along(vec(origin), (float(i), float(j), float(k)), spacing)
                    apart = norm(sub(point, centre))
                    distance = there - apart  # a distance changes by no more than the point moves
                    if distance < exact:
                        distance = nearest_triangle(nodes, triangles, point, ZERO, there + apart)[0]
                    squared[i, j, k] = distance * distance


@small
def _spline(x: float, spacing: float, count: int) -> tuple[int, Vec, Vec, float]:
    """Along one axis: the first of three nodes, their weights and slopes, and how far `x` is off the grid."""
    inside = clip(x / spacing, 1.0, count - 2.0)
    nearest = int(inside + 0.5)
    t, outside = inside - nearest, x - inside * spacing
    slopes = scale((t - 0.5, -2.0 * t, t + 0.5), 1.0 / spacing) if abs(outside) < 1e-12 else ZERO
    return nearest - 1, (0.5 * (0.5 - t) ** 2, 0.75 - t * t, 0.5 * (0.5 + t) ** 2), slopes, outside


@inner
def sample(grid: Record, point: Vec) -> tuple[float, Vec]:
    """A lower bound on the squared distance from a point in the grid's frame, and its unit gradient."""
    i, wx, sx, ox = _spline(point[0], grid.spacing[0], grid.shape[0])
    j, wy, sy, oy = _spline(point[1], grid.spacing[1], grid.shape[1])
    k, wz, sz, oz = _spline(point[2], grid.spacing[2], grid.shape[2])
    # The grid's box is convex and holds the structure, so a squared distance from outside it adds on.
    outside = (ox, oy, oz)
    value, gradient = dot(outside, outside), scale(outside, 2.0)
    for a in range(3):
        for b in range(3):
            first = ((i + a) * grid.shape[1] + j + b) * grid.shape[2] + k
            line = (
                np.float64(_value_at(grid.address, first).squared),
                np.float64(_value_at(grid.address, first + 1).squared),
                np.float64(_value_at(grid.address, first + 2).squared),
            )
            mean, weight = dot(line, wz), wx[a] * wy[b]
            value += weight * mean
            gradient = along(gradient, (sx[a] * wy[b] * mean, wx[a] * sy[b] * mean, weight * dot(line, sz)), 1.0)
    # The last factor covers the rounding of the stored float32 values.
    bound = (value * (1.0 - 1e-5) - 0.25 * dot(vec(grid.spacing), vec(grid.spacing))) * grid.shrink**2
    return bound, unit(gradient)[0]


@kernel
def _sample_many(grids: Array, points: Array, distances: Array, normals: Array) -> None:
    for i in range(len(points)):
        squared, normal = sample(grids[0], row(points, i))
        distances[i] = math.sqrt(max(squared, 0.0))
        put_row(normals, i, normal)
