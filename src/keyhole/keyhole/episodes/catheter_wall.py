"""How deep a catheter goes into the wall: exact distances from its segments to the lumen's triangles.

The rod's solver uses neither these triangles nor this code. Its field says only on which side the rod starts.
"""

import igl
import numpy as np

from keyhole.compiled import Array, kernel
from keyhole.endovascular.lumen import Lumen
from keyhole.geometry.poses import Floats
from keyhole.geometry.tree import Tree, nearest_triangle
from keyhole.geometry.vectors import row, sub


class WallGauge:
    def __init__(self, lumen: Lumen) -> None:
        self._lumen, self._wall = lumen, lumen.surface
        self._tree = Tree(self._wall.vertices, self._wall.faces)

    def penetration_m(self, shapes: list[Floats], radius_m: float) -> float:
        """The deepest of any point of these rods, each of which is its nodes in the patient's frame."""
        least_m, mesh = radius_m, (self._wall.vertices, self._wall.faces)
        for nodes in shapes:
            least_m = _least_distance(*self._tree.addresses, nodes, least_m)
        # A rod that starts inside cannot be outside anywhere without crossing the wall.
        if least_m < 1e-6 or self._lumen.depth_m(shapes[0][:1])[0] < 0:
            nodes = np.vstack(shapes)
            outside = np.abs(igl.fast_winding_number(*mesh, nodes)) < 0.5
            least_m = -float(np.sqrt(igl.point_mesh_squared_distance(nodes, *mesh)[0][outside].max(initial=0.0)))
        return radius_m - least_m


@kernel
def _least_distance(tree: int, triangles: int, nodes: Array, least: float) -> float:
    for i in range(len(nodes) - 1):
        least = nearest_triangle(tree, triangles, row(nodes, i), sub(row(nodes, i + 1), row(nodes, i)), least)[0]
    return least
