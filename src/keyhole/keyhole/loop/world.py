"""Everything that is simulated in a cell, and the same with its guard, in one process."""

import math
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from keyhole.arms.simulated import IdealArm, simulate
from keyhole.cell import Cell
from keyhole.geometry.poses import Floats
from keyhole.geometry.shapes import Mesh
from keyhole.geometry.tree import Tree
from keyhole.guard import Guard, Step
from keyhole.loop.tissue_log import Reading
from keyhole.loop.viewing import camera_view

if TYPE_CHECKING:
    from keyhole.geometry.raster import View
    from keyhole.tissue.body import Body
    from keyhole.tissue.tissue import Tissue

MAX_RISE_N_PER_S = 500.0  # faster than any tissue's, so that only a numerical failure is kept from an arm
READING_S = 0.01  # how often the tissue is measured, and the guard gets each protected surface


class Plant:
    """The simulated arms and the tissue, which load each other. A real arm's `position` is for the caller to set."""

    def __init__(self, cell: Cell, bodies: "Sequence[Body] | None" = None) -> None:
        self.cell, self.reading_steps = cell, max(1, int(READING_S * cell.rate))
        self.arms = [(simulate if arm.spec.simulated else IdealArm)(arm, cell.period_s) for arm in cell.arms.values()]
        self.tissue: Tissue | None = (
            import_module("keyhole.tissue.tissue").Tissue(cell, bodies) if cell.tissue else None
        )
        self.protected = [name for name in cell.tissue if cell.rules[name]]
        self._trees: dict[str, tuple[Tree, Any, Any, Floats]] = {}
        self._told, self._loads_n = 0, [0.0] * len(self.arms)

    def step_tissue(self) -> None:
        """After the arms have stepped."""
        if self.tissue is not None:
            self.tissue.step([arm.position for arm in self.arms])
            for a, arm in enumerate(self.arms):
                force_n, torque_n_m = self.tissue.wrench(a)
                size_n = math.hypot(*force_n)
                self._loads_n[a] = min(size_n, self._loads_n[a] + MAX_RISE_N_PER_S * self.cell.period_s)
                share = self._loads_n[a] / size_n if size_n else 0.0
                arm.load(share * force_n, share * torque_n_m)

    def surfaces(self) -> dict[str, Mesh]:
        return {name: self.tissue.surface(name) for name in self.tissue.names} if self.tissue else {}

    def reading(self) -> Reading:
        """Each event is in one reading only."""
        assert self.tissue is not None
        tissue, arms = self.tissue, range(len(self.arms))
        clearances = np.full((len(arms), len(tissue.names)), math.nan)
        for name in self.protected:
            tree = self._tree(name, tissue.surface(name))
            for wall in self.cell.rules[name]:
                gaps = [tree.nearest(*ends)[0] - radius_m for ends, radius_m in tissue.instruments[wall.arm].capsules]
                clearances[wall.arm, tissue.names.index(name)] = min(gaps)
        events, self._told = tissue.events[self._told :], len(tissue.events)
        return Reading(
            tissue.t_s,
            [x for a in arms for x in tissue.wrench(a)[0].tolist()],
            clearances.ravel().tolist(),
            [tissue.holding(a) or "" for a in arms],
            np.bincount(tissue.solids.pieces["body"]).tolist(),
            tissue.solids.bodies["least_volume"].tolist(),
            events,
        )

    def _tree(self, name: str, surface: Mesh) -> Tree:
        if name not in self._trees or self._trees[name][1] is not surface.faces:
            tree = Tree(surface.vertices, surface.faces)
            self._trees[name] = tree, surface.faces, surface.faces[tree.order], np.zeros((len(surface.faces), 3))
        tree, _, ordered, velocities = self._trees[name]
        tree.refit(surface.vertices, ordered, velocities, 0.0, 0.0)
        return tree


class World:
    """`bodies`, from `keyhole.tissue.tissue.make_bodies`, spares meshing the same organs again."""

    def __init__(self, cell: Cell, bodies: "Sequence[Body] | None" = None) -> None:
        self.cell, self.plant, self.q, self.steps = cell, Plant(cell, bodies), cell.start, 0
        self.tissue, self.guard = self.plant.tissue, Guard(cell)
        self.breathing = {name: s for name, s in cell.anatomy.items() if s.spec.moving and s.spec.moving.breathing}
        self._parts = list(zip(self.plant.arms, cell.arms.values(), cell.joint_slices, strict=True))

    @property
    def t_s(self) -> float:
        return self.steps * self.cell.period_s

    def step(self, tips: Any, **options: Any) -> Step:
        """One control period towards these targets, through the guard. The arguments are `Guard.step`'s."""
        self.sense()
        step = self.guard.step(self.q, tips, **options)
        self.act(step)
        return step

    def sense(self) -> None:
        """Tell the guard where the organs are."""
        for name, structure in self.breathing.items():
            pose, velocity = structure.breathing_at(self.t_s)
            self.guard.move(name, pose, velocity=velocity, spin=np.zeros(3))
        if self.tissue is not None and self.steps % self.plant.reading_steps == 0:
            for name in self.plant.protected:
                surface = self.tissue.surface(name)
                self.guard.deform(name, surface.vertices, surface.faces)

    def act(self, step: Step) -> None:
        for plant, arm, part in self._parts:
            jaw = step.jaws[arm.index : arm.index + 1] if arm.robot.has_jaw else None
            plant.step(step.q[part] if jaw is None else np.concatenate((step.q[part], jaw)))
            self.q[part] = plant.position[: part.stop - part.start]
        self.plant.step_tissue()
        self.steps += 1

    def render(self, camera: str) -> "View":
        """What one of the cell's cameras sees."""
        poses = {name: structure.breathing_at(self.t_s)[0] for name, structure in self.breathing.items()}
        return camera_view(self.cell, camera, [arm.position for arm in self.plant.arms], self.plant.surfaces(), poses)
