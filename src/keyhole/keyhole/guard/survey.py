"""One pass over every pair: it checks the candidate's stop, and leaves the contacts for the next QP."""

import math

from keyhole.compiled import Record, inner, small
from keyhole.geometry.vectors import Vec, add, between, cross, dot, rotate, row, sub, vec
from keyhole.geometry.vectors import put as put_vec
from keyhole.guard.near_field import find_near_field
from keyhole.guard.near_mesh import find_near_mesh
from keyhole.guard.records import BODY, CONE, FIELD, MAX_CONTACTS, MESH, TOLERANCE_M, motion_at, pair_at, wall_at
from keyhole.guard.sweep import Probe, Sweep, examine, fit, into_wall, of_body, still, top_speed, velocity_of

BAND_M = 0.0003  # places this far beyond the margin get a row too
STANDOFF_M = 2e-6  # rows aim this far outside the margin, and push back only from inside it
PIERCED_M = 0.0003  # an axis this near a surface gets no useful normal from it
MOVING_STANDOFF_M = 0.0002  # with the arm's `delay_s`, covers a pose's age and its changes of speed


@inner
def add_contact(
    core: Record, body: int, u: float, other: int, v: float, normal: Vec, allowed: float, oncoming: float
) -> None:
    # Past the limit a place only loses its row. The check still covers it.
    if core.contact_count < MAX_CONTACTS:
        contact = core.contacts[core.contact_count]
        contact.body, contact.u, contact.other, contact.v, contact.allowed = body, u, other, v, allowed - oncoming
        contact.oncoming = oncoming > 0.0
        put_vec(contact.normal, normal)
        core.contact_count += 1


@small
def _pad(core: Record, pair: Record) -> float:
    pad = core.arms[core.bodies[pair.body].arm].pad
    return pad + core.arms[core.bodies[pair.other].arm].pad if pair.kind == BODY else pad


@inner
def _contact(core: Record, pair: Record, mine: Sweep, other: Sweep, found: Probe, triangle: int) -> None:
    """The vector-field inequality of one place: approach no faster than its gap per horizon."""
    distance, _, s, u, v, normal = found
    body, wall, horizon_s = core.bodies[pair.body], wall_at(core.walls, pair.wall), core.horizon_s
    # The gap now is read back from the gap at `s`, so that it includes how the stop curves.
    before = -0.5 * core.dt
    drift = velocity_of(mine, 0.0, before) if pair.kind == CONE else velocity_of(other, v, before)
    gap = distance - s * dot(normal, sub(velocity_of(mine, u, before), drift)) - pair.aim
    normal = rotate(wall.axes, normal)
    u = pair.span[0] + u * (pair.span[1] - pair.span[0])
    v = pair.other_span[0] + v * (pair.other_span[1] - pair.other_span[0])
    oncoming = 0.0
    if wall.moving:
        lever = sub(between(row(body.sweep, 0), row(body.sweep, 1), u), vec(wall.origin))
        velocity = add(vec(wall.velocity), cross(vec(wall.spin), lever))
        oncoming = max(
            0.0, dot(normal, vec(motion_at(wall.velocities, triangle).velocity) if wall.velocities else velocity)
        )
        gap -= MOVING_STANDOFF_M + core.arms[body.arm].delay_s * oncoming
        horizon_s += core.arms[body.arm].reaction_s * (gap > 0.0)
    # Measured error keeps the arm from coming closer, but pushes it nowhere, so that rest stays feasible.
    gap = gap if gap < 0.0 else max(0.0, gap - STANDOFF_M - _pad(core, pair))
    gap = min(0.0, gap + STANDOFF_M) if gap < 0.0 and pair.aim < pair.margin else gap
    add_contact(core, pair.body, u, pair.other, v, normal, gap / horizon_s, oncoming)


