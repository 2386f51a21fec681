"""Telling an arm that is late from one that is off its path."""

import math

from keyhole.compiled import Array, Record, inner
from keyhole.geometry.vectors import clip
from keyhole.guard.records import TRAIL
from keyhole.guard.task import dot_over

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
def off_trail(core: Record, arm: Record, q: Array, error: Array) -> bool:
    """Leave in `error` how far `q` is from the nearest of the recent commands, all of which were checked.

    `error` comes as that from the last one. True if the oldest is clearly the nearest: the rest may be more delay.
    """
    first, end, least, oldest = arm.first, arm.first + arm.joints, math.inf, False
    whole = dot_over(error, error, first, end)
    for k in range(core.trail_count):
        newer, older = core.trail[(core.trail_head - k) % TRAIL], core.trail[(core.trail_head - k - 1) % TRAIL]
        length, projection, squared = 1e-24, 0.0, 0.0
        for j in range(first, end):
            offset, chord = q[j] - newer[j], older[j] - newer[j]
            length, projection, squared = length + chord * chord, projection + offset * chord, squared + offset * offset
        u = clip(projection / length, 0.0, 1.0)
        squared += u * (u * length - 2.0 * projection)
        if squared < least:
            least, oldest = squared, k == core.trail_count - 1 and u == 1.0
            for j in range(first, end):
                error[j] = q[j] - newer[j] - u * (older[j] - newer[j])
    return oldest and least < 0.7 * whole
