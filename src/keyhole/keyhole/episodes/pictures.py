"""The report's charts and 3-D views, as data URIs."""

import base64
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LightSource
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from keyhole.cell import Cell
from keyhole.episodes.score import Curve, Score, shown_targets
from keyhole.fixtures.rules import Guide, Wall
from keyhole.geometry.poses import Floats
from keyhole.geometry.shapes import Mesh
from keyhole.loop.episode import Episode

GUARDED, UNGUARDED, LIMIT, INK = "#0b6bcb", "#d1495b", "#9a6700", "#24292f"
SERIES = (GUARDED, "#1a7f37", "#8250df", "#0e8a8a", "#57606a")
ORGANS = ("#d9a294", "#b8c98a", "#a9b8e0", "#e5c77e", "#c9a6d6")
CHART_POINTS = 3000


def uri(figure: Figure) -> str:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=150)
    return "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()


def chart(x_label: str, y_label: str) -> tuple[Figure, Any]:
    figure = Figure((9, 2.7))
    axes = figure.add_axes((0.075, 0.17, 0.915, 0.7))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eaeef2")
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    return figure, axes


def finish(figure: Figure, axes: Any) -> str:
    handles, labels = axes.get_legend_handles_labels()
    axes.legend(handles[:12], labels[:12], loc="lower left", bbox_to_anchor=(0, 1), ncols=6, frameon=False, fontsize=9)
    return uri(figure)


