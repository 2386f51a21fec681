"""The default solver, on the CPU: central differences, at a step that follows from the mesh, material and strain."""

import math
from typing import Protocol

import numpy as np

from keyhole.compiled import Array, inner, kernel
from keyhole.portable import f32
from keyhole.tissue.mechanics import EDGES, VISCOSITY, move_node, push_cell, push_contact
from keyhole.tissue.model import SLEEP_S, Contacts, Solids

# Stability needs ω dt under this. The bound on ω is a lone cell's, which no assembly of cells reaches.
STABLE_PHASE = 2 / math.sqrt(1 + 2 * VISCOSITY)


class Solver(Protocol):
    """Moves `solids.moved` and `momenta` on under a frame's contacts, and leaves their targets and impulses."""

    def begin(self, seconds: float) -> None:
        """Start a frame. A GPU works on it while the caller does something else."""

    def end(self) -> None:
        """Wait for that frame."""


class Explicit:
    def __init__(self, solids: Solids, contacts: Contacts) -> None:
        self._solids, self._contacts, self._chosen = solids, contacts, np.zeros(len(contacts.pairs), np.int64)

    def begin(self, seconds: float) -> None:
        _advance(self._solids, self._contacts, self._chosen, seconds)

    def end(self) -> None:
        pass


def steps_for(squared_frequency: float, seconds: float) -> int:
    return math.ceil(seconds * math.sqrt(squared_frequency) / STABLE_PHASE)


_steps_for = inner(steps_for)


@inner
def push_cells(solids: Solids, island: int, dt: float) -> None:
    cells, materials, edges, ahead, momenta = solids.cells, solids.materials, solids.edges, solids.ahead, solids.momenta
    for body in solids.bodies:
        if body.island == island:
            for c in range(np.uint64(body.first_cell), np.uint64(body.end_cell)):
                push_cell(cells, materials, edges, ahead, momenta, c, dt)


@inner
def push_contacts(solids: Solids, contacts: Contacts, chosen: Array, dt: float) -> None:
    cells, moved, momenta, per_mass = solids.cells, solids.moved, solids.momenta, solids.per_mass
    for k in chosen:
        push_contact(cells, contacts.pairs, contacts.shares, contacts.frames, moved, momenta, per_mass, k, dt)


@inner
def _move_nodes(solids: Solids, island: int, dt: float, next_dt: float) -> None:
    moved, ahead, momenta, loads, per_mass = solids.moved, solids.ahead, solids.momenta, solids.loads, solids.per_mass
    for body in solids.bodies:
        if body.island == island:
            for n in range(np.uint64(body.first_node), np.uint64(body.end_node)):
                move_node(moved, ahead, momenta, loads, per_mass, n, dt, next_dt)


@inner
def _advance_island(solids: Solids, contacts: Contacts, chosen: Array, island: int, seconds: float) -> None:
    steps, count = 0, 0
    for body in solids.bodies:
        steps = max(
            steps, _steps_for(body.squared_frequency, seconds) * (body.island == island) * (body.still_s <= SLEEP_S)
        )
    for k in range(contacts.count[0] if steps else 0):
        chosen[count] = k
        count += solids.bodies[solids.cells[contacts.pairs[k, 0], EDGES] // 3].island == island
    dt = f32(seconds / max(steps, 1))
    for step in range(steps + 1 if steps else 0):
        if step:
            push_cells(solids, island, dt)
            push_contacts(solids, contacts, chosen[:count], dt)
        _move_nodes(solids, island, dt if step else f32(0.0), dt if step < steps else f32(0.0))


@kernel
def _advance(solids: Solids, contacts: Contacts, chosen: Array, seconds: float) -> None:
    for island in range(len(solids.bodies)):
        _advance_island(solids, contacts, chosen, island, seconds)
