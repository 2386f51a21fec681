"""The task of an arm at a pose: where its tip and port are, their Jacobian, and how to invert it."""

import math

from keyhole.compiled import Array, Record, inner, small
from keyhole.geometry.vectors import ZERO, Vec, along, clip, cross, dot, put, put_row, rotate, row, scale, sub, vec
from keyhole.robots.kinematics import acceleration_at, add_row, column, in_world, velocity_at

POSTURE_STEPS = 16  # the posture changes slowly, so it is found once in this many steps
LIMIT_ZONE = 0.2  # of a joint's range, at each end
MAX_POSTURE_SPEED = 0.3


@small
def dot_over(a: Array, b: Array, first: int, end: int) -> float:
    total = 0.0
    for j in range(first, end):
        total += a[j] * b[j]
    return total


@small
def factor_gram(rows: Array, count: int, first: int, end: int, factor: Array) -> None:
    """The Cholesky factor of J J', slightly damped, with its diagonal inverted."""
    for i in range(count):
        for k in range(count):
            factor[i, k] = 0.0
    for j in range(first, end):  # outermost, so that the loops of fixed length unroll
        for i in range(count):
            for k in range(i + 1):
                factor[i, k] += rows[i, j] * rows[k, j]
    for i in range(count):
        for k in range(i + 1):
            total = factor[i, k] - dot_over(factor[i], factor[k], 0, k)
            factor[i, k] = total * factor[k, k] if k < i else 1.0 / math.sqrt(max(total, 0.0) + 1e-9)


@small
def solve_gram(factor: Array, count: int, x: Array) -> None:
    for i in range(count):
        x[i] = (x[i] - dot_over(factor[i], x, 0, i)) * factor[i, i]
    for i in range(count - 1, -1, -1):
        total = x[i]
        for k in range(i + 1, count):
            total -= factor[k, i] * x[k]
        x[i] = total * factor[i, i]


@inner
def invert(core: Record, arm: Record, tip: Vec, port: tuple[float, float], out: Array) -> None:
    """The least joint motion that moves the tip, and the shaft across its port, by these amounts."""
    x = core.vector
    put(x, tip)
    x[3], x[4] = port if arm.port_rows else (0.0, 0.0)
    solve_gram(arm.factor, 5, x)
    for j in range(arm.first, arm.end):
        out[j] = dot(tip_column(arm, j), vec(x)) + arm.rows[3, j] * x[3] + arm.rows[4, j] * x[4]


@small
def tip_column(arm: Record, j: int) -> Vec:
    return (arm.rows[0, j], arm.rows[1, j], arm.rows[2, j])


@small
def tip_motion(arm: Record, v: Array) -> Vec:
    velocity = ZERO
    for j in range(arm.first, arm.end):
        velocity = along(velocity, tip_column(arm, j), v[j])
    return velocity


@small
def port_motion(arm: Record, v: Array) -> tuple[float, float]:
    return dot_over(arm.rows[3], v, arm.first, arm.end), dot_over(arm.rows[4], v, arm.first, arm.end)


@small
def tip_in(arm: Record, poses: Array) -> Vec:
    return in_world(poses[arm.tip_frame], vec(arm.tip_in_frame))


@small
def across(core: Record, arm: Record, poses: Array) -> tuple[Vec, Vec]:
    """Two directions at right angles to the shaft. Their cross product points to the tip."""
    axes = poses[core.bodies[arm.shaft].frame].axes
    return rotate(axes, row(arm.across_in_frame, 0)), rotate(axes, row(arm.across_in_frame, 1))


@inner
def port_error_in(core: Record, arm: Record, poses: Array) -> tuple[float, float]:
    """The shaft's signed offsets from the port's centre."""
    if not arm.has_port:
        return 0.0, 0.0
    shaft = core.bodies[arm.shaft]
    offset = sub(in_world(poses[shaft.frame], row(shaft.ends, 1)), vec(arm.port))
    x, y = across(core, arm, poses)
    return dot(x, offset), dot(y, offset)


