"""What comes in at the start of a step: measured joints, targets and the walls' motion."""

import math

from keyhole.compiled import Array, Record, inner, small
from keyhole.geometry.vectors import Vec, along, clip, cross, dot, norm, put, put_row, row, scale, sub, vec
from keyhole.guard import records
from keyhole.guard.lag import off_trail
from keyhole.guard.records import CLUTCH, FAULT, FOLLOWING, HEALTHY, HOLDING, JAWS, ORIENTATIONS, ROLLS, TIPS, wall_at
from keyhole.guard.targets import FARTHEST_M
from keyhole.guard.task import port_error_in, port_motion, tip_in, tip_motion
from keyhole.robots.kinematics import place

SILENCE_S = 0.1
STALE_S = 0.05
MAX_ERROR_M = 0.005
PAD_DECAY_S = 1.0
TRIM_GAIN_PER_S = 2.0
TRIM_DEAD_BAND = 0.05  # of the largest trim: what friction leaves is not hunted
TRIM_ACCELERATION_SHARE = 0.03


@small
def latch(core: Record, cause: int, culprit: int) -> None:
    if core.fault == HEALTHY:
        core.fault, core.culprit = cause, culprit


@small
def _finite(a: Vec) -> bool:
    return math.isfinite(a[0]) and math.isfinite(a[1]) and math.isfinite(a[2])


@inner
def read_joints(core: Record, a: int) -> None:
    """Fault on a large error. Otherwise leave in `scratch[1]` the part of it that is not mere lag."""
    arm, q, error = core.arms[a], core.scratch[0], core.scratch[1]
    first, end, exact, frozen, sent = arm.first, arm.first + arm.joints, True, True, False
    for j in range(first, arm.end):
        q[j] = core.measured[arm.first_output + j - first] if j < end else core.q[j]
        error[j] = q[j] - core.q[j]
        exact &= error[j] == 0.0
        frozen &= j >= end or q[j] == core.joints[j].last_measured
        sent |= core.v[j] != 0.0 or core.joints[j].trim_speed != 0.0
        core.joints[j].last_measured = q[j]
        if not math.isfinite(q[j]):
            latch(core, records.BAD_JOINTS, a)
            error[j] = 0.0
    # Readings that ignore the commands may come from a stuck sensor, and must not wind up the trim.
    arm.unresponsive = frozen and (sent or arm.unresponsive)
    arm.pad *= 1.0 - core.dt / PAD_DECAY_S
    arm.tracking_error, x, y = 0.0, arm.port_error[0], arm.port_error[1]
    arm.overdue = False
    if not exact:
        place(core.frames, arm.first_frame, arm.end_frame, q, core.other_poses)
        arm.tracking_error = norm(sub(tip_in(arm, core.other_poses), vec(arm.tip)))
        x, y = port_error_in(core, arm, core.other_poses)
        arm.overdue = off_trail(core, arm, q, error)
        for j in range(first, end):
            if abs(error[j]) > core.joints[j].max_error:
                latch(core, records.TRACKING, a)
        at_port = port_motion(arm, error)
        off_path = max(norm(tip_motion(arm, error)), norm((at_port[0], at_port[1], 0.0)))
        arm.pad = max(arm.pad, min(off_path, MAX_ERROR_M) - arm.allowance)
    arm.measured_port_error = math.sqrt(x * x + y * y)
    if arm.tracking_error > MAX_ERROR_M:
        latch(core, records.TRACKING, a)
    if arm.measured_port_error > MAX_ERROR_M and not arm.straight:
        latch(core, records.OFF_PORT, a)


