"""What is done before and after a solver's frame, whichever the solver is."""

import math

from keyhole import float3
from keyhole.compiled import Array, Record, inner, kernel
from keyhole.float3 import assign, at, packed, unpacked
from keyhole.geometry.vectors import ZERO, add, along, cross, dot, put, scale, sub, vec
from keyhole.portable import f32
from keyhole.tissue import touching
from keyhole.tissue.mechanics import EDGES, FRAME_ROWS, IMPULSE, MASS, NORMAL, PER_MASS, TARGET, gauge_cell
from keyhole.tissue.model import SLEEP_S, Contacts, Skins, Solids
from keyhole.tissue.touching import FIRST_TOOL

STILL_M_PER_S = 2e-5
BRISK = 0.05  # of a cell in a frame
REMEMBERED_S = 0.05  # a cell that chatters under a tool will be as stiff again, in the middle of some frame
MAX_STIFFENING = 30.0  # in times as many steps as at rest. No strain needs this: that body has blown up
LOST_M = 50.0  # a piece that has fallen this far stops, before single precision fails it


@inner
def _damp(solids: Solids, seconds: float) -> None:
    """Slow each piece towards its own mean velocity, so that it falls freely and still comes to rest."""
    momenta, per_mass, numbers = solids.momenta, solids.per_mass, solids.node_pieces
    for p in range(len(solids.pieces)):
        piece, total = solids.pieces[p], ZERO
        body = solids.bodies[piece.body]
        if body.still_s > SLEEP_S:
            continue
        for n in range(body.first_node, body.first_node if piece.anchored else body.end_node):
            if numbers[n] == p:
                total = add(total, unpacked(at(momenta, n)))
        piece.lost |= piece.high[2] < -LOST_M
        kept = math.exp(-body.damping * seconds)
        drift = packed(scale(total, (1.0 - kept) / piece.mass))
        for n in range(body.first_node, body.end_node):
            if numbers[n] == p:
                per_mass[n] *= not piece.lost
                mass = f32(1.0) / per_mass[n]
                assign(momenta, n, at(momenta, n) * f32(kept) + drift * mass if per_mass[n] else drift * f32(0.0))


@inner
def _gauge_cells(solids: Solids, body: Record, moved: Array) -> tuple[float, float, int]:
    """The highest squared frequency, the least volume, and how many cells are inverted."""
    cells, materials, edges = solids.cells, solids.materials, solids.edges
    least, highest, total, inverted = f32(1.0), f32(0.0), f32(0.0), 0
    for c in range(body.first_cell, body.end_cell):
        volume, squared_frequency = gauge_cell(cells, materials, edges, moved, c)
        least, highest, total = min(least, volume), max(highest, squared_frequency), total + volume
        inverted += volume <= 0.0
    return highest if math.isfinite(total) else math.inf, least, inverted


@inner
def _gauge(solids: Solids, seconds: float) -> None:
    moved, momenta, per_mass = solids.moved, solids.momenta, solids.per_mass
    for body in solids.bodies:
        if body.still_s > SLEEP_S:
            continue
        lately = body.squared_frequency if body.squared_frequency < MAX_STIFFENING**2 * body.at_rest else 0.0
        now, body.least_volume, body.inverted = _gauge_cells(solids, body, moved)
        body.squared_frequency = max(now, lately * math.exp(-seconds / REMEMBERED_S))
        body.at_rest, squared = body.at_rest or body.squared_frequency, f32(0.0)
        for n in range(body.first_node, body.end_node):
            velocity = at(momenta, n) * per_mass[n]
            squared = max(squared, float3.dot(velocity, velocity))
        speed = math.sqrt(squared)
        body.still_s = body.still_s + seconds if speed < STILL_M_PER_S else 0.0
        if speed * seconds > BRISK * body.size:  # the step must also suit the strain that this frame brings
            ahead_s = f32(min(seconds, 0.5 * body.size / speed))
            for n in range(body.first_node, body.end_node):
                assign(solids.ahead, n, at(moved, n) + at(momenta, n) * (per_mass[n] * ahead_s))
            body.squared_frequency = max(body.squared_frequency, _gauge_cells(solids, body, solids.ahead)[0])


