"""Finding a frame's contacts: each patch against the table, the other pieces and the instruments."""

import math

from keyhole.compiled import Array, Record, inner, record, small
from keyhole.geometry.segments import toward_triangle
from keyhole.geometry.vectors import (  # fmt: skip
    ZERO,
    Vec,
    add,
    along,
    between,
    clip,
    cross,
    dot,
    norm,
    put,
    put_row,
    row,
    scale,
    sub,
    unit,
    vec,
)
from keyhole.tissue.mechanics import FRAME_ROWS, FRICTION, IMPULSE, NORMAL, TARGET, VELOCITY, WELD
from keyhole.tissue.model import Contacts, Skins, Solids
from keyhole.tissue.points import blend, face_at

TABLE, OTHER, FIRST_TOOL = range(3)  # slots
# A capsule over one frame. `force` and `torque`, about world's origin, are what the tissue did to it.
# A `ghost`, such as a blade in its own cut, pushes nothing until it has come clear.
TOOL = record(before=(2, 3), after=(2, 3), radius=float, friction=float, ghost=bool, force=3, torque=3)
# A corner of a cell that goes with a tool, from `before` to `after`.
HOLD = record(cell=int, corner=int, tool=int, before=3, after=3)
# `near` is how far apart two things may be and still get a contact. `table` is a height.
FRAME = record(number=int, seconds=float, table=float, near=float, travel=float, born=bool, pierced=int)

EASE_M_PER_S = 0.03  # how fast an overlap that was there when a contact began is pushed out
SEARCH_FRAMES = 4
MAX_FIRMING = 0.75  # of a cell
PIERCED = 0.1  # of a tool's radius is left between its axis and the skin


@inner
def _begin(contacts: Contacts, patch: int, slot: int, cell: int, other: int, point: Vec) -> int:
    """A new contact's row, or -1. The caller fills in its shares."""
    k = contacts.count[0]
    if k == len(contacts.pairs):
        contacts.count[1] += 1
        return -1
    contacts.count[0] += 1
    contacts.about[k].patch, contacts.about[k].slot = patch, slot
    contacts.pairs[k, 0], contacts.pairs[k, 1] = cell, other
    put(contacts.about[k].point, point)
    return k


@inner
def separation(solids: Solids, contacts: Contacts, k: int) -> Vec:
    """How far the contact's own point has moved from rest, less how far the other's has."""
    own = blend(solids.cells, contacts.pairs[k, 0], contacts.shares[k], solids.moved)
    other = contacts.pairs[k, 1]
    return own if other < 0 else sub(own, blend(solids.cells, other, contacts.shares[k, 8:], solids.moved))


@inner
def _aim(solids: Solids, contacts: Contacts, k: int, normal: Vec, error: Vec, velocity: Vec, friction: float) -> None:
    frames, rows = contacts.frames, FRAME_ROWS * k
    put_row(frames, rows + NORMAL, normal)
    put_row(frames, rows + TARGET, sub(separation(solids, contacts, k), error))
    put_row(frames, rows + VELOCITY, velocity)
    put_row(frames, rows + IMPULSE, ZERO)
    contacts.shares[k, FRICTION] = friction


@inner
def _error(frame: Record, touch: Record, normal: Vec, gap: float) -> Vec:
    """The contact's gap and its spring's stretch. An overlap that it began with is forgiven, so nothing leaps."""
    if touch.frame != frame.number - 1:
        touch.slack, touch.firming, touch.born = math.inf, 0.0, frame.born
        put(touch.stretch, ZERO)
    eased = touch.slack if touch.born else touch.slack - EASE_M_PER_S * frame.seconds
    touch.slack, touch.frame = max(0.0, min(eased, -gap)), frame.number
    stretch = vec(touch.stretch)
    return along(stretch, normal, gap + touch.slack - dot(stretch, normal))


@inner
def _touch_probe(
    solids: Solids, skins: Skins, contacts: Contacts, frame: Record, p: int, other: int, normal: Vec, gap: float
) -> None:
    patch, slot = skins.patches[p], TABLE if other < 0 else OTHER
    k = _begin(contacts, p, slot, patch.cell, -1 if other < 0 else skins.patches[other].cell, vec(patch.at))
    if k < 0:
        return
    friction = solids.bodies[patch.body].friction
    for corner in range(8):
        contacts.shares[k, corner] = patch.shares[corner]
    if other >= 0:
        friction = 0.5 * (friction + solids.bodies[skins.patches[other].body].friction)
        for corner in range(8):
            contacts.shares[k, 8 + corner] = skins.patches[other].shares[corner]
    _aim(solids, contacts, k, normal, _error(frame, skins.touches[p, slot], normal, gap), ZERO, friction)


