"""The stop that is planned with every command, and run if no later command passes the check.

Joint speeds fall together, along a path that is bent to keep the tip on a straight line and the shaft in
its port. The shares below make the stop's acceleration and jerk hold by construction.
"""

import math

from keyhole.compiled import Array, Record, inner, small
from keyhole.geometry.vectors import along, cross, dot, norm, scale, sub, vec
from keyhole.guard.deflection import load_of
from keyhole.guard.task import across, invert, port_error_in, tip_in
from keyhole.robots.kinematics import place

BRAKE_SHARE = 0.9  # of the QP's acceleration, so that the QP can always do what the stop does
BEND_SHARE = 0.35
CRUISE_BEND_SHARE = 0.2
TIP_DRIFT_M = 0.00005  # how far the stop may leave the straight line before the arm is slowed
MAX_STOP_RAD = 0.15  # over a longer stop a parabola no longer describes a link's path
WATCHED_PORT_SHARE = 0.5  # a real arm slows while its measured port error is over this share of the tolerance
MIN_PORT_LIMIT_M = 0.00001


@small
def stop_path(brake: Record, j: int, s: float, dt: float) -> float:
    return brake.q[j] + s * (brake.v[j] + 0.5 * brake.bend[j] * (s + dt))


@inner
def plan(core: Record) -> bool:
    """Plan the stop from the candidate command and place its end. False if it breaks a joint's limits."""
    brake, dt, per_s = core.next_brake, core.dt, 1.0 / core.dt
    for a in range(core.arm_count):
        arm = core.arms[a]
        invert(core, arm, scale(vec(arm.bias), -1.0), (-arm.bias[3], -arm.bias[4]), brake.bend)
        share, arm.slowing_per_s = 1e-12, min(1.0 / dt, BRAKE_SHARE / (load_of(arm, core.next_v) + 1e-12))
        for j in range(arm.first, arm.end):
            share = max(share, abs(brake.bend[j]) / core.joints[j].acceleration)
        arm.drift_share = (share / CRUISE_BEND_SHARE) ** 3
        for j in range(arm.first, arm.end):
            joint, q = core.joints[j], core.next_q[j]
            bend = brake.bend[j] * min(1.0, BEND_SHARE / share)
            outward = q > joint.upper - 0.5 * joint.room if bend > 0.0 else q < joint.lower + 0.5 * joint.room
            brake.q[j], brake.v[j], brake.bend[j] = q, core.next_v[j], 0.0 if outward else bend
            spare = BRAKE_SHARE * joint.acceleration - 1.5 * abs(bend)
            arm.slowing_per_s = min(arm.slowing_per_s, spare / (abs(brake.v[j]) + 2.0 * abs(bend) * dt + 1e-12))
        per_s = min(per_s, arm.slowing_per_s)
    brake.drop, brake.steps, brake.s = per_s * dt, 0, 0.0
    moving_steps = math.floor(1.0 / brake.drop) + 1.0
    brake.end_s = dt * moving_steps * (1.0 - 0.5 * brake.drop * (moving_steps - 1.0))
    within, end = True, core.scratch[0]
    for j in range(core.variables):
        joint = core.joints[j]
        end[j] = stop_path(brake, j, brake.end_s, dt)
        # The path is a quadratic Bézier curve, so it lies between its control points.
        control = brake.q[j] + 0.5 * brake.end_s * (brake.v[j] + 0.5 * brake.bend[j] * dt)
        within &= joint.lower <= min(end[j], control) and max(end[j], control) <= joint.upper
        within &= abs(brake.bend[j]) <= per_s * joint.speed
    place(core.frames, 1, core.arms[core.arm_count - 1].end_frame, end, core.other_poses)
    return within


@small
def _port_limit(core: Record, arm: Record, poses: Array) -> float:
    allowed = arm.port_tolerance
    if arm.hole_diameter > 0.0:
        x, y = across(core, arm, poses)
        width = arm.shaft_diameter / max(dot(cross(x, y), vec(arm.port_axis)), 1e-9)
        allowed = min(allowed, 0.5 * (arm.hole_diameter - width))
    return max(arm.port_share * allowed, MIN_PORT_LIMIT_M)


@inner
def holds_task(core: Record, arm: Record) -> bool:
    """Whether the candidate and its stop keep the tip's speed and the port, by the full kinematics.

    Also sets `cap_s`, which slows the arm before this check has to refuse anything.
    """
    steps, tip = core.next_brake.end_s / core.dt, vec(arm.tip)
    step = sub(tip, vec(arm.committed_tip))
    holds = norm(step) <= arm.tip_speed * core.dt
    share = max(arm.drift_share, norm(sub(tip_in(arm, core.other_poses), along(tip, step, steps))) / TIP_DRIFT_M)
    if arm.port_rows:
        now, before = arm.port_error, arm.committed_port_error
        x, y = port_error_in(core, arm, core.other_poses)
        limit = min(_port_limit(core, arm, core.poses), _port_limit(core, arm, core.other_poses))
        drift = (x - now[0] - steps * (now[0] - before[0]), y - now[1] - steps * (now[1] - before[1]), 0.0)
        share = max(share, norm(drift) / (0.35 * limit))
        if arm.real and not arm.straight:
            share = max(share, (arm.measured_port_error / (WATCHED_PORT_SHARE * arm.port_tolerance)) ** 12)
        # An arm that starts off centre may stay so, but not get worse.
        limit = max(limit, norm((before[0], before[1], 0.0)) + 1e-9)
        holds &= max(x * x + y * y, now[0] ** 2 + now[1] ** 2) <= limit * limit
    stop_s, fastest = 2.0 * core.dt, 0.0
    for j in range(arm.first, arm.end):
        stop_s = max(stop_s, abs(core.next_v[j]) / core.joints[j].acceleration)
        fastest = max(fastest, abs(core.next_v[j]))
    share = max(share, (fastest * core.next_brake.end_s / MAX_STOP_RAD) ** 3)
    arm.stop_s = stop_s
    # Each share grows with the sixth power of speed.
    arm.cap_s = max(stop_s * share ** (-1.0 / 6.0), 2.0 * core.dt) if share > 0.02 else math.inf
    return holds


@inner
def advance(core: Record) -> None:
    """Make the next step of the last checked stop the candidate."""
    brake = core.brake
    brake.s += core.dt * max(0.0, 1.0 - brake.steps * brake.drop)
    brake.steps += 1
    for j in range(core.variables):
        core.next_q[j] = stop_path(brake, j, brake.s, core.dt)
        core.next_v[j] = (core.next_q[j] - core.q[j]) / core.dt


@inner
def adopt(core: Record) -> None:
    brake, checked = core.brake, core.next_brake
    brake.drop, brake.end_s, brake.steps, brake.s = checked.drop, checked.end_s, 0, 0.0
    for j in range(core.variables):
        brake.q[j], brake.v[j], brake.bend[j] = checked.q[j], checked.v[j], checked.bend[j]