@inner
def _share_masses(solids: Solids, contacts: Contacts) -> None:
    """Contacts on the same nodes divide their masses, so that together they cannot overshoot.

    A contact is as stiff as its mass over the step squared. That must not grow as strain shortens the step, which
    would strain it more. Nor may a fixed node count as heavy, which would lever a free one beside it.
    """
    crowding, count = contacts.crowding, contacts.count[0]
    for n in range(len(crowding) if count else 0):
        crowding[n] = 0.0
    for summing in (True, False):
        for k in range(count):
            per_mass = 0.0
            for corner in range(8 if contacts.pairs[k, 1] < 0 else 16):
                cell = contacts.pairs[k, corner >> 3]
                n, share = solids.cells[cell, corner & 7], abs(contacts.shares[k, corner])
                crowding[n] += share * summing
                per_mass += share * crowding[n] * (solids.per_mass[n] or solids.materials[cell, PER_MASS])
            body = solids.bodies[solids.cells[contacts.pairs[k, 0], EDGES] // 3]
            contacts.shares[k, MASS] = body.softening / per_mass


@inner
def _join_islands(solids: Solids, contacts: Contacts) -> None:
    """Bodies that touch must take the same steps. The others take their own, or sleep."""
    for b in range(len(solids.bodies)):
        solids.bodies[b].island = b
    for k in range(contacts.count[0]):
        own = solids.bodies[solids.cells[contacts.pairs[k, 0], EDGES] // 3]
        own.still_s *= contacts.about[k].slot < FIRST_TOOL
        if contacts.pairs[k, 1] >= 0:
            kept, joined = own.island, solids.bodies[solids.cells[contacts.pairs[k, 1], EDGES] // 3].island
            for body in solids.bodies:
                body.island = kept if body.island == joined else body.island
    for body in solids.bodies:
        now = at_rest = 0.0
        for other in solids.bodies:
            if other.island == body.island:
                body.still_s = min(body.still_s, other.still_s)
                now, at_rest = max(now, other.squared_frequency), max(at_rest, other.at_rest)
        body.softening = min(1.0, at_rest / now)


@kernel
def prepare(solids: Solids, skins: Skins, contacts: Contacts, frames: Array, tools: Array, holds: Array) -> float:
    """Returns the highest squared frequency of any cell, which is infinite if a body has blown up."""
    frame: Record = frames[0]
    _damp(solids, frame.seconds)
    _gauge(solids, frame.seconds)
    highest = 0.0
    for b in range(len(solids.bodies)):
        highest = max(highest, solids.bodies[b].squared_frequency)
    contacts.count[0] = 0
    if math.isfinite(highest):
        touching.weld(solids, contacts, frame, holds)
        touching.place_probes(solids, skins, frame)
        touching.touch_tools(solids, skins, contacts, frame, tools)
        touching.touch_table(solids, skins, contacts, frame)
        touching.touch_pieces(solids, skins, contacts, frame)
        _join_islands(solids, contacts)
        _share_masses(solids, contacts)
    return highest


@inner
def _conclude(solids: Solids, skins: Skins, contacts: Contacts, frame: Record, tools: Array) -> None:
    for tool in tools:
        put(tool.force, ZERO)
        put(tool.torque, ZERO)
    for k in range(contacts.count[0]):
        about, rows = contacts.about[k], FRAME_ROWS * k
        force = scale(unpacked(at(contacts.frames, rows + IMPULSE)), -1.0 / frame.seconds)
        if about.patch >= 0:
            error = sub(touching.separation(solids, contacts, k), unpacked(at(contacts.frames, rows + TARGET)))
            normal = unpacked(at(contacts.frames, rows + NORMAL))
            stretch = along(error, normal, -dot(normal, error)) if dot(normal, error) < 0.0 else ZERO
            put(skins.touches[about.patch, about.slot].stretch, stretch)
        if about.slot >= FIRST_TOOL and math.isfinite(dot(force, force)):
            tool = tools[about.slot - FIRST_TOOL]
            put(tool.force, add(vec(tool.force), force))
            put(tool.torque, add(vec(tool.torque), cross(vec(about.point), force)))
    frame.number, frame.born = frame.number + 1, False


@kernel
def conclude(solids: Solids, skins: Skins, contacts: Contacts, frames: Array, tools: Array) -> None:
    """Keep each contact's stretch for the next frame, and sum what each tool felt."""
    _conclude(solids, skins, contacts, frames[0], tools)
