"""Every place where a sweep comes near a mesh.

A row for each nearby triangle would make the seams of a flat surface stop a sliding tip. So a triangle
counts only if it rises above the tangent planes of nearer ones. The same planes prove most triangles
clear with three dot products.
"""

import math

from keyhole.compiled import Record, inner, small
from keyhole.geometry.segments import toward_point
from keyhole.geometry.tree import corners, node_at
from keyhole.geometry.vectors import ZERO, Vec, add, along, between, dot, norm, put, scale, sub, unit, vec
from keyhole.guard.records import MAX_HINTS, MAX_NEAR, TOLERANCE_M
from keyhole.guard.sweep import Probe, Sweep, ends_at, examine, part, top_speed

FLAT_M = 5e-6  # a triangle this little above a tangent plane still counts as under it
PIECE_M = 0.004  # a long sweep meets the tree in pieces of this length
SPANS = 8


@inner
def keep(core: Record, slot: int, found: Probe, point: Vec, triangle: int) -> None:
    near = core.near[slot]
    near.distance, near.s, near.u, near.triangle = found[0], found[2], found[3], triangle
    put(near.normal, found[5])
    put(near.point, point)


@inner
def forget(core: Record, slot: int) -> None:
    core.near_count -= 1
    last = core.near[core.near_count]
    keep(core, slot, (last.distance, 0.0, last.s, last.u, 0.0, vec(last.normal)), vec(last.point), last.triangle)


@inner
def free_slot(core: Record, distance: float) -> int:
    """A slot for a new place. When all are taken, that of a farther place, or -1."""
    if core.near_count < MAX_NEAR:
        core.near_count += 1
        return core.near_count - 1
    slot = -1
    for k in range(MAX_NEAR):
        if core.near[k].distance > distance:
            slot, distance = k, core.near[k].distance
    return slot


@inner
def _consider(
    core: Record, pair: Record, wall: Record, mine: Sweep, triangle: int, travel: float, reach: float
) -> bool:
    """Measure one triangle exactly. True if that changed the near places."""
    p, q, r = corners(wall.triangles, triangle)
    found = examine(core, pair, mine, (p, q, r, ZERO, ZERO, ZERO), travel, reach)[0]
    distance, _, s, u, _, normal = found
    pair.bound = min(pair.bound, distance)
    if distance >= reach:
        return False
    a, b = ends_at(mine, s)
    point, same_u = along(between(a, b, u), normal, -distance), 2.0 * reach / max(norm(sub(b, a)), 1e-9)
    for k in range(core.near_count - 1, -1, -1):
        near = core.near[k]
        if abs(near.u - u) > same_u:
            continue  # a shaft that lies along a surface needs a row at each end
        offset = sub(point, vec(near.point))
        if near.distance <= distance + FLAT_M and dot(vec(near.normal), offset) <= FLAT_M:
            return False
        if distance <= near.distance + FLAT_M and dot(normal, offset) >= -FLAT_M:
            forget(core, k)
    slot = free_slot(core, distance)
    if slot >= 0:
        keep(core, slot, found, point, triangle)
    return True


@inner
def _measure_heights(core: Record, piece: Sweep, start_s: float, end_s: float) -> None:
    """The lowest that a piece of the sweep comes along each near place's normal."""
    (a, b), (c, d) = ends_at(piece, start_s), ends_at(piece, end_s)
    for k in range(core.near_count):
        normal = vec(core.near[k].normal)
        sag = 0.25 * (end_s - start_s) ** 2 * max(0.0, dot(normal, piece[4]), dot(normal, piece[5]))
        core.near[k].lowest = min(dot(normal, a), dot(normal, b), dot(normal, c), dot(normal, d)) - sag