@inner
def _read_orientation(core: Record, a: int, turn: int) -> bool:
    """Set the arm's asked axes from a quaternion or a roll. False if that is not finite, or zero."""
    arm, quaternion = core.arms[a], core.quaternions[a]
    axis, w = vec(quaternion), quaternion[3]
    if turn == records.ROLL_ONLY:
        axis, w = scale(row(arm.zero_roll, 2), math.sin(0.5 * core.rolls[a])), math.cos(0.5 * core.rolls[a])
    if not 1e-18 < dot(axis, axis) + w * w < math.inf:
        return False
    for i in range(3):
        put_row(
            arm.orientation,
            i,
            _turned(row(arm.zero_roll if turn == records.ROLL_ONLY else core.poses[0].axes, i), axis, w),
        )
    return True


@small
def _turned(a: Vec, axis: Vec, w: float) -> Vec:
    """`a`, rotated by the quaternion (axis, w), which need not be of unit length."""
    return along(a, along(cross(axis, cross(axis, a)), cross(axis, a), w), 2.0 / (dot(axis, axis) + w * w))


@inner
def read_target(core: Record, a: int, given: int) -> None:
    """`given` is shifted so that this arm's bits are the lowest of each argument's."""
    arm, request, finite = core.arms[a], row(core.tips, a), True
    arm.silent_s += core.dt
    turn = records.FULL_TURN if given >> ORIENTATIONS & 1 else records.ROLL_ONLY * (given >> ROLLS & 1)
    if given >> TIPS & 1:
        largest = max(abs(request[0]), abs(request[1]), abs(request[2]), FARTHEST_M)
        finite, arm.silent_s = _finite(request), 0.0
        put(arm.request, scale(request, FARTHEST_M / largest))
    if given >> TIPS & 1 or turn:
        arm.turn_tracked &= arm.turn == turn
        arm.turn = turn
        finite &= turn == records.NO_TURN or _read_orientation(core, a, turn)
    if given >> JAWS & 1:
        arm.jaw = core.openings[a]
        finite &= math.isfinite(arm.jaw)
    if not finite:
        latch(core, records.BAD_TARGET, a)
    if given >> CLUTCH & 1 or core.fault != HEALTHY:
        arm.silent_s = math.inf  # a target from before must not be taken up afterwards


@inner
def choose_state(core: Record, arm: Record) -> None:
    arm.state = FAULT if core.fault != HEALTHY else FOLLOWING if arm.silent_s < SILENCE_S - 1e-9 else HOLDING
    if arm.state != FOLLOWING:
        arm.silent_s = math.inf
        arm.tracked = arm.turn_tracked = arm.guide.started = False
        arm.turn, arm.jaw = records.NO_TURN, core.q[arm.end - 1]


@inner
def update_trim(core: Record, arm: Record, error: Array) -> None:
    """Offset the command, slowly and by little, against a lasting error such as a payload's sag."""
    for j in range(arm.first, arm.first + arm.joints):
        joint, wanted = core.joints[j], 0.0
        if arm.state == FOLLOWING and not (arm.unresponsive or arm.overdue):
            band = TRIM_DEAD_BAND * joint.max_trim
            wanted = clip(error[j], -band, band) - error[j]
            wanted = TRIM_GAIN_PER_S * clip(wanted, -joint.max_trim - joint.trim, joint.max_trim - joint.trim)
        change = TRIM_ACCELERATION_SHARE * joint.acceleration * core.dt
        joint.trim_speed += clip(wanted - joint.trim_speed, -change, change)
        joint.trim += joint.trim_speed * core.dt


@inner
def move_walls(core: Record) -> None:
    """Carry each moving wall on at its last velocity, until its pose is stale."""
    for w in range(core.wall_count):
        wall = wall_at(core.walls, w)
        if not wall.moving:
            continue
        if wall.age_s > STALE_S + 1e-9:
            if wall.active and not core.withdrawing:  # the way out is free wherever an organ is
                latch(core, records.STALE_POSE, w)
            continue
        wall.age_s += core.dt
        wall.shift += wall.speed * core.dt
        put(wall.origin, along(vec(wall.origin), vec(wall.velocity), core.dt))
        for i in range(3):
            put_row(wall.axes, i, _turned(row(wall.axes, i), scale(vec(wall.spin), 0.5 * core.dt), 1.0))
