"""Splitting a surface's edges, so that it stays as closed as it was."""

import numpy as np
from numpy.typing import NDArray

from keyhole.geometry.poses import Floats
from keyhole.geometry.shapes import Mesh

Indices = NDArray[np.int64]


def edge_keys(faces: Indices) -> Indices:
    """A number for each face's three edges, the same whichever way an edge is walked."""
    following = np.roll(faces, -1, axis=1)
    return np.minimum(faces, following) << 32 | np.maximum(faces, following)


def ends_of(keys: Indices) -> tuple[Indices, Indices]:
    return keys >> 32, keys & 0xFFFFFFFF


def split_edges(mesh: Mesh, keys: Indices, shares: Floats) -> Mesh:
    """Put a new vertex on each edge of the sorted `keys`, that share of the way along. The new ones come last."""
    first, second = (mesh.vertices[end] for end in ends_of(keys))
    vertices = np.vstack([mesh.vertices, first + shares[:, None] * (second - first)])
    faces, done = mesh.faces, []
    while len(faces) and len(keys):
        own = edge_keys(faces)
        place = np.minimum(np.searchsorted(keys, own), len(keys) - 1)
        marked = keys[place] == own
        todo = marked.any(axis=1)
        done.append(faces[~todo])
        faces, place, marked = faces[todo], place[todo], marked[todo]
        # The longest first, which keeps the triangles well shaped.
        lengths = np.linalg.norm(vertices[np.roll(faces, -1, axis=1)] - vertices[faces], axis=2)
        side, rows = np.where(marked, lengths, -1).argmax(axis=1), np.arange(len(faces))
        a, b, c = (faces[rows, (side + k) % 3] for k in range(3))
        middle = len(mesh.vertices) + place[rows, side]
        faces = np.vstack([np.column_stack([a, middle, c]), np.column_stack([middle, b, c])])
    return Mesh(vertices, np.vstack([*done, faces]))


def refined(mesh: Mesh, max_edge_m: float) -> Mesh:
    """The same shape with no longer edge. Its own vertices keep their numbers."""
    while True:
        lengths = np.linalg.norm(np.diff(mesh.vertices[mesh.faces[:, [0, 1, 2, 0]]], axis=1), axis=2)
        # Halving only the longest edges in each round leaves needles few.
        long = lengths > max(max_edge_m, 0.7 * lengths.max())
        if not long.any():
            return mesh
        keys = np.unique(edge_keys(mesh.faces)[long])
        mesh = split_edges(mesh, keys, np.full(len(keys), 0.5))


def area_vectors(mesh: Mesh) -> Floats:
    """Each face's normal, as long as its area."""
    a, b, c = np.moveaxis(mesh.vertices[mesh.faces], 1, 0)
    return 0.5 * np.cross(b - a, c - a)


def volume_m3(mesh: Mesh) -> float:
    """What a closed surface encloses. Negative if it is wound inwards."""
    return float(np.sum(area_vectors(mesh) * (mesh.vertices[mesh.faces[:, 0]] - mesh.vertices[0])) / 3)
