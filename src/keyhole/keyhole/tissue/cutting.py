"""Parting a body along a blade's plane. Nothing is removed: each cell that is cut becomes two, partly filled."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph

from keyhole.geometry.poses import Floats
from keyhole.geometry.refining import Indices, edge_keys, ends_of, refined, split_edges
from keyhole.geometry.shapes import Mesh
from keyhole.tissue.body import Body
from keyhole.tissue.lattice import SAMPLES, Lattice, weights_at

Height = Callable[[Floats], Floats]  # of points above the blade's plane
Reached = Callable[[Floats], NDArray[np.bool_]]  # whether the blade sweeps past each point


def cut(body: Body, nodes: Floats, vertices: Floats, height: Height, reached: Reached) -> tuple[Body, Indices] | None:
    """The body after the cut, and the old number of each of its nodes. `nodes` and `vertices` are where they now are.

    Beyond the blade's reach the two sides keep their nodes in common, so a short cut leaves a slit.
    """
    old, above = body.lattice, height(nodes) > 0
    crossed = above[old.cells].any(axis=1) & ~above[old.cells].all(axis=1)
    parted = crossed & reached(old.centres(nodes))
    if not parted.any():
        return None
    upper = height(nodes)[old.cells[parted]] @ weights_at(SAMPLES).T > 0
    # Each half keeps the nodes on its own side, and gets copies of the others.
    copies = np.arange(len(nodes)) + len(nodes)
    copies[old.cells[crossed & ~parted]] -= len(nodes)
    corners, origin = old.cells[parted], np.concatenate([np.flatnonzero(~parted), *[np.flatnonzero(parted)] * 2])
    halves = [np.where(above[corners] == side, corners, copies[corners]) for side in (True, False)]
    filled = np.vstack([old.filled[~parted], old.filled[parted] & upper, old.filled[parted] & ~upper])
    sides = np.where(crossed, 0, np.where(above[old.cells[:, 0]], 1, -1))[~parted]
    sides = np.concatenate([sides, np.repeat([1, -1], len(corners))])
    both = replace(old, nodes=np.tile(old.nodes, (2, 1)), cells=np.vstack([old.cells[~parted], *halves]), filled=filled)
    lattice, kept, used = both.without_slivers()
    origin = origin[kept]
    skin, skin_sides, ancestors = _part_skin(body.skin, vertices, height, parted[body.homes], old.sizes_m.max())
    pieces = old.pieces[old.cells[:, 0]]
    homes = _rehome(lattice, skin, (pieces[origin], sides[kept]), (pieces[body.homes[ancestors]], skin_sides))
    # Away from the cut a vertex stays in its cell, whichever other cell an earlier cut left in the same place.
    renumbered = np.full(len(old.cells), -1)
    renumbered[origin] = np.where(parted[origin], -1, np.arange(len(origin)))
    homes[: len(vertices)] = np.where(renumbered[body.homes] < 0, homes[: len(vertices)], renumbered[body.homes])
    used %= len(nodes)
    return Body(body.spec, lattice, skin, homes, body.stresses_pa[origin], body.bends[origin], body.unseen[used]), used


def _rehome(lattice: Lattice, skin: Mesh, cells: tuple[Indices, Indices], vertices: tuple[Indices, Indices]) -> Indices:
    """Each vertex's nearest cell of the same piece and side. `cells` and `vertices` give those two."""
    homes = np.zeros(len(skin.vertices), np.int64)
    for piece, side in np.unique(np.column_stack(vertices), axis=0):
        own, of_piece = (vertices[0] == piece) & (vertices[1] == side), cells[0] == piece
        allowed = of_piece & (cells[1] != -side)
        homes[own] = lattice.homes(skin.vertices[own], np.flatnonzero(allowed if allowed.any() else of_piece))
    return homes


def _part_skin(
    skin: Mesh, now: Floats, height: Height, by_blade: NDArray[np.bool_], cell_m: float
) -> tuple[Mesh, Indices, Indices]:
    """Split and cap each loop of the skin that the blade meets. Returns each vertex's side and old neighbour too."""
    heights = height(now)
    heights = np.where(np.abs(heights) < 1e-7, 1e-7, heights)
    sides, own = np.where(heights > 0, 1, -1), edge_keys(skin.faces)
    crossing = np.not_equal(*(sides[end] for end in ends_of(own)))
    keys, links = np.unique(own[crossing], return_inverse=True)
    graph = coo_array((np.ones(len(links) // 2), (links[::2], links[1::2])), (len(keys),) * 2)
    loops, (first, second) = csgraph.connected_components(graph, directed=False)[1], ends_of(keys)
    met = np.isin(loops, loops[by_blade[first] | by_blade[second]])
    keys, first, second, count = keys[met], first[met], second[met], len(now)
    if not len(keys):
        return skin, sides, np.arange(count)
    _, leaders, loops = np.unique(loops[met], return_index=True, return_inverse=True)
    split = split_edges(skin, keys, heights[first] / (heights[first] - heights[second]))
    faces, lower = split.faces, np.append(sides, 0 * first)[split.faces].sum(axis=1) < 0
    edges = np.stack([faces[~lower], np.roll(faces[~lower], -1, axis=1)], axis=-1).reshape(-1, 2)
    rim = edges[(edges >= count).all(axis=1)] - count
    points = split.vertices[count:]
    middles = np.column_stack([np.bincount(loops, x) for x in points.T]) / np.bincount(loops)[:, None]
    # A fourth coordinate carries each loop's old neighbour to the vertices that refining adds.
    tagged = np.column_stack([np.vstack([points, middles]), first[leaders][np.append(loops, np.arange(len(middles)))]])
    longest_m = np.linalg.norm(points[rim[:, 0]] - points[rim[:, 1]], axis=1).max(initial=1.5 * cell_m)
    cap = refined(Mesh(tagged, np.column_stack([rim[:, ::-1], len(points) + loops[rim[:, 0]]])), 1.001 * longest_m)
    added = len(cap.vertices)
    faces = np.where(lower[:, None] & (faces >= count), faces + added, faces)
    return (
        Mesh(
            np.vstack([skin.vertices, cap.vertices[:, :3], cap.vertices[:, :3]]),
            np.vstack([faces, cap.faces + count, cap.faces[:, ::-1] + count + added]),
        ),
        np.append(sides, np.repeat([1, -1], added)),
        np.append(np.arange(count), np.tile(cap.vertices[:, 3].astype(np.int64), 2)),
    )
