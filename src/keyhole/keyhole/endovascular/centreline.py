"""The vessels' centreline graph, and routes through it. All is in the patient's frame: LPS, in metres."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from keyhole.compiled import Array, inner, kernel
from keyhole.geometry.poses import Floats
from keyhole.geometry.vectors import Vec, along, clip, dot, row, sub

ROUTE_STEP_M = 0.0075


def arc_lengths(points: Floats) -> Floats:
    return np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])


def resampled(values: Floats, arcs: Floats, at: Floats) -> Floats:
    """Rows of `values`, which stand at `arcs`, interpolated."""
    return np.column_stack([np.interp(at, arcs, column) for column in values.T])


@dataclass(frozen=True, eq=False)
class Route:
    goal: str
    points: Floats  # (n, 3), about ROUTE_STEP_M apart, from the access site
    radii: Floats
    choices: int  # the forks on the way

    @cached_property
    def table(self) -> Floats:
        """Rows of x, y, z, radius and arc length, for compiled code."""
        return np.column_stack([self.points, self.radii, arc_lengths(self.points)])

    @property
    def length_m(self) -> float:
        return float(self.table[-1, 4])

    def locate(self, points_in_patient: ArrayLike) -> tuple[Floats, Floats, Floats]:
        """For each point's nearest place on the route: the length that remains, the distance, and the radius."""
        points = np.ascontiguousarray(np.reshape(points_in_patient, (-1, 3)), dtype=np.float64)
        found = np.empty((3, len(points)))
        _locate_all(self.table, points, found)
        return self.length_m - found[0], found[1], found[2]


@inner
def nearest(table: Array, point: Vec) -> tuple[float, float, float]:
    """The arc length of the route's nearest place, the distance to it, and the radius there."""
    least, best, share = np.inf, 0, 0.0
    for i in range(len(table) - 1):
        edge, offset = sub(row(table, i + 1), row(table, i)), sub(point, row(table, i))
        u = clip(dot(offset, edge) / max(dot(edge, edge), 1e-18), 0.0, 1.0)
        offset = along(offset, edge, -u)
        if dot(offset, offset) < least:
            least, best, share = dot(offset, offset), i, u
    a, b = table[best], table[best + 1]
    return a[4] + share * (b[4] - a[4]), least**0.5, a[3] + share * (b[3] - a[3])


@kernel
def _locate_all(table: Array, points: Array, found: Array) -> None:
    for i in range(len(points)):
        found[0, i], found[1, i], found[2, i] = nearest(table, row(points, i))


@dataclass(frozen=True, eq=False)
class Centreline:
    points: Floats  # (n, 3)
    edges: NDArray[np.int64]  # (e, 2), each once
    radii: Floats
    ends: dict[str, int]  # the node at each branch's end

    def costs_from(self, node: int) -> tuple[Floats, NDArray[np.int32]]:
        """Each node's cost and predecessor. An edge costs length / √radius, which favours large vessels."""
        weights = np.maximum(self.radii[self.edges].mean(axis=1), 1e-5) ** -0.5
        return dijkstra(self._graph(weights), directed=False, indices=node, return_predecessors=True)

    def lengths_from(self, node: int) -> Floats:
        return dijkstra(self._graph(1.0), directed=False, indices=node)

    def _graph(self, weights: Floats | float) -> csr_array:
        a, b = self.edges.T
        lengths = np.linalg.norm(self.points[a] - self.points[b], axis=1) + 1e-12
        return csr_array((lengths * weights, (a, b)), shape=(len(self.points),) * 2)

    def route(self, access: str, goal: str) -> Route | None:
        """None if no vessel joins the two."""
        costs, before = self.costs_from(self.ends[goal])
        path = [self.ends[access]]
        if not 0 < costs[path[0]] < np.inf:
            return None
        while before[path[-1]] >= 0:
            path.append(before[path[-1]])
        rows = np.column_stack([self.points[path], self.radii[path]])
        rows[1:-1] = (rows[:-2] + 2 * rows[1:-1] + rows[2:]) / 4
        arcs = arc_lengths(rows[:, :3])
        rows = resampled(rows, arcs, np.linspace(0, arcs[-1], max(round(arcs[-1] / ROUTE_STEP_M), 1) + 1))
        forks = np.bincount(self.edges.ravel())[path] > 2
        return Route(goal, rows[:, :3].copy(), rows[:, 3].copy(), int((forks[1:] & ~forks[:-1]).sum()))
