"""A capsule's axis as it moves along the planned stop, and its least distance from a convex obstacle.

The parameter s is the stop's, in seconds at the present speed. It runs on past the stop to the horizon,
which is what the QP's rows look at.
"""

import math

from keyhole.compiled import Array, Record, inner, small
from keyhole.geometry.segments import toward_segment, toward_triangle
from keyhole.geometry.vectors import (
    ZERO,
    Vec,
    add,
    along,
    between,
    clip,
    dot,
    put_row,
    row,
    scale,
    sub,
    unit,
    unrotate,
    vec,
)
from keyhole.guard.records import CONE, INSIDE, MESH, PLANE, TOLERANCE_M
from keyhole.robots.kinematics import in_world

# Both ends' positions, then velocities, then curvatures.
Sweep = tuple[Vec, Vec, Vec, Vec, Vec, Vec]
# Distance, its slope by s, s, the place along each of the two axes, and the direction in which it grows.
Probe = tuple[float, float, float, float, float, Vec]

PRECISION_M = 1e-6
ON_AXIS_M = 1e-9  # a smaller offset from a cone's axis is rounding, and may point along it
SHORT_M = 0.004  # a sweep under this long is searched in one piece


@small
def fit(core: Record, body: Record) -> None:
    """Fit each end's parabola through the last command, the candidate and the end of its stop."""
    dt, end_s, horizon_s = core.dt, core.next_brake.end_s, core.horizon_s
    per_step, per_stop, per_both = 1.0 / dt, 1.0 / end_s, 1.0 / (end_s + dt)
    moved = speed = curve = 0.0
    for k in range(2):
        now = in_world(core.poses[body.frame], row(body.ends, k))
        last = in_world(core.other_poses[body.frame], row(body.ends, k))
        before = scale(sub(now, row(body.committed, k)), per_step)
        curvature = scale(sub(scale(sub(last, now), per_stop), before), per_both)
        velocity, shift = along(before, curvature, dt), sub(now, row(body.sweep, k))
        moved, speed = max(moved, dot(shift, shift)), max(speed, dot(velocity, velocity))
        curve = max(curve, dot(curvature, curvature))
        put_row(body.sweep, k, now)
        put_row(body.sweep, 2 + k, velocity)
        put_row(body.sweep, 4 + k, curvature)
    body.moved = math.sqrt(moved)
    body.travel = horizon_s * (math.sqrt(speed) + horizon_s * math.sqrt(curve))


@small
def of_body(body: Record, span: Array) -> Sweep:
    m = body.sweep
    whole = (row(m, 0), row(m, 1), row(m, 2), row(m, 3), row(m, 4), row(m, 5))
    return part(whole, span[0], span[1])


@small
def part(sweep: Sweep, start: float, end: float) -> Sweep:
    a, b, va, vb, ca, cb = sweep
    return (
        between(a, b, start), between(a, b, end),
        between(va, vb, start), between(va, vb, end),
        between(ca, cb, start), between(ca, cb, end),
    )  # fmt: skip


@small
def still(a: Vec, b: Vec) -> Sweep:
    return (a, b, ZERO, ZERO, ZERO, ZERO)


@small
def into_wall(sweep: Sweep, wall: Record) -> Sweep:
    a, b, va, vb, ca, cb = sweep
    axes, origin, centre = wall.axes, vec(wall.origin), vec(wall.centre)
    return (
        add(unrotate(axes, sub(a, origin)), centre), add(unrotate(axes, sub(b, origin)), centre),
        unrotate(axes, va), unrotate(axes, vb), unrotate(axes, ca), unrotate(axes, cb),
    )  # fmt: skip


@small
def ends_at(sweep: Sweep, s: float) -> tuple[Vec, Vec]:
    a, b, va, vb, ca, cb = sweep
    return along(a, along(va, ca, s), s), along(b, along(vb, cb, s), s)


@small
def velocity_of(sweep: Sweep, u: float, s: float) -> Vec:
    return along(between(sweep[2], sweep[3], u), between(sweep[4], sweep[5], u), 2.0 * s)


@small
def top_speed(sweep: Sweep, end_s: float) -> float:
    """A bound on the speed of every point of the axis, up to `end_s`."""
    _, _, va, vb, ca, cb = sweep
    fastest = math.sqrt(max(dot(va, va), dot(vb, vb)))
    return fastest + 2.0 * end_s * math.sqrt(max(dot(ca, ca), dot(cb, cb)))


