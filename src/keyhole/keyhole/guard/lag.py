"""Telling an arm that is late from one that is off its path, and how fast joints may go to stay in step."""

import math

from keyhole.compiled import Array, Record, inner, small
from keyhole.geometry.vectors import clip
from keyhole.guard.records import TRAIL

MAX_LAG_S = 0.1


@inner
def start_trail(core: Record) -> None:
    for k in range(TRAIL):
        for j in range(core.variables):
            core.trail[k, j] = core.q[j]


@inner
def extend_trail(core: Record) -> None:
    """The head is always the last command."""
    if core.steps % core.trail_stride == 0:
        core.trail_head = (core.trail_head + 1) % TRAIL
    for j in range(core.variables):
        core.trail[core.trail_head, j] = core.q[j]


@inner
def off_trail(core: Record, arm: Record, q: Array, error: Array) -> None:
    """Leave in `error` how far `q` is from the nearest of the recent commands, all of which were checked."""
    first, end, least = arm.first, arm.first + arm.joints, math.inf
    for k in range(core.trail_count):
        newer, older = core.trail[(core.trail_head - k) % TRAIL], core.trail[(core.trail_head - k - 1) % TRAIL]
        length, projection, squared = 1e-24, 0.0, 0.0
        for j in range(first, end):
            offset, chord = q[j] - newer[j], older[j] - newer[j]
            length, projection, squared = length + chord * chord, projection + offset * chord, squared + offset * offset
        u = clip(projection / length, 0.0, 1.0)
        squared += u * (u * length - 2.0 * projection)
        if squared < least:
            least = squared
            for j in range(first, end):
                error[j] = q[j] - newer[j] - u * (older[j] - newer[j])


@small
def speed_in_step(arm: Record, j: int) -> float:
    """The speed at which this joint, `skew_s` out of step with the rest, takes the shaft to its port's edge."""
    lever = math.sqrt(arm.rows[3, j] ** 2 + arm.rows[4, j] ** 2)
    return arm.port_tolerance / (arm.skew_s * lever) if lever > 0.0 else math.inf