def _thinned(t_s: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Times and millimetres, keeping the least and the greatest of each stretch, so that no spike is lost."""
    size = len(values) // CHART_POINTS
    if size > 1:
        blocks = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
        kept = np.sort([blocks.argmin(axis=1), blocks.argmax(axis=1)], axis=0) + size * np.arange(len(blocks))
        t_s, values = t_s[kept.T.ravel()], values[kept.T.ravel()]
    return t_s, values * 1e3


def clearance_chart(curves: dict[str, Curve], unguarded: Sequence[Curve] = (), close_up: bool = False) -> str:
    figure, axes = chart("time (s)", "beyond the margin (mm)" if close_up else "clearance (mm)")
    for k, (label, curve) in enumerate(curves.items()):
        values = curve.value_m - close_up * curve.margin_m
        axes.plot(*_thinned(curve.t_s, values), color=SERIES[k % len(SERIES)], linewidth=1.4, label=label, zorder=3)
    for k, curve in enumerate(unguarded):
        axes.plot(*_thinned(curve.t_s, curve.value_m), color=UNGUARDED, linewidth=1, label=None if k else "unguarded")
    for k, margin_m in enumerate([0.0] if close_up else {curve.margin_m for curve in curves.values()}):
        axes.axhline(margin_m * 1e3, color=LIMIT, linestyle="--", linewidth=1, label=None if k else "margin")
    if close_up:
        axes.axhline(-0.3, color=UNGUARDED, linestyle=":", linewidth=1, label="fails below")
        axes.set_ylim(-0.5, 1.5)
    return finish(figure, axes)


def error_chart(
    errors: dict[str, tuple[Floats, Floats]],
    y_label: str,
    x_label: str = "time (s)",
    tolerances_m: Iterable[float] = (),
) -> str:
    figure, axes = chart(x_label, y_label)
    for k, (label, (t_s, error_m)) in enumerate(errors.items()):
        axes.plot(*_thinned(t_s, error_m), color=SERIES[k % len(SERIES)], linewidth=1.2, label=label)
    for k, tolerance_m in enumerate(tolerances_m):
        axes.axhline(tolerance_m * 1e3, color=LIMIT, linestyle="--", linewidth=1, label=None if k else "tolerance")
    axes.set_ylim(bottom=0)
    return finish(figure, axes)


def timing_chart(episode: Episode, period_s: float) -> str:
    figure, axes = chart("microseconds", "steps")
    series = {"guard step": episode.step_s, "joint state in to command out": episode.latency_s}
    for colour, (label, seconds) in zip(SERIES, series.items(), strict=False):
        if len(seconds):
            counts, edges = np.histogram(np.clip(seconds * 1e6, 1, 1e5), np.geomspace(1, 1e5, 200))
            axes.stairs(counts, edges, color=colour, fill=True, alpha=0.75, label=label)
    axes.axvline(period_s * 1e6, color=LIMIT, linestyle="--", linewidth=1, label="control period")
    axes.set(xscale="log", yscale="log")
    axes.minorticks_off()  # these, and labels with exponents, would take as long as the rest of the report
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,.0f}")
    return finish(figure, axes)


def _organs(cell: Cell) -> list[Mesh]:
    shapes = [(structure.shape.surface, structure.pose) for structure in cell.anatomy.values()]
    shapes += [(organ.surface, np.eye(4)) for organ in cell.tissue.values()]
    return [surface.coarsened(max(1500, 7000 // len(shapes))).placed(placed) for surface, placed in shapes]


def _draw_cell(axes: Any, cell: Cell, organs: list[Mesh], extra: Sequence[Floats]) -> None:
    """The anatomy, ports and other fixtures, in millimetres, framed to hold `extra` too."""
    points, triangles, colours = [*extra], [], []
    for k, mesh in enumerate(organs):
        points.append(mesh.bounds)
        triangles.append(mesh.vertices[mesh.faces] * 1e3)
        colours += [ORGANS[k % len(ORGANS)]] * len(mesh.faces)
    if colours:
        faces = np.concatenate(triangles)
        # Files wind their faces either way, so light each from the side that faces up.
        down = np.cross(faces[:, 1] - faces[:, 0], faces[:, 2] - faces[:, 0]) @ [0.3, -0.6, 0.7] < 0
        faces[down] = faces[down, ::-1]
        style = {"shade": True, "lightsource": LightSource(160, 50), "antialiased": False, "linewidths": 0}
        axes.add_collection3d(Poly3DCollection(faces, facecolors=colours, **style))
    for rule in (rule for name in cell.spec.fixtures for rule in cell.rules[name]):
        if isinstance(rule, Guide):
            axes.plot(*rule.points.T * 1e3, color="#1a7f37", linestyle="--", marker=".", markersize=3, zorder=3)
        elif isinstance(rule, Wall) and rule.inside:
            region = rule.shape.surface.placed(rule.pose)
            axes.add_collection3d(
                Poly3DCollection(region.vertices[region.faces] * 1e3, facecolor="#1a7f37", alpha=0.05)
            )
    for arm in cell.arms.values():
        if arm.port is not None:
            points.append(np.array([arm.port.xyz]))
            axes.plot(*points[-1].T * 1e3, "o", color=INK, markerfacecolor="none", markersize=9, zorder=5)
    stacked = np.vstack(points or [np.zeros(3)]) * 1e3
    low, high = stacked.min(axis=0) - 5, stacked.max(axis=0) + 5
    axes.set(
        xlim=(low[0], high[0]), ylim=(low[1], high[1]), zlim=(low[2], high[2]), xlabel="x (mm)", ylabel="y", zlabel="z"
    )
    axes.set_box_aspect(high - low, zoom=0.95)
    axes.locator_params(nbins=4)
    axes.tick_params(labelsize=7, pad=0)


def _two_views(views: Sequence[tuple[float, float]]) -> tuple[Figure, list[Any]]:
    figure = Figure((9, 4.4))
    panels = [
        figure.add_axes(
            (0.5 * k, 0.04, 0.48, 0.9), projection="3d", computed_zorder=False, elev=elevation, azim=azimuth
        )
        for k, (elevation, azimuth) in enumerate(views)
    ]
    return figure, panels


def paths_picture(cell: Cell, episode: Episode, score: Score) -> str:
    (figure, panels), organs = _two_views([(24, -62)] * 2), _organs(cell)
    actual = {name: result.tips[:: max(1, len(result.tips) // CHART_POINTS)] for name, result in score.arms.items()}
    asked = {name: shown_targets(track) for name, track in episode.tracks.items()}
    reach = [
        np.clip(tips, actual[name].min(axis=0) - 0.15, actual[name].max(axis=0) + 0.15)
        for name, (_, tips) in asked.items()
    ]
    for axes, title in zip(panels, ("Guarded: where the tip went", "Unguarded: where it was sent"), strict=True):
        _draw_cell(axes, cell, organs, [*actual.values(), *reach])
        axes.set_title(title, fontsize=11, pad=0)
    for (name, arm), sent in zip(cell.arms.items(), reach, strict=True):
        inside = np.zeros(len(sent), bool)
        for curve in score.arms[name].unguarded.values():
            inside |= curve.value_m < 0
        panels[0].plot(*actual[name].T * 1e3, color=GUARDED, linewidth=1.8, zorder=4)
        panels[1].plot(*sent.T * 1e3, color="#57606a", linewidth=1.2, zorder=4)
        panels[1].plot(*np.where(inside[:, None], sent, np.nan).T * 1e3, color=UNGUARDED, linewidth=2.2, zorder=4)
        for axes, tips in zip(panels, (actual[name], sent), strict=True):
            if arm.port is None:
                continue
            for tip in tips[len(tips) // 8 :: max(1, len(tips) // 4)]:
                axes.plot(*np.array([arm.port.xyz, tip]).T * 1e3, color=INK, alpha=0.25, linewidth=2, zorder=3)
    return uri(figure)


def cell_picture(cell: Cell) -> str:
    """The whole cell at its start, and the field close up."""
    (figure, (whole, close)), organs = _two_views([(18, -70), (24, -62)]), _organs(cell)
    bodies = [
        (np.array(arm.robot.ends(body, arm.start)), body) for arm in cell.arms.values() for body in arm.robot.bodies
    ]
    _draw_cell(whole, cell, organs, [ends for ends, _ in bodies])
    _draw_cell(close, cell, organs, [cell.tips(cell.start)] if cell.arms else [])
    for ends, body in bodies:
        style = {"color": INK if body.instrument else "#afb8c1", "solid_capstyle": "round", "zorder": 4}
        whole.plot(*ends.T * 1e3, linewidth=max(1.2, 260 * body.capsule.radius), **style)
        if body.instrument:
            close.plot(*ends.T * 1e3, linewidth=2.5, axlim_clip=True, **style)
    for arm in cell.arms.values():
        if arm.port is not None:
            close.plot(
                *np.array([arm.port.xyz, arm.robot.tip_pose(arm.start)[:3, 3]]).T * 1e3,
                color=INK,
                linewidth=2.5,
                zorder=4,
            )
    return uri(figure)
