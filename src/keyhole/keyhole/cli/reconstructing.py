"""`keyhole reconstruct`."""

import json
import shlex
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keyhole.capture import masks
from keyhole.capture import organs as closing
from keyhole.capture.composite import Composite, compose
from keyhole.capture.frames import Recording, png
from keyhole.capture.organs import Organ
from keyhole.capture.ply import ply
from keyhole.capture.recordings import open_recording
from keyhole.cell import Cell
from keyhole.cli.output import Result, aligned, say
from keyhole.cli.reconstruct_prompts import Prompts, check_names
from keyhole.episodes import capture_report
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats, pose
from keyhole.loop import capture_cell
from keyhole.loop.results import new_folder
from keyhole.spec.camera import chosen
from keyhole.spec.reading import check, yaml_text
from keyhole.spec.values import PoseSpec

if TYPE_CHECKING:
    from keyhole.episodes.capture_arms import PlacedCamera

CELL, GUARDED, COMPOSITE, FIGURES = "cell.yaml", "guarded.yaml", "composite.png", "reconstruction.json"
COMMENTS = {
    CELL: "# Reconstructed organs, to rehearse on. Their backs are modelled, and their material is a default.\n",
    GUARDED: "# Your cell, with reconstructed organs as walls. They stay where they were when they were recorded.\n",
}


def reconstruct(options: Namespace) -> Result:
    if options.first < 0 or not 1 <= options.frames <= 10**9 - options.first:
        raise InputError("--first must be at least 0, --frames at least 1, and their sum at most a billion")
    if options.joints and not options.cell:
        raise InputError("--joints needs --cell, which says where the arms and the camera stand")
    recording = open_recording(options.recording, options.camera)
    prompts = Prompts(options, recording)
    if not (prompts.names or options.pick or options.preview):
        raise InputError("say where the organs are: --point NAME:U,V, --mask NAME:PNG, or --pick to click on them")
    given, rig = _given_pose(options.camera_pose), Cell.load(options.cell) if options.cell else None
    name, camera = "camera", None
    if rig is not None:
        from keyhole.episodes.capture_arms import Arms, PlacedCamera

        capture_cell.require_new_names(rig, prompts.names)
        name, arms = chosen(rig.path, rig.spec.cameras, options.camera), options.joints and Arms(rig, options.joints)
        camera = PlacedCamera(rig, name, recording.lens, arms, given)

    composite = _composite(options, recording, prompts, camera)
    if options.preview:
        out = _write(options.out, {COMPOSITE: png(composite.colour)})
        return Result({"out": str(out), "warnings": composite.warnings}, f"Composite: {out / COMPOSITE}")
    if options.pick:
        from keyhole.console.picker import pick

        def check_new(names: list[str]) -> None:
            check_names(names + list(prompts.drawn))
            if rig is not None:
                capture_cell.require_new_names(rig, names)

        prompts.points = pick(composite, prompts.segmenter, prompts.points, check_new, options.console_host, say)
        say(f"To repeat this without a browser: {' '.join(map(str, prompts.points))}")
    organs = closing.reconstruct(composite, prompts.masks(composite), say)
    placed = camera.pose_at(composite.first_ns) if camera else given
    placed = capture_cell.looking_down(organs) if placed is None else placed
    return _conclude(options, composite, organs, name, placed, rig)


def _given_pose(values: list[float] | None) -> Floats | None:
    if values is None:
        return None
    spec = check(PoseSpec, {"xyz": values[:3], "rpy": values[3:]}, Path("--camera-pose"))
    return pose(spec.xyz, spec.rpy)


def _composite(options: Namespace, recording: Recording, prompts: Prompts, camera: "PlacedCamera | None") -> Composite:
    files = masks.InstrumentFiles(options.instruments, recording.lens.shape) if options.instruments else None
    instruments = prompts.instruments()
    instruments += [files] if files else []
    instruments += [camera.instruments] if camera and options.joints else []
    say(f"Reading {recording.path}")
    composite = compose(recording, options.first, options.frames, instruments, say)
    if files and not files.used:
        raise InputError(f"{files.path}: no mask in it has the name or the number of a frame that was read")
    return composite


def _conclude(
    options: Namespace, composite: Composite, organs: Sequence[Organ], camera: str, placed: Floats, rig: Cell | None
) -> Result:
    lens = composite.lens
    cells = {CELL: capture_cell.rehearsal(organs, lens, camera, placed, rig)}
    cells |= {GUARDED: capture_cell.guarded(organs, lens, camera, placed, rig)} if rig else {}
    ids = lens.render([organ.mesh for organ in organs]).ids
    figures: dict[str, Any] = capture_report.summary(composite, organs, ids)
    files = {name: (COMMENTS[name] + yaml_text(raw)).encode() for name, raw in cells.items()}
    if "script" in cells[CELL]:
        arm = cells[CELL]["arms"][capture_cell.ARM]
        files[capture_cell.SCRIPT] = capture_cell.touching_script(organs, placed, arm).encode()
    for organ in organs:
        files |= {f"{organ.name}.ply": ply(organ), f"{organ.name}.mask.png": png(organ.seen * np.uint8(255))}
        say(f"Meshing {organ.name}")
        try:
            files[f"{organ.name}.vtu"] = capture_cell.simulation_mesh(organ, placed)
        except InputError as error:
            figures["warnings"].append(f"{organ.name}: can be guarded, and cannot be simulated: {error}.")
    files[COMPOSITE], files[FIGURES] = png(composite.colour), (json.dumps(figures, indent=2) + "\n").encode()
    files["report.html"] = capture_report.report(options.recording.name, composite, organs, ids, figures).encode()
    out = _write(options.out, files)
    lines = [aligned(capture_report.table(figures)), *(f"Note: {text}" for text in figures["warnings"])]
    lines += [f"Report: {out / 'report.html'}", f"Rehearse: keyhole sim {shlex.quote(str(out / CELL))} --teleop"]
    lines += [f"Guard: keyhole up {shlex.quote(str(out / GUARDED))} --teleop"] * (GUARDED in files)
    return Result(figures | {"out": str(out)}, "\n".join(lines))


def _write(out: Path | None, files: dict[str, bytes]) -> Path:
    # An earlier guarded cell must not be left to name meshes that are new, and were placed otherwise.
    out = new_folder(out, records=False, more=list({*files, *[GUARDED] * (CELL in files)} - {"report.html"}))
    for name, data in files.items():
        (out / name).write_bytes(data)
    return out
