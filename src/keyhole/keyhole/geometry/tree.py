"""A tree of bounding spheres over a mesh's triangles, and the exact distance from a segment to them."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keyhole.compiled import Array, inner, kernel, reader_of, record, small
from keyhole.geometry.poses import Floats
from keyhole.geometry.segments import toward_point, toward_triangle
from keyhole.geometry.vectors import ZERO, Vec, along, between, dot, norm, put, put_row, row, sub, unit, vec

LEAF_SIZE = 4
# Nodes are in depth-first order: a node's first child follows it, and `after` skips its subtree.
# `count` is zero except in a leaf, which holds the triangles from `first` on.
NODE = record(centre=3, radius=float, after=np.int32, first=np.int32, count=np.int32)
TRIANGLE = record(corners=(3, 3))
node_at = reader_of(NODE)
triangle_at = reader_of(TRIANGLE)


class Tree:
    """Triangles, shape (n, 3, 3), reordered under their tree."""

    def __init__(self, vertices: Floats, faces: NDArray[np.int64]) -> None:
        self.triangles, self.order = vertices[faces], np.arange(len(faces))
        nodes = np.zeros(len(faces) + 1, NODE)
        self.nodes = nodes[: _build(self.triangles, self.order, nodes)].copy()

    @property
    def addresses(self) -> tuple[int, int]:
        return self.nodes.ctypes.data, self.triangles.ctypes.data

    def refit(
        self, vertices: Floats, faces: Array, velocities: Floats, per_s: float, share: float
    ) -> tuple[float, float]:
        """Follow new vertices. Returns the farthest that one has moved, and the highest speed.

        `faces` are in the tree's `order`, as are `velocities`, which take `share` of their change.
        """
        return _refit(vertices, faces, self.triangles, self.nodes, velocities, per_s, share)

    def nearest(self, a: ArrayLike, b: ArrayLike) -> tuple[float, Floats, Floats]:
        """The distance from the segment `ab` to the triangles, and the nearest point on each of the two."""
        ends = np.array([a, b], dtype=np.float64)
        if ends.shape != (2, 3) or not np.isfinite(ends).all():
            raise ValueError(f"expected two finite points, got {ends}")
        distance, u, offset = _nearest(*self.addresses, ends)
        on_segment = ends[0] + u * (ends[1] - ends[0])
        return distance, on_segment, on_segment - offset


@kernel
def _build(triangles: Array, order: Array, nodes: Array) -> int:
    centres = (triangles[:, 0] + triangles[:, 1] + triangles[:, 2]) / 3
    pending = np.empty((128, 2), np.int64)
    pending[0, 0], pending[0, 1] = 0, len(triangles)
    depth, count = 1, 0
    while depth:
        depth -= 1
        first, end = pending[depth, 0], pending[depth, 1]
        node = nodes[count]
        count += 1
        node.first = first
        axis = _bound(triangles, first, end, node)
        if end - first <= LEAF_SIZE:
            node.count = end - first
            continue
        middle = (first + end) // 2
        _partition(triangles, order, centres, first, end - 1, middle, axis)
        pending[depth, 0], pending[depth, 1] = middle, end
        pending[depth + 1, 0], pending[depth + 1, 1] = first, middle
        depth += 2
    for i in range(count - 1, -1, -1):
        nodes[i].after = i + 1 if nodes[i].count else nodes[nodes[i + 1].after].after
    return count


@kernel
def _refit(
    vertices: Array, faces: Array, triangles: Array, nodes: Array, velocities: Array, per_s: float, share: float
) -> tuple[float, float]:
    farthest = fastest = 0.0
    for t in range(len(faces)):
        total = ZERO
        for k in range(3):
            now = row(vertices, faces[t, k])
            step = sub(now, (triangles[t, k, 0], triangles[t, k, 1], triangles[t, k, 2]))
            triangles[t, k, 0], triangles[t, k, 1], triangles[t, k, 2] = now
            total, farthest = along(total, step, per_s / 3), max(farthest, dot(step, step))
        velocity = between(row(velocities, t), total, share)
        put_row(velocities, t, velocity)
        fastest = max(fastest, dot(velocity, velocity))
    for i in range(len(nodes) - 1, -1, -1):
        node = nodes[i]
        if node.count:
            _bound(triangles, node.first, node.first + node.count, node)
            continue
        one, other = nodes[i + 1], nodes[nodes[i + 1].after]
        direction, apart = unit(sub(vec(other.centre), vec(one.centre)))
        low, high = min(-one.radius, apart - other.radius), max(one.radius, apart + other.radius)
        put(node.centre, along(vec(one.centre), direction, 0.5 * (low + high)))
        node.radius = 0.5 * (high - low)
    return math.sqrt(farthest), math.sqrt(fastest)


@inner
def _bound(triangles: Array, first: int, end: int, node: Array) -> int:
    """Fit the node's sphere, and return the axis along which its triangles spread most."""
    low, high = (math.inf, math.inf, math.inf), (-math.inf, -math.inf, -math.inf)
    for i in range(first, end):
        for k in range(3):
            x, y, z = row(triangles[i], k)
            low = (min(low[0], x), min(low[1], y), min(low[2], z))
            high = (max(high[0], x), max(high[1], y), max(high[2], z))
    size = sub(high, low)
    centre, squared = along(low, size, 0.5), 0.0
    for i in range(first, end):
        for k in range(3):
            offset = sub(row(triangles[i], k), centre)
            squared = max(squared, dot(offset, offset))
    put(node.centre, centre)
    node.radius = math.sqrt(squared)
    return 0 if size[0] >= max(size[1], size[2]) else 1 if size[1] >= size[2] else 2


