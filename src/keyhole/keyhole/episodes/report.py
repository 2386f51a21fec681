"""A run's results: `score.json`, `traces/`, `report.html` and the scorecard."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars

from keyhole.cell import Cell
from keyhole.episodes import pictures, tissue_results
from keyhole.episodes.page import Section, millimetres, page
from keyhole.episodes.score import ArmScore, Score, score
from keyhole.guard.result import STATES
from keyhole.loop.episode import Episode, Track
from keyhole.robots.arm import Arm

TRACE_ROWS = 200_000  # written at a time


def scorecard(summaries: dict[str, dict[str, Any]]) -> list[list[str]]:
    """A table with a column for each arm of each run. A lone run has the empty name."""
    columns = [(f"{run} {name}".strip(), s, arm) for run, s in summaries.items() for name, arm in s["arms"].items()]

    def timing(summary: dict[str, Any], key: str) -> str:
        return "{:.0f} / {:.0f} µs".format(*(summary[key][p] * 1e6 for p in ("p50", "p99"))) if summary[key] else "–"

    def margin(arm: dict[str, Any]) -> str:
        nearest = sorted(arm["anatomy"].values(), key=lambda structure: structure["min_clearance"])
        return millimetres(nearest[0]["margin"] if nearest else None)

    rows = {
        "Closest approach": lambda s, arm: millimetres(arm["min_clearance"], 3),
        "Its margin": lambda s, arm: margin(arm),
        "Closest approach, unguarded": lambda s, arm: millimetres(arm["unguarded_min_clearance"]),
        "Worst port error": lambda s, arm: millimetres(arm["max_port_error"], 3),
        "Path length": lambda s, arm: millimetres(arm["path_length"], 0),
        "Time near walls": lambda s, arm: f"{arm['time_near_walls']:.1f} of {s['duration']:.1f} s",
        "Interventions": lambda s, arm: str(arm["interventions"]),
        "Guard step, p50 / p99": lambda s, arm: timing(s, "step_time"),
        "State in to command out": lambda s, arm: timing(s, "latency"),
        "Steps with slack / braked": lambda s, arm: f"{s['slack_steps']} / {s['rejected_steps']}",
        "Verdict": lambda s, arm: "passed" if s["passed"] else "FAILED",
    }
    table = [[label, *(value(s, arm) for _, s, arm in columns)] for label, value in rows.items()]
    return [["", *(name for name, _, _ in columns)], *(row for row in table if set(row[1:]) != {"–"})]


def write_results(cell: Cell, episode: Episode, out: Path, problems: Sequence[str] = ()) -> Score:
    """Score an episode into `out`. `problems` are further reasons for it to fail."""
    result = score(cell, episode)
    result.summary["failures"] += problems
    result.summary["passed"] = not result.summary["failures"]
    (out / "traces").mkdir(exist_ok=True)
    for name, arm in cell.arms.items():
        _write_trace(out / "traces" / f"{name}.csv", arm, episode.tracks[name], result.arms[name])
    if episode.tissue is not None:
        tissue_results.write_surfaces(episode.tissue, out / "tissue")
    (out / "score.json").write_text(json.dumps(result.summary, indent=2) + "\n", encoding="utf-8")
    path = pictures.paths_picture(cell, episode, result)
    (out / "path.png").write_bytes(base64.b64decode(path.partition(",")[2]))
    (out / "report.html").write_text(_report(cell, episode, result, path), encoding="utf-8")
    return result


def _write_trace(path: Path, arm: Arm, track: Track, result: ArmScore) -> None:
    names = [f"q{j + 1}" for j in range(len(arm.robot.joint_names))] + ["jaw"] * arm.robot.has_jaw
    with path.open("wb") as file:
        for first in range(0, len(track.t_s), TRACE_ROWS):
            rows = slice(first, first + TRACE_ROWS)
            t_s = track.t_s[rows].round(9)
            columns: dict[str, Any] = {"t": t_s, **dict(zip(names, track.q[rows].T, strict=True))}
            columns |= dict(zip("xyz", result.tips[rows].T.round(7), strict=True))
            columns["port_error"] = result.port_error_m[rows].round(8)
            if result.clearances:
                each = [np.interp(t_s, c.t_s, c.value_m, np.inf, np.inf) for c in result.clearances.values()]
                columns["clearance"] = np.min(each, axis=0).round(8)
            if len(track.states):
                latest = np.maximum(np.searchsorted(track.request_t_s, t_s + 1e-7) - 1, 0)
                columns["state"] = polars.Series(STATES).gather(track.states[latest])
            polars.DataFrame(columns).write_csv(file, include_header=first == 0)


def _report(cell: Cell, episode: Episode, result: Score, path: str) -> str:
    passed, several = result.summary["passed"], len(cell.arms) > 1
    curves = {
        f"{arm} to {name}" if several else name: c for arm, r in result.arms.items() for name, c in r.clearances.items()
    }
    nearest = dict(sorted(curves.items(), key=lambda item: item[1].value_m.min() - item[1].margin_m)[:5])
    unguarded = [c for r in result.arms.values() for c in r.unguarded.values() if c.value_m.min() < c.margin_m]
    ports = {name: arm.port.tolerance for name, arm in cell.arms.items() if arm.port}
    path_note = "Red is where an unguarded shaft would be in the anatomy. The ring is the port."
    sections: list[Section] = tissue_results.sections(cell, episode, result.summary)
    sections += [("Path", path_note, [path])] * bool(cell.arms)
    if curves:
        charts = [pictures.clearance_chart(nearest, unguarded), pictures.clearance_chart(nearest, close_up=True)]
        sections.append(
            ("Clearance", "From the whole instrument to the exact anatomy, by the measured joints.", charts)
        )
    if ports:
        errors = {name: (episode.tracks[name].t_s, result.arms[name].port_error_m) for name in ports}
        sections.append(
            (
                "Port error",
                "From the port's centre to the shaft's axis.",
                [pictures.error_chart(errors, "port error (mm)", tolerances_m=set(ports.values()))],
            )
        )
    if len(episode.step_s):
        sections.append(
            ("Step times", "Wall-clock time of every control step.", [pictures.timing_chart(episode, cell.period_s)])
        )
    arms = ", ".join(f"{name} ({arm.spec.robot}, {arm.spec.backend})" for name, arm in cell.arms.items())
    return page(
        "Passed" if passed else "Failed",
        f"{cell.path.name}: {arms or 'tissue alone'}, {result.summary['duration']:.1f} s at {cell.rate:g} Hz",
        scorecard({"": result.summary}) if cell.arms else tissue_results.rows(result.summary),
        sections,
        tone="good" if passed else "bad",
        problems=result.summary["failures"],
    )


def comparison(cell: Cell, runs: dict[str, tuple[Episode, Score]]) -> str:
    """One page with several runs side by side."""
    curves, errors = {}, {}
    for run, (episode, result) in runs.items():
        for name, arm in result.arms.items():
            label = f"{run} {name}" if len(result.arms) > 1 else run
            errors[label] = episode.tracks[name].t_s, arm.port_error_m
            if arm.clearances:
                curves[label] = min(arm.clearances.values(), key=lambda c: c.value_m.min() - c.margin_m)
    tolerances = {arm.port.tolerance for arm in cell.arms.values() if arm.port}
    sections: list[Section] = [
        ("Clearance", "To the structure that each run came nearest.", [pictures.clearance_chart(curves)])
    ] * bool(curves)
    sections.append(
        (
            "Port error",
            "From the port's centre to the shaft's axis.",
            [pictures.error_chart(errors, "port error (mm)", tolerances_m=tolerances)],
        )
    )
    summaries = {run: result.summary for run, (_, result) in runs.items()}
    problems = [f"{run}: {failure}" for run, summary in summaries.items() for failure in summary["failures"]]
    title = f"{sum(s['passed'] for s in summaries.values())} of {len(runs)} runs passed"
    return page(
        title, cell.path.name, scorecard(summaries), sections, tone="bad" if problems else "good", problems=problems
    )
