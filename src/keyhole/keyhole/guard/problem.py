"""The step's QP over the next joint velocities.

Every limit that rest satisfies is widened just enough to admit braking, the `witness`. Only the port and
the rows that push can then conflict, and `retry` gives those the least slack that solves it.
"""

import math

from keyhole.compiled import Array, Record, inner, small
from keyhole.geometry.vectors import ZERO, Vec, along, between, clip, cross, dot, norm, row, scale, sub, unit, vec
from keyhole.guard.deflection import find_loads
from keyhole.guard.records import FOLLOWING, FULL_TURN, NO_TURN, UNBOUNDED
from keyhole.guard.targets import approach_speed, gain_per_s, wanted_spin, wanted_velocity
from keyhole.guard.task import POSTURE_STEPS, across, dot_over, find_posture, tip_column, tip_motion
from keyhole.robots.kinematics import acceleration_at, add_row

DAMPING_M2 = 4e-6  # the cost of joint speed beside that of tip velocity
BLOCKED_DAMPING_S2 = 0.05  # more of it while the tip cannot do as asked, as near a singularity
PRESSED_LAG_S = 0.015
TURN_WEIGHT_M2 = 3e-4
LIMIT_BRAKING = 1.5  # rad/s² towards a joint limit: inside the FR3's own curve of speed by position
BEHIND_M_PER_S = 1e-4
CENTRED_M = 1e-8
LOAD_STEPS = 8
SLACK_ROUNDS = 8
EQUALITY = 5  # DAQP's mark


@inner
def _add_row(core: Record, lower: float, upper: float) -> None:
    """Move `qp.row` into the problem, and leave it zero for the next."""
    qp, n = core.qp, core.variables
    for j in range(n):
        qp.A[qp.rows * n + j], qp.row[j] = qp.row[j], 0.0
    i = n + qp.rows
    qp.lower[i], qp.upper[i], qp.sense[i] = lower, upper, EQUALITY if lower == upper else 0
    qp.rows += 1


@inner
def _at_least(core: Record, lower: float, pushes: bool) -> None:
    braking = dot_over(core.qp.row, core.qp.witness, 0, core.variables)
    core.qp.pushed |= pushes and lower > BEHIND_M_PER_S
    core.qp.behind |= not pushes and lower > braking + BEHIND_M_PER_S
    _add_row(core, lower if pushes else min(lower, braking), UNBOUNDED)


@inner
def _add_cost(core: Record, arm: Record, coefficients: Array, wanted: float, weight: float) -> None:
    qp, n = core.qp, core.variables
    for i in range(arm.first, arm.end):
        weighted = weight * coefficients[i]
        qp.f[i] -= weighted * wanted
        for j in range(arm.first, arm.end):
            qp.H[i * n + j] += weighted * coefficients[j]


@inner
def _find_witness(core: Record) -> None:
    """The velocity after one step of braking, as hard as the limit on jerk allows."""
    dt, brake = core.dt, core.next_brake
    per_s = brake.drop / dt
    for j in range(core.variables):
        room = core.joints[j].acceleration_step + math.copysign(1.0, core.v[j]) * (brake.bend[j] - core.a[j])
        per_s = min(per_s, max(0.0, 0.95 * room) / (abs(core.v[j]) + 1e-300))
    for j in range(core.variables):
        core.qp.witness[j] = core.v[j] * (1.0 - per_s * dt) + brake.bend[j] * dt


@small
def _speed_toward_limit(joint: Record, gap: float, horizon_s: float) -> float:
    gap = max(0.0, gap - joint.room)
    return min(gap / horizon_s, math.sqrt(2.0 * LIMIT_BRAKING * gap))


@inner
def _limit_joints(core: Record, arm: Record) -> None:
    qp, dt = core.qp, core.dt
    for j in range(arm.first, arm.end):
        joint, v, a = core.joints[j], core.v[j], core.a[j]
        slowest = v + dt * max(-joint.acceleration, a - joint.acceleration_step)
        fastest = v + dt * min(joint.acceleration, a + joint.acceleration_step)
        qp.witness[j] = clip(qp.witness[j], slowest, fastest)
        # Speeding up lengthens the stop, so it waits while a row asks for more than braking gives.
        speed = min(
            joint.speed,
            (min(arm.cap_s, arm.stop_s) if qp.was_behind and not qp.pushed else arm.cap_s) * joint.acceleration,
        )
        # One joint that nears its limit can slow faster than all of them together.
        extra = min(2.0 * abs(v - qp.witness[j]), 0.3 * joint.acceleration * dt)
        down = _speed_toward_limit(joint, core.q[j] - joint.least, core.horizon_s)
        up = _speed_toward_limit(joint, joint.most - core.q[j], core.horizon_s)
        witness = qp.witness[j]
        qp.lower[j] = clip(max(min(-speed, witness), min(-down, witness + extra)), slowest, fastest)
        qp.upper[j] = clip(min(max(speed, witness), max(up, witness - extra)), slowest, fastest)
        qp.sense[j] = 0