@inner
def linearise(core: Record, arm: Record) -> None:
    """Fill in the arm's task from `core.poses`. `bias` is the task's acceleration at constant joint speed."""
    poses, rows, port = core.poses, arm.rows, vec(arm.port)
    tip, shaft_frame = tip_in(arm, poses), core.bodies[arm.shaft].frame
    x, y = across(core, arm, poses)
    put(arm.tip, tip)
    arm.port_error[0], arm.port_error[1] = port_error_in(core, arm, poses)
    for j in range(arm.first, arm.end):
        for i in range(5):
            rows[i, j] = 0.0
    index, on_shaft = arm.tip_frame, False
    while index:
        frame = core.frames[index]
        velocity = column(frame, poses[index], tip)[0]
        for i in range(3):
            rows[i, frame.variable] += velocity[i]
        on_shaft = on_shaft or index == shaft_frame
        if on_shaft and arm.port_rows:
            velocity = column(frame, poses[index], port)[0]
            rows[3, frame.variable] += dot(x, velocity)
            rows[4, frame.variable] += dot(y, velocity)
        index = frame.parent
    put(arm.bias, acceleration_at(poses[arm.tip_frame], tip))
    # The shaft slides through the port as it turns, which adds a Coriolis term.
    shaft = poses[shaft_frame]
    bias = sub(acceleration_at(shaft, port), scale(cross(vec(shaft.spin), velocity_at(shaft, port)), 2.0))
    arm.bias[3], arm.bias[4] = dot(x, bias), dot(y, bias)
    factor_gram(rows, 5, arm.first, arm.end, arm.factor)


@inner
def orient_tip(core: Record, arm: Record) -> None:
    for i in range(3):
        put_row(arm.tip_axes, i, rotate(core.poses[arm.tip_frame].axes, row(arm.tip_axes_in_frame, i)))


@inner
def find_posture(core: Record, arm: Record) -> None:
    """A joint velocity that leaves tip and port still, and leads away from limits and singularities."""
    if arm.min_manipulability > 0.0:
        _find_manipulability(core, arm)
    posture, spent = arm.posture, core.scratch[0]
    for j in range(arm.first, arm.first + arm.joints):
        joint = core.joints[j]
        zone = LIMIT_ZONE * (joint.upper - joint.lower)
        push = max(0.0, 1.0 - (core.q[j] - joint.lower) / zone) ** 2
        push -= max(0.0, 1.0 - (joint.upper - core.q[j]) / zone) ** 2
        posture[j] = push + 0.2 * clip(arm.manipulability_gradient[j], -3.0, 3.0)
    invert(core, arm, tip_motion(arm, posture), port_motion(arm, posture), spent)
    excess = 1.0
    for j in range(arm.first, arm.first + arm.joints):
        posture[j] -= spent[j]
        excess = max(excess, abs(posture[j]) / min(MAX_POSTURE_SPEED, 0.05 * core.joints[j].acceleration))
    for j in range(arm.first, arm.first + arm.joints):
        posture[j] /= excess


@small
def _twist(jacobian: Array, j: int) -> tuple[Vec, Vec]:
    return (jacobian[0, j], jacobian[1, j], jacobian[2, j]), (jacobian[3, j], jacobian[4, j], jacobian[5, j])


@inner
def _find_manipulability(core: Record, arm: Record) -> None:
    """w = √det(J J') of a serial arm, and the gradient of log w."""
    jacobian, first, end, gradient = core.scratch, arm.first, arm.first + arm.joints, arm.manipulability_gradient
    for j in range(first, end):
        gradient[j] = 0.0
        for i in range(6):
            jacobian[i, j] = 0.0
    for i in range(3):
        axis = row(core.poses[0].axes, i)
        add_row(core.frames, core.poses, arm.tip_frame, vec(arm.tip), axis, ZERO, jacobian[i])
        add_row(core.frames, core.poses, arm.tip_frame, vec(arm.tip), ZERO, axis, jacobian[3 + i])
    factor_gram(jacobian, 6, first, end, core.small)
    arm.manipulability = 1.0
    for i in range(6):
        arm.manipulability /= core.small[i, i]
    x = core.vector
    for i in range(first, end):
        for k in range(6):
            x[k] = jacobian[k, i]
        solve_gram(core.small, 6, x)
        velocity, spin = _twist(jacobian, i)
        # An earlier joint turns this column as a whole. A later one only moves the tip.
        by_spin = cross(velocity, vec(x)), cross(spin, (x[3], x[4], x[5]))
        by_velocity = cross(vec(x), spin)
        for j in range(first, end):
            other_velocity, other_spin = _twist(jacobian, j)
            if j <= i:
                gradient[j] += dot(other_spin, by_spin[0]) + dot(other_spin, by_spin[1])
            else:
                gradient[j] += dot(other_velocity, by_velocity)
