"""Which points of a grid are inside a surface. It may be wound either way, cross itself, or have small holes."""

import math

import numpy as np
from numpy.typing import NDArray

from keyhole.compiled import Array, kernel
from keyhole.geometry.poses import Floats
from keyhole.geometry.shapes import Mesh

_NUDGE = np.array([1.1e-6, 2.3e-6, 3.7e-6])  # so that no ray runs exactly through an edge


def is_wound_alike(mesh: Mesh) -> bool:
    """Whether every edge is walked as often one way as the other, as on a closed surface."""
    a, b = mesh.faces.ravel(), np.roll(mesh.faces, -1, axis=1).ravel()
    return bool(np.array_equal(np.sort(a << 32 | b), np.sort(b << 32 | a)))


def inside_votes(mesh: Mesh, shape: tuple[int, ...]) -> NDArray[np.int8]:
    """How many of six rays, along the axes, say that each point is inside. The points are the whole numbers."""
    votes, signed = np.zeros(shape, np.int8), is_wound_alike(mesh)
    for axis in range(1 if signed else 3):
        order = [(axis + 1) % 3, (axis + 2) % 3, axis]
        columns = votes.transpose(order)
        crossings = np.zeros(np.add(columns.shape, (0, 0, 1)), np.int8)
        _cross(np.ascontiguousarray((mesh.vertices + _NUDGE)[mesh.faces][..., order]), crossings)
        below = np.cumsum(crossings, axis=2, dtype=np.int8)
        if signed:  # one ray is then enough, and the union of overlapping parts is inside
            columns[below[..., :-1] != 0] = 6
        else:
            columns += (below[..., :-1] & 1) + ((below[..., -1:] - below[..., :-1]) & 1)
    return votes


@kernel
def _cross(triangles: Floats, crossings: Array) -> None:
    """Note, at the first point above each place where a column meets a triangle, which way that one faces."""
    for t in range(len(triangles)):
        ax, ay, az = triangles[t, 0, 0], triangles[t, 0, 1], triangles[t, 0, 2]
        bx, by, bz = triangles[t, 1, 0], triangles[t, 1, 1], triangles[t, 1, 2]
        cx, cy, cz = triangles[t, 2, 0], triangles[t, 2, 1], triangles[t, 2, 2]
        for i in range(max(0, math.ceil(min(ax, bx, cx))), min(crossings.shape[0], int(max(ax, bx, cx)) + 1)):
            for j in range(max(0, math.ceil(min(ay, by, cy))), min(crossings.shape[1], int(max(ay, by, cy)) + 1)):
                u = (bx - i) * (cy - j) - (by - j) * (cx - i)
                v = (cx - i) * (ay - j) - (cy - j) * (ax - i)
                w = (ax - i) * (by - j) - (ay - j) * (bx - i)
                if min(u, v, w) > 0.0 or max(u, v, w) < 0.0:
                    k = math.ceil((u * az + v * bz + w * cz) / (u + v + w))
                    crossings[i, j, min(max(k, 0), crossings.shape[2] - 1)] += 1 if u > 0.0 else -1
