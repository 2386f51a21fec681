"""One control step, compiled: read, build the QP, solve, check with the full kinematics, commit."""

import math

from keyhole.compiled import Record, inner, kernel
from keyhole.geometry.vectors import put, put_row, row, vec
from keyhole.guard import brake, lag, problem, sensing, targets, task
from keyhole.guard.records import FAULT, HEALTHY, HOLDING, SOLVER, core_at, pair_at
from keyhole.guard.solvers import solve_with_daqp
from keyhole.guard.survey import ratchet, survey
from keyhole.robots.kinematics import in_world, move, place

# A step's phases. Python runs between them only for another solver or a fixture written in Python.
RESET, PREPARE, SOLVE, RETRY, CHECK, COMMIT = (1 << k for k in range(6))
WHOLE_STEP = PREPARE | SOLVE | CHECK | COMMIT
# The result has two bits of state for each arm, this bit, and then the number of arms.
AT_REST, ONE_ARM = 1 << 8, 1 << 9
MAX_FAILURES = 5  # steps in a row without a solution, each covered by the checked stop
MAX_QP_STOP_S = 2.0


@inner
def _look(core: Record) -> bool:
    """Evaluate the candidate command: its task, its stop and its contacts. True if it is safe."""
    end_frame, settle_s = core.arms[core.arm_count - 1].end_frame, 0.0
    place(core.frames, 1, end_frame, core.next_q, core.poses)
    move(core.frames, 1, end_frame, core.next_v, core.poses)
    for a in range(core.arm_count):
        task.linearise(core, core.arms[a])
        settle_s = max(settle_s, core.arms[a].settle_s)
    safe = brake.plan(core)
    # A row that closes a gap in twice the stop's time leaves the QP half of the braking to spare.
    core.horizon_s = 2.0 * core.next_brake.end_s + settle_s
    for a in range(core.arm_count):
        safe &= brake.holds_task(core, core.arms[a])
    return survey(core) & safe


@inner
def _commit(core: Record) -> bool:
    """Make the candidate the command. True if every joint is at rest."""
    at_rest = True
    for j in range(core.variables):
        joint, q = core.joints[j], core.next_q[j]
        at_rest &= core.next_v[j] == 0.0 and core.v[j] == 0.0 and joint.trim_speed == 0.0
        core.a[j] = (core.next_v[j] - core.v[j]) / core.dt
        core.q[j], core.v[j] = q, core.next_v[j]
        joint.lower = min(joint.least, max(joint.lower, q - 1e-6))
        joint.upper = max(joint.most, min(joint.upper, q + 1e-6))
    for a in range(core.arm_count):
        arm = core.arms[a]
        put(arm.committed_tip, vec(arm.tip))
        arm.committed_port_error[0], arm.committed_port_error[1] = arm.port_error[0], arm.port_error[1]
        for j in range(arm.first, arm.first + arm.joints):
            core.command[arm.first_output + j - arm.first] = core.q[j] + core.joints[j].trim
        put_row(core.rejected, a, targets.forbidden_turn(arm))
        core.jaws[a] = core.q[arm.end - 1] if arm.first + arm.joints < arm.end else 0.0
    for b in range(core.body_count):
        body = core.bodies[b]
        put_row(body.committed, 0, row(body.sweep, 0))
        put_row(body.committed, 1, row(body.sweep, 1))
    lag.extend_trail(core)
    ratchet(core, at_rest)
    return at_rest


@inner
def _reset(core: Record) -> None:
    """Prepare to start from rest at `core.q`, as if it were the end of a stop."""
    for j in range(core.variables):
        joint = core.joints[j]
        core.next_q[j] = core.brake.q[j] = core.q[j]
        core.brake.drop = 1.0
        core.v[j] = core.next_v[j] = core.brake.v[j] = core.brake.bend[j] = joint.trim = joint.trim_speed = 0.0
        joint.lower, joint.upper = -math.inf, math.inf
    lag.start_trail(core)
    place(core.frames, 1, core.arms[core.arm_count - 1].end_frame, core.q, core.poses)
    for b in range(core.body_count):
        body = core.bodies[b]
        for k in range(2):
            put_row(body.committed, k, in_world(core.poses[body.frame], row(body.ends, k)))
    for p in range(core.pair_count):
        pair = pair_at(core.pairs, p)
        pair.fresh, pair.bound, pair.floor = True, -math.inf, pair.margin
    for a in range(core.arm_count):
        arm = core.arms[a]
        arm.silent_s, arm.pad = math.inf, 0.0
        sensing.choose_state(core, arm)
    core.accepted, core.steps, core.failures = False, 0, 0


@inner
def _prepare(core: Record, given: int) -> None:
    if core.moving_walls:
        sensing.move_walls(core)
    for a in range(core.arm_count):
        sensing.read_joints(core, a)
    for a in range(core.arm_count):
        sensing.read_target(core, a, given >> a)
    for a in range(core.arm_count):
        sensing.choose_state(core, core.arms[a])
        sensing.update_trim(core, core.arms[a], core.scratch[1])
    core.stopping_steps = 0 if core.fault == HEALTHY else core.stopping_steps + 1
    # A faulted arm slows through the QP, which holds the port best, and ends on the planned stop.
    core.has_candidate = core.fault == HEALTHY or (
        core.fault != SOLVER and core.brake.drop < 1.0 and core.stopping_steps * core.dt < MAX_QP_STOP_S
    )
    core.has_candidate &= not core.resurvey
    if core.has_candidate:
        problem.build(core)
    core.steps += 1


@inner
def _check(core: Record) -> None:
    core.accepted = False
    if not core.has_candidate:
        return
    core.failures = 0 if core.qp.found else core.failures + 1
    if core.failures >= MAX_FAILURES:
        sensing.latch(core, SOLVER, 0)
    if core.qp.found:
        for j in range(core.variables):
            core.next_v[j] = core.qp.best[j] if abs(core.qp.best[j]) > 1e-12 else 0.0
            core.next_q[j] = core.q[j] + core.next_v[j] * core.dt
        core.accepted = _look(core)


@kernel
def run(address: int, phases: int, given: int) -> int:
    """Run some phases of a step. `given` says which arguments each arm has."""
    core, result = core_at(address, 0), 0
    if phases & RESET:
        _reset(core)
    if phases & PREPARE:
        _prepare(core, given)
    if phases & SOLVE and core.has_candidate:
        solve_with_daqp(core)
        while problem.retry(core):
            solve_with_daqp(core)
    if phases & RETRY:
        return int(problem.retry(core))
    if phases & CHECK:
        _check(core)
    if phases & COMMIT:
        if core.accepted:
            brake.adopt(core)
        else:
            core.rejected_steps += core.has_candidate
            brake.advance(core)
            _look(core)
        core.has_candidate = core.resurvey = False
        result = AT_REST * _commit(core) + ONE_ARM * core.arm_count
        for a in range(core.arm_count):
            result |= (FAULT if core.fault != HEALTHY else min(core.arms[a].state, HOLDING)) << (2 * a)
    return result
