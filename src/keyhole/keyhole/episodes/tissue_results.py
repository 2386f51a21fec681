"""The tissue's part of a run's score, files and report."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from keyhole.cell import Cell
from keyhole.episodes import pictures
from keyhole.geometry.poses import Floats, pose
from keyhole.geometry.raster import Pinhole
from keyhole.loop.episode import Episode
from keyhole.loop.tissue_log import TissueLog
from keyhole.loop.viewing import view_from

LENS = Pinhole(800, 560, 900.0, 900.0, 399.5, 279.5)
LOOKING_DOWN = pose(rpy=(-2.2, 0, 1.1))


def write_surfaces(log: TissueLog, folder: Path) -> None:
    import trimesh

    folder.mkdir(exist_ok=True)
    for name, mesh in log.surfaces.items():
        trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(folder / f"{name}.ply")


def rows(summary: dict[str, Any]) -> list[list[str]]:
    """A table of the bodies."""
    return [["", "pieces", "volume", "least cell volume"]] + [
        [name, str(body["pieces"]), f"{body['volume'] * 1e6:.3g} mL", f"{body['least_cell_volume']:.0%}"]
        for name, body in summary["tissue"].items()
    ]


def story(summary: dict[str, Any]) -> list[str]:
    return [f"{event['t']:.2f} s: {event['text']}" for event in summary["events"][:50]]


def _view(cell: Cell, episode: Episode, log: TissueLog) -> str:
    corners = np.vstack([organ.surface.bounds for organ in cell.tissue.values()])
    low, high, placed = corners.min(axis=0), corners.max(axis=0), LOOKING_DOWN.copy()
    placed[:3, 3] = (low + high) / 2 - 1.3 * np.linalg.norm(high - low) * placed[:3, 2]
    figure = Figure((9, 3.4))
    for k, (title, surfaces) in enumerate((("At the start", {}), ("At the end", log.surfaces))):
        variables: list[Floats] = [track.q[-k] for track in episode.tracks.values()]
        axes = figure.add_axes((0.505 * k, 0, 0.495, 0.92), title=title, xticks=[], yticks=[])
        axes.imshow(view_from(cell, LENS, placed, variables, surfaces).colour)
    return pictures.uri(figure)


def _forces(cell: Cell, t_s: Floats, log: TissueLog) -> str:
    figure, axes = pictures.chart("time (s)", "force (N)")
    forces = np.linalg.norm(np.reshape([reading.forces for reading in log.readings], (len(t_s), -1, 3)), axis=2)
    for name, colour, force in zip(cell.arms, pictures.SERIES, forces.T, strict=False):
        axes.plot(t_s, force, color=colour, linewidth=1.2, label=name)
    return pictures.finish(figure, axes)


def sections(cell: Cell, episode: Episode, summary: dict[str, Any]) -> list[tuple[str, str, list[str]]]:
    if (log := episode.tissue) is None:
        return []
    found = [("Tissue", " ".join(f"{line}." for line in story(summary)), [_view(cell, episode, log)])]
    return (
        [*found, ("Force", "Of the tissue on each instrument.", [_forces(cell, episode.tissue_times_s, log)])]
        if cell.arms
        else found
    )
