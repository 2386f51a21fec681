"""How far accelerating bends an arm on a servo off its command.

A joint servo of stiffness K lags its command by K⁻¹ M a. The load rows are that lag at the tip and across
the port, each as a share of its budget, and neither the QP nor the stop lets one pass 1.
"""

import math

from keyhole.compiled import Array, Record, inner, small
from keyhole.geometry.vectors import ZERO, rotate, row, vec
from keyhole.guard.records import LOAD_ROWS
from keyhole.guard.task import dot_over
from keyhole.robots.kinematics import add_row, in_world

TIP_BUDGET_M = 0.00035  # along each of three axes
OCTAGON = math.cos(math.pi / 8)  # four rows across the port bound its norm to within this


@inner
def find_loads(core: Record, arm: Record) -> None:
    first, end, torques, coefficients = arm.first, arm.end, arm.loads, core.scratch[5]
    compliance = core.scratch  # its first five rows: the task's rows over K
    for i in range(5):
        for j in range(first, end):
            compliance[i, j] = arm.rows[i, j] / core.joints[j].stiffness
            torques[i, j] = compliance[i, j] * core.joints[j].armature
    # M is a sum of outer products: three for each link's mass, and one for each principal axis.
    for f in range(arm.first_frame, arm.end_frame):
        inertia, pose = core.inertias[f], core.poses[f]
        centre = in_world(pose, vec(inertia.centre))
        for k in range(6):
            for j in range(first, end):
                coefficients[j] = 0.0
            axis = row(core.poses[0].axes, k) if k < 3 else rotate(pose.axes, row(inertia.axes, k - 3))
            add_row(core.frames, core.poses, f, centre, axis if k < 3 else ZERO, ZERO if k < 3 else axis, coefficients)
            weight = inertia.mass if k < 3 else inertia.moments[k - 3]
            for i in range(5):
                share = weight * dot_over(compliance[i], coefficients, first, end)
                for j in range(first, end):
                    torques[i, j] += share * coefficients[j]
    for j in range(first, end):
        x, y = torques[3, j], torques[4, j]
        for i in range(3):
            torques[i, j] /= TIP_BUDGET_M
        for i in range(3, LOAD_ROWS):
            torques[i, j] = (x * math.cos(i * math.pi / 4) + y * math.sin(i * math.pi / 4)) / (
                OCTAGON * arm.port_budget
            )


@small
def load_of(arm: Record, acceleration: Array) -> float:
    """The largest share of a budget that this joint acceleration takes."""
    load = 0.0
    for i in range(arm.load_rows):
        load = max(load, abs(dot_over(arm.loads[i], acceleration, arm.first, arm.end)))
    return load