@inner
def place_probes(solids: Solids, skins: Skins, frame: Record) -> None:
    for piece in solids.pieces:
        put(piece.low, (math.inf, math.inf, math.inf))
        put(piece.high, (-math.inf, -math.inf, -math.inf))
    cells, moved, rest, travel = solids.cells, solids.moved, solids.rest, 0.0
    for patch in skins.patches:
        now, piece = add(vec(patch.rest), blend(cells, patch.cell, patch.shares, moved)), solids.pieces[patch.piece]
        step = ZERO if frame.born else sub(now, vec(patch.at))
        travel = max(travel, dot(step, step))
        put(patch.travel, step)
        put(patch.at, now)
        for axis in range(3):
            piece.low[axis], piece.high[axis] = min(piece.low[axis], now[axis]), max(piece.high[axis], now[axis])
        if (frame.number + patch.cell) % SEARCH_FRAMES == 0 or frame.born:
            squared = 0.0
            for corner in range(4):
                a, b = cells[patch.cell, corner], cells[patch.cell, 7 - corner]
                diagonal = sub(add(row(rest, a), row(moved, a)), add(row(rest, b), row(moved, b)))
                squared = max(squared, dot(diagonal, diagonal))
            patch.reach = math.sqrt(squared)
    frame.travel = math.sqrt(travel)


@inner
def touch_table(solids: Solids, skins: Skins, contacts: Contacts, frame: Record) -> None:
    for p in range(len(skins.patches)):
        gap = skins.patches[p].at[2] - frame.table
        if gap < frame.near - 2.0 * min(skins.patches[p].travel[2], 0.0):
            _touch_probe(solids, skins, contacts, frame, p, -1, (0.0, 0.0, 1.0), gap)


@small
def _bucket(skins: Skins, i: int, j: int, k: int) -> int:
    return (i * 73856093 ^ j * 19349663 ^ k * 83492791) & (len(skins.buckets) - 1)


@inner
def _by_another_piece(solids: Solids, patch: Record, reach: float) -> bool:
    for other in range(len(solids.pieces)):
        piece, beyond = solids.pieces[other], 0.0
        for axis in range(3):
            beyond = max(beyond, piece.low[axis] - patch.at[axis], patch.at[axis] - piece.high[axis])
        if other != patch.piece and beyond < reach:
            return True
    return False


@inner
def _find_partners(solids: Solids, skins: Skins, reach: float) -> None:
    """For each probe the nearest one of another piece, through a hashed grid of twice the reach."""
    patches, per_m = skins.patches, 0.5 / reach
    for b in range(len(skins.buckets)):
        skins.buckets[b] = -1
    for p in range(len(patches)):
        patch = patches[p]
        patch.partner, patch.next = -1, -2
        if _by_another_piece(solids, patch, reach):
            x, y, z = scale(vec(patch.at), per_m)
            b = _bucket(skins, math.floor(x), math.floor(y), math.floor(z))
            patch.next, skins.buckets[b] = skins.buckets[b], p
    for patch in patches:
        if patch.next == -2:
            continue
        (x, y, z), least = scale(vec(patch.at), per_m), reach * reach
        i, j, k = math.floor(x - 0.5), math.floor(y - 0.5), math.floor(z - 0.5)
        for corner in range(8):
            other = int(skins.buckets[_bucket(skins, i + (corner >> 2), j + (corner >> 1 & 1), k + (corner & 1))])
            while other >= 0:
                if patches[other].piece != patch.piece:
                    offset = sub(vec(patches[other].at), vec(patch.at))
                    if dot(offset, offset) < least:
                        patch.partner, least = other, dot(offset, offset)
                other = patches[other].next


@inner
def _normal(solids: Solids, skins: Skins, f: int) -> Vec:
    a, b, c = face_at(solids, skins, f)
    return unit(cross(sub(b, a), sub(c, a)))[0]


@inner
def touch_pieces(solids: Solids, skins: Skins, contacts: Contacts, frame: Record) -> None:
    """Each probe stays on the outer side of its partner's plane."""
    if len(solids.pieces) == 1:
        return
    size = 0.0
    for body in solids.bodies:
        size = max(size, body.size)
    if frame.born or frame.number % SEARCH_FRAMES == 0 or frame.travel > 0.05 * size:
        _find_partners(solids, skins, 1.2 * size + min(3.0 * frame.travel, 3.0 * size))
    for p in range(len(skins.patches)):
        patch = skins.patches[p]
        if patch.partner < 0:
            continue
        other = skins.patches[patch.partner]
        offset, size = sub(vec(patch.at), vec(other.at)), solids.bodies[other.body].size
        near = frame.near + 2.0 * norm(sub(vec(patch.travel), vec(other.travel)))
        if norm(offset) > size + near:
            continue
        normal = _normal(solids, skins, other.first)
        gap = dot(offset, normal)
        facing = gap < near and dot(normal, _normal(solids, skins, patch.first)) < -0.2
        if facing and norm(along(offset, normal, -gap)) < 0.8 * size:
            _touch_probe(solids, skins, contacts, frame, p, patch.partner, normal, gap)


