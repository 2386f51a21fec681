"""Experiments on soft tissue, against references and against simpler grasps."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import trimesh

from keyhole import folders
from keyhole.cell import Cell
from keyhole.episodes import exact
from keyhole.fixtures.rules import Wall
from keyhole.geometry.poses import Floats
from keyhole.geometry.shapes import Mesh, box
from keyhole.loop.world import World
from keyhole.spec.reading import read_yaml
from keyhole.tissue.tissue import Tissue

BEAM_M = (0.0384, 0.0096, 0.0096)
SAGS_M = {12_000: 0.0235, 192_000: 0.00193}  # by quadratic hexahedra, refined until they converged
LIFT_M, HELD_SHARE, HELD_SLIP_M = 0.015, 0.8, 0.003
X_M, GRIP_Z_M, ROLLS, OPEN, SHUT = 0.46, 0.003, (1.09, -1.2), 0.9, 0.1


def cell_of(mesh: Mesh, folder: Path, body: dict[str, Any], **sections: Any) -> Cell:
    trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(folder / "body.ply")
    return Cell.from_dict({"tissue": {"body": {"file": "body.ply", **body}}, **sections}, folder)


def sag_m(beam: Mesh, cell_m: float, modulus: float, shape: str = "unloaded", **physics: Any) -> float:
    """Of the end of a beam that lies along x, and is clamped at its start."""
    start_m, end_m = beam.bounds[:, 0]
    body = {"modulus": modulus, "cell_size": cell_m, "shape": shape, "damping": min(0.4 * modulus**0.5, 200)}
    body["fixed"] = [{"min": [-1, -1, -1], "max": [start_m, 1, 1]}]
    with tempfile.TemporaryDirectory() as folder:
        tissue = Tissue(cell_of(beam, Path(folder), body, physics=physics))
    while tissue.t_s < 1.2 and tissue.solids.bodies["still_s"][0] < 0.02:
        tissue.step()
    rest = tissue.bodies[0].skin.vertices
    return float((rest - tissue.surface("body").vertices)[rest[:, 0] > end_m - 1e-6, 2].mean())


def appendix_world(arms: int = 1, appendix: dict[str, Any] | None = None, **physics: Any) -> World:
    """The example's appendix alone, under ideal arms that have turned and opened their jaws."""
    raw: dict[str, Any] = read_yaml(folders.shipped("config/tissue.yaml")) | {"physics": physics, "script": None}
    raw["arms"] = {name: arm | {"backend": "ideal"} for name, arm in list(raw["arms"].items())[:arms]}
    raw["tissue"] = {"appendix": raw["tissue"]["appendix"] | (appendix or {})}
    return World(Cell.from_dict(raw))


def move(world: World, seconds: float, tips: Sequence[Any], jaws: Sequence[float]) -> Iterator[None]:
    """In straight lines from where the arms are. It yields after each step."""
    steps, arms = round(seconds * world.cell.rate), world.plant.arms
    start = np.column_stack([world.cell.tips(world.q), [arm.position[-1] for arm in arms]])
    for target in np.linspace(start, np.column_stack([tips, jaws]), steps + 1)[1:]:
        world.step(np.ascontiguousarray(target[:, :3]), jaws=target[:, 3], rolls=ROLLS[: len(arms)])
        yield


def go(world: World, seconds: float, tips: Sequence[Any], jaws: Sequence[float]) -> None:
    for _ in move(world, seconds, tips, jaws):
        pass


def grip(world: World, tips: Sequence[Any], jaws: Sequence[float]) -> None:
    """Ask for these openings at once, and wait until the jaws have them."""
    for _ in range(round(0.8 * world.cell.rate)):
        world.step(np.array(tips), jaws=jaws, rolls=ROLLS[: len(tips)])


def straddle(world: World, x_m: float, y_m: float) -> Floats:
    """Bring the first arm's open jaws down around the appendix. Returns its tip."""
    others, count = list(world.cell.tips(world.q)[1:]), len(world.cell.arms)
    for seconds, z_m in ((0.7, 0.014), (0.3, GRIP_Z_M), (0.1, GRIP_Z_M)):
        go(world, seconds, [(x_m, y_m, z_m), *others], [OPEN] + [0.0] * (count - 1))
    return np.array([x_m, y_m, GRIP_Z_M])


class Lift(NamedTuple):
    rise_m: float
    slip_m: float
    least_volume: float
    events: list[str]

    def held(self, height_m: float = LIFT_M) -> bool:
        return self.rise_m >= HELD_SHARE * height_m and self.slip_m < HELD_SLIP_M


