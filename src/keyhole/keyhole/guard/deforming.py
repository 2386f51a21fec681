"""The surfaces of protected tissue, as they reach the guard."""

import numpy as np
from numpy.typing import NDArray

from keyhole.geometry.poses import Floats
from keyhole.geometry.tree import Tree
from keyhole.guard.layout import Layout, view

SMOOTHING_S = 0.015  # tissue rings, and the arm should not


class DeformingWall:
    """One soft organ's walls, of which there is one for each arm that it is protected from."""

    def __init__(self, layout: Layout, name: str) -> None:
        self._walls = [view(layout.walls, w) for w, owner in enumerate(layout.wall_names) if owner == name]
        self._pairs, self._own = layout.pairs, np.isin(layout.pair_names, [name])
        surface = layout.cell.tissue[name].surface
        self._then_s = -np.inf
        self._adopt(surface.vertices, surface.faces)

    def _adopt(self, vertices: Floats, faces: NDArray[np.int64]) -> None:
        self._tree, self.faces, self.count = Tree(vertices, faces), faces.copy(), len(vertices)
        self._ordered, self._velocities = faces[self._tree.order], np.zeros((len(faces), 3))
        self._pairs["hint_count"][self._own], self._pairs["bound"][self._own] = 0, -np.inf
        for wall in self._walls:
            wall["nodes"], wall["triangles"] = self._tree.addresses
            wall["velocities"] = self._velocities.ctypes.data

    def update(self, vertices: Floats, faces: NDArray[np.int64] | None, then_s: float, age_s: float) -> None:
        """The surface held at `then_s`, which is `age_s` ago. `faces` are new ones, after a cut."""
        if faces is not None:
            self._adopt(vertices, faces)
        elapsed_s = max(then_s - self._then_s, 1e-4)
        share, self._then_s = elapsed_s / (elapsed_s + SMOOTHING_S) if elapsed_s < np.inf else 1.0, then_s
        shift_m, speed = self._tree.refit(vertices, self._ordered, self._velocities, 1 / elapsed_s, share)
        root = self._tree.nodes[0]
        for wall in self._walls:
            wall["centre"] = wall["origin"] = root["centre"]
            wall["radius"], wall["speed"], wall["age_s"] = root["radius"], speed, age_s
            wall["shift"] += shift_m
