"""What is done before and after a solver's frame, whichever the solver is."""

import math

from keyhole.compiled import Array, Record, inner, kernel
from keyhole.float3 import assign, at, packed, unpacked
from keyhole.geometry.vectors import ZERO, add, along, cross, dot, put, scale, sub, vec
from keyhole.portable import f32
from keyhole.tissue import touching
from keyhole.tissue.mechanics import EDGES, FRAME_ROWS, IMPULSE, MASS, NORMAL, TARGET, gauge_cell
from keyhole.tissue.model import SLEEP_S, Contacts, Skins, Solids
from keyhole.tissue.touching import FIRST_TOOL

STILL_M_PER_S = 2e-5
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
def _gauge(solids: Solids, seconds: float) -> None:
    cells, materials, edges, moved = solids.cells, solids.materials, solids.edges, solids.moved
    for body in solids.bodies:
        if body.still_s > SLEEP_S:
            continue
        body.still_s += seconds
        for n in range(body.first_node, body.end_node):
            velocity = scale(unpacked(at(solids.momenta, n)), solids.per_mass[n])
            if not dot(velocity, velocity) < STILL_M_PER_S**2:
                body.still_s = 0.0
                break
        least, highest, total, inverted = f32(1.0), f32(0.0), f32(0.0), 0
        for c in range(body.first_cell, body.end_cell):
            volume, squared_frequency = gauge_cell(cells, materials, edges, moved, c)
            least, highest, total = min(least, volume), max(highest, squared_frequency), total + volume
            inverted += volume <= 0.0
        body.least_volume, body.inverted = least, inverted
        body.squared_frequency = highest if math.isfinite(total) else math.inf


@inner
def _share_masses(solids: Solids, contacts: Contacts) -> None:
    """Contacts on the same nodes divide their masses, so that together they cannot overshoot."""
    crowding, count = contacts.crowding, contacts.count[0]
    for n in range(len(crowding) if count else 0):
        crowding[n] = 0.0
    for summing in (True, False):
        for k in range(count):
            per_mass = 0.0
            for corner in range(8 if contacts.pairs[k, 1] < 0 else 16):
                n, share = solids.cells[contacts.pairs[k, corner >> 3], corner & 7], abs(contacts.shares[k, corner])
                crowding[n] += share * summing
                per_mass += share * crowding[n] * solids.per_mass[n]
            contacts.shares[k, MASS] = 1.0 / per_mass if per_mass > 0.0 else 0.0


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
        for other in solids.bodies:
            body.still_s = min(body.still_s, other.still_s) if other.island == body.island else body.still_s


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
        _share_masses(solids, contacts)
        _join_islands(solids, contacts)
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
        if about.slot >= FIRST_TOOL:
            tool = tools[about.slot - FIRST_TOOL]
            put(tool.force, add(vec(tool.force), force))
            put(tool.torque, add(vec(tool.torque), cross(vec(about.point), force)))
    frame.number, frame.born = frame.number + 1, False


@kernel
def conclude(solids: Solids, skins: Skins, contacts: Contacts, frames: Array, tools: Array) -> None:
    """Keep each contact's stretch for the next frame, and sum what each tool felt."""
    _conclude(solids, skins, contacts, frames[0], tools)