@inner
def _share_out(skins: Skins, f: int, a: Vec, b: Vec, c: Vec, point: Vec, shares: Array) -> None:
    """The shares of a point on a face in the corners of its patch's cell, as `lattice.weights_at` gives them."""
    normal, corners = cross(sub(b, a), sub(c, a)), skins.corners[f]
    per_area = 1.0 / max(dot(normal, normal), 1e-300)
    v = clip(dot(cross(sub(point, a), sub(c, a)), normal) * per_area, 0.0, 1.0)
    w = clip(dot(cross(sub(b, a), sub(point, a)), normal) * per_area, 0.0, 1.0)
    x, y, z = along(between(row(corners, 0), row(corners, 1), v), sub(row(corners, 2), row(corners, 0)), w)
    inside = (clip(x, -1.0, 1.0), clip(y, -1.0, 1.0), clip(z, -1.0, 1.0))
    for corner in range(8):
        sign = (2.0 * (corner >> 2) - 1.0, 2.0 * (corner >> 1 & 1) - 1.0, 2.0 * (corner & 1) - 1.0)
        product = (1.0 + sign[0] * inside[0]) * (1.0 + sign[1] * inside[1]) * (1.0 + sign[2] * inside[2])
        shares[corner] = 0.125 * (product + dot(sign, sub((x, y, z), inside)))


@inner
def _touch_tool(
    solids: Solids, skins: Skins, contacts: Contacts, frame: Record, p: int, tool: Record, t: int, near: float
) -> bool:
    """Whether the patch is at the tool, by its exact faces. Those that look away are a far side."""
    patch, start = skins.patches[p], row(tool.before, 0)
    axis, face, least, place, away = sub(row(tool.before, 1), start), -1, tool.radius + near, 0.0, ZERO
    for f in range(patch.first, patch.end):
        a, b, c = face_at(solids, skins, f)
        u, offset = toward_triangle(start, axis, a, b, c)
        if norm(offset) < least and dot(offset, cross(sub(b, a), sub(c, a))) > 0.0:
            face, least, place, away = f, norm(offset), u, offset
    point = sub(along(start, axis, place), away)
    k = _begin(contacts, p, FIRST_TOOL + t, patch.cell, -1, point) if face >= 0 and not tool.ghost else -1
    if k < 0:
        return face >= 0
    a, b, c = face_at(solids, skins, face)
    _share_out(skins, face, a, b, c, point, contacts.shares[k])
    normal, touch = scale(away, -1.0 / least), skins.touches[p, FIRST_TOOL + t]
    travel = sub(between(row(tool.after, 0), row(tool.after, 1), place), along(start, axis, place))
    error = _error(frame, touch, normal, least - tool.radius)
    # Light cells make a soft contact, which a tool could sink through. So its spring is wound up as it sinks.
    sunk = tool.radius - least - touch.slack
    touch.firming = max(0.0, touch.firming + 0.5 * (sunk - clip(sunk, 0.1 * tool.radius, 0.25 * tool.radius)))
    touch.firming, touch.born = min(touch.firming, MAX_FIRMING * solids.bodies[patch.body].size), False
    error = along(error, normal, -touch.firming)
    if least + touch.slack < PIERCED * tool.radius:
        frame.pierced = patch.body
    friction = max(tool.friction, solids.bodies[patch.body].friction)
    _aim(solids, contacts, k, normal, error, scale(travel, 1.0 / frame.seconds), friction)
    return True


@inner
def touch_tools(solids: Solids, skins: Skins, contacts: Contacts, frame: Record, tools: Array) -> None:
    for t in range(len(tools)):
        tool = tools[t]
        start, end = row(tool.before, 0), row(tool.before, 1)
        axis, met = sub(end, start), False
        near = frame.near + 2.0 * (norm(sub(row(tool.after, 1), end)) + min(frame.travel, tool.radius))
        per_length = scale(axis, 1.0 / max(dot(axis, axis), 1e-300))
        for p in range(len(skins.patches)):
            patch = skins.patches[p]
            offset = sub(vec(patch.at), start)
            offset = along(offset, axis, -clip(dot(offset, per_length), 0.0, 1.0))
            if dot(offset, offset) < (tool.radius + near + patch.reach) ** 2:
                met |= _touch_tool(solids, skins, contacts, frame, p, tool, t, near)
        tool.ghost &= met


@inner
def weld(solids: Solids, contacts: Contacts, frame: Record, holds: Array) -> None:
    for hold in holds:
        n = solids.cells[hold.cell, hold.corner]
        now = add(row(solids.rest, n), row(solids.moved, n))
        k = _begin(contacts, -1, FIRST_TOOL + hold.tool, hold.cell, -1, now)
        if k >= 0:
            for corner in range(8):
                contacts.shares[k, corner] = corner == hold.corner
            velocity = scale(sub(vec(hold.after), vec(hold.before)), 1.0 / frame.seconds)
            _aim(solids, contacts, k, ZERO, sub(now, vec(hold.before)), velocity, WELD)
