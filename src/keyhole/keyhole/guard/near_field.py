"""Every place where a sweep comes near a baked field.

Samples are at most `STRIDE_M` apart along the axis and along the sweep wherever it is near. A squared
distance cannot dip more than a quarter of the squared stride between samples, in each of the two.
"""

import math

from keyhole.compiled import Record, inner, small
from keyhole.geometry.field import sample
from keyhole.geometry.vectors import ZERO, Vec, along, dot, norm, sub, vec
from keyhole.guard.near_mesh import forget, free_slot, keep, within_reach
from keyhole.guard.sweep import Probe, Sweep, ends_at, part, top_speed, velocity_of

STRIDE_M = 0.0007
SAME_NORMAL = 0.985  # places whose normals are within 10° share a row


@small
def _at(wall: Record, a: Vec, ab: Vec, u: float, s: float) -> Probe:
    """As a probe, but with the slope along the axis."""
    squared, normal = sample(wall.grid, along(a, ab, u))
    return math.sqrt(max(squared - 0.5 * STRIDE_M**2, 0.0)), dot(normal, ab), s, u, 0.0, normal


@inner
def _note(core: Record, mine: Sweep, found: Probe, same_u: float) -> None:
    distance, _, s, u, _, normal = found
    if s > 0.0 and dot(normal, velocity_of(mine, u, s)) > 0.0:
        return  # it was nearer a moment before
    for k in range(core.near_count - 1, -1, -1):
        near = core.near[k]
        if dot(vec(near.normal), normal) > SAME_NORMAL and abs(near.u - u) < same_u:
            if near.distance <= distance:
                return
            forget(core, k)
    slot = free_slot(core, distance)
    if slot >= 0:
        keep(core, slot, found, ZERO, 0)


@inner
def march(
    core: Record, wall: Record, mine: Sweep, start: float, end: float, s: float, reach: float, note: bool
) -> Probe:
    """The least sample along a span of the axis at one `s`. With `note`, each local minimum is kept."""
    a, b = ends_at(mine, s)
    ab = sub(b, a)
    length = max(norm(ab), 1e-9)
    here = _at(wall, a, ab, start, s)
    best, minimum, is_minimum = here, here, here[1] >= 0.0
    while True:
        if here[3] >= end and here[1] < 0.0 and not is_minimum:
            minimum, is_minimum = here, True
        if note and is_minimum and minimum[0] < reach:
            _note(core, mine, minimum, 2.0 * reach / length)
        if here[3] >= end:
            return best
        # Half of the room is stepped, and the other half is left for the motion to the next `s`.
        before, stride = here, max(STRIDE_M, 0.5 * (here[0] - (reach if note else min(reach, best[0]))))
        here = _at(wall, a, ab, min(end, before[3] + stride / length), s)
        best = here if here[0] < best[0] else best
        is_minimum = before[1] < 0.0 <= here[1]
        if is_minimum:
            minimum = _at(wall, a, ab, before[3] + (here[3] - before[3]) * before[1] / (before[1] - here[1]), s)
            best = minimum if minimum[0] < best[0] else best


@inner
def find_near_field(core: Record, pair: Record, wall: Record, mine: Sweep, reach: float) -> None:
    """Fill `core.near`, and lower the pair's `least` and `bound`."""
    start, end = within_reach(core, pair, wall, mine, reach)
    if start >= end:
        return
    speed, s, stop_s = top_speed(part(mine, start, end), core.horizon_s) + 1e-12, 0.0, core.next_brake.end_s
    while True:
        distance = march(core, wall, mine, start, end, s, reach, True)[0]
        room = 0.25 * max(distance - reach, 0.0)
        if s == 0.0:
            pair.bound = min(pair.bound, distance - 2.0 * room)
        if s <= stop_s:
            pair.least = min(pair.least, distance - 3.0 * room)
        if s >= core.horizon_s:
            return
        if speed * (core.horizon_s - s) < 1e-7:
            return
        s = min(s + max(STRIDE_M, room) / speed, stop_s if s < stop_s else core.horizon_s)