@small
def _lower_bound(
    core: Record, pair: Record, wall: Record, triangle: int, a: Vec, ab: Vec, pad: float, reach: float
) -> float:
    """A bound on the distance that excuses the triangle from being measured, or -1."""
    p, q, r = corners(wall.triangles, triangle)
    for k in range(core.near_count):
        near = core.near[k]
        normal = vec(near.normal)
        top = max(dot(normal, p), dot(normal, q), dot(normal, r))
        if top <= dot(normal, vec(near.point)) + FLAT_M and near.lowest - top >= pair.floor - 0.75 * TOLERANCE_M:
            return max(near.lowest - top, 0.0)
        if near.triangle == triangle:
            return math.inf
    centre = scale(add(add(p, q), r), 1.0 / 3.0)
    nearest = along(a, ab, toward_point(a, ab, centre))
    normal = unit(sub(nearest, centre))[0]
    bound = dot(normal, nearest) - max(dot(normal, p), dot(normal, q), dot(normal, r)) - pad
    return bound if bound >= reach else -1.0


@inner
def _search(
    core: Record,
    pair: Record,
    wall: Record,
    mine: Sweep,
    piece: Sweep,
    start_s: float,
    end_s: float,
    pad: float,
    reach: float,
) -> None:
    """Visit the triangles near one piece, which stays within `pad` of where it is halfway."""
    a, b = ends_at(piece, 0.5 * (start_s + end_s))
    ab = sub(b, a)
    per_length = scale(ab, 1.0 / max(dot(ab, ab), 1e-300))
    _measure_heights(core, piece, start_s, end_s)
    index, end, bound = 0, node_at(wall.nodes, 0).after, math.inf
    while index < end:
        node = node_at(wall.nodes, index)
        offset = sub(vec(node.centre), a)
        offset = along(offset, ab, -min(max(dot(offset, per_length), 0.0), 1.0))
        if dot(offset, offset) >= (node.radius + pad + reach) ** 2:
            bound = min(bound, reach if core.near_count else norm(offset) - node.radius - pad)
            index = node.after
            continue
        index += 1
        for triangle in range(node.first, node.first + node.count):
            excuse = _lower_bound(core, pair, wall, triangle, a, ab, pad, reach)
            if excuse >= 0.0:
                bound = min(bound, excuse)
            elif _consider(core, pair, wall, mine, triangle, 2.0 * pad * core.horizon_s / (end_s - start_s), reach):
                _measure_heights(core, piece, start_s, end_s)
    pair.bound, pair.least = min(pair.bound, bound), min(pair.least, bound)


@inner
def within_reach(core: Record, pair: Record, wall: Record, mine: Sweep, reach: float) -> tuple[float, float]:
    """The span of the axis that can come within reach of the wall's bounding sphere.

    Outside the patient a shaft swings several times as far as its tip, and that part is rarely near.
    """
    start, end, centre = 1.0, 0.0, vec(wall.centre)
    for k in range(SPANS):
        span = part(mine, k / SPANS, (k + 1) / SPANS)
        a, b = ends_at(span, 0.5 * core.horizon_s)
        bound = norm(sub(between(a, b, toward_point(a, sub(b, a), centre)), centre)) - wall.radius
        bound -= 0.5 * core.horizon_s * top_speed(span, core.horizon_s)
        if bound < reach:
            start, end = min(start, k / SPANS), (k + 1) / SPANS
        else:
            pair.bound, pair.least = min(pair.bound, bound), min(pair.least, bound)
    return start, end


@inner
def find_near_mesh(core: Record, pair: Record, wall: Record, mine: Sweep, reach: float) -> None:
    """Fill `core.near`, and lower the pair's `least` and `bound`."""
    piece, horizon_s = mine, core.horizon_s
    travel = horizon_s * top_speed(mine, horizon_s)
    pieces = 1
    if travel > 0.5 * PIECE_M:
        start, end = within_reach(core, pair, wall, mine, reach)
        piece = part(mine, start, end)
        travel = horizon_s * top_speed(piece, horizon_s)
        pieces = min(int(travel / PIECE_M) + 1, 64) if start < end else 0
    for k in range(pair.hint_count if pieces else 0):  # last step's triangles give good planes from the start
        _consider(core, pair, wall, mine, pair.hints[k], travel, reach)
    for k in range(pieces):
        start_s, end_s = horizon_s * k / pieces, horizon_s * (k + 1) / pieces
        _search(core, pair, wall, mine, piece, start_s, end_s, 0.5 * travel / pieces, reach)
    pair.hint_count = min(core.near_count, MAX_HINTS)
    for k in range(pair.hint_count):
        pair.hints[k] = core.near[k].triangle
