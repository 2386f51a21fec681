"""The stress with which organs that were measured under gravity hold their measured shapes.

A shape does not tell its stress, so this takes the least one that carries every weight to the fixed nodes and
the table, through whatever lies between. A fixed organ that would topple under that stress must have been held by
something that the cell does not show, so it carries only as much of its weight as it safely can.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from keyhole.compiled import Array, kernel
from keyhole.geometry.poses import Floats
from keyhole.tissue.body import MODE_SIGNS, Body
from keyhole.tissue.lattice import CORNERS
from keyhole.tissue.mechanics import FRAME_ROWS, NORMAL
from keyhole.tissue.model import Contacts, Solids

RESTING_M = 0.0005  # a gap that a measurement cannot tell from none
SIDEWAYS = 0.1  # a support's stiffness along its surface, as a share of that across it
STEADY_RAD, LIMP_RAD = 0.4, 2.0  # how far its weight turns it, if laid on any side. A column topples at 1.3
ROUGHLY, CLOSELY = (0.05, 400), (2e-3, 1200)  # a solve's tolerance, and its most iterations
MAX_PULL = 0.5  # of the weight: supports that would have to pull this hard are not holding the organ up


def _rows(values: Floats, nodes: Floats, count: int) -> sparse.csr_array:
    """A matrix with a row for each set of eight values, which stand in the columns `nodes`."""
    return sparse.csr_array(
        (values.ravel(), nodes.ravel(), np.arange(0, values.size + 1, 8)), (values.size // 8, count)
    )


def _strain_modes(body: Body) -> Floats:
    """For each cell, the weights of its corners in the three columns of a gradient in world, then in the modes."""
    shapes = 1 + body.lattice.centroids[:, None, :] * CORNERS
    slopes = CORNERS * np.roll(shapes, 1, axis=2) * np.roll(shapes, 2, axis=2)
    gradients = np.linalg.inv(4 * body.lattice.edges) @ slopes.transpose(0, 2, 1)
    return np.concatenate([gradients, np.broadcast_to(MODE_SIGNS, (len(shapes), 4, 8))], axis=1)


@kernel
def _elastic(cells: Array, modes: Array, stiffness: Array, shift: Array, in_modes: Array) -> Array:
    """The force on each node from a small shift. `in_modes` gets each cell's stress and bends, by its volume."""
    forces = np.zeros_like(shift)
    for c in range(len(cells)):
        nodes, weights, own = cells[c], modes[c], in_modes[c]
        for mode in range(7):
            x = y = z = 0.0
            for corner in range(8):
                n, weight = np.uint32(nodes[corner]), weights[mode, corner] * stiffness[c, mode]
                x, y, z = x + weight * shift[n, 0], y + weight * shift[n, 1], z + weight * shift[n, 2]
            own[mode, 0], own[mode, 1], own[mode, 2] = x, y, z
        for a, b in ((0, 1), (0, 2), (1, 2)):  # a turn is no strain
            own[a, b] = own[b, a] = 0.5 * (own[a, b] + own[b, a])
        for corner in range(8):
            n, x, y, z = np.uint32(nodes[corner]), 0.0, 0.0, 0.0
            for mode in range(7):
                weight = weights[mode, corner]
                x, y, z = x + weight * own[mode, 0], y + weight * own[mode, 1], z + weight * own[mode, 2]
            forces[n, 0], forces[n, 1], forces[n, 2] = forces[n, 0] + x, forces[n, 1] + y, forces[n, 2] + z
    return forces


def _supports(solids: Solids, contacts: Contacts) -> tuple[sparse.csr_array, Floats, Floats]:
    """The contacts that bear weight: the motion across each, their normals, and whether each piece is held up."""
    normals = contacts.frames[NORMAL::FRAME_ROWS, :3][: contacts.count[0]].astype(float)
    bearing = np.flatnonzero(np.abs(normals[:, 2]) > 0.5)
    (own, other), shares, normals = contacts.pairs[bearing].T, contacts.shares[bearing].astype(float), normals[bearing]
    across = _rows(shares[:, :8], solids.cells[own, :8], len(solids.rest))
    across = across - _rows(shares[:, 8:16] * (other >= 0)[:, None], solids.cells[other, :8], len(solids.rest))
    # The last piece is the ground.
    first, second = solids.node_pieces[solids.cells[own, 0]], solids.node_pieces[solids.cells[other, 0]]
    second[other < 0] = -1
    upper, lower = np.where(normals[:, 2] > 0, (first, second), (second, first))
    held = np.append(solids.pieces["anchored"], True)
    for _ in held:
        held[upper[held[lower]]] = True
    firm = np.flatnonzero(held[lower])
    return across[firm], normals[firm], held[:-1]