@inner
def _hold(core: Record, arm: Record) -> None:
    bend, kept = core.next_brake.bend, max(0.0, 1.0 - arm.slowing_per_s * core.dt)
    for j in range(arm.first, arm.end):
        core.qp.H[j * core.variables + j] = 1.0
        core.qp.f[j] = -kept * (core.v[j] + bend[j] * core.dt) if kept > 1e-9 else 0.0


@inner
def _follow(core: Record, arm: Record) -> None:
    qp, n = core.qp, core.variables
    wanted, present = wanted_velocity(core, arm), tip_motion(arm, core.v)
    shortfall, share = sub(wanted, present), 1.0
    if core.contact_count:
        # Pressing hard turns each small change of a wall's normal into a large one of sliding speed.
        share = core.dt / (core.dt + min(PRESSED_LAG_S, 3.0 * norm(sub(vec(arm.target), vec(arm.tip)))))
        wanted = along(present, shortfall, share)
    for i in range(arm.first, arm.end):
        column = tip_column(arm, i)
        qp.f[i] = -dot(column, wanted)
        for j in range(arm.first, i + 1):
            qp.H[i * n + j] = qp.H[j * n + i] = dot(column, tip_column(arm, j))
    damping = DAMPING_M2 + share * BLOCKED_DAMPING_S2 * dot(shortfall, shortfall)
    # The posture changes only while the tip moves, so that a still instrument means a still arm.
    activity = min(1.0, norm(present) / 0.02)
    for j in range(arm.first, arm.first + arm.joints):
        qp.H[j * n + j] += damping
        qp.f[j] -= damping * activity * arm.posture[j]
    if arm.turn != NO_TURN:
        spin, coefficients = wanted_spin(core, arm), core.scratch[0]
        for i in range(0 if arm.turns_freely and arm.turn == FULL_TURN else 2, 3):
            axis = row(arm.tip_axes, i)
            for j in range(arm.first, arm.end):
                coefficients[j] = 0.0
            add_row(core.frames, core.poses, arm.tip_frame, ZERO, ZERO, axis, coefficients)
            _add_cost(core, arm, coefficients, dot(axis, spin), TURN_WEIGHT_M2 + 4.0 * damping)
    for j in range(arm.first + arm.joints, arm.end):  # the jaw, if any
        error = clip(arm.jaw, core.joints[j].lower, core.joints[j].upper) - core.q[j]
        speed = approach_speed(abs(error), 0.4 * core.joints[j].acceleration, gain_per_s(arm, core.dt))
        qp.H[j * n + j] += TURN_WEIGHT_M2
        qp.f[j] -= TURN_WEIGHT_M2 * math.copysign(speed, error)


@inner
def _limit_task(core: Record, arm: Record) -> None:
    coefficients = core.qp.row
    for k in range(arm.port_rows):
        error = arm.port_error[k]
        for j in range(arm.first, arm.end):
            coefficients[j] = arm.rows[3 + k, j]
        recentre = arm.state == FOLLOWING and abs(error) > CENTRED_M
        speed = clip(-error / core.horizon_s, -0.002, 0.002) if recentre else 0.0
        speed -= 0.5 * core.dt * arm.bias[3 + k]
        _add_row(core, speed, speed)
    for k in range(arm.load_rows):
        for j in range(arm.first, arm.end):
            coefficients[j] = arm.loads[k, j]
        steady = dot_over(coefficients, core.v, arm.first, arm.end)
        steady += core.dt * dot_over(coefficients, core.next_brake.bend, arm.first, arm.end)
        _add_row(core, steady - core.dt, steady + core.dt)
    direction, speed = unit(tip_motion(arm, core.v))
    if speed > 0.5 * arm.tip_speed:
        for j in range(arm.first, arm.end):
            coefficients[j] = -dot(direction, tip_column(arm, j))
        _at_least(core, 0.5 * core.dt * dot(direction, vec(arm.bias)) - 0.99 * arm.tip_speed, False)
    if arm.manipulability < 3.0 * arm.min_manipulability:
        for j in range(arm.first, arm.end):
            coefficients[j] = arm.manipulability * arm.manipulability_gradient[j]
        gap = max(0.0, arm.manipulability - arm.min_manipulability)
        _at_least(core, -gap / (core.horizon_s + 3.0 * POSTURE_STEPS * core.dt), False)


@inner
def _add_point(core: Record, body: Record, u: float, direction: Vec) -> float:
    """Add the speed of a body's point along a direction to `qp.row`. Returns that speed's second-order part."""
    point = between(row(body.sweep, 0), row(body.sweep, 1), u)
    add_row(core.frames, core.poses, body.frame, point, direction, ZERO, core.qp.row)
    return 0.5 * core.dt * dot(direction, acceleration_at(core.poses[body.frame], point))