def lift(world: World, y_m: float = 0.019, aside_m: float = 0.0, height_m: float = LIFT_M) -> Lift:
    """Grasp and lift, and follow the skin that was between the jaws."""
    tissue, tip = world.tissue, straddle(world, X_M + aside_m, y_m)
    assert tissue is not None
    grip(world, [tip], [SHUT])
    before = tissue.surface("appendix").vertices
    marked, least = np.argsort(np.linalg.norm((before - tip)[:, :2] * (0.3, 1), axis=1))[:20], 1.0
    for seconds in (height_m / 0.03, 0.2):
        for _ in move(world, seconds, [tip + np.array([0, 0, height_m])], [SHUT]):
            least = min(least, float(tissue.solids.bodies["least_volume"][0]))
    moved = (tissue.surface("appendix").vertices - before)[marked].mean(axis=0)
    slip_m = float(np.linalg.norm(moved - (world.cell.tips(world.q)[0] - tip)))
    return Lift(float(moved[2]), slip_m, least, [event.kind for event in tissue.events])


def regrasp_jump_m(drag_m: float, appendix: dict[str, Any] | None = None, **physics: Any) -> float:
    """Grasp, drag, let go and close again: how far the held nodes move, on average, in the step after that grasp."""
    world = appendix_world(appendix={"friction": 1.5, "damping": 60} | (appendix or {}), **physics)  # it stays put
    tissue, tip = world.tissue, straddle(world, X_M, 0.019)
    assert tissue is not None
    aside = tip + np.array([drag_m, 0, 0])
    grip(world, [tip], [SHUT])
    go(world, 0.4, [aside], [SHUT])
    grip(world, [aside], [OPEN])
    closing = move(world, 2.0, [aside], [SHUT])
    if not any(tissue.holding(0) for _ in closing):
        return math.nan
    holds, solids = tissue.instruments[0].holds, tissue.solids
    nodes = solids.cells[holds["cell"], holds["corner"]]
    before = solids.moved[nodes]
    next(closing)
    return float(np.linalg.norm(solids.moved[nodes] - before, axis=1).mean())


def dragged_clearance_m(margin_m: float = 0.003, speed_m_per_s: float = 0.02) -> tuple[float, float]:
    """One arm drags the protected appendix at the other, which is told to stay.

    Returns the least clearance, by the scorer's own geometry, and how far the second arm gave way.
    """
    world = appendix_world(2, {"margin": margin_m, "protect_from": ["right"]})
    tissue, post, right = world.tissue, (X_M + 0.011, 0.0, 0.005), world.cell.arms["right"]
    assert tissue is not None
    tip = straddle(world, X_M, 0.019)
    grip(world, [tip, np.add(post, (0, 0, 0.01))], [SHUT, 0])
    go(world, 0.4, [tip + np.array([0, 0, 0.003]), post], [SHUT, 0])
    gaps = []
    for k, _ in enumerate(move(world, 0.02 / speed_m_per_s, [tip + np.array([0.02, 0, 0.003]), post], [SHUT, 0])):
        if k % 5 == 0:
            wall = Wall(1, tissue.surface("appendix"))
            gaps.append(exact.clearances_m(right, world.plant.arms[1].position[None], wall)[0])
    return float(min(gaps)), float(np.linalg.norm(world.cell.tips(world.q)[1] - post))


def figures(say: Callable[[str], None], **physics: Any) -> dict[str, float]:
    """Every experiment. Lengths are in metres."""
    found: dict[str, float] = {}

    def note(name: str, value: float) -> None:
        found[name] = value
        say(name)

    for modulus, reference_m in SAGS_M.items():
        name = f"sag at {modulus // 1000} kPa, against {reference_m * 1e3:g} mm"
        note(name, sag_m(box(BEAM_M), BEAM_M[2] / 6, modulus, **physics))
    for grasp in ("live", "rest", "friction"):
        grips = product(np.linspace(0.003, 0.023, 5).tolist(), (-0.001, 0.0, 0.001))
        lifts = [lift(appendix_world(grasp=grasp, **physics), *grip) for grip in grips]
        note(f"{grasp} grasp: lifts held, of 15", sum(each.held() for each in lifts))
        note(f"{grasp} grasp: median slip", float(np.median([each.slip_m for each in lifts])))
    for grasp, drag_m in product(("live", "rest"), (0.005, 0.01)):
        jump_m = regrasp_jump_m(drag_m, grasp=grasp, **physics)
        note(f"{grasp} grasp: jump on closing again, {drag_m * 1e3:g} mm away", jump_m)
    for modulus in (6000, 12_000, 48_000, 192_000):
        high = lift(appendix_world(appendix={"modulus": modulus}, **physics), height_m=0.03)
        note(f"30 mm lift at {modulus // 1000} kPa: rise", high.rise_m)
        note(f"30 mm lift at {modulus // 1000} kPa: least cell volume, of 1", high.least_volume)
    note("least clearance from a dragged organ, at a 3 mm margin", dragged_clearance_m()[0])
    return found
