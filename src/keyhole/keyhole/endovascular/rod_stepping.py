"""Time steps of the rod. Every state that is kept has been checked against the wall itself, not its tangent planes."""

import math

from keyhole.compiled import Array, Record, inner, kernel, small
from keyhole.endovascular.algebra import composed, put_quat, quat, turned, z_axis
from keyhole.endovascular.rod_contact import FAR_M, find_contacts, slip_length
from keyhole.endovascular.rod_system import eliminate, linearise, next_turn, substitute
from keyhole.geometry.vectors import ZERO, add, along, clip, dot, put, scale, sub, vec

MAX_ITERATIONS = 6
MAX_REVISIONS = 7  # of the set of contacts, in one iteration
MAX_HALVINGS = 5
REACH_M = 0.002  # no point moves further in one iteration
SLACK_M = 7e-5  # the wall's curvature may add penetration up to this depth
SETTLED_M = 2e-5
TIGHTEST_M = 0.007  # a bend of this radius sets the scale of the rod's own force on the wall


@inner
def _place(rod: Record, segments: Array, feed: float, share: float) -> None:
    """Lay the rod out from the sheath, after `share` of the step. Each joint corrects for the error before it."""
    point, turn = vec(segments[rod.first - 1].end), ZERO
    shift = scale(vec(segments[rod.first].tangent), feed * share)
    for i in range(rod.first, len(segments)):
        s = segments[i]
        turn = next_turn(s, shift, turn, share)
        frame = turned(quat(s.old_turn), turn)
        point = along(point, z_axis(frame), s.length + (feed * share if i == rod.first else 0.0))
        shift = sub(point, vec(s.old_end))
        put_quat(s.turn, frame)
        put(s.end, point)
        s.turning = dot(turn, vec(s.tangent))


@inner
def _pass_the_sheath(rod: Record, segments: Array, contacts: Array, feed: float) -> float:
    """Let a segment out of the sheath or back in, if it is due. Returns as much of `feed` as the first one can take."""
    first, sheath = segments[rod.first], segments[rod.first - 1]
    if feed > 0.0 and first.length > rod.segment - 1e-12 and rod.first > 1:
        rod.first -= 1
        put(segments[rod.first - 1].end, vec(sheath.end))
        put_quat(segments[rod.first - 1].turn, quat(sheath.turn))
        for k in range(2):
            contacts[rod.first, k].active, contacts[rod.first, k].gap = False, FAR_M
    elif feed < 0.0 and first.length < 1e-12 and rod.first < rod.last_first:
        rod.first += 1
        put_quat(first.turn, quat(sheath.turn))
        put(first.moved, ZERO)
        first.length = 0.0
    length = segments[rod.first].length
    return clip(feed, -length, rod.segment - length)


@inner
def _solve(rod: Record, segments: Array, contacts: Array, feed: float, dt: float) -> tuple[bool, float, float]:
    """Whether the contacts settled, the step's largest move, and the penetration that it would leave."""
    exactness, settled, largest, deepest = rod.exactness, False, math.inf, 0.0
    for revision in range(MAX_REVISIONS):
        if eliminate(rod, segments, contacts, dt, exactness):
            settled, largest, deepest = substitute(rod, segments, contacts, feed, revision < MAX_REVISIONS - 4)
            if settled:
                break
        else:
            exactness, largest = 0.0, math.inf
    return settled, largest, deepest


@small
def _share_within(before: float, after: float, limit: float) -> float:
    """How much of a change keeps a value within its limit. It is never nothing, so that the rod cannot lock."""
    return max((limit - before) / (after - before), 0.02) if after > max(limit, before) else 1.0


@inner
def _time_step(rod: Record, segments: Array, contacts: Array, grid: Array, feed: float, dt: float) -> float:
    """Returns the length that the drive fed: it slips where the rod will not go."""
    strongest = max(rod.max_push, rod.bending / TIGHTEST_M**2)
    wanted, fed, limit = feed, 0.0, max(SLACK_M, 1.2 * strongest / max(rod.wall, 1.0))
    for _ in range(MAX_ITERATIONS):
        direction, before = math.copysign(1.0, wanted), rod.penetration
        resistance = rod.push * direction
        if resistance > rod.max_push or (wanted > 0.0 and before > 1.2 * limit):
            wanted = 0.0
        feeding = _pass_the_sheath(rod, segments, contacts, wanted)
        linearise(rod, segments)
        settled, largest, deepest = _solve(rod, segments, contacts, feeding, dt)
        if not largest < math.inf:
            continue
        share, slips = min(1.0, REACH_M / max(largest, 1e-12)), False
        if feeding != 0.0:
            allowed = _share_within(resistance, rod.push * direction, rod.max_push)
            share, slips = min(share, allowed), allowed < share
        if feeding != 0.0 or not settled:
            share = min(share, _share_within(before, deepest, limit))
        for halving in range(MAX_HALVINGS + 1):
            _place(rod, segments, feeding, share)
            rod.penetration = find_contacts(rod, segments, contacts, grid)
            error = rod.penetration - (before + share * (deepest - before))
            foreseen = error < 2e-6 and rod.penetration < max(1.4 * limit, before + 2e-6)
            if rod.penetration < SLACK_M or foreseen or halving == MAX_HALVINGS:
                break
            share *= 0.5
        segments[rod.first].length += feeding * share
        wanted, fed = 0.0 if slips else wanted - feeding * share, fed + feeding * share
        rod.push += (1.0 - share) * (resistance * direction - rod.push)
        for i in range(rod.first, len(segments)):
            s = segments[i]
            put(s.moved, add(vec(s.moved), sub(vec(s.end), vec(s.old_end))))
            s.spun += s.turning
            contacts[i, 1].active &= contacts[i, 1].gap < FAR_M
        done = abs(wanted) < 1e-12 or feeding == 0.0
        if done and share == 1.0 and error < SETTLED_M and largest < 0.5 * REACH_M:
            break
    return fed


@kernel
def advance(
    rods: Array, segments: Array, contacts: Array, grid: Array, feed: float, spin: float, bend: float, dt: float, n: int
) -> float:
    """`n` time steps, each of which feeds, spins and bends by these amounts. Returns the length fed."""
    rod, fed = rods[0], 0.0
    if n == 0:
        rod.penetration = find_contacts(rod, segments, contacts, grid)
    for _ in range(n):
        sheath = segments[rod.first - 1]
        put_quat(sheath.turn, composed(quat(sheath.turn), (0.0, 0.0, math.sin(0.5 * spin), math.cos(0.5 * spin))))
        for i in range(rod.last_first + 1, len(segments)):
            segments[i].rest += bend / (len(segments) - rod.last_first - 1)
        change = abs(feed - rod.last_feed) + rod.radius * abs(spin - rod.last_spin)
        for i in range(rod.first, len(segments)):
            s = segments[i]
            for k in range(2):
                if contacts[i, k].active:
                    contacts[i, k].slip = max(slip_length(rod, contacts[i, k], vec(s.moved), s.spun), change)
            put(s.last_moved, vec(s.moved))
            put(s.moved, ZERO)
            s.spun = 0.0
        rod.last_feed, rod.last_spin = _time_step(rod, segments, contacts, grid, feed, dt), spin
        fed += rod.last_feed
    rod.wall_force = 0.0
    for i in range(rod.first, len(segments)):
        total = 0.0
        for k in range(2):
            # A step that was cut short never reached the force that it was solved for.
            contact = contacts[i, k]
            total += contact.active * clip(rod.wall * (SETTLED_M - contact.gap), 0.0, contact.force)
        rod.wall_force = max(rod.wall_force, total)
    return fed
