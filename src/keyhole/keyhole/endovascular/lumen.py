"""The inside of the vessels, as a smooth field of the distance to their wall."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keyhole.compiled import INDEX, Array, inner, kernel, small
from keyhole.geometry.poses import Floats
from keyhole.geometry.shapes import Mesh
from keyhole.geometry.vectors import ZERO, Vec, along, dot, put_row, row, scale

SPACING_M = 0.001
BAND_M = 0.003  # the field reaches this far into the wall
MARGIN_M = BAND_M + 2 * SPACING_M  # from the wall to the grid's edge


@dataclass(frozen=True, eq=False)
class Lumen:
    """Quadratic B-spline coefficients, (z, y, x), of BAND_M + the distance inside the wall [m].

    The offset makes everything far from a vessel zero, so most of the grid is never written or resident.
    """

    grid: NDArray[np.float32]
    origin: Floats  # of the first coefficient, in the patient's frame

    def depth_m(self, points_in_patient: ArrayLike) -> Floats:
        """How far inside the wall each point of shape (n, 3) is: negative outside."""
        return self._sample(points_in_patient)[0]

    def _sample(self, points: ArrayLike) -> tuple[Floats, Floats]:
        local = np.ascontiguousarray(np.reshape(points, (-1, 3)) - self.origin, dtype=np.float64)
        depths, slopes = np.empty(len(local)), np.empty_like(local)
        _sample_all(self.grid, local, depths, slopes)
        return depths, slopes

    @cached_property
    def surface(self) -> Mesh:
        """The wall, in the patient's frame, facing outwards, with edges of about a millimetre."""
        from skimage.measure import marching_cubes

        vertices, faces, _, _ = marching_cubes(self.grid, BAND_M, allow_degenerate=False)
        return Mesh(self.onto_wall(vertices[:, ::-1] * SPACING_M + self.origin), faces.astype(np.int64))

    def onto_wall(self, points: Floats) -> Floats:
        """Points near the wall, moved onto it."""
        for _ in range(3):
            depths, slopes = self._sample(points)
            step = depths / np.maximum(np.einsum("ij,ij->i", slopes, slopes), 0.1)
            points = points - slopes * np.clip(step, -SPACING_M / 2, SPACING_M / 2)[:, None]
        return points


@small
def _weights(at: float) -> tuple[int, Vec, Vec]:
    """The first of three coefficients, their weights, and the weights' derivatives."""
    first = int(at - 0.5)
    u = at - 0.5 - first
    return first, (0.5 * (1.0 - u) ** 2, 0.5 + u * (1.0 - u), 0.5 * u * u), (u - 1.0, 1.0 - 2.0 * u, u)


@inner
def sample(grid: Array, point: Vec) -> tuple[float, Vec]:
    """The depth inside the wall, and its gradient, at a point measured from the grid's origin."""
    x, y, z = scale(point, 1.0 / SPACING_M)
    if not (0.5 <= x < grid.shape[2] - 1.5 and 0.5 <= y < grid.shape[1] - 1.5 and 0.5 <= z < grid.shape[0] - 1.5):
        return -BAND_M, ZERO
    i, wx, dx = _weights(x)
    j, wy, dy = _weights(y)
    k, wz, dz = _weights(z)
    line, by_y, by_z = ZERO, ZERO, ZERO
    for c in range(3):
        flat, sloped = ZERO, ZERO
        for b in range(3):
            at = grid[INDEX(k + c), INDEX(j + b)]
            three = (np.float64(at[INDEX(i)]), np.float64(at[INDEX(i + 1)]), np.float64(at[INDEX(i + 2)]))
            flat, sloped = along(flat, three, wy[b]), along(sloped, three, dy[b])
        line, by_y, by_z = along(line, flat, wz[c]), along(by_y, sloped, wz[c]), along(by_z, flat, dz[c])
    slope = (dot(line, dx), dot(by_y, wx), dot(by_z, wx))
    return dot(line, wx) - BAND_M, scale(slope, 1.0 / SPACING_M)


@kernel
def _sample_all(grid: Array, points: Array, depths: Array, slopes: Array) -> None:
    for i in range(len(points)):
        depths[i], slope = sample(grid, row(points, i))
        put_row(slopes, i, slope)
