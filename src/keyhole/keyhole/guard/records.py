"""The guard's whole state, as records that compiled code and Python both read. SI units, in world."""

import numpy as np

from keyhole.compiled import INDEX, reader_of, record
from keyhole.geometry.field import GRID
from keyhole.robots.chain import MAX_JOINTS, MAX_VARIABLES
from keyhole.robots.kinematics import FRAME, INERTIA, POSE
from keyhole.robots.robot import MAX_BODIES
from keyhole.spec.cell_file import MAX_ARMS

VARIABLES = MAX_ARMS * MAX_VARIABLES
FRAMES = 1 + MAX_ARMS * MAX_JOINTS
MAX_CONTACTS = 96
MAX_NEAR = 12  # contacts between one body and one mesh or field
MAX_HINTS = 4
LOAD_ROWS = 7
TRAIL = 16  # past commands, evenly spaced over the longest lag
MAX_ROWS = 2 * MAX_CONTACTS + (10 + LOAD_ROWS) * MAX_ARMS
UNBOUNDED = 1e30
TOLERANCE_M = 2e-5  # the check lets a stop, which is rarely run, come this far inside a margin

# States of an arm, causes of a fault, kinds of pair, and what of an orientation is asked for.
FOLLOWING, HOLDING, FAULT = range(3)
HEALTHY, BAD_JOINTS, BAD_TARGET, STALE_JOINTS, STALE_POSE, TRACKING, OFF_PORT, SOLVER, STOPPED = range(9)
CAPSULE, INSIDE, PLANE, CONE, BODY, MESH, FIELD = range(7)
# Where each argument's bits, one for each arm, are in a step's `given`.
TIPS, ORIENTATIONS, ROLLS, JAWS, CLUTCH = (MAX_ARMS * k for k in range(5))
NO_TURN, ROLL_ONLY, FULL_TURN = range(3)

# A joint's limits as the QP may use them. Its range is `least` to `most`, and `lower` and `upper` stretch
# that to cover a start beyond it.
JOINT = record(
    lower=float, upper=float, least=float, most=float, room=float,
    speed=float, acceleration=float, acceleration_step=float, max_trim=float, max_error=float,
    stiffness=float, armature=float, trim=float, trim_speed=float, last_measured=float,
)  # fmt: skip

# The stop that follows a command: q(s) = q + v s + bend s (s + dt) / 2, where ds/dt starts at 1 and
# falls by `drop` each step, so that s ends at `end_s`.
BRAKE = record(q=VARIABLES, v=VARIABLES, bend=VARIABLES, drop=float, end_s=float, steps=int, s=float)

# A capsule of an arm. `sweep` holds both ends' positions, velocities and curvatures along the stop:
# x(s) = x + velocity s + curvature s². `travel` bounds that motion up to the horizon.
CAPSULE_BODY = record(arm=INDEX, frame=INDEX, ends=(2, 3), sweep=(6, 3), committed=(2, 3), travel=float, moved=float)

# `axes` and `origin` map world into the wall's own frame, where `origin` lands on `centre`. A deforming
# wall has the address of its triangles' `velocities`.
WALL = record(
    axes=(3, 3), origin=3, centre=3, radius=float, geometry=(2, 3), nodes=int, triangles=int, grid=GRID,
    moving=bool, active=bool, velocity=3, spin=3, speed=float, shift=float, age_s=float, pierced=bool,
    reported_pierced=bool, velocities=int,
)  # fmt: skip

# A span of a body against a wall or another body. The distances are between axes, so `margin` includes
# the radii. Rows steer to `aim` and the check enforces `floor`; both are the margin, unless the pair
# began inside it, and then they rise as it leaves. `bound` is a lower bound on the present distance.
PAIR = record(
    bound=float, margin=float, body=INDEX, other=int, wall=INDEX, kind=int, active=bool, fresh=bool,
    solid=bool, anatomy=bool, span=2, other_span=2,
    aim=float, floor=float, least=float, hints=(int, MAX_HINTS), hint_count=INDEX,
)  # fmt: skip

# The point at `u` of a body may approach along `-normal` at `allowed` m/s, relative to `v` of the other.
CONTACT = record(body=INDEX, u=float, other=int, v=float, normal=3, allowed=float, oncoming=bool)

# A place where a sweep comes near a mesh or field, in the wall's frame.
NEAR = record(distance=float, s=float, u=float, normal=3, point=3, triangle=int, lowest=float)

# A polyline's vertices, with the arc length at each.
WAYPOINT = record(point=3, length=float)
GUIDE = record(address=int, count=int, stiffness=float, length=float, started=bool)

# A target's velocity, from differences that agree with each other.
TREND = record(velocity=3, difference=3)

