"""An evaluation as a table, and as one page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from keyhole.episodes import pictures
from keyhole.episodes.page import Section, page
from keyhole.learning.contract import RATE_HZ
from keyhole.learning.screening import ABORT_M, CHANNELS, GATES, MISHAPS, Outcome

Summary = dict[str, Any]
COLOURS = (*pictures.SERIES, *map(colormaps["Set2"], range(8)))
MAX_LABEL, MAX_ANATOMIES, COLUMNS = 28, 12, 3


def labels(summaries: Sequence[Summary]) -> list[str]:
    """Short names, numbered if they would not differ."""
    names = [s["policy"].removesuffix("/policy.safetensors").rstrip("/") for s in summaries]
    short = [name if len(name) <= MAX_LABEL else "…" + name[1 - MAX_LABEL :] for name in names]
    return short if len(set(short)) == len(short) else [f"{k} {name}" for k, name in enumerate(short, 1)]


def _count(rate: Summary) -> str:
    return f"{rate['successes']} of {rate['episodes']}"


def _number(value: float) -> str:
    return np.format_float_positional(value + 0.0, 3, fractional=False, trim="-") if abs(value) >= 5e-4 else "0"


def table(summaries: Sequence[Summary]) -> list[list[str]]:
    first = summaries[0]

    def against(s: Summary) -> str:
        return "+{won} −{lost}, p = {p_value:.2g}".format(**s["against_first"]) if "against_first" in s else "–"

    def seen(s: Summary) -> str:
        return (
            "–" if s["anatomies_seen_in_training"] is None else f"{s['anatomies_seen_in_training']} of {s['anatomies']}"
        )

    rows = {
        "Successes": [_count(s) for s in summaries],
        "95% interval": ["{:.0%} to {:.0%}".format(*s["interval"]) for s in summaries],
        "Won and lost against the first": [against(s) for s in summaries],
        "Anatomies seen in training": [seen(s) for s in summaries],
        "Time to success, median": [
            f"{s['steps_to_success']['median'] / RATE_HZ:.1f} s" if s["steps_to_success"] else "–" for s in summaries
        ],
    }
    for name in first["by_anatomy"] if first["anatomies"] <= MAX_ANATOMIES else ():
        rows[f"In {name}"] = [_count(s["by_anatomy"][name]) for s in summaries]
    safety = {"inside_abort_limit": f"Inside the {ABORT_M * 1e3:g} mm abort limit"} | MISHAPS
    for key in first.get("safety", ()):
        rows[safety[key]] = [f"{s['safety'][key]} of {s['episodes']}" for s in summaries]
    for name in first.get("gates", ()):
        gate, channel = GATES[name], CHANNELS[GATES[name].channel]
        label = f"Stage {name} ({'≥' if gate.rising else '≤'} {gate.threshold * channel.scale:g} {channel.unit})"
        rows[label] = [_count(s["gates"][name]) for s in summaries]
    for name in first["channels"]:
        label, unit, scale, _ = CHANNELS[name]
        rows[f"{label}{f' ({unit})' * bool(unit)}, median / worst"] = [
            " / ".join(_number(s["channels"][name][key] * scale) for key in ("median", "worst")) for s in summaries
        ]
    return [["", *labels(summaries)], *([label, *row] for label, row in rows.items() if set(row) != {"–"})]


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # or Matplotlib would read a policy's name as mathematics


def _panels(count: int) -> tuple[Figure, list[Any]]:
    rows = -(-count // COLUMNS)
    figure = Figure((9, 2.2 * rows))
    figure.subplots_adjust(0.07, 0.25 / rows, 0.985, 1 - 0.13 / rows, wspace=0.25, hspace=0.65)
    panels = [figure.add_subplot(rows, COLUMNS, k + 1) for k in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    return figure, panels


def _successes(summaries: Sequence[Summary]) -> str:
    figure = Figure((9, 0.8 + 0.35 * len(summaries)), layout="constrained")
    axes = figure.add_subplot(xlim=(-1, 101), ylim=(len(summaries) - 0.5, -0.5), xlabel="success (%)")
    for k, summary in enumerate(summaries):
        axes.plot(np.multiply(summary["interval"], 100), [k, k], color=COLOURS[k], linewidth=3, alpha=0.5)
        axes.plot(summary["success_rate"] * 100, k, "o", color=COLOURS[k])
    axes.set_yticks(range(len(summaries)), map(_plain, labels(summaries)))
    axes.spines[["top", "right"]].set_visible(False)
    return pictures.uri(figure)


def _channels(names: Sequence[str], outcomes: Sequence[Sequence[Outcome]]) -> str:
    figure, panels = _panels(len(names))
    for name, axes in zip(names, panels, strict=True):
        channel = CHANNELS[name]
        for colour, own in zip(COLOURS, outcomes, strict=False):
            axes.ecdf([outcome[name] * channel.scale for outcome in own], color=colour, linewidth=1.4)
        axes.set_title(channel.label, fontsize=9)
        axes.set_xlabel(channel.unit, fontsize=8)
        axes.locator_params(nbins=4)
    return pictures.uri(figure)


def _sweeps(summaries: Sequence[Summary]) -> str:
    figure, panels = _panels(len(GATES))
    for (name, gate), axes in zip(GATES.items(), panels, strict=True):
        channel = CHANNELS[gate.channel]
        for colour, summary in zip(COLOURS, summaries, strict=False):
            axes.plot(*(np.array(summary["gates"][name]["sweep"]) * [channel.scale, 1]).T, ".-", color=colour)
        axes.axvline(gate.threshold * channel.scale, color=pictures.LIMIT, linestyle="--", linewidth=1)
        axes.set_ylim(np.array([-0.05, 1.05]) * summaries[0]["episodes"])
        axes.set_title(name, fontsize=9)
        axes.set_xlabel(f"{channel.label.lower()} ({channel.unit})", fontsize=8)
    return pictures.uri(figure)


def write(
    path: Path, title: str, subtitle: str, summaries: Sequence[Summary], outcomes: Sequence[list[Outcome]]
) -> None:
    note = "Every policy met the same anatomies and starts. Bars are Wilson's 95% intervals."
    sections: list[Section] = [("Success", note, [_successes(summaries)])]
    if "gates" in summaries[0]:
        note = "Episodes that pass each stage, as its threshold moves. The dashed line is the one in the table."
        sections.append(("Stage gates", note, [_sweeps(summaries)]))
    note = "The share of all episodes, failures included, at or below each value. Colours are as above."
    sections.append(("Channels", note, [_channels(list(summaries[0]["channels"]), outcomes)]))
    path.write_text(page(title, subtitle, table(summaries), sections), encoding="utf-8")