@inner
def _measure(core: Record, pair: Record, wall: Record, reach: float) -> None:
    mine = into_wall(of_body(core.bodies[pair.body], pair.span), wall)
    other = still(row(wall.geometry, 0), row(wall.geometry, 1))
    pair.least = pair.bound = math.inf
    core.near_count = 0
    if pair.kind == MESH:
        find_near_mesh(core, pair, wall, mine, reach)
    elif pair.kind == FIELD:
        find_near_field(core, pair, wall, mine, reach)
    else:
        travel = core.horizon_s * top_speed(mine, core.horizon_s) * (2.0 if pair.kind == CONE else 1.0)
        if pair.kind == BODY:
            other = of_body(core.bodies[pair.other], pair.other_span)
            travel += core.horizon_s * top_speed(other, core.horizon_s)
        found, pair.bound = examine(core, pair, mine, other, travel, reach)
    if pair.fresh or wall.pierced:
        pair.aim = pair.floor = min(pair.margin, pair.least)
    if wall.pierced:
        return
    if pair.kind in (MESH, FIELD):
        for k in range(core.near_count):
            near = core.near[k]
            _contact(
                core, pair, mine, other, (near.distance, 0.0, near.s, near.u, 0.0, vec(near.normal)), near.triangle
            )
    elif found[0] < reach:
        _contact(core, pair, mine, other, found, -1)


@inner
def survey(core: Record) -> bool:
    """Whether the candidate and all of its stop keep every pair apart."""
    for b in range(core.body_count):
        fit(core, core.bodies[b])
    core.contact_count, clear = 0, True
    band = BAND_M
    for a in range(core.arm_count):
        band += core.arms[a].pad
    lead = 1.0 + 2.0 * core.dt / core.horizon_s
    for p in range(core.pair_count):
        pair = pair_at(core.pairs, p)
        body, wall = core.bodies[pair.body], wall_at(core.walls, pair.wall)
        moved, travel = body.moved + wall.shift, body.travel
        if pair.other >= 0:
            moved, travel = moved + core.bodies[pair.other].moved, travel + core.bodies[pair.other].travel
        pair.bound -= moved
        reach = pair.margin + band
        if wall.moving:
            reaction_s = core.arms[body.arm].reaction_s + core.arms[body.arm].delay_s
            reach += MOVING_STANDOFF_M + wall.speed * (core.horizon_s + reaction_s)
            reach += (
                min(travel / core.horizon_s, core.arms[body.arm].tip_speed) * reaction_s * min(1.0, wall.speed / 0.02)
            )
            pair.floor -= wall.shift
        pair.least = pair.bound - travel
        if pair.least > reach or not pair.active:
            continue
        _measure(core, pair, wall, reach + min((lead - 1.0) * travel, 2.0 * core.dt * core.arms[body.arm].tip_speed))
        clear &= pair.least >= pair.floor - TOLERANCE_M
    if core.moving_walls:
        for w in range(core.wall_count):
            wall_at(core.walls, w).shift = 0.0
    return clear


@inner
def ratchet(core: Record, at_rest: bool) -> None:
    """After a command is committed: raise what pairs inside their margin have won, and find pierced walls."""
    pierced = False
    for p in range(core.pair_count):
        pair = pair_at(core.pairs, p)
        if (pair.floor >= pair.margin and core.accepted and not pair.fresh) or not pair.active:
            continue
        wall, least = wall_at(core.walls, pair.wall), min(pair.margin, pair.least)
        pair.aim = least if pair.fresh else max(pair.aim, least)
        # The floor gives way only to the wall's own motion, or where the arm already rests under it.
        gives_way = pair.fresh or (not core.accepted and (wall.moving or at_rest))
        pair.floor = least if gives_way else max(pair.floor, least)
        pair.fresh = False
        if pair.solid and pair.floor < PIERCED_M:
            wall.reported_pierced = pierced = True
    for a in range(core.arm_count):
        pierced |= core.arms[a].pierced
        core.arms[a].pierced = False
    if not pierced:
        return
    for p in range(core.pair_count):
        pair = pair_at(core.pairs, p)
        core.arms[core.bodies[pair.body].arm].pierced |= wall_at(core.walls, pair.wall).reported_pierced
    for w in range(core.wall_count):
        wall = wall_at(core.walls, w)
        wall.pierced, wall.reported_pierced = wall.reported_pierced, False
