"""`keyhole twin` and `keyhole xray`."""

import math
from argparse import Namespace
from pathlib import Path

import numpy as np

from keyhole.cli.output import Result, aligned, say
from keyhole.endovascular.display import Look, Monitor
from keyhole.endovascular.projector import Image, projector_on
from keyhole.endovascular.twin import Twin
from keyhole.endovascular.twin_files import MANIFEST, load_twin, twin_of
from keyhole.endovascular.view import View
from keyhole.errors import InputError
from keyhole.loop.catheter_plan import changed_cell, changes
from keyhole.loop.results import new_folder, set_aside
from keyhole.spec.catheter import CatheterSpec

STILL_FINENESS = 3.0


def twin(options: Namespace) -> Result:
    if options.action == "show":
        return _shown(load_twin(options.path), options.path)
    from keyhole.endovascular.twin_building import build
    from keyhole.endovascular.twin_writing import ARTIFACTS, write_twin

    labels = [label for text in options.label for label in text.split(",") if label.strip()]
    built = build(options.path, options.vessels, labels, options.hu_to_mu)
    for name, share in built.left_out.items():
        say(f"{share:.0%} of {name} is not joined to the other vessels, and is left out.")
    out = options.out or new_folder(None)
    out.mkdir(parents=True, exist_ok=True)
    set_aside(out, [MANIFEST, *ARTIFACTS.values()])
    return _shown(built.twin, write_twin(built, out))


def _shown(patient: Twin, path: Path) -> Result:
    routes = filter(None, (patient.centreline.route(patient.access, name) for name in patient.centreline.ends))
    branches = {
        route.goal: {"length": route.length_m, "min_radius": float(route.radii.min()), "choices": route.choices}
        for route in routes
    }
    table = [[f"From {patient.access} to", "Length", "Narrowest", "Forks", "Drawn as a goal"]] + [
        [
            *(name, f"{branch['length'] * 1e3:.0f} mm", f"{branch['min_radius'] * 2e3:.1f} mm", str(branch["choices"])),
            "yes" if name in patient.goals else "no",
        ]
        for name, branch in branches.items()
    ]
    text = aligned(table) if branches else "Its vessels are too short or too thin to navigate."
    data = {"twin": str(path), "access": patient.access, "goals": list(patient.goals), "branches": branches}
    return Result(data, f"{text}\nTwin: {path}")


def xray(options: Namespace) -> Result:
    cell = changed_cell(options.cell, changes(vars(options)))
    if not (abs(options.angle) <= 360 and abs(options.tilt) <= 90 and np.abs(options.table).max() <= 1):
        raise InputError("--angle is within ±360°, --tilt within ±90°, and --table within ±1 m")
    if options.seed < 0:
        raise InputError("--seed must not be negative")
    if options.out is not None and options.out.suffix.lower() not in (".npy", ".png"):
        raise InputError(f"{options.out}: name a .png for the picture, or a .npy for the line integrals")
    patient, carm = twin_of(cell.catheter or CatheterSpec(), options.seed), cell.carm
    view = View.of(carm, patient.centre + options.table, math.radians(options.angle), math.radians(options.tilt))
    volumes = {"plain": [patient.make_attenuation], "subtraction": [patient.contrast]}
    integrals: Image = np.zeros((carm.size, carm.size), np.float32)
    for make in volumes.get(carm.view, [patient.make_attenuation, patient.contrast]):
        integrals += projector_on(carm.device, make(), STILL_FINENESS)([view])[0]
    out = options.out or new_folder(None) / "xray.png"
    out.parent.mkdir(parents=True, exist_ok=True)
    if out.is_dir():
        raise InputError(f"{out}: is a folder")
    set_aside(out.parent, [out.name])
    with out.open("xb") as file:
        if out.suffix.lower() == ".npy":
            np.save(file, integrals)
        else:
            from PIL.Image import fromarray

            fromarray(Monitor(carm, options.seed).show(integrals, Look.of(carm), 0)).save(file, "PNG")
    return Result({"out": str(out), "size": carm.size, "max_line_integral": float(integrals.max())}, f"Image: {out}")
