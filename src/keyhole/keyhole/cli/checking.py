"""`keyhole check`."""

import math
from argparse import Namespace
from importlib import import_module
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csgraph

from keyhole.cell import Cell
from keyhole.cli.output import Result
from keyhole.episodes import pictures
from keyhole.episodes.page import page
from keyhole.episodes.score import at_start
from keyhole.fixtures import port
from keyhole.fixtures.anatomy import Structure
from keyhole.geometry.field import Field
from keyhole.geometry.labels import Voxels
from keyhole.geometry.shapes import Mesh
from keyhole.guard import Guard
from keyhole.loop.results import new_folder
from keyhole.robots.arm import Arm
from keyhole.spec.script import Script


def _arm(arm: Arm) -> str:
    tip = arm.robot.tip_pose(arm.start)[:3, 3]
    text = f"{arm.spec.robot} on {arm.spec.backend}, tip speed {arm.tip_speed_m_per_s * 1e3:g} mm/s"
    text += f", tip starts at {(tip.round(4) + 0).tolist()}" * arm.spec.simulated
    if arm.port is None:
        return text + ", no port"
    return f"{text}, port at {list(arm.port.xyz)}, tilt up to {math.degrees(port.max_tilt_rad(arm)):.0f}°"


def _topology(mesh: Mesh) -> str:
    faces, count = mesh.welded.faces, len(mesh.welded.vertices)
    links = coo_array((np.ones(faces[:, 1:].size), (np.repeat(faces[:, 0], 2), faces[:, 1:].ravel())), (count, count))
    parts = len(np.unique(csgraph.connected_components(links, directed=False)[1][faces[:, 0]]))
    crowded = int((mesh.faces_per_edge > 2).sum())
    notes = [f"{len(mesh.faces):,} faces", f"open along {mesh.open_edges} edges" if mesh.open_edges else "closed"]
    return ", ".join(notes + [f"{parts} parts"] * (parts > 1) + [f"{crowded} non-manifold edges"] * bool(crowded))


def _structure(structure: Structure) -> str:
    spec, shape = structure.spec, structure.shape
    source = shape.source if isinstance(shape, Field) else shape
    notes = [spec.file.name if spec.file else spec.phantom or spec.one_of("sphere", "capsule", "box", "plane")]
    if isinstance(source, Voxels):
        notes.append(f"{int(source.mask.sum()):,} voxels" + ", cut by the edge of the scan" * source.cut_by_edge)
    elif isinstance(source, Mesh) and spec.box is None:
        notes.append(_topology(source))
    if spec.plane is None:
        bounds = shape.surface.placed(structure.pose).bounds
        size = " × ".join(f"{x * 1e3:.0f}" for x in bounds[1] - bounds[0])
        notes.append(f"{size} mm around {(bounds.mean(axis=0).round(3) + 0).tolist()}")
    if isinstance(shape, Field):
        notes.append(f"baked every {shape.spacing.max() * 1e3:.2g} mm")
    return ", ".join([*notes, f"margin {spec.margin * 1e3:g} mm"] + ["moving"] * bool(spec.moving))


def _body(body: Any, gravity: float) -> str:
    sizes = " × ".join(f"{x * 1e3:.2g}" for x in body.lattice.sizes_m)
    text = f"{body.volume_m3 * 1e6:.3g} mL in {len(body.lattice.cells):,} cells of {sizes} mm"
    text += f", {body.fixed.sum()} nodes fixed"
    if (share := body.unseen_share(gravity)) > 0.01:
        return f"{text}, {share:.0%} of its weight on supports that the cell does not show"
    return text + ", held up by nothing" * (body.spec.shape == "loaded" and not body.stresses_pa.any())


def check(options: Namespace) -> Result:
    cell = Cell.load(options.cell)
    if cell.arms:
        Guard(cell)
    if cell.spec.script is not None:
        Script.load(cell.spec.script, list(cell.arms))
    found = {f"arm {name}": _arm(arm) for name, arm in cell.arms.items()}
    found |= {f"anatomy {name}": _structure(structure) for name, structure in cell.anatomy.items()}
    if cell.tissue:
        bodies = import_module("keyhole.tissue.tissue").make_bodies(cell)
        found |= {
            f"tissue {name}": _body(body, cell.spec.physics.gravity)
            for name, body in zip(cell.tissue, bodies, strict=True)
        }
    found |= {f"fixture {name}": str(raw["type"]) for name, raw in cell.as_dict()["fixtures"].items()}
    found |= {f"set {name}": ", ".join(members) or "nothing" for name, members in cell.spec.sets.items()}
    warnings = []
    if cell.arms and all(arm.spec.simulated for arm in cell.arms.values()):
        summary = at_start(cell)
        warnings = [failure.split(" at 0.00 s")[0] + " at the start" for failure in summary["failures"]]
        for name, arm in summary["arms"].items():
            for organ, measured in arm["anatomy"].items():
                found[f"anatomy {organ}"] += f", {measured['min_clearance'] * 1e3:.1f} mm from {name}"
    out = new_folder(options.out, records=False)
    sections = [
        (
            "The cell at its start",
            "Left: the whole cell. Right: the field. A ring is a port.",
            [pictures.cell_picture(cell)],
        )
    ]
    table = [["", "found"], *map(list, found.items())]
    text = page(cell.path.name, "This cell loads.", table, sections, problems=warnings, words=True)
    (out / "report.html").write_text(text, encoding="utf-8")
    lines = [
        *(f"{name}: {what}" for name, what in found.items()),
        *(f"Warning: {w}" for w in warnings),
        f"Picture: {out / 'report.html'}",
    ]
    return Result({"found": found, "warnings": warnings, "out": str(out)}, "\n".join(lines))
