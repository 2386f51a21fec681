"""A soft body as it was made: its lattice, its skin, and the stress that it holds at rest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from keyhole.errors import InputError
from keyhole.fixtures.soft_organ import SoftOrgan
from keyhole.geometry.poses import Floats
from keyhole.geometry.refining import Indices, refined
from keyhole.geometry.shapes import Mesh
from keyhole.spec.tissue import TissueSpec
from keyhole.tissue import mechanics as m
from keyhole.tissue.lattice import CORNERS, Lattice
from keyhole.tissue.meshing import mesh_body

# Each hourglass mode's axes, and its sign at each corner.
MODES = ([0, 1], [0, 2], [1, 2], [0, 1, 2])
WARP_STIFFENING = 10.0
MODE_SIGNS = np.array([CORNERS[:, axes].prod(axis=1) for axes in MODES])


@dataclass(frozen=True, eq=False)
class Body:
    spec: TissueSpec
    lattice: Lattice
    skin: Mesh  # at rest, in world
    homes: Indices  # the cell that carries each vertex of the skin
    stresses_pa: Floats  # (cells, 3, 3), in world
    bends: Floats  # (cells, 4, 3): the force in each hourglass mode, by volume [N/m³]
    unseen: Floats  # (nodes, 3): the force of supports that the cell does not show, by mass [m/s²]

    @classmethod
    def of(cls, organ: SoftOrgan) -> "Body":
        """Free of stress."""
        lattice, skin = mesh_body(organ.surface, organ.axes, organ.spec.cell_size)
        skin, count = refined(skin, 1.5 * float(lattice.sizes_m.max())), len(lattice.cells)  # to follow each cell
        homes = lattice.homes(skin.vertices, np.arange(count))
        body = cls(
            organ.spec, lattice, skin, homes, np.zeros((count, 3, 3)), np.zeros((count, 4, 3)), 0 * lattice.nodes
        )
        if organ.spec.fixed and not body.fixed.any():
            low, high = skin.bounds.round(4).tolist()
            raise InputError(f"fixed: no box holds any of it; in world it lies between {low} and {high}")
        return body

    @property
    def volume_m3(self) -> float:
        return self.lattice.volume_m3

    @cached_property
    def fixed(self) -> NDArray[np.bool_]:
        """The nodes in a `fixed` box, give or take half a cell, so that the nearest layer of them is held."""
        nodes, slack = self.lattice.nodes[:, None], 0.499 * np.abs(self.lattice.edges).max(axis=0)
        low, high = np.reshape([(box.min, box.max) for box in self.spec.fixed], (-1, 2, 3)).transpose(1, 0, 2)
        return ((nodes >= low - slack) & (nodes <= high + slack)).all(axis=2).any(axis=1)

    @cached_property
    def masses_kg(self) -> Floats:
        each = np.repeat(self.spec.density * self.lattice.volumes_m3 / 8, 8)
        return np.bincount(self.lattice.cells.ravel(), each)

    @property
    def lame_pa(self) -> tuple[float, float]:
        """μ, and the λ that gives the neo-Hookean solid this modulus and ratio at small strain."""
        shear = self.spec.modulus / (2 * (1 + self.spec.poisson))
        return shear, shear / (1 - 2 * self.spec.poisson)

    @cached_property
    def bending(self) -> Floats:
        """Each hourglass mode's stiffness, shape (cells, 4). With it, one cell across bends as a beam does."""
        lattice = self.lattice
        layered = np.ptp(lattice.nodes @ np.linalg.inv(lattice.edges), axis=0) > 1.5
        shares = [
            lattice.spreads[:, axes].min(axis=1) / lattice.sizes_m[axes].max() ** 2 / 3 ** (len(axes) - 1)
            # In a stack of cells bending also curves the section, which costs ν² more.
            / (1 + self.spec.poisson**2 * layered[axes].all())
            for axes in MODES
        ]  # fmt: skip
        return self.spec.modulus / 16 * lattice.volumes_m3[:, None] * np.column_stack(shares)

    def unseen_share(self, gravity: float) -> float:
        """How much of its weight rests on supports that the cell does not show."""
        return float(np.average(self.unseen[:, 2], weights=self.masses_kg * ~self.fixed + 1e-30) / max(gravity, 1e-9))

    def materials(self) -> Floats:
        """The rows that `mechanics` reads."""
        lattice, (shear, bulk) = self.lattice, self.lame_pa
        volumes, rows = lattice.volumes_m3, np.zeros((len(lattice.cells), m.MATERIAL_WIDTH))
        pressure = _pressure_at_rest(self.stresses_pa, shear)
        per_edge = np.linalg.inv(4 * lattice.edges)
        stretch = per_edge.T @ (self.stresses_pa + pressure[:, None, None] * np.eye(3)) @ per_edge
        rows[:, m.X : m.Z + 1] = lattice.centroids
        rows[:, m.XX : m.YZ + 1] = volumes[:, None] * stretch[:, [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
        # A centroid near a corner would make a cell ring faster than a full one, and shorten every step.
        off_centre = 1 + lattice.centroids**2
        rows[:, m.BULK] = volumes * (shear + (bulk - shear) / (off_centre * np.roll(off_centre, 1, 1)).mean(axis=1))
        rows[:, m.PRESSURE], rows[:, m.PER_VOLUME] = volumes * pressure, np.linalg.det(per_edge)
        rows[:, m.BEND_XY : m.BEND_XYZ + 1], rows[:, m.PER_MASS] = self.bending, 1 / (self.spec.density * volumes)
        rows[:, m.PER_AREA] = 1 / (4 * lattice.sizes_m.max()) ** 2
        rows[:, m.WARP] = WARP_STIFFENING * self.spec.modulus * volumes * rows[:, m.PER_AREA]
        return rows

    def loads_n(self, gravity: float) -> Floats:
        """Each node's weight, less what its hourglass modes hold, and unseen supports unless it is cut off."""
        anchored = np.isin(self.lattice.pieces, self.lattice.pieces[self.fixed])
        loads = self.unseen * (anchored * self.masses_kg)[:, None]
        np.add.at(loads, self.lattice.cells, -MODE_SIGNS.T @ self.bends * self.lattice.volumes_m3[:, None, None])
        loads[:, 2] -= gravity * self.masses_kg
        return loads


def _pressure_at_rest(stresses_pa: Floats, shear_pa: float) -> Floats:
    """The p at which `stress + p` is μ times a stretch that keeps volume: the state that has this stress."""
    principal = np.linalg.eigvalsh(stresses_pa) / shear_pa
    p = 1 - principal[:, :1]  # from above, Newton's method falls straight to the root
    for _ in range(60):
        excess = 1 - 1 / np.prod(principal + p, axis=1, keepdims=True)
        p = p - excess / np.sum(1 / (principal + p), axis=1, keepdims=True)
        if np.abs(excess).max() < 1e-9:
            break
    return shear_pa * p[:, 0]