@inner
def _keep_straight(core: Record, arm: Record) -> None:
    """The shaft only slides along itself. One that is in an organ already only goes back, with its wrist still."""
    shaft = core.bodies[arm.shaft]
    x, y = across(core, arm, core.poses)
    for u in range(1 if arm.has_port else 0, 2):
        for direction in (x, y):
            speed = -_add_point(core, shaft, float(u), direction)
            _add_row(core, speed, speed)
    if not arm.pierced:
        return
    _at_least(core, -_add_point(core, shaft, 1.0, cross(y, x)), False)
    qp = core.qp
    for f in range(shaft.frame + (arm.tip_frame == shaft.frame), arm.end_frame):
        j = core.frames[f].variable
        qp.lower[j] = max(qp.lower[j], min(0.0, qp.witness[j]) - 1e-9)
        qp.upper[j] = min(qp.upper[j], max(0.0, qp.witness[j]) + 1e-9)


@small
def _share(core: Record, body: Record, allowed: float) -> float:
    return 0.5 * allowed if allowed > 0.0 or core.arms[body.arm].state == FOLLOWING else 0.0


@inner
def _limit_contact(core: Record, contact: Record) -> None:
    body, normal, allowed = core.bodies[contact.body], vec(contact.normal), contact.allowed
    lower = -_add_point(core, body, contact.u, normal)
    if contact.other >= 0:
        other = core.bodies[contact.other]
        if other.arm != body.arm:
            # Each arm gets half of the gap and a row of its own, so that neither can shove the other.
            _at_least(core, lower - _share(core, body, allowed), _share(core, body, allowed) < 0.0)
            lower, allowed = 0.0, _share(core, other, allowed)
        lower -= _add_point(core, other, contact.v, scale(normal, -1.0))
    _at_least(core, lower - allowed, allowed < 0.0 or contact.oncoming)


@inner
def build(core: Record) -> None:
    qp, n = core.qp, core.variables
    qp.rows, qp.rounds, qp.found, qp.was_behind, qp.behind = 0, 0, False, qp.behind, False
    for i in range(n * n):
        qp.H[i] = 0.0
    for j in range(n):
        qp.f[j] = 0.0
    _find_witness(core)
    for a in range(core.arm_count):
        _limit_joints(core, core.arms[a])
    qp.pushed = False
    for a in range(core.arm_count):
        arm = core.arms[a]
        if (core.steps + a) % POSTURE_STEPS == 0 or core.steps == 0:
            find_posture(core, arm)
        if arm.load_rows and ((core.steps + a) % LOAD_STEPS == 2 or core.steps == 0):
            find_loads(core, arm)
        if arm.state == FOLLOWING:
            _follow(core, arm)
        else:
            _hold(core, arm)
        _limit_task(core, arm)
        if arm.pierced or arm.straight:
            _keep_straight(core, arm)
    for k in range(core.contact_count):
        _limit_contact(core, core.contacts[k])


@inner
def retry(core: Record) -> bool:
    """After a solve: keep its result, and return True if a changed problem is to be solved next.

    An infeasible problem is bisected between itself and one that braking satisfies. The target is dropped
    meanwhile, so that slack can never buy tracking.
    """
    qp, n = core.qp, core.variables
    for j in range(n):
        qp.solved &= math.isfinite(qp.x[j])
    if qp.solved:
        qp.found = True
        for j in range(n):
            qp.best[j] = clip(qp.x[j], qp.lower[j], qp.upper[j])
    if (qp.solved and qp.rounds == 0) or qp.rounds == SLACK_ROUNDS or (qp.rounds and not qp.found):
        return False
    if qp.rounds == 0:
        core.slack_steps += 1
        qp.too_tight, qp.loose_enough, qp.share = 0.0, 1.0, 1.0
        for i in range(n + qp.rows):
            qp.strict_lower[i], qp.strict_upper[i], qp.sense[i] = qp.lower[i], qp.upper[i], 0
        for i in range(n * n):
            qp.H[i] = 1.0 if i % (n + 1) == 0 else 0.0
        for j in range(n):
            qp.f[j] = -qp.witness[j]
    else:
        qp.too_tight, qp.loose_enough = (qp.too_tight, qp.share) if qp.solved else (qp.share, qp.loose_enough)
        qp.share = 0.5 * (qp.too_tight + qp.loose_enough)
    qp.rounds += 1
    for i in range(n + qp.rows):
        braking = qp.witness[i] if i < n else dot_over(qp.A[(i - n) * n :], qp.witness, 0, n)
        qp.lower[i] = qp.strict_lower[i] + qp.share * min(0.0, braking - qp.strict_lower[i]) - 1e-7 * (i >= n)
        qp.upper[i] = qp.strict_upper[i] + qp.share * max(0.0, braking - qp.strict_upper[i]) + 1e-7 * (i >= n)
    return True
