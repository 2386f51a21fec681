"""The shapes that a wall can have, each in its own frame, in metres."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keyhole.geometry.poses import Floats, moved, z_along
from keyhole.geometry.tree import Tree


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles, guarded as they are: nothing assumes that they close a volume or face outwards."""

    vertices: Floats
    faces: NDArray[np.int64]

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.vertices, self.faces)

    @property
    def bounds(self) -> Floats:
        return np.array([(x.min(), x.max()) for x in self.vertices.T]).T  # several times faster than along an axis

    @property
    def surface(self) -> "Mesh":
        return self

    @cached_property
    def welded(self) -> "Mesh":
        """The same surface with coincident vertices merged, and without collapsed or repeated faces."""
        first, index = unique_rows(self.vertices)
        faces = _uncollapsed(index[self.faces])
        return Mesh(self.vertices[first] + 0.0, faces[unique_rows(np.sort(faces))[0]])

    @cached_property
    def faces_per_edge(self) -> NDArray[np.int64]:
        """For each edge, how many faces share it: 1 on a rim, over 2 where it is not a manifold."""
        faces = self.welded.faces
        ends = np.sort(np.stack([faces, np.roll(faces, 1, axis=1)], axis=-1).reshape(-1, 2))
        return np.unique(ends[:, 0] << 32 | ends[:, 1], return_counts=True)[1]

    @property
    def open_edges(self) -> int:
        return int((self.faces_per_edge == 1).sum())

    def placed(self, pose: Floats) -> "Mesh":
        return Mesh(moved(pose, self.vertices), self.faces)

    def coarsened(self, max_faces: int) -> "Mesh":
        """A copy for display only, with nearby vertices merged until it has at most `max_faces`."""
        mesh, (low, high) = self, self.bounds
        cell_m = float((high - low).max()) / np.sqrt(max_faces)
        # Each try goes over every vertex, so a large mesh is first cut down to cells a quarter as wide.
        source = self._merged(low, cell_m / 4) if len(self.faces) > 50 * max_faces else self
        while len(mesh.faces) > max_faces:
            mesh, cell_m = source._merged(low, cell_m), 1.25 * cell_m
        return mesh

    def _merged(self, low: Floats, cell_m: float) -> "Mesh":
        cells = ((self.vertices - low) / cell_m).astype(np.int64)
        _, cluster, counts = np.unique(cells @ [1 << 40, 1 << 20, 1], return_inverse=True, return_counts=True)
        centres = np.column_stack([np.bincount(cluster, x) for x in self.vertices.T]) / counts[:, None]
        return Mesh(centres, _uncollapsed(cluster[self.faces]))


def unique_rows(rows: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The `index` and `inverse` of `np.unique(rows, axis=0)`, which compares rows several times more slowly."""
    order = np.lexsort(rows.T[::-1])
    ordered, new = rows[order], np.ones(len(rows), bool)
    new[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    inverse = np.empty(len(rows), np.int64)
    inverse[order] = np.cumsum(new) - 1
    return order[new], inverse


def _uncollapsed(faces: NDArray[np.int64]) -> NDArray[np.int64]:
    return faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]


def grid_mesh(points: Floats, wrap: bool) -> Mesh:
    """The surface through points of shape (rows, columns, 3); `wrap` joins the last column to the first."""
    index = np.arange(points.shape[0] * points.shape[1]).reshape(points.shape[:2])
    if wrap:
        index = np.column_stack([index, index[:, 0]])
    quads = np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], axis=-1)
    return Mesh(points.reshape(-1, 3), triangulated(quads.reshape(-1, 4)))


def triangulated(quads: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.vstack([quads[:, [0, 1, 2]], quads[:, [0, 2, 3]]])


def unit_sphere(rows: int) -> Floats:
    """Points for `grid_mesh`, from the north pole to the south."""
    polar, around = np.meshgrid(
        np.linspace(0, np.pi, rows), np.linspace(0, 2 * np.pi, 2 * rows, endpoint=False), indexing="ij"
    )
    radius = np.sin(polar).round(14)
    return np.stack([radius * np.cos(around), radius * np.sin(around), np.cos(polar)], axis=-1)


def box(size: ArrayLike) -> Mesh:
    """A centred box."""
    corners = np.array([[x, y, z] for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (-0.5, 0.5)])
    quads = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
    return Mesh(corners * np.asarray(size), triangulated(quads))


@dataclass(frozen=True, eq=False)
class Capsule:
    """Every point within `radius` of the segment `ab`. With `a == b` it is a sphere."""

    a: Floats
    b: Floats
    radius: float

    @property
    def surface(self) -> Mesh:
        points, axis = unit_sphere(16) * self.radius, self.b - self.a
        points[:8, :, 2] += np.linalg.norm(axis)
        return grid_mesh(moved(z_along(axis if axis.any() else (0, 0, 1)), points) + self.a, wrap=True)


@dataclass(frozen=True, eq=False)
class Plane:
    """The half-space behind a plane through `point`. Its unit `normal` points to the free side."""

    point: Floats
    normal: Floats

    @property
    def surface(self) -> Mesh:
        """A patch of it, for display."""
        steps = np.linspace(-0.12, 0.12, 13)
        patch = np.stack(np.meshgrid(steps, steps, [0.0], indexing="ij"), axis=-1)[:, :, 0]
        return grid_mesh(moved(z_along(self.normal), patch) + self.point, wrap=False)
