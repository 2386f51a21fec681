"""Newton's implicit Vertex Block Descent, on the same lattice as five tetrahedra a cell.

Grasped nodes are kinematic. Other contacts are projected after each step.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keyhole.compiled import Array, kernel
from keyhole.errors import InputError
from keyhole.portable import f32, warp, warp_device
from keyhole.spec.tissue import PhysicsSpec
from keyhole.tissue.body import Body
from keyhole.tissue.explicit import push_cells, push_contacts
from keyhole.tissue.mechanics import FRAME_ROWS, FRICTION, IMPULSE, TARGET, VELOCITY
from keyhole.tissue.model import Contacts, Solids

STEP_S, ITERATIONS = 1 / 480, 10
PROJECTIONS = 6


def newton_model(bodies: Sequence[Body], device: Any, gravity: float = 0.0) -> tuple[Any, Any]:
    """Newton's model of the bodies, about their common centre, and its solver."""
    try:
        import newton
    except ImportError:
        raise InputError("solver: vbd needs Newton: pip install '.[vbd]' in a checkout") from None
    builder, centre = (
        newton.ModelBuilder(gravity=(0, 0, -gravity)),
        np.vstack([b.lattice.nodes for b in bodies]).mean(0),
    )
    for body in bodies:
        lattice, first, (shear, bulk) = body.lattice, builder.particle_count, body.lame_pa
        places, masses = (lattice.nodes - centre).tolist(), (body.masses_kg * ~body.fixed).tolist()
        builder.add_particles(places, [(0.0, 0.0, 0.0)] * len(places), masses)
        fills = lattice.volumes_m3 / lattice.sizes_m.prod()
        for five, fill in zip((first + lattice.tetrahedra()).tolist(), fills.tolist(), strict=True):
            for corners in five:
                builder.add_tetrahedron(*corners, k_mu=fill * shear, k_lambda=fill * (bulk - shear), k_damp=0.0)
    builder.color()
    model = builder.finalize(device=device)
    return model, newton.solvers.SolverVBD(model, iterations=ITERATIONS)


@kernel
def _add_elastic_forces(solids: Solids) -> None:
    for island in range(len(solids.bodies)):
        push_cells(solids, island, f32(1.0))


@kernel
def _project(solids: Solids, contacts: Contacts, chosen: Array, dt: float) -> None:
    push_contacts(solids, contacts, chosen, f32(dt))


class Vbd:
    def __init__(self, bodies: Sequence[Body], solids: Solids, contacts: Contacts, physics: PhysicsSpec) -> None:
        self._solids, self._contacts = solids, contacts
        warp()
        self._model, self._solver = newton_model(bodies, warp_device(physics.device))
        self._states, self._rest = (self._model.state(), self._model.state()), self._model.particle_q.numpy().copy()
        # Newton's elements hold no stress at rest, so its forces stand in for it, fixed in world.
        self._loads = self._forces(0 * solids.moved)

    def _forces(self, moved: Array) -> Array:
        """On each node, from its weight and its cells."""
        scratch = self._solids._replace(momenta=self._solids.loads.copy(), ahead=moved)
        _add_elastic_forces(scratch)
        return scratch.momenta[:, :3]

    def begin(self, seconds: float) -> None:
        solids, contacts, steps = self._solids, self._contacts, math.ceil(seconds / STEP_S - 1e-6)
        solids.bodies["still_s"] = 0
        frames = contacts.frames.reshape(-1, FRAME_ROWS, 4)[: contacts.count[0]]
        is_weld = contacts.shares[: len(frames), FRICTION] < 0
        welds, others = np.flatnonzero(is_weld), np.flatnonzero(~is_weld)
        held, dt = solids.cells[contacts.pairs[welds, 0], contacts.shares[welds, :8].argmax(axis=1)], seconds / steps
        per_mass = solids.per_mass.copy()
        per_mass[held] = 0
        masses = np.divide(1, per_mass, out=np.zeros_like(per_mass), where=per_mass > 0)
        self._model.particle_mass.assign(masses)
        self._model.particle_inv_mass.assign(per_mass)
        for _ in range(steps):
            frames[:, TARGET] += dt * frames[:, VELOCITY]
            solids.moved[held] = np.where(solids.per_mass[held, None] > 0, frames[welds, TARGET], 0)
            before = solids.moved.copy()
            self._descend(per_mass, dt)
            solids.momenta[:] = (solids.moved - before) * (masses / dt)[:, None]
            solids.moved[:], speeds, frames[:, VELOCITY] = before, frames[:, VELOCITY].copy(), 0
            for _ in range(PROJECTIONS):
                _project(solids._replace(per_mass=per_mass), contacts, others, dt)
            solids.moved[:], frames[:, VELOCITY] = before + solids.momenta * (per_mass * dt)[:, None], speeds
        if len(welds):
            frames[welds, IMPULSE, :3] = -seconds * self._forces(solids.moved)[held]

    def _descend(self, per_mass: Array, dt: float) -> None:
        solids, (now, after) = self._solids, self._states
        now.particle_q.assign(self._rest + solids.moved[:, :3])
        now.particle_qd.assign(solids.momenta[:, :3] * per_mass[:, None])
        now.particle_f.assign(self._loads)
        self._solver.step(now, after, None, None, dt)
        solids.moved[:, :3] = np.where(
            per_mass[:, None] > 0, after.particle_q.numpy() - self._rest, solids.moved[:, :3]
        )

    def end(self) -> None:
        pass
