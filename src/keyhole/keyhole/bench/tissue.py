"""Soft tissue, per simulated second: the same blocks under both solvers, then the whole example cell."""

import importlib.util
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import trimesh

from keyhole import folders
from keyhole.bench import Options
from keyhole.cell import Cell
from keyhole.geometry.shapes import box
from keyhole.loop import offline
from keyhole.loop.world import World
from keyhole.portable import warp, warp_device
from keyhole.spec.script import Script
from keyhole.tissue.tissue import Tissue, make_bodies, step_all

CELL_M, FRAME_S = 0.0016, 1 / 60
# Cells along each side. Newton gets five tetrahedra for each.
BLOCKS = {"cpu": [(24, 5, 5), (40, 10, 10), (40, 20, 20)], "cuda": [(48, 25, 25)]}
BATCH, BATCHED_BLOCK = 32, (40, 10, 10)


def _block(folder: Path, counts: tuple[int, ...], device: str) -> Cell:
    """Clamped at one end, undamped, and let go, so that it never comes to rest."""
    mesh = box([CELL_M * count for count in counts])
    trimesh.Trimesh(mesh.vertices - mesh.bounds[0], mesh.faces).export(folder / "block.stl")
    block = {"file": "block.stl", "cell_size": CELL_M, "shape": "unloaded", "damping": 0}
    block["fixed"] = [{"min": [-1, -1, -1], "max": [0, 1, 1]}]
    return Cell.from_dict({"rate": 1 / FRAME_S, "physics": {"device": device}, "tissue": {"block": block}}, folder)


def _newton(cell: Cell, copies: int = 1) -> Callable[[], None]:
    """A frame of Newton alone, at 8 substeps of 10 iterations: one CUDA graph on a GPU."""
    from keyhole.tissue.vbd import STEP_S, newton_model

    wp, device = warp(), warp_device(cell.spec.physics.device)
    model, solver = newton_model(make_bodies(cell) * copies, device, cell.spec.physics.gravity)
    states = [model.state(), model.state()]

    def frame() -> None:
        for k in range(round(FRAME_S / STEP_S)):
            solver.step(states[k % 2], states[1 - k % 2], None, None, STEP_S)

    if not device.is_cuda:
        return frame
    frame()
    with wp.ScopedCapture(device) as capture:
        frame()

    def replay() -> None:
        wp.capture_launch(capture.graph)
        wp.synchronize_device(device)

    return replay


def _blocks_row(cell: Cell, frames: int, copies: int = 1) -> dict[str, Any]:
    tissues = [Tissue(cell) for _ in range(copies)]
    runs: dict[str, Callable[[], None]] = {"": lambda: step_all(tissues, [()] * copies)}
    if importlib.util.find_spec("newton"):
        runs["newton"] = _newton(cell, copies)
    times_s: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(frames + 1):  # in turns, so that both meet the same machine
        for name, run in runs.items():
            began_s = time.perf_counter()
            run()
            times_s[name].append((time.perf_counter() - began_s) / FRAME_S)
    medians = {name: median(each[1:]) for name, each in times_s.items()}
    case = f"{5 * len(tissues[0].solids.cells):,} tets" + f" × {copies} cells" * (copies > 1)
    skipped = {} if "newton" in runs else {"newton": "it is not installed"}
    return {"case": case, "seconds": medians.pop(""), "peers": medians, "skipped": skipped}


def _cell_row(case: str, camera: bool = False, awake: bool = False) -> dict[str, Any]:
    cell = Cell.load(folders.shipped("config/tissue.yaml"))
    assert cell.spec.script is not None
    world, script = World(cell), Script.load(cell.spec.script, list(cell.arms))
    steps = round(script.duration_s * cell.rate)
    operator, shots, tissue = offline.scripted(cell, script, steps), 0, world.tissue
    assert tissue is not None
    world.render("camera")
    began_s = time.perf_counter()
    for k in range(steps):
        tissue.solids.bodies["still_s"] *= not awake
        world.sense()
        world.act(operator(k, world.guard, world.q)[0])
        if camera and shots < world.t_s * cell.spec.cameras["camera"].rate:
            world.render("camera")
            shots += 1
    seconds, peak_bytes = (time.perf_counter() - began_s) / world.t_s, resource.getrusage(0).ru_maxrss * 1024
    return {"case": case, "seconds": seconds, "peak_bytes": peak_bytes, "peers": {}}


def rows(options: Options) -> list[dict[str, Any]]:
    cells = []
    if options.device == "cpu":  # first, so that its memory is not the peer's
        _cell_row("")
        cells = [
            _cell_row("four organs, two arms, grasp and cut"),
            _cell_row("the same, with no organ let sleep", awake=True),
            _cell_row("the same, with the camera at 30 Hz", camera=True),
        ]
    with tempfile.TemporaryDirectory() as name:
        frames = 60 if options.device == "cuda" else 12
        found = [_blocks_row(_block(Path(name), counts, options.device), frames) for counts in BLOCKS[options.device]]
        if options.device == "cuda":
            found.append(_blocks_row(_block(Path(name), BATCHED_BLOCK, options.device), frames, BATCH))
    return found + cells
