"""The scene that every controller is timed on: an FR3 through a port, pressed onto an organ and dragged."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from keyhole.cell import Cell
from keyhole.geometry.poses import Floats
from keyhole.geometry.shapes import Capsule, Mesh
from keyhole.robots.arm import Arm

PORT = np.array([0.5, 0.0, 0.15])
ORGAN_TOP_M = 0.055
MARGIN_M = 0.004
WARM_UP_STEPS, TIMED_STEPS = 1000, 5000
GAIN_PER_S = 20.0  # the peers' gain, for tracking and for their barriers


def arm_entry(**more: Any) -> dict[str, Any]:
    port, start = {"xyz": PORT.tolist()}, {"tip": [0.5, 0.0, 0.08]}
    return {"robot": "fr3", "backend": "ideal", "port": port, "start": start} | more


def targets(period_s: float) -> Floats:
    """Down to 25 mm under the organ's top during the warm-up, then round and round at about 25 mm/s."""
    t_s = period_s * np.arange(WARM_UP_STEPS + TIMED_STEPS)
    eased = np.sin(0.5 * np.pi * np.minimum(1, t_s / (0.8 * WARM_UP_STEPS * period_s))) ** 2
    circle = 0.02 * eased[:, None] * np.column_stack([np.sin(1.25 * t_s), np.cos(1.25 * t_s)])
    return np.column_stack([PORT[:2] + circle, 0.08 - eased * (0.08 - ORGAN_TOP_M + 0.025)])


@dataclass(frozen=True)
class Scene:
    """A cell with one arm and one structure, `organ`."""

    cell: Cell

    @property
    def arm(self) -> Arm:
        return next(iter(self.cell.arms.values()))

    @property
    def sphere(self) -> tuple[Floats, float] | None:
        organ = self.cell.anatomy["organ"]
        return (organ.pose[:3, 3], organ.shape.radius) if isinstance(organ.shape, Capsule) else None

    @property
    def mesh(self) -> Mesh:
        organ = self.cell.anatomy["organ"]
        return organ.shape.surface.placed(organ.pose)


class Controller(Protocol):
    def step(self, target: Floats) -> object:
        """The timed operation: from a tip target to the next joint positions."""

    @property
    def q(self) -> Floats: ...
