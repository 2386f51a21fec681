"""Where the instruments should go on the appendix, from its surface. Only a simulation knows this."""

import math
from collections.abc import Sequence

import numpy as np

from keyhole.cell import Cell
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats
from keyhole.learning.contract import Array
from keyhole.learning.hands import roll_of

ORGAN = "appendix"
SHARES = np.array([[0.8], [0.4]])  # where to grasp and to cut, along the organ from its fixed end
WIDTH_M = 0.002
MOUTH_M = np.array([[0.0015], [0.005]])  # how far behind each tip the middle of the organ should lie


def root_of(cell: Cell) -> Floats:
    """The middle of the organ's fixed end."""
    if ORGAN not in cell.tissue or not cell.tissue[ORGAN].spec.fixed:
        raise InputError(f"{cell.path}: tissue: this needs a body named {ORGAN}, with one end `fixed`")
    points = cell.tissue[ORGAN].surface.vertices
    low, high = np.array([(box.min, box.max) for box in cell.tissue[ORGAN].spec.fixed]).transpose(1, 0, 2)
    outside_m = np.linalg.norm(points[:, None] - np.clip(points[:, None], low, high), axis=2).min(axis=1)
    return points[outside_m == outside_m.min()].mean(axis=0)


class Guidance:
    """Its marks are the centres of two cross-sections, which follow the organ as it deforms until it is cut."""

    def __init__(self, cell: Cell, skin_at_rest: Floats) -> None:
        centre = skin_at_rest.mean(axis=0)
        axis = np.linalg.svd(skin_at_rest - centre, full_matrices=False)[2][0]
        along = skin_at_rest @ axis * np.sign((centre - root_of(cell)) @ axis)
        beside = (along - along.min() - np.ptp(along) * SHARES) / WIDTH_M
        weights = np.exp(-(np.stack([beside, beside - 1, beside + 1]) ** 2) / 2)
        self._weights = weights / weights.sum(axis=2, keepdims=True)
        self._marks = self._weights @ skin_at_rest
        self._rest_m = self._marks[0, 0, 2]

    def __call__(self, skin: Floats, tips: Sequence[Floats], held: bool) -> Array:
        """The group `guidance`. `tips` are the poses of the grasper's and the cutter's."""
        if len(skin) == self._weights.shape[2]:
            self._marks = self._weights @ skin
        places, further, nearer = self._marks
        offsets = places - [tip[:3, 3] for tip in tips] + MOUTH_M * [tip[:3, 2] for tip in tips]
        skews = [math.remainder(-roll_of(tip, way), math.pi) for tip, way in zip(tips, further - nearer, strict=True)]
        return np.append(np.column_stack([offsets, skews]), [held, places[0, 2] - self._rest_m]).astype(np.float32)
