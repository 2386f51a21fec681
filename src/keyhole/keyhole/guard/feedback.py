"""What an operator is told and feels near a wall. A step needs only near distances; these are the true ones."""

import math
from typing import NamedTuple

import numpy as np

from keyhole.compiled import Array, Record, inner, kernel
from keyhole.geometry.poses import Floats
from keyhole.geometry.tree import nearest_triangle
from keyhole.geometry.vectors import ZERO, Vec, add, between, dot, norm, put, rotate, row, scale, sub, unit, vec
from keyhole.guard.layout import Layout
from keyhole.guard.near_field import march
from keyhole.guard.records import BODY, CONE, FIELD, FOLLOWING, MESH, core_at, pair_at, wall_at
from keyhole.guard.sweep import into_wall, of_body, probe, still

# The columns of `_sense`'s row for each arm. The last three are vectors.
_PAIR, _GAP, _WARNING, _PORT, _TRACKING, _POINT, _NORMAL, _FORCE, _END = 0, 1, 2, 3, 4, 5, 8, 11, 14


class Feedback(NamedTuple):
    """One arm, at its last command. Without anatomy, `nearest` is empty and the clearance infinite."""

    nearest: str  # the structure that is least far outside its margin
    clearance_m: float  # from its surface to the instrument's
    margin_m: float
    point: Floats  # on the instrument's axis, where it is nearest
    normal: Floats  # from the structure to that point
    warning: float  # 0 at `warning_distance` outside any wall's margin, 1 at it
    force_n: Floats  # in world
    port_error_m: float  # this and the next are from the measured joints
    tracking_error_m: float


def sense(layout: Layout) -> list[Feedback]:
    settings, out = layout.cell.spec.feedback, np.zeros((len(layout.arms), _END))
    _sense(layout.address, settings.warning_distance, settings.stiffness, settings.max_force, out)
    readings = []
    for values in out:
        pair, gap_m, warning, port_m, tracking_m = values[:_POINT].tolist()
        name = layout.pair_names[int(pair)] if pair >= 0 else ""
        margin_m = layout.cell.margin_m(name) if name else 0.0
        point, normal, force = values[_POINT:_NORMAL], values[_NORMAL:_FORCE], values[_FORCE:]
        readings.append(Feedback(name, gap_m + margin_m, margin_m, point, normal, warning, force, port_m, tracking_m))
    return readings


@inner
def _measure(core: Record, pair: Record) -> tuple[float, Vec, Vec]:
    """How far a pair is outside its margin, the nearest point of its axis, and the way out."""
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
    return distance - pair.margin, between(in_world[0], in_world[1], u), rotate(wall.axes, normal)


@kernel
def _sense(address: int, warning_m: float, stiffness: float, max_force_n: float, out: Array) -> None:
    core = core_at(address, 0)
    for a in range(core.arm_count):
        arm, values = core.arms[a], out[a]
        wish = sub(vec(arm.target), vec(arm.tip)) if arm.state == FOLLOWING else ZERO
        values[_PAIR], values[_GAP], values[_PORT], values[_TRACKING] = (
            -1,
            math.inf,
            arm.measured_port_error,
            arm.tracking_error,
        )
        total, push, wall = ZERO, ZERO, -1
        for p in range(core.pair_count):
            pair = pair_at(core.pairs, p)
            mine, theirs = core.bodies[pair.body].arm == a, pair.kind == BODY and core.bodies[pair.other].arm == a
            # A cone's normal is not a direction for the hand, and nor is that between an arm's own links.
            if mine == theirs or not pair.active or pair.kind == CONE:
                continue
            bound = pair.bound - pair.margin
            if bound >= warning_m and not (pair.anatomy and bound + arm.allowance < values[_GAP]):
                continue
            gap, point, normal = _measure(core, pair)
            normal = normal if mine else scale(normal, -1.0)
            if pair.anatomy and gap + arm.allowance < values[_GAP]:
                values[_PAIR], values[_GAP] = p, gap + arm.allowance
                put(values[_POINT:], point)
                put(values[_NORMAL:], normal)
            closeness = min(1.0, 1.0 - (gap - arm.pad) / warning_m)
            values[_WARNING] = max(values[_WARNING], closeness)
            if pair.wall != wall:  # each wall pushes once, through whichever body it holds back most
                total, push, wall = add(total, push), ZERO, pair.wall
            # The instrument never enters the wall, so the spring is on how far the target is in it.
            depth = max(closeness, 0.0) * (-dot(normal, wish) - max(gap, 0.0))
            push = scale(normal, depth) if depth > norm(push) else push
        total = scale(add(total, push), stiffness)
        put(values[_FORCE:], scale(total, min(1.0, max_force_n / (norm(total) + 1e-12))))
