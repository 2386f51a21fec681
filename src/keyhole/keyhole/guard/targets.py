"""From a request to the velocity that the QP tries to give the tip."""

import math

from keyhole.compiled import Array, Record, inner, small
from keyhole.geometry.segments import toward_point
from keyhole.geometry.vectors import (
    ZERO,
    Vec,
    add,
    along,
    between,
    clip,
    cross,
    dot,
    norm,
    put,
    put_row,
    row,
    scale,
    sub,
    unit,
    vec,
)
from keyhole.guard.deflection import load_of
from keyhole.guard.records import FULL_TURN, waypoint_at
from keyhole.guard.task import invert, orient_tip

CRUISE_SHARE = 0.98  # of the tip's speed limit
FARTHEST_M = 1e6  # any finite target is followed, and none may overflow
STEADY_M_PER_S2, STEADY_RAD_PER_S2 = 5.0, 100.0  # a target that changes speed faster has jumped
TURN_ACCELERATION_SHARE = 0.3


@small
def approach_speed(distance: float, acceleration: float, gain_per_s: float) -> float:
    """The speed from which a goal is reached without overshoot: proportional near it, braking farther out."""
    knee = acceleration / gain_per_s
    return math.sqrt(2.0 * acceleration * distance + knee * knee) - knee


@small
def gain_per_s(arm: Record, dt: float) -> float:
    return min(1.0 / arm.settle_s, 0.5 / dt)


@small
def _limited(a: Vec, length: float) -> Vec:
    return scale(a, length / max(norm(a), length))


@inner
def _follow_trend(trend: Record, difference: Vec, tracked: bool, steady: float) -> None:
    """Feed forward a target's velocity only while it is steady, so that a jump or noise is not amplified."""
    if not tracked:
        put(trend.velocity, ZERO)
        difference = ZERO
    elif norm(sub(difference, vec(trend.difference))) <= steady:
        put(trend.velocity, difference)
    else:
        put(trend.velocity, scale(vec(trend.velocity), 0.85))
    put(trend.difference, difference)


@inner
def _arc_length_nearest(guide: Record, point: Vec) -> float:
    best, length = math.inf, 0.0
    for k in range(guide.count - 1):
        start, end = waypoint_at(guide.address, k), waypoint_at(guide.address, k + 1)
        u = toward_point(vec(start.point), sub(vec(end.point), vec(start.point)), point)
        offset = sub(between(vec(start.point), vec(end.point), u), point)
        if dot(offset, offset) < best:
            best, length = dot(offset, offset), start.length + u * (end.length - start.length)
    return length


@inner
def _guided(arm: Record, request: Vec, dt: float) -> Vec:
    """The request, pulled to a point that slides along the path and so never cuts across a bend."""
    guide = arm.guide
    if not guide.started:
        guide.length, guide.started = _arc_length_nearest(guide, vec(arm.tip)), True
    stride = CRUISE_SHARE * arm.tip_speed * dt
    guide.length += clip(_arc_length_nearest(guide, request) - guide.length, -stride, stride)
    k = 0
    while k < guide.count - 2 and waypoint_at(guide.address, k + 1).length < guide.length:
        k += 1
    start, end = waypoint_at(guide.address, k), waypoint_at(guide.address, k + 1)
    u = (guide.length - start.length) / max(end.length - start.length, 1e-12)
    return between(request, between(vec(start.point), vec(end.point), u), guide.stiffness)


@inner
def wanted_velocity(core: Record, arm: Record) -> Vec:
    """The target's own velocity, plus as much towards it as the joints can brake from."""
    dt, target = core.dt, vec(arm.request)
    if arm.guide.count:
        target = _guided(arm, target, dt)
    _follow_trend(arm.trend, scale(sub(target, vec(arm.target)), 1.0 / dt), arm.tracked, STEADY_M_PER_S2 * dt)
    put(arm.target, target)
    arm.tracked = True
    cruise = CRUISE_SHARE * arm.tip_speed
    ahead = _limited(vec(arm.trend.velocity), cruise)
    direction, distance = unit(sub(target, along(vec(arm.tip), ahead, dt)))
    joint_speeds = core.scratch[0]
    invert(core, arm, direction, (0.0, 0.0), joint_speeds)
    load = max(1e-3, load_of(arm, joint_speeds))
    for j in range(arm.first, arm.end):
        load = max(load, abs(joint_speeds[j]) / core.joints[j].acceleration)
    speed = approach_speed(distance, 0.5 / load, gain_per_s(arm, dt))
    wanted = along(ahead, direction, speed)
    return along(_limited(wanted, cruise), vec(arm.bias), -0.5 * dt)


@inner
def _rotation_between(start: Array, end: Array) -> Vec:
    """The rotation vector, in world, that turns one set of axes into another."""
    sine, cosine = ZERO, -0.5
    for i in range(3):
        sine = along(sine, cross(row(start, i), row(end, i)), 0.5)
        cosine += 0.5 * dot(row(start, i), row(end, i))
    axis, length = unit(sine)
    if length < 1e-6 and cosine < 0.0:  # half a turn: the axis is what the two have in common
        for i in range(3):
            common = add(row(start, i), row(end, i))
            axis, length = unit(common) if norm(common) > length else (axis, length)
        return scale(axis, math.pi)
    return scale(axis, math.atan2(length, cosine))


@inner
def forbidden_turn(arm: Record) -> Vec:
    """A rigid tool's direction follows from its tip and its port. This is the swing from there to the one asked."""
    if arm.turn != FULL_TURN or arm.turns_freely:
        return ZERO
    allowed, asked = unit(sub(vec(arm.target), vec(arm.port)))[0], row(arm.orientation, 2)
    axis, sine = unit(cross(allowed, asked))
    return scale(axis if sine > 1e-12 else row(arm.orientation, 0), math.atan2(sine, dot(allowed, asked)))


@inner
def wanted_spin(core: Record, arm: Record) -> Vec:
    """As `wanted_velocity`, for the orientation. Where only roll is free, the caller keeps that part."""
    orient_tip(core, arm)
    difference = scale(_rotation_between(arm.last_orientation, arm.orientation), 1.0 / core.dt)
    _follow_trend(arm.turn_trend, difference, arm.turn_tracked, STEADY_RAD_PER_S2 * core.dt)
    arm.turn_tracked = True
    for i in range(3):
        put_row(arm.last_orientation, i, row(arm.orientation, i))
    ahead, acceleration = vec(arm.turn_trend.velocity), math.inf
    if arm.turns_freely and arm.turn == FULL_TURN:
        error = along(_rotation_between(arm.tip_axes, arm.orientation), ahead, -core.dt)
        # A wrist turns the tip with its last joints, and a bare arm with all of them.
        first = arm.first + arm.joints - 3 if arm.has_port else arm.first
    else:
        # The twist that is left when the asked z is swung onto the shaft by the shortest way.
        x, y, z = row(arm.tip_axes, 0), row(arm.tip_axes, 1), row(arm.tip_axes, 2)
        asked_x, asked_y = row(arm.orientation, 0), row(arm.orientation, 1)
        twist = math.atan2(dot(y, asked_x) - dot(x, asked_y), dot(x, asked_x) + dot(y, asked_y))
        error = scale(z, twist - core.dt * dot(ahead, z))
        first = arm.first + arm.joints - 1
    for j in range(max(first, arm.first), arm.first + arm.joints):
        acceleration = min(acceleration, TURN_ACCELERATION_SHARE * core.joints[j].acceleration)
    axis, angle = unit(error)
    return _limited(along(ahead, axis, approach_speed(angle, acceleration, gain_per_s(arm, core.dt))), 2.0)