@inner
def probe(kind: int, mine: Sweep, other: Sweep, s: float) -> Probe:
    """The distance at one `s`. `other` holds a triangle's corners, a plane's point and normal, a cone's
    axis and (sine, cosine), or the sweep of a second axis."""
    a, b = ends_at(mine, s)
    ab, v = sub(b, a), 0.0
    if kind == MESH:
        u, offset = toward_triangle(a, ab, other[0], other[1], other[2])
        normal, distance = unit(offset)
        drift = ZERO
    elif kind == PLANE:
        normal, drift = other[1], ZERO
        u = 1.0 if dot(normal, ab) < 0.0 else 0.0
        distance = dot(normal, sub(along(a, ab, u), other[0]))
    elif kind == CONE:
        # The far end's depth inside a cone whose apex is the near end.
        outward, off_axis = unit(along(ab, other[0], -dot(ab, other[0])))
        outward = outward if off_axis > ON_AXIS_M else ZERO
        normal = along(scale(other[0], other[1][0]), outward, -other[1][1])
        u, distance, drift = 1.0, dot(normal, ab), velocity_of(mine, 0.0, s)
    else:
        c, d = ends_at(other, s)
        u, v = toward_segment(a, ab, c, sub(d, c))
        normal, distance = unit(sub(along(a, ab, u), between(c, d, v)))
        drift = velocity_of(other, v, s)
        if kind == INSIDE:
            normal, distance = scale(normal, -1.0), -distance
    return distance, dot(normal, sub(velocity_of(mine, u, s), drift)), s, u, v, normal


@inner
def closest(kind: int, mine: Sweep, other: Sweep, low: Probe, high: Probe, reach: float) -> Probe:
    """The least distance between two probes, or a lower bound on it if that is beyond `reach`."""
    best = low if low[0] <= high[0] else high
    bound = best[0]
    for attempt in range(24):
        width, share = high[2] - low[2], 0.5
        if low[1] < 0.0 < high[1]:
            # Over a stop the distance is convex in s, so it stays above the crossing of its two tangents.
            crossing = clip((low[0] - high[0] + high[1] * width) / (high[1] - low[1]), 0.0, width)
            bound = min(best[0], low[0] + low[1] * crossing)
            # The squared distance to one corner, edge or face is a parabola, whose minimum this finds at once.
            falling, rising = -abs(low[0]) * low[1], abs(high[0]) * high[1]
            share = falling / (falling + rising + 1e-300) if attempt % 2 == 0 else crossing / width
        else:
            # Where turning has spoiled that, the nearer end's slope still tells of a dip beside it.
            bound = min(best[0], low[0] + low[1] * width if low[0] <= high[0] else high[0] - high[1] * width)
        if bound > reach or best[0] - bound < PRECISION_M:
            break
        middle = probe(kind, mine, other, low[2] + width * clip(share, 0.001, 0.999))
        onward = middle[1] < 0.0 if middle[0] <= best[0] else best[2] > middle[2]
        best = middle if middle[0] <= best[0] else best
        low, high = (middle, high) if onward else (low, middle)
    return bound, best[1], best[2], best[3], best[4], best[5]


@inner
def examine(core: Record, pair: Record, mine: Sweep, other: Sweep, travel: float, reach: float) -> tuple[Probe, float]:
    """Lower `pair.least`, the least distance during the stop, by one convex obstacle.

    No point that matters moves more than `travel`. Returns the place that the QP should know of, and the distance now.
    """
    kind, now = pair.kind, probe(pair.kind, mine, other, 0.0)
    if now[0] - travel > reach or travel < PRECISION_M:
        pair.least = min(pair.least, now[0] - travel)
        return now, now[0]
    last = probe(kind, mine, other, core.horizon_s)
    found = closest(kind, mine, other, now, last, reach) if travel < SHORT_M else now
    least = found[0]
    if travel >= SHORT_M or least < pair.floor - TOLERANCE_M:
        end = probe(kind, mine, other, core.next_brake.end_s)
        stop, beyond = closest(kind, mine, other, now, end, reach), closest(kind, mine, other, end, last, reach)
        # A horizon that lies in or past the obstacle has a normal that misleads.
        misleads = pair.solid and beyond[0] < 0.5 * pair.floor
        least, found = stop[0], stop if stop[0] <= beyond[0] or misleads else beyond
    pair.least = min(pair.least, least)
    return found, now[0]
