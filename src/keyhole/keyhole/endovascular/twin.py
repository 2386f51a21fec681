"""A patient, as the catheter and the C-arm need one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from keyhole.endovascular.centreline import Centreline, Route
from keyhole.endovascular.lumen import BAND_M, SPACING_M, Lumen
from keyhole.endovascular.projector import Projector, projector_on
from keyhole.endovascular.volume import Volume
from keyhole.errors import InputError, unknown
from keyhole.geometry.poses import Floats

TABLE_HEIGHT_M = 0.85
IODINE_PER_MM = 0.012  # what contrast adds to the blood's attenuation


def lying_on_the_table(centre_in_patient: Floats) -> Floats:
    """The patient's frame in world: +X is the head, +Y the right and +Z the front."""
    matrix = np.eye(4)
    matrix[:3, :3] = [[0, 0, 1], [-1, 0, 0], [0, -1, 0]]
    matrix[:3, 3] = (0, 0, TABLE_HEIGHT_M) - matrix[:3, :3] @ centre_in_patient
    return matrix


@dataclass(frozen=True, eq=False)
class Twin:
    """Positions are in the patient's frame: LPS, in metres. The volumes are made when first needed."""

    name: str
    centreline: Centreline
    access: str  # the end at which a catheter enters, by default
    goals: tuple[str, ...]  # the ends that an episode may draw; the main route's comes first
    centre: Floats  # of the attenuation volume
    world_from_patient: Floats
    body_m: tuple[float, float]  # the trunk's width and depth, for the dose
    make_lumen: Callable[[], Lumen]
    make_attenuation: Callable[[], Volume]  # [1/mm]
    _projectors: dict[tuple[str, bool], Projector] = field(default_factory=dict)

    @cached_property
    def lumen(self) -> Lumen:
        return self.make_lumen()

    def route(self, goal: str | None = None, access: str | None = None) -> Route:
        access = access or self.access
        goal = goal or next((name for name in (*self.goals, self.access) if name != access), None)
        if goal is None:
            raise InputError(f"{self.name}: its vessels are too short or too thin to hold a route")
        for name in (access, goal):
            if name not in self.centreline.ends:
                raise InputError(f"{self.name}: {unknown('branch', name, self.centreline.ends)}")
        route = self.centreline.route(access, goal)
        if route is None:
            raise InputError(f"{self.name}: there is no route from {access} to {goal}")
        return route

    def projector(self, device: str = "cpu", contrast: bool = False) -> Projector:
        """Of the anatomy, or of the contrast that fills the lumen."""
        if (device, contrast) not in self._projectors:
            volume = self.contrast() if contrast else self.make_attenuation()
            self._projectors[device, contrast] = projector_on(device, volume)
        return self._projectors[device, contrast]

    def contrast(self) -> Volume:
        """What iodine in the lumen adds to the attenuation [1/mm]."""
        filled = self.lumen.grid - np.float32(BAND_M - SPACING_M / 2)
        np.clip(filled, 0, SPACING_M, out=filled)
        filled *= IODINE_PER_MM / SPACING_M
        return Volume(filled, self.lumen.origin, np.full(3, SPACING_M))
