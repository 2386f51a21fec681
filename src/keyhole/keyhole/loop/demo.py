"""The default cell, and the same cell over a user's own organ."""

from pathlib import Path
from typing import Any

import numpy as np

from keyhole import folders
from keyhole.fixtures.anatomy import Structure
from keyhole.geometry.poses import Floats
from keyhole.spec.cell_file import AnatomySpec
from keyhole.spec.reading import check, read_yaml

ORGAN = "organ"
TOP_UNDER_PORT_M = 0.09


def default_cell() -> Path:
    return folders.shipped("config/sim.yaml")


def under_port(entry: dict[str, Any], top_in_world: Floats) -> dict[str, Any]:
    """An `anatomy` entry with a pose that puts its highest vertex at `top_in_world`, so that nothing is above."""
    vertices = Structure.load(check(AnatomySpec, entry, Path("--anatomy"))).shape.surface.vertices
    top = vertices[vertices[:, 2] > vertices[:, 2].max() - 1e-3]
    # On a flat top, the middle of it.
    middle = top[:, :2].mean(axis=0)
    chosen = top[np.linalg.norm(top[:, :2] - middle, axis=1).argmin()]
    flat = np.ptp(vertices[:, :2], axis=0).min() < 2 * np.ptp(top[:, :2], axis=0).min()
    point = np.array([*(middle if flat else chosen[:2]), vertices[:, 2].max()])
    return entry | {"pose": {"xyz": (top_in_world - point).tolist()}}


def cell_over(anatomy: Path, units: str | None, label: str | None) -> dict[str, Any]:
    """What the default cell's file would hold with this organ in place of its own."""
    raw = read_yaml(default_cell())
    (arm,), (phantom,) = raw["arms"].values(), raw["anatomy"].values()
    entry = {"file": str(anatomy.absolute()), "units": units, "label": label, "margin": phantom["margin"]}
    entry = {key: value for key, value in entry.items() if value is not None}
    organ = under_port(entry, np.array(arm["port"]["xyz"]) - [0, 0, TOP_UNDER_PORT_M])
    return raw | {"script": str(default_cell().parent / raw["script"]), "anatomy": {ORGAN: organ}}