def prestressed(bodies: Sequence[Body], solids: Solids, contacts: Contacts) -> list[Body]:
    """`contacts` are those within RESTING_M. A body that nothing holds up, or that is `unloaded`, gets no stress."""
    across, normals, held = _supports(solids, contacts)
    free = ((solids.per_mass > 0) & held[solids.node_pieces])[:, None]
    weights = solids.loads[:, :3].astype(float) * free
    if not weights.any():
        return list(bodies)
    modes, corners = np.ascontiguousarray(np.concatenate([_strain_modes(b) for b in bodies])), solids.cells[:, :8]
    volumes = np.concatenate([body.lattice.volumes_m3 for body in bodies])[:, None]
    moduli = np.concatenate([np.full(len(body.stresses_pa), body.spec.modulus) for body in bodies])[:, None]
    stiffness = np.hstack([np.repeat(moduli * volumes, 3, axis=1), np.vstack([b.bending for b in bodies])])
    spring = min(body.spec.modulus * body.lattice.sizes_m.max() for body in bodies)
    back_across, in_modes = across.T.tocsr(), np.zeros((len(modes), 7, 3))

    def in_supports(shift: Floats) -> Floats:
        apart = across @ shift
        return spring * (SIDEWAYS * apart + normals * np.sum(normals * apart, axis=1, keepdims=True))

    def forces(flat: Floats) -> Floats:
        shift = flat.reshape(-1, 3) * free
        return (
            (_elastic(solids.cells, modes, stiffness, shift, in_modes) + back_across @ in_supports(shift)) * free
        ).ravel()

    elastic = np.bincount(corners.ravel(), np.einsum("cm,cmk->ck", stiffness, modes**2).ravel())
    diagonal = np.repeat(elastic + spring * back_across.power(2).sum(axis=1), 3)
    shape = (diagonal.size,) * 2

    def solve(loads: Floats, precision: tuple[float, int]) -> Floats:
        operator, scaling = LinearOperator(shape, forces, dtype=float), sparse.diags_array(1 / diagonal)
        return cg(operator, loads.ravel(), rtol=precision[0], maxiter=precision[1], M=scaling)[0].reshape(-1, 3)

    gradients = [modes[:, :3] @ solve(np.roll(weights, k, axis=1), ROUGHLY)[corners] for k in range(3)]
    turns = np.max([np.linalg.norm(g - g.transpose(0, 2, 1), axis=(1, 2)) / 8**0.5 for g in gradients], axis=0)
    ranges = [(slice(b["first_cell"], b["end_cell"]), slice(b["first_node"], b["end_node"])) for b in solids.bodies]
    carried = weights.copy()
    for body, (cells, nodes) in zip(bodies, ranges, strict=True):
        turn_rad = max(turns[cells].max(), STEADY_RAD)
        carried[nodes] *= (STEADY_RAD / turn_rad if body.fixed.any() else 1.0) * (turn_rad < LIMP_RAD)
        free[nodes] &= turn_rad < LIMP_RAD
    shift = solve(carried, CLOSELY)
    unseen = (forces(shift.ravel()).reshape(-1, 3) - weights) * solids.per_mass[:, None]
    found = in_modes / volumes[..., None]  # as those forces left it
    pulled = abs(back_across) @ np.maximum(np.sum(in_supports(shift) * normals, axis=1), 0)
    result = []
    for body, (cells, nodes) in zip(bodies, ranges, strict=True):
        steady = body.fixed.any() or pulled[nodes].sum() <= MAX_PULL * -weights[nodes, 2].sum()
        stressed = replace(
            body, stresses_pa=found[cells, :3], bends=found[cells, 3:], unseen=unseen[nodes] * body.fixed.any()
        )
        result.append(stressed if steady and body.spec.shape == "loaded" else body)
    return result