ARM = record(
    # Fixed.
    first=INDEX, end=INDEX, joints=INDEX, first_output=INDEX, first_frame=INDEX, end_frame=INDEX, shaft=INDEX,
    tip_frame=INDEX, tip_in_frame=3, tip_axes_in_frame=(3, 3), across_in_frame=(2, 3),
    has_port=bool, port_rows=INDEX, port=3, port_axis=3, port_tolerance=float, port_share=float,
    hole_diameter=float, shaft_diameter=float, turns_freely=bool, straight=bool, real=bool,
    tip_speed=float, settle_s=float, reaction_s=float, delay_s=float, min_manipulability=float,
    load_rows=INDEX, port_budget=float, allowance=float,
    # The request.
    state=int, silent_s=float, zero_roll=(3, 3), request=3, target=3, trend=TREND, guide=GUIDE, tracked=bool,
    turn=int, orientation=(3, 3), last_orientation=(3, 3), turn_trend=TREND, turn_tracked=bool, jaw=float,
    # The task at the candidate command: the tip's three rows, then the port's two.
    tip=3, committed_tip=3, tip_axes=(3, 3), rows=(5, VARIABLES), bias=5, factor=(6, 6),
    port_error=2, committed_port_error=2, drift_share=float, stop_s=float, cap_s=float,
    loads=(LOAD_ROWS, VARIABLES), slowing_per_s=float,
    posture=VARIABLES, manipulability=float, manipulability_gradient=VARIABLES,
    # From measurement.
    tracking_error=float, measured_port_error=float, pad=float, pierced=bool, unresponsive=bool, overdue=bool,
)  # fmt: skip

# DAQP's DAQPProblem and DAQPResult.
DAQP_PROBLEM = record(
    n=np.int32, m=np.int32, ms=np.int32, H=int, f=int, A=int, upper=int, lower=int, sense=int,
    break_points=int, nh=np.int32, problem_type=np.int32,
)  # fmt: skip
DAQP_RESULT = record(
    x=int, lam=int, fval=float, soft_slack=float, flag=np.int32, iterations=np.int32, nodes=np.int32,
    solve_s=float, setup_s=float,
)  # fmt: skip

# min x'Hx/2 + f'x over the next joint velocities. `lower` and `upper` bound x, then the rows of A.
_BOUNDS = VARIABLES + MAX_ROWS
QP = record(
    rows=INDEX, row=VARIABLES, H=VARIABLES**2, f=VARIABLES, A=MAX_ROWS * VARIABLES, lower=_BOUNDS, upper=_BOUNDS,
    sense=(np.int32, _BOUNDS), x=VARIABLES, multipliers=_BOUNDS, solved=bool,
    witness=VARIABLES, best=VARIABLES, strict_lower=_BOUNDS, strict_upper=_BOUNDS,
    behind=bool, was_behind=bool, pushed=bool, rounds=int, too_tight=float, loose_enough=float, share=float, found=bool,
    problem=DAQP_PROBLEM, result=DAQP_RESULT, addresses=(int, 5),
)  # fmt: skip

CORE = record(
    dt=float, variables=INDEX, arm_count=INDEX, body_count=INDEX, wall_count=INDEX, pair_count=INDEX,
    walls=int, pairs=int, moving_walls=bool, withdrawing=bool,
    fault=int, culprit=int, stopping_steps=int, steps=int, slack_steps=int, rejected_steps=int, failures=int,
    accepted=bool, has_candidate=bool, horizon_s=float, resurvey=bool,
    measured=VARIABLES, tips=(MAX_ARMS, 3), quaternions=(MAX_ARMS, 4), rolls=MAX_ARMS, openings=MAX_ARMS,
    command=VARIABLES, jaws=MAX_ARMS, rejected=(MAX_ARMS, 3),
    q=VARIABLES, v=VARIABLES, a=VARIABLES, next_q=VARIABLES, next_v=VARIABLES,
    trail=(TRAIL, VARIABLES), trail_head=int, trail_stride=int, trail_count=int,
    scratch=(8, VARIABLES), small=(6, 6), vector=6,
    brake=BRAKE, next_brake=BRAKE, contact_count=INDEX, near_count=INDEX,
    joints=(JOINT, VARIABLES), arms=(ARM, MAX_ARMS), frames=(FRAME, FRAMES),
    inertias=(INERTIA, FRAMES), poses=(POSE, FRAMES), other_poses=(POSE, FRAMES), near=(NEAR, MAX_NEAR),
    bodies=(CAPSULE_BODY, MAX_ARMS * (MAX_BODIES + 1)), contacts=(CONTACT, MAX_CONTACTS), qp=QP,
)  # fmt: skip

core_at, wall_at, pair_at, waypoint_at, motion_at = map(reader_of, (CORE, WALL, PAIR, WAYPOINT, record(velocity=3)))
