"""Seeded random cells."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keyhole.cell import Cell
from keyhole.episodes.exact import clearances_m
from keyhole.episodes.score import at_start
from keyhole.errors import InputError
from keyhole.fixtures.anatomy import Structure, load_shape
from keyhole.geometry.poses import Floats, moved, pose
from keyhole.spec.cell_file import AnatomySpec
from keyhole.spec.reading import check

ROBOTS = ("fr3", "fr3", "panda", "panda", "psm_classic", "psm_si")
START_DEPTH_M = 0.045
START_ROOM_M = 0.003
SHIPPED_SHAPES: tuple[dict[str, Any], ...] = (
    {"phantom": "liver"},
    {"phantom": "vessel"},
    {"phantom": "membrane"},
    {"phantom": "liver", "field": {"spacing": 0.0015}},
    {"sphere": {"radius": 0.02}},
    {"capsule": {"radius": 0.004, "length": 0.1}},
    {"box": {"size": [0.06, 0.04, 0.001]}},
)


def random_cell(random: np.random.Generator, shapes: Sequence[dict[str, Any]], solver: str = "daqp") -> Cell:
    """One or two arms, which start clear of one to three structures at random poses under their ports."""
    while True:
        centre = np.array([0.5, 0, 0.15]) + random.uniform(-0.05, 0.05, 3)
        count = 2 if random.random() < 0.2 else 1
        arms = {
            name: _arm(random, centre, side if count == 2 else 0)
            for name, side in zip("ab"[:count], (-1, 1), strict=False)
        }
        anatomy = {f"organ{k}": _structure(random, shapes, centre) for k in range(random.integers(1, 4))}
        if random.random() < 0.1:
            anatomy["organ0"]["moving"] = {
                "breathing": {"amplitude": [0, 0, random.uniform(0.001, 0.004)], "period": 4}
            }
        raw = {"rate": random.choice([250, 500, 500, 1000]).item(), "solver": solver, "arms": arms, "anatomy": anatomy}
        try:
            cell = Cell.from_dict(raw | ({"table": {"height": -0.05}} if random.random() < 0.3 else {}))
        except InputError as error:
            if "unreachable" in str(error):
                continue
            raise
        if (
            all(_starts_clear(cell, structure) for structure in cell.anatomy.values())
            and not at_start(cell)["failures"]
        ):
            return cell


def _starts_clear(cell: Cell, structure: Structure) -> bool:
    room_m = structure.spec.margin + START_ROOM_M + 0.005 * bool(structure.spec.moving)
    return all(clearances_m(arm, arm.start[None], structure.wall(arm))[0] > room_m for arm in cell.arms.values())


def _arm(random: np.random.Generator, centre: Floats, side: int) -> dict[str, Any]:
    """`side` is -1 or 1 for one of two arms that face each other, and 0 for an arm alone."""
    robot, port = str(random.choice(ROBOTS)), centre + np.array([0.07 * side, 0, 0])
    direction = np.array([-0.5 * side, 0, -1]) + random.uniform(-0.15, 0.15, 3)
    arm = {
        "robot": robot,
        "backend": "mujoco" if random.random() < 0.25 else "ideal",
        "port": {"xyz": port.tolist()},
        "start": {"tip": (port + START_DEPTH_M * direction / np.linalg.norm(direction)).tolist()},
        "limits": {"tip_speed": random.choice([0.05, 0.1, 0.1, 0.2]).item()},
    }
    if robot.startswith("psm"):
        return arm | {"base": {"rpy": [0, 0, math.pi / 2 * side]}}
    base = {"xyz": [1.12, 0, 0], "rpy": [0, 0, math.pi]} if side == 1 else {"xyz": [0.12 * side, 0, 0]}
    return arm | {"base": base, "tool": str(random.choice(["probe", "probe", "grasper"]))}


def _structure(random: np.random.Generator, shapes: Sequence[dict[str, Any]], centre: Floats) -> dict[str, Any]:
    """A shape at any rotation, with a vertex from its upper part where tips will go."""
    entry = shapes[int(random.integers(len(shapes)))] | {
        "margin": random.choice([0.0, 0.002, 0.004, 0.004, 0.008]).item()
    }
    rpy = random.uniform(-math.pi, math.pi, 3).tolist()
    vertices = moved(pose(rpy=rpy), load_shape(check(AnatomySpec, entry, Path("shape"))).surface.vertices)
    upper = vertices[vertices[:, 2] >= np.quantile(vertices[:, 2], 0.7)]
    where = centre + random.uniform([-0.03, -0.03, -0.12], [0.03, 0.03, -0.06])
    return entry | {"pose": {"xyz": (where - upper[random.integers(len(upper))]).tolist(), "rpy": rpy}}
