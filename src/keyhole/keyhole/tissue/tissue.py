"""A cell's soft bodies and instruments, frame by frame."""

import math
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from keyhole.cell import Cell
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats
from keyhole.geometry.refining import Indices
from keyhole.geometry.shapes import Mesh
from keyhole.tissue import cutting, frames, model, prestress
from keyhole.tissue.body import Body
from keyhole.tissue.explicit import Explicit, Solver, steps_for
from keyhole.tissue.instrument import Instrument
from keyhole.tissue.mechanics import FRAME_ROWS, IMPULSE, NORMAL
from keyhole.tissue.points import place_vertices
from keyhole.tissue.touching import FIRST_TOOL, FRAME, HOLD, TOOL

MAX_FRAME_S = 1 / 240  # contacts are found at least this often
NEAR_M = 0.0001
SOUND_STIFFENING = 3.0  # in times as many steps as at rest: a state that a body can be put back to


class Event(NamedTuple):
    t_s: float
    kind: str  # grasp, release, cut, lost; or a numerical guard: inverted, pierced, crowded, diverged
    text: str


@lru_cache(maxsize=2)
def make_bodies(cell: Cell) -> list[Body]:
    """Meshed, and with the stress that each holds at rest."""
    bodies = []
    for name, organ in cell.tissue.items():
        with cell.blaming(f"tissue.{name}: "):
            bodies.append(Body.of(organ))
    if any(body.spec.shape == "loaded" for body in bodies):
        solids = model.solids_of(bodies, cell.spec.physics.gravity)
        skins = model.skins_of(bodies, solids, FIRST_TOOL)
        contacts = model.room_for_contacts(solids, skins)
        frame = _first_frame(cell, cell.period_s, prestress.RESTING_M)
        frames.prepare(solids, skins, contacts, frame, np.zeros(0, TOOL), np.zeros(0, HOLD))
        with threadpool_limits(1):  # BLAS's threads only spin on vectors this short
            bodies = prestress.prestressed(bodies, solids, contacts)
    return bodies


def _first_frame(cell: Cell, seconds: float, near_m: float) -> Floats:
    table = -math.inf if cell.spec.table is None else cell.spec.table.height
    return np.array([(0, seconds, table, near_m, 0.0, True, -1)], FRAME)


