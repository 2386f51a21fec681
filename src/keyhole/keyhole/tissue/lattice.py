"""The simulation mesh: equal boxes, each of which knows where in it the tissue is.

Boxes have no slivers, so the stable step is long. Since each counts only its own tissue, an organ's volume and
stiffness hardly depend on their size.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from keyhole.geometry.poses import Floats
from keyhole.geometry.refining import Indices

SPLIT = 4  # samples along each side of a cell
# In a cell's own coordinates, which run from -1 to 1.
CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))
SAMPLES = (np.array(list(product(range(SPLIT), repeat=3))) + 0.5) * 2 / SPLIT - 1
SLIVER, SOLID = 0.1, 0.3  # a cell that is less full than the first leaves its tissue to a neighbour of the second
NEIGHBOURS = 12


def weights_at(local: Floats) -> Floats:
    """The share of each corner in points of shape (..., 3). Beyond the cell the motion goes on straight."""
    inside = np.clip(local, -1, 1)
    return (np.prod(1 + inside[..., None, :] * CORNERS, axis=-1) + (local - inside) @ CORNERS.T) / 8


@dataclass(frozen=True, eq=False)
class Lattice:
    """After a cut, several cells and nodes can be in the same place."""

    edges: Floats  # a cell's three edges in world, as rows
    nodes: Floats  # at rest, in world
    cells: Indices  # eight nodes each, in the order of CORNERS
    filled: NDArray[np.bool_]  # for each cell, which SAMPLES are tissue
    volume_m3: float

    @cached_property
    def sizes_m(self) -> Floats:
        return np.linalg.norm(self.edges, axis=1)

    @cached_property
    def volumes_m3(self) -> Floats:
        counts = self.filled.sum(axis=1)
        return counts * (self.volume_m3 / counts.sum())

    @cached_property
    def centroids(self) -> Floats:
        """Of each cell's tissue, in its own coordinates."""
        return self.filled @ SAMPLES / self.filled.sum(axis=1, keepdims=True)

    @cached_property
    def spreads(self) -> Floats:
        """The variance of each cell's tissue along each axis, as a share of a full cell's."""
        second = self.filled @ SAMPLES**2 / self.filled.sum(axis=1, keepdims=True)
        return 3 * (second - self.centroids**2) + 1 / SPLIT**2

    @cached_property
    def pieces(self) -> Indices:
        """For each node, the number of the connected piece that it is in."""
        ends = np.repeat(self.cells[:, 0], 7), self.cells[:, 1:].ravel()
        links = coo_array((np.ones(len(ends[0]), bool), ends), (len(self.nodes),) * 2)
        return csgraph.connected_components(links, directed=False)[1]

    def local(self, points: Floats, cells: Indices) -> Floats:
        """Points at rest, in the coordinates of the given cells."""
        return 2 * (points - self.nodes[self.cells[cells, 0]]) @ np.linalg.inv(self.edges) - 1

    def centres(self, nodes: Floats) -> Floats:
        """Where each cell's tissue is, when the nodes are at `nodes`."""
        return np.einsum("ck,cki->ci", weights_at(self.centroids), nodes[self.cells])

    def homes(self, points: Floats, among: Indices) -> Indices:
        """For each point at rest, the cell that holds it or is nearest to it."""
        found = KDTree(self.nodes[self.cells[among, 0]] + self.edges.sum(axis=0) / 2).query(points, NEIGHBOURS)[1]
        near = among[np.minimum(found, len(among) - 1)]
        local = self.local(points[:, None], near)
        outside = np.sum(np.maximum(np.abs(local) - 1, 0) ** 2, axis=-1)
        from_tissue = np.sum((local - self.centroids[near]) ** 2, axis=-1)
        return near[np.arange(len(points)), (outside + 1e-3 * from_tissue).argmin(axis=1)]

    def without_slivers(self) -> tuple["Lattice", Indices, Indices]:
        """Almost empty cells are too light to touch. Also returns the old number of each cell and node."""
        fill, by_solid = self.filled.mean(axis=1), np.zeros(len(self.nodes), bool)
        by_solid[self.cells[fill >= SOLID]] = True
        kept = np.flatnonzero((fill >= SLIVER) | ((fill > 0) & ~by_solid[self.cells].any(axis=1)))
        used, cells = np.unique(self.cells[kept], return_inverse=True)
        return replace(self, nodes=self.nodes[used], cells=cells.reshape(-1, 8), filled=self.filled[kept]), kept, used

    def tetrahedra(self) -> Indices:
        """Five for each cell, shape (cells, 5, 4). Neighbours are mirrored, so that their faces match."""
        five = np.array([[0, 3, 5, 6], [1, 0, 3, 5], [2, 0, 3, 6], [4, 0, 5, 6], [7, 3, 5, 6]])
        steps = np.rint((self.nodes[self.cells[:, 0]] - self.nodes[0]) @ np.linalg.inv(self.edges)).astype(int)
        corners = five ^ (steps.sum(axis=1) % 2)[:, None, None]
        inverted = np.linalg.det(CORNERS[corners[..., 1:]] - CORNERS[corners[..., :1]]) < 0
        corners[inverted] = corners[inverted][:, [0, 2, 1, 3]]
        return self.cells[np.arange(len(self.cells))[:, None, None], corners]
