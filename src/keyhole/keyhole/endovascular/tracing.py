"""The centreline tree of a lumen: cheapest paths along its middle, to the furthest place that none has reached yet."""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from keyhole.endovascular.centreline import Centreline, arc_lengths
from keyhole.endovascular.lumen import BAND_M, SPACING_M, Lumen
from keyhole.geometry.poses import Floats

PASSABLE_M = 0.0006
END_RADIUS_M = 0.0015  # a vessel is followed until it is thinner
MIN_BRANCH_M = 0.008  # beyond the wall of the vessel that it leaves
TAPER = 0.35  # a path that widens faster is leaving a corner, not following a vessel
MAX_CELLS = 1_200_000  # above this, every second cell is taken
MAX_PATHS = 400

Nodes = NDArray[np.int64]


def _neighbours(cells: Nodes, shape: tuple[int, ...]) -> csr_array:
    """The distance, in cells, between each two that touch. None lies on the grid's edge."""
    flat = np.ravel_multi_index(tuple(cells.T), shape)
    numbers = np.full(shape, -1, np.int32).ravel()
    numbers[flat] = np.arange(len(flat))
    offsets = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])
    others = numbers[flat[:, None] + offsets @ (shape[1] * shape[2], shape[2], 1)]
    lengths = np.broadcast_to(np.linalg.norm(offsets, axis=1), others.shape)[others >= 0]
    starts = np.concatenate([[0], np.cumsum((others >= 0).sum(axis=1))]).astype(np.int32)
    return csr_array((lengths, others[others >= 0], starts), shape=(len(flat),) * 2)


def _corner(points: Floats, radii: Floats) -> int:
    """How many of a path's first points lie in the corner of a vessel's end."""
    for i in range(len(points)):
        ahead = slice(i + 1, i + 40)
        widening = radii[ahead] - radii[i] - TAPER * np.linalg.norm(points[ahead] - points[i], axis=1)
        if radii[i] >= END_RADIUS_M and not (widening > 0).any():
            return i
    return len(points)


def _cover(left: Floats, columns: Floats, centre: Floats, radius: float) -> None:
    """Take a ball's cells out of `left`. `columns` are their x, y and z, and they are numbered from the feet up."""
    slab = slice(*np.searchsorted(columns[2], (centre[2] - radius, centre[2] + radius)))
    left[slab][((columns[:, slab] - centre[:, None]) ** 2).sum(axis=0) <= radius**2] = -1


def _cuts(on_edge: Nodes, radii: Floats, graph: csr_array) -> list[int]:
    """The middle of each vessel among these cells of the scan's first or last slice, the widest first."""
    count, parts = connected_components(graph[on_edge][:, on_edge], directed=False)
    middles = [int(on_edge[parts == k][radii[on_edge[parts == k]].argmax()]) for k in range(count)]
    return sorted((cell for cell in middles if radii[cell] >= END_RADIUS_M), key=lambda cell: -radii[cell])


def _paths(points: Floats, radii: Floats, graph: csr_array, cuts: list[int]) -> list[list[int]]:
    """Each runs from an end to a cell of an earlier one."""
    root = cuts[0] if cuts else int(dijkstra(graph, False, radii.argmax()).argmax())
    left, costs = dijkstra(graph, False, root), graph.copy()  # each cell's distance, until a path has passed near it
    costs.data /= (np.repeat(radii, np.diff(graph.indptr)) + radii[graph.indices]) ** 3
    before = dijkstra(costs, False, root, return_predecessors=True)[1]
    paths: list[list[int]] = []
    tree, columns = np.zeros(0, np.int64), points.T.copy()
    for cut in [*cuts[1:], *[None] * MAX_PATHS]:
        if left.max() < 0:
            break
        path, taken = [int(left.argmax()) if cut is None else cut], set(tree.tolist())
        while before[path[-1]] >= 0 and path[-1] not in taken:
            path.append(int(before[path[-1]]))
        for cell in path[::3]:
            _cover(left, columns, points[cell], 1.2 * radii[cell] + 0.004)
        if cut is None:
            path = path[_corner(points[path], radii[path]) :]
        if not paths:
            path = path if cuts else path[: len(path) - _corner(points[path[::-1]], radii[path[::-1]])]
        elif path:
            apart = np.linalg.norm(points[path][:, None] - points[tree], axis=2)
            if (apart[0] - radii[tree]).min() < MIN_BRANCH_M:
                continue
            # Join the tree on coming near it, so as not to run beside it.
            join = int(np.argmax(apart.min(axis=1) <= max(2.5 * SPACING_M, apart.min())))
            path = [*path[:join], int(tree[apart[join].argmin()])]
        if len(path) > 2 and arc_lengths(points[path])[-1] > MIN_BRANCH_M:
            paths.append(path)
            tree = np.concatenate([tree, path])
    return paths


def trace(lumen: Lumen, bounds: Floats, name_at: Callable[[Floats], str]) -> Centreline:
    """Within `bounds`, the scan's low and high corners, so that a cut vessel ends in the middle of its cut."""
    stride = 1 if np.count_nonzero(lumen.grid > BAND_M + PASSABLE_M) <= MAX_CELLS else 2
    grid = lumen.grid[::stride, ::stride, ::stride]
    cells = np.argwhere(grid > BAND_M + PASSABLE_M)
    low, high = (bounds - lumen.origin).round(6) + np.array([[-1e-5], [1e-5]])
    points = cells[:, ::-1] * (stride * SPACING_M)
    within = ((points >= low) & (points <= high)).all(axis=1)
    cells, points, paths = cells[within], points[within], []
    radii = grid[tuple(cells.T)].astype(float) - BAND_M
    if len(cells):
        graph = _neighbours(cells, grid.shape)
        parts = connected_components(graph, directed=False)[1]
        largest = np.flatnonzero(parts == np.bincount(parts).argmax())
        points, radii, graph = points[largest], radii[largest], graph[largest][:, largest]
        on_edge = np.minimum(points[:, 2] - low[2], high[2] - points[:, 2]) < stride * SPACING_M
        paths = _paths(points, radii, graph, _cuts(np.flatnonzero(on_edge), radii, graph))
    if not paths:
        return Centreline(np.zeros((0, 3)), np.zeros((0, 2), np.int64), np.zeros(0), {})
    for k, path in enumerate(paths):
        own = path[:-1] if k else path
        padded = np.pad(points[path], ((8, 8), (0, 0)), "reflect", reflect_type="odd")  # which keeps its ends in place
        points[own] = ndimage.gaussian_filter1d(padded, 2.0, axis=0)[8:][: len(own)]
    used, edges = np.unique([pair for path in paths for pair in itertools.pairwise(path)], return_inverse=True)
    points, edges = points[used] + lumen.origin, np.sort(edges.reshape(-1, 2), axis=1)
    radii = KDTree(lumen.surface.vertices).query(points)[0]  # the field is rounded off along a vessel's middle
    ends = np.flatnonzero(np.bincount(edges.ravel()) == 1)  # from the feet up
    names = [name_at(points[end]) for end in ends]
    numbered = [
        name if names.count(name) == 1 else f"{name}_{names[:k].count(name) + 1}" for k, name in enumerate(names)
    ]
    return Centreline(points, edges, radii, dict(zip(numbered, ends.tolist(), strict=True)))