class Tissue:
    """`step` takes each arm's measured variables. `bodies`, from `make_bodies`, spares meshing the same cell again."""

    def __init__(self, cell: Cell, bodies: Sequence[Body] | None = None) -> None:
        if not cell.tissue:
            raise InputError(f"{cell.path}: tissue: there is no soft body to simulate")
        self.cell, self.names = cell, list(cell.tissue)
        self.bodies = list(bodies or make_bodies(cell))
        self.t_s, self.events, self.diverged = 0.0, list[Event](), False
        self.frames_per_step = math.ceil(cell.period_s / MAX_FRAME_S - 1e-9)
        self._frame_s = cell.period_s / self.frames_per_step
        counts = np.cumsum([0, *(len(arm.robot.instrument_bodies) for arm in cell.arms.values())])
        self._tools, self._holds = np.zeros(counts[-1], TOOL), np.zeros(0, HOLD)
        self.instruments = [
            Instrument(arm, self._tools[first:end], int(first))
            for arm, first, end in zip(cell.arms.values(), counts, counts[1:], strict=False)
        ]
        self._positions = [arm.start for arm in cell.arms.values()]
        self._told: set[str] = set()
        self._assemble()
        frames.prepare(self.solids, self._skins, self._contacts, self._frame, self._tools[:0], self._holds)
        self._skins.touches["frame"], at_rest = -2, self.solids.bodies["squared_frequency"]
        self._at_rest = at_rest.max()
        # Central differences keep velocities half a step behind. This shows only in a free fall.
        for b, body in enumerate(self.bodies if cell.spec.physics.solver == "explicit" else ()):
            if not (body.stresses_pa.any() or body.fixed.any()):
                behind_s = 0.5 * self._frame_s / steps_for(at_rest[b], self._frame_s)
                self.solids.momenta[self._range(b, "node")] = -behind_s * self.solids.loads[self._range(b, "node")]

    def _assemble(self) -> None:
        physics = self.cell.spec.physics
        self.solids = solids = model.solids_of(self.bodies, physics.gravity)
        self._skins = model.skins_of(self.bodies, solids, FIRST_TOOL + len(self._tools))
        self._contacts = model.room_for_contacts(solids, self._skins)
        self._frame, self._sound = _first_frame(self.cell, self._frame_s, NEAR_M), solids.moved.copy()
        self._inverted, self._lost = solids.bodies["inverted"], solids.pieces["lost"]
        self._solver: Solver
        with self.cell.blaming("physics: "):
            if physics.solver == "vbd":
                self._solver = import_module("keyhole.tissue.vbd").Vbd(self.bodies, solids, self._contacts, physics)
            elif physics.device == "cpu":
                self._solver = Explicit(solids, self._contacts)
            else:
                self._solver = import_module("keyhole.tissue.on_gpu").OnGpu(solids, self._contacts, physics.device)

    def _range(self, body: int, of: str) -> slice:
        return slice(self.solids.bodies[f"first_{of}"][body], self.solids.bodies[f"end_{of}"][body])

    def surface(self, name: str) -> Mesh:
        """A body's skin as it now is, in world. Its `faces` are the same array until it is cut."""
        b = self.names.index(name)
        vertices = np.empty_like(self.bodies[b].skin.vertices)
        place_vertices(self.solids, self._skins, self.solids.bodies["first_vertex"][b], vertices)
        return Mesh(vertices, self.bodies[b].skin.faces)

    def nodes(self, name: str) -> Floats:
        nodes = self._range(self.names.index(name), "node")
        return self.solids.rest[nodes] + self.solids.moved[nodes, :3]

    def piece_volumes_m3(self, name: str) -> Floats:
        """At rest, largest first."""
        lattice = self.bodies[self.names.index(name)].lattice
        return -np.sort(-np.bincount(lattice.pieces[lattice.cells[:, 0]], lattice.volumes_m3))

    def wrench(self, arm: int) -> tuple[Floats, Floats]:
        """The force [N] of the tissue on an arm's instrument in the last frame, and its torque about world's origin."""
        tools = self.instruments[arm].tools
        return tools["force"].sum(axis=0), tools["torque"].sum(axis=0)

    def holding(self, arm: int) -> str | None:
        return None if (held := self.instruments[arm].held) < 0 else self.names[held]

    def put(self, arm: int, q: Floats) -> None:
        """Set an arm down somewhere else, without moving it through what is between."""
        self._positions[arm] = q
        self.instruments[arm].move(q)

    def step(self, positions: Sequence[Floats] = ()) -> None:
        """Advance by the cell's period, in which each arm goes to these variables: its joints, then its jaw."""
        step_all([self], [positions])

    def _begin(self, positions: Sequence[Floats], frame: int) -> None:
        for a, (instrument, q) in enumerate(zip(self.instruments, positions, strict=True)):
            left = self.frames_per_step - frame
            self._positions[a] = q if left == 1 else self._positions[a] + (q - self._positions[a]) / left
            instrument.move(self._positions[a])
        holding = [instrument.holds for instrument in self.instruments if instrument.held >= 0]
        holds = np.concatenate(holding, dtype=HOLD) if len(holding) > 1 else holding[0] if holding else self._holds
        highest = frames.prepare(self.solids, self._skins, self._contacts, self._frame, self._tools, holds)
        if not highest < frames.MAX_STIFFENING**2 * self._at_rest:
            name = self.names[int(self.solids.bodies["squared_frequency"].argmax())]
            self._note("diverged", f"{name} blew up, and was put back; each instrument passes through it until clear")
            self.solids.moved[:], self.solids.momenta[:] = self._sound, 0
            self._tools["ghost"] = self.diverged = True
            for instrument in self.instruments:
                instrument.release()
            frames.prepare(self.solids, self._skins, self._contacts, self._frame, self._tools, self._holds)
        if highest < SOUND_STIFFENING**2 * self._at_rest:
            self._sound[:] = self.solids.moved
        self._solver.begin(self._frame_s)

    def _end(self) -> None:
        self._solver.end()
        frames.conclude(self.solids, self._skins, self._contacts, self._frame, self._tools)
        self.t_s += self._frame_s
        if (pierced := self._frame["pierced"][0]) >= 0:
            self._note("pierced", f"an instrument pressed through the surface of {self.names[pierced]}")
        if self._contacts.count[1]:
            self._note("crowded", f"there were more contacts than the limit of {len(self._contacts.pairs):,}")
        for b in self._inverted.nonzero()[0]:
            self._note("inverted", f"cells of {self.names[b]} were crushed inside out")
        for piece in self._lost.nonzero()[0]:
            self._note("lost", f"{self.names[self.solids.pieces['body'][piece]]} fell {frames.LOST_M:g} m, and stops")
        for instrument, arm in zip(self.instruments, self.cell.arms, strict=True):
            if instrument.closing or instrument.pinched_at:
                self._work_jaws(instrument, arm)

    def _note(self, kind: str, text: str) -> None:
        if kind in ("grasp", "release", "cut") or text not in self._told:
            self._told.add(text)
            self.events.append(Event(self.t_s, kind, text))

    def _pinched(self, instrument: Instrument) -> Indices:
        """The patches that the jaws press between them, all of one piece."""
        count, frames, patches = self._contacts.count[0], self._contacts.frames, self._skins.patches
        about = self._contacts.about[:count]
        jaw = about["slot"] - (FIRST_TOOL + instrument.first + len(instrument.tools) - 2)
        rows = np.flatnonzero((jaw == 0) | (jaw == 1))
        inwards = (1 - 2 * jaw[rows]) * (frames[FRAME_ROWS * rows + NORMAL, :3] @ instrument.hinge[1][1])
        rows = rows[frames[FRAME_ROWS * rows + IMPULSE].any(axis=1) & (inwards > -0.3)]
        pieces = patches["piece"][about["patch"][rows]]
        both = set(pieces[jaw[rows] == 0].tolist()) & set(pieces[jaw[rows] == 1].tolist())
        return about["patch"][rows[pieces == min(both, default=-1)]]

    def _work_jaws(self, instrument: Instrument, arm: str) -> None:
        patches = self._pinched(instrument) if instrument.held < 0 else ()
        wish = instrument.wish(len(patches) > 0)
        if wish == "release":
            if instrument.held >= 0:
                self._note("release", f"{arm} let go of {self.names[instrument.held]}")
            instrument.release()
        elif wish == "grasp" and self.cell.spec.physics.grasp != "friction":
            self._grasp(instrument, self._skins.patches[patches])
            self._note("grasp", f"{arm} grasped {self.names[instrument.held]}")
        elif wish == "cut":
            for name in self.names:
                if self._cut(instrument, name):
                    self._note("cut", f"{arm} cut {name}")
                    instrument.enter_cut()
            instrument.release()

    def _grasp(self, instrument: Instrument, patches: Floats) -> None:
        """The cells in the mouth go with the jaws, from where they now are, so that nothing jumps."""
        b, solids = int(patches["body"][0]), self.solids
        lattice, first = self.bodies[b].lattice, solids.bodies["first_cell"][b]
        between = instrument.in_mouth(lattice.centres(self.nodes(self.names[b])), 0.0)
        cells = np.union1d(first + np.flatnonzero(between), patches["cell"])
        cells = cells[solids.node_pieces[solids.cells[cells, 0]] == patches["piece"][0]]
        nodes, where = np.unique(solids.cells[cells, :8], return_index=True)
        points = solids.rest[nodes] + solids.moved[nodes, :3]
        places = points if self.cell.spec.physics.grasp == "live" else solids.rest[nodes]
        instrument.hold(b, cells[where // 8], where % 8, points, places)

    def _cut(self, blade: Instrument, name: str) -> bool:
        b, old = self.names.index(name), self.solids
        pad_m = float(self.bodies[b].lattice.sizes_m.max())
        made = cutting.cut(
            self.bodies[b],
            self.nodes(name),
            self.surface(name).vertices,
            lambda points: blade.in_hinge(points)[:, 0],
            lambda points: blade.in_mouth(points, pad_m),
        )
        if made is None:
            return False
        self.bodies[b], ancestors = made
        ranges = [np.arange(len(old.rest))[self._range(k, "node")] for k in range(len(self.bodies))]
        before = np.concatenate([nodes[ancestors] if k == b else nodes for k, nodes in enumerate(ranges)])
        self._assemble()
        solids = self.solids
        solids.moved[:], solids.bodies["at_rest"] = old.moved[before], old.bodies["at_rest"]
        self._sound[:] = solids.moved
        solids.momenta[:] = old.momenta[before] * (old.per_mass[before] / np.maximum(solids.per_mass, 1e-9))[:, None]
        heirs, places = np.full(len(old.rest), -1), np.unique(solids.cells[:, :8], return_index=True)[1]
        heirs[before[::-1]] = np.arange(len(before))[::-1]
        for instrument in self.instruments:
            nodes = heirs[old.cells[instrument.holds["cell"], instrument.holds["corner"]]]
            instrument.holds, instrument.offsets = instrument.holds[nodes >= 0], instrument.offsets[nodes >= 0]
            instrument.holds["cell"], instrument.holds["corner"] = np.divmod(places[nodes[nodes >= 0]], 8)
        return True


def step_all(tissues: Sequence[Tissue], positions: Sequence[Sequence[Floats]]) -> None:
    """Step many cells of the same rate. On a GPU they run at once."""
    for frame in range(tissues[0].frames_per_step):
        for tissue, own in zip(tissues, positions, strict=True):
            tissue._begin(own, frame)
        for tissue in tissues:
            tissue._end()
