"""True clearances at the last command, for status and feedback. A step itself needs only the near ones."""

import math

from keyhole.compiled import Array, kernel
from keyhole.geometry.tree import nearest_triangle
from keyhole.geometry.vectors import between, put_row, rotate, row, sub, unit
from keyhole.guard.near_field import march
from keyhole.guard.records import BODY, FIELD, MESH, core_at, pair_at, wall_at
from keyhole.guard.sweep import into_wall, of_body, probe, still


@kernel
def measure_pairs(address: int, chosen: Array, gaps: Array, points: Array, normals: Array) -> None:
    """For each chosen pair: how far it is outside its margin, the nearest point of its axis, and the way out."""
    core = core_at(address, 0)
    for i in range(len(chosen)):
        pair = pair_at(core.pairs, chosen[i])
        wall, in_world = wall_at(core.walls, pair.wall), of_body(core.bodies[pair.body], pair.span)
        mine = into_wall(in_world, wall)
        if pair.kind == MESH:
            distance, u, offset = nearest_triangle(wall.nodes, wall.triangles, mine[0], sub(mine[1], mine[0]), math.inf)
            normal = unit(offset)[0]
        elif pair.kind == FIELD:
            distance, _, _, u, _, normal = march(core, wall, mine, 0.0, 1.0, 0.0, math.inf, False)
        else:
            other = still(row(wall.geometry, 0), row(wall.geometry, 1))
            if pair.kind == BODY:
                other = of_body(core.bodies[pair.other], pair.other_span)
            distance, _, _, u, _, normal = probe(pair.kind, mine, other, 0.0)
        gaps[i] = distance - pair.margin
        put_row(points, i, between(in_world[0], in_world[1], u))
        put_row(normals, i, rotate(wall.axes, normal))
