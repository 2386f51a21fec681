"""A twin from a CT."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from keyhole.endovascular.centreline import Centreline, Route
from keyhole.endovascular.hollowing import lumen_of, one_tree
from keyhole.endovascular.scans import read_ct, stored_orientation, upright
from keyhole.endovascular.segmenting import segment
from keyhole.endovascular.tracing import trace
from keyhole.endovascular.twin import Twin, lying_on_the_table
from keyhole.endovascular.vessel_masks import Vessels, read_vessels, stem
from keyhole.endovascular.volume import TISSUE_HU, Volume, attenuation_per_mm, trunk_m
from keyhole.errors import InputError

SAME_LEVEL_M = 0.015  # of the ends this near to the lowest, a much thinner one is not the access site
MIN_ROUTE_M = 0.05
HAIRPIN_RAD, LOOP_RADIUS_M = 2.0, 0.01


class Built(NamedTuple):
    twin: Twin
    hounsfield: Volume
    mask: Volume
    preset: str
    orientation: str  # in which the CT was stored
    left_out: dict[str, float]  # the share of each vessel that is not joined to the rest, where there is any


def build(path: Path, masks: Sequence[Path] = (), labels: Sequence[str] = (), preset: str = "interventional") -> Built:
    """`path` is a CT, or a TotalSegmentator subject's folder. Without masks, the scan must have contrast."""
    name = stem(path.resolve())
    name = path.resolve().parent.name if name.lower() == "ct" else name
    if (path / "ct.nii.gz").is_file():
        masks = masks or [folder for folder in [path / "segmentations"] if folder.is_dir()]
        path /= "ct.nii.gz"
    if labels and not masks:
        raise InputError(f"{path}: --label chooses from the file or folder of --vessels, which is not given")
    scan = read_ct(path)
    orientation, ct = stored_orientation(scan), upright(scan, path)
    del scan
    vessels = read_vessels(masks, labels, ct) if masks else None
    return assemble(name, ct, vessels, preset, path)._replace(orientation=orientation)


def assemble(name: str, ct: Volume, given: Vessels | None, preset: str, source: Path) -> Built:
    labels, names = given or segment(ct, source)
    mask, cells = ct.with_values(one_tree(ct.with_values(labels))), np.argwhere(labels)
    lumen, labelled = lumen_of(mask, source), KDTree(ct.origin + cells[:, ::-1] * ct.spacing)
    bounds = np.array([ct.origin - ct.spacing / 2, ct.origin + ct.spacing * (ct.counts - 0.5)])
    centreline = trace(lumen, bounds, lambda end: names[labels[*cells[labelled.query(end)[1]]] - 1])
    mu, world = ct.with_values(attenuation_per_mm(ct.values, preset)), lying_on_the_table(ct.centre)
    access, goals = _access_and_goals(centreline, holds_heart=given is None)
    twin = Twin(name, centreline, access, goals, ct.centre, world, trunk_m(ct, TISSUE_HU), lambda: lumen, lambda: mu)
    whole, kept = (np.bincount(values, minlength=256)[1:] for values in (labels[*cells.T], labels[mask.values]))
    left_out = {name: 1 - float(b / a) for name, a, b in zip(names, whole, kept, strict=False) if b < a}
    return Built(twin, ct, mask, preset, "LPS", left_out)


def _access_and_goals(centreline: Centreline, holds_heart: bool) -> tuple[str, tuple[str, ...]]:
    """The lowest end, and those that are well away from it, the longest route first."""
    places = {name: centreline.points[node] for name, node in centreline.ends.items()}
    if not places:
        return "", ()
    lowest = min(place[2] for place in places.values())
    low = [name for name, place in places.items() if place[2] < lowest + SAME_LEVEL_M]
    radii = {name: centreline.radii[centreline.ends[name]] for name in low}
    access = min((name for name in low if radii[name] >= 0.7 * max(radii.values())), key=lambda name: places[name][2])
    far = [name for name, place in places.items() if np.linalg.norm(place - places[access]) > MIN_ROUTE_M]
    routes = sorted(filter(None, (centreline.route(access, name) for name in far)), key=lambda route: -route.length_m)
    routes = [
        route for route in routes if not (_doubles_back(route) or (holds_heart and _enters_heart(route)))
    ] or routes
    return access, tuple(route.goal for route in routes)


def _doubles_back(route: Route) -> bool:
    """Whether it turns, within 30 mm, well beyond what the tip can, where the shaft has no room to loop."""
    steps = np.diff(route.points, axis=0)
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    sharp = np.flatnonzero((steps[:-4] * steps[4:]).sum(axis=1) < math.cos(HAIRPIN_RAD))
    return any(route.radii[max(k - 2, 0) : k + 6].max() < LOOP_RADIUS_M for k in sharp)


def _enters_heart(route: Route) -> bool:
    """From the groin, only the ascending aorta is both wide and travelled towards the feet."""
    return bool(np.maximum(-np.diff(route.points[:, 2]), 0)[route.radii[1:] > 0.007].sum() > 0.05)
