"""The cells of the task `appendix`."""

import copy
import math
from pathlib import Path

import numpy as np

from keyhole import folders
from keyhole.cell import Cell
from keyhole.errors import InputError
from keyhole.geometry.poses import pose
from keyhole.learning.guidance import ORGAN, root_of
from keyhole.learning.hands import Hands
from keyhole.loop.offline import require_simulated

COARSER = 1.5  # the shipped cell's other organs, which the task only brushes
TURN_RAD, SHIFT_M, START_M, STIFFER = 0.12, 0.002, 0.006, 1.6


def base_cell(path: Path | None, pixels: int) -> Cell:
    """Its first camera sees the square in the middle of its image, at this size."""
    cell = Cell.load(path or folders.shipped("config/tissue.yaml"))
    require_simulated(cell)
    Hands(cell), root_of(cell)
    raw = cell.as_dict()
    for name in () if path else raw["tissue"].keys() - {ORGAN}:
        raw["tissue"][name]["cell_size"] *= COARSER
    if pixels:
        if not cell.spec.cameras:
            raise InputError(f"{cell.path}: cameras: images need a camera")
        name, lens = next(iter(cell.spec.cameras.items()))
        scale, middle = pixels / min(lens.width, lens.height), (pixels - 1) / 2
        raw["cameras"][name] |= {"width": pixels, "height": pixels, "fx": lens.fx * scale, "fy": lens.fy * scale}
        raw["cameras"][name]["cx"] = middle + scale * (lens.cx - (lens.width - 1) / 2)
        raw["cameras"][name]["cy"] = middle + scale * (lens.cy - (lens.height - 1) / 2)
    return Cell.from_dict(raw)


def varied(cell: Cell, anatomy_seed: int, random: np.random.Generator) -> Cell:
    """The anatomy's seed turns the organ about its root, shifts it and sets its modulus. `random` moves the tips."""
    raw, own = copy.deepcopy(cell.as_dict()), np.random.default_rng(anatomy_seed)
    turn, shift = own.uniform(-TURN_RAD, TURN_RAD), np.append(own.uniform(-SHIFT_M, SHIFT_M, 2), 0)
    spec, root = cell.tissue[ORGAN].spec, root_of(cell)
    roll, pitch, yaw = spec.pose.rpy
    xyz = root + shift + pose(rpy=(0, 0, turn))[:3, :3] @ (spec.pose.xyz - root)
    raw["tissue"][ORGAN] |= {
        "pose": {"xyz": xyz.tolist(), "rpy": [roll, pitch, math.remainder(yaw + turn, math.tau)]},
        "fixed": [{"min": (box.min + shift).tolist(), "max": (box.max + shift).tolist()} for box in spec.fixed],
        "modulus": spec.modulus * STIFFER ** own.uniform(-1, 1),
    }
    for name, tip in zip(cell.arms, cell.tips(cell.start), strict=True):
        raw["arms"][name]["start"] = {"tip": (tip + random.uniform([-START_M, -START_M, 0], START_M)).tolist()}
    return Cell.from_dict(raw)
