"""Where the catheter is on its route."""

import math

from keyhole.compiled import Array, inner, kernel
from keyhole.endovascular.algebra import quat, rotated, z_axis
from keyhole.endovascular.centreline import nearest
from keyhole.endovascular.lumen import sample
from keyhole.geometry.vectors import Vec, along, between, norm, put, row, sub, unit, vec

SIGHT_STEP_M, SIGHT_STEPS = 0.004, 6
FIRST_CUE = 7  # `take` writes the tip, its direction and `outside_m`, and then the cues that come from the route


@inner
def _place(table: Array, arc: float) -> Vec:
    i = 0
    while i < len(table) - 2 and table[i + 1, 4] < arc:
        i += 1
    share = (arc - table[i, 4]) / (table[i + 1, 4] - table[i, 4])
    return between(row(table, i), row(table, i + 1), min(share, 1.0))


@inner
def _in_sight(grid: Array, a: Vec, b: Vec) -> bool:
    direction, length = unit(sub(b, a))
    gone = 0.0
    while gone < length:
        depth = sample(grid, along(a, direction, gone))[0]
        if depth < 0.0002:
            return False
        gone += max(depth, 0.001)
    return True


@kernel
def take(
    table: Array, nodes: Array, frames: Array, steerable: int, grid: Array, origin: Array, ahead: Array, out: Array
) -> None:
    """`outside_m` is the most by which a node is further from the route than its radius. `sight_m` is how far along
    the route the tip has a clear line: negative if it cannot see even the nearest place."""
    outside, arc, lateral, radius = 0.0, 0.0, 0.0, 0.0
    for i in range(len(nodes)):
        arc, lateral, radius = nearest(table, row(nodes, i))
        outside = max(outside, lateral - radius)
    tip, direction = row(nodes, len(nodes) - 1), z_axis(quat(frames[len(frames) - 1]))
    seen = 0
    while seen <= SIGHT_STEPS and _in_sight(
        grid, sub(tip, vec(origin)), sub(_place(table, arc + seen * SIGHT_STEP_M), vec(origin))
    ):
        seen += 1
    put(out, tip)
    put(out[3:], direction)
    out[6], out[7], out[8], out[9] = outside, table[len(table) - 1, 4] - arc, lateral, radius
    out[10] = (seen - 1) * SIGHT_STEP_M
    x, y, z, w = quat(frames[len(frames) - 1 - steerable])
    put(out[11:], rotated((-x, -y, -z, w), direction))
    for k in range(len(ahead)):
        put(out[14 + 3 * k :], rotated((-x, -y, -z, w), sub(_place(table, arc + ahead[k]), tip)))


@kernel
def way_to_go(points: Array, lengths: Array, tip: Array, grid: Array) -> float:
    """The shortest way from the tip: straight to a point that it can see, and then that point's length."""
    least = math.inf
    for i in range(len(points)):
        way = lengths[i] + norm(sub(row(points, i), vec(tip)))
        if way < least and way - lengths[i] < 0.04 and _in_sight(grid, vec(tip), row(points, i)):
            least = way
    return least