@inner
def _partition(triangles: Array, order: Array, centres: Array, left: int, right: int, middle: int, axis: int) -> None:
    """Quickselect, moving the triangles themselves so that deeper levels read memory in order."""
    seed = 1
    while left < right:
        seed = (seed * 48271) % 2147483647  # a fixed pivot is quadratic on meshes stored as grids
        pivot, i, j = centres[left + seed % (right - left + 1), axis], left, right
        while i <= j:
            while centres[i, axis] < pivot:
                i += 1
            while centres[j, axis] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for c in range(3):
                    centres[i, c], centres[j, c] = centres[j, c], centres[i, c]
                    for k in range(3):
                        triangles[i, k, c], triangles[j, k, c] = triangles[j, k, c], triangles[i, k, c]
                i, j = i + 1, j - 1
        if middle <= j:
            right = j
        elif middle >= i:
            left = i
        else:
            return


@small
def corners(triangles: int, index: int) -> tuple[Vec, Vec, Vec]:
    points = triangle_at(triangles, index).corners
    return row(points, 0), row(points, 1), row(points, 2)


@small
def _outside_sphere(nodes: int, index: int, a: Vec, ab: Vec) -> float:
    node = node_at(nodes, index)
    centre = vec(node.centre)
    return norm(sub(along(a, ab, toward_point(a, ab, centre)), centre)) - node.radius


@inner
def nearest_triangle(nodes: int, triangles: int, a: Vec, ab: Vec, limit: float) -> tuple[float, float, Vec]:
    """The distance from a segment to the mesh, or `limit` if it is more, with `toward_triangle`'s result."""
    best = (limit, 0.0, ZERO)
    # A greedy descent first finds a near leaf, so that the full pass prunes from its start.
    index, descending, end = 0, True, node_at(nodes, 0).after
    while index < end:
        node = node_at(nodes, index)
        if _outside_sphere(nodes, index, a, ab) >= best[0]:
            index, descending = 0 if descending else node.after, False
        elif node.count:
            for i in range(node.first, node.first + node.count):
                p, q, r = corners(triangles, i)
                u, offset = toward_triangle(a, ab, p, q, r)
                if norm(offset) < best[0]:
                    best = (norm(offset), u, offset)
            index, descending = 0 if descending else index + 1, False
        else:
            index += 1
            second = node_at(nodes, index).after
            if descending and _outside_sphere(nodes, second, a, ab) < _outside_sphere(nodes, index, a, ab):
                index = second
    return best


@kernel
def _nearest(nodes: int, triangles: int, ends: Array) -> tuple[float, float, Vec]:
    return nearest_triangle(nodes, triangles, row(ends, 0), sub(row(ends, 1), row(ends, 0)), math.inf)
