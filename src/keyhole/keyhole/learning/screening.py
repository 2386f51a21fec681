"""The figures by which policies are compared. A pass or fail never stands alone: its channel is beside it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keyhole.learning import statistics

Outcome = dict[str, Any]
ABORT_M = 0.005  # of port error, as on the tissue paper's hardware
MISHAPS = {
    "broke_port": "Broke a port",
    "broke_wall": "Broke a wall",
    "cut_other": "Cut another organ",
    "faulted": "Guard faults",
    "unstable": "Tissue's numerical guard fired",
}


class Channel(NamedTuple):
    """How a measure is shown. It is stored in SI units."""

    label: str
    unit: str
    scale: float
    worst: Any = max


class Gate(NamedTuple):
    """A stage is passed when its channel reaches the threshold, from below if it is `rising`."""

    channel: str
    rising: bool
    threshold: float
    sweep: tuple[float, ...]

    def passes(self, outcome: Outcome, threshold: float | None = None) -> bool:
        threshold = self.threshold if threshold is None else threshold
        return bool(outcome[self.channel] >= threshold if self.rising else outcome[self.channel] <= threshold)


CHANNELS = {
    "remaining_route": Channel("Route left at the end", "mm", 1e3),
    "max_lateral": Channel("Furthest from the route", "mm", 1e3),
    "max_penetration": Channel("Deepest wall penetration", "mm", 1e3),
    "max_wall_force": Channel("Greatest wall force", "N", 1),
    "kerma": Channel("Air kerma, estimated", "mGy", 1e3),
    "dose_area_product": Channel("Dose-area product, estimated", "Gy cm²", 1e4),
    "fluoroscopy_time": Channel("Fluoroscopy time", "s", 1),
    "max_port_error": Channel("Worst port error", "mm", 1e3),
    "min_wall_gap": Channel("Least gap beyond a wall's margin", "mm", 1e3, min),
    "max_tool_force": Channel("Greatest force on an instrument", "N", 1),
    "grasper_distance": Channel("Grasper's nearest to its mark", "mm", 1e3),
    "held_time": Channel("Time with the appendix held", "s", 1, min),
    "lift": Channel("Lift while held", "mm", 1e3, min),
    "cutter_distance": Channel("Cutter's nearest to its mark", "mm", 1e3),
    "cutter_jaw": Channel("Cutter's least opening there", "rad", 1),
    "severed": Channel("Share of the appendix cut free", "%", 100, min),
    "return": Channel("Return", "", 1, min),
}
GATES = {
    "reach": Gate("grasper_distance", False, 0.005, (0.001, 0.002, 0.003, 0.005, 0.008, 0.012, 0.02)),
    "grasp": Gate("held_time", True, 1.0, (0.1, 0.25, 0.5, 1.0, 2.0, 3.0, 5.0)),
    "lift": Gate("lift", True, 0.008, (0.002, 0.004, 0.006, 0.008, 0.01, 0.015, 0.02)),
    "align": Gate("cutter_distance", False, 0.005, (0.001, 0.002, 0.003, 0.005, 0.008, 0.012, 0.02)),
    "close": Gate("cutter_jaw", False, 0.15, (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)),
    "sever": Gate("severed", True, 0.4, (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)),
}


def _rate(passed: Sequence[bool]) -> dict[str, Any]:
    count = sum(passed)
    interval = statistics.wilson(count, len(passed))
    return {"episodes": len(passed), "successes": count, "success_rate": count / len(passed), "interval": interval}


def _spread(values: Sequence[float], worst: Any) -> dict[str, Any]:
    found = {"mean": float(np.mean(values)), "interval": statistics.mean_interval(values)}
    return found | {"median": float(np.median(values)), "worst": worst(values)}


def summary(outcomes: Sequence[Outcome], trained_on: Sequence[str] | None) -> dict[str, Any]:
    found, seen = _rate([outcome["success"] for outcome in outcomes]), set(trained_on or ())
    anatomies = Counter(outcome["anatomy"] for outcome in outcomes)

    def was_seen(name: str) -> bool:
        return name in seen or name.rpartition(" ")[0] in seen  # a bag has a twin's name without its mark

    steps = [outcome["steps"] for outcome in outcomes if outcome["success"]]
    found["steps_to_success"] = _spread(steps, max) if steps else None
    found["anatomies"] = len(anatomies)
    found["anatomies_seen_in_training"] = None if trained_on is None else sum(map(was_seen, anatomies))
    found["by_anatomy"] = {
        name: _rate([outcome["success"] for outcome in outcomes if outcome["anatomy"] == name])
        for name, count in sorted(anatomies.items())
        if count > 1
    }
    found["channels"] = {
        name: _spread([outcome[name] for outcome in outcomes], channel.worst)
        for name, channel in CHANNELS.items()
        if name in outcomes[0]
    }
    if "max_port_error" in outcomes[0]:
        found["safety"] = {
            "inside_abort_limit": sum(outcome["max_port_error"] <= ABORT_M for outcome in outcomes),
            **{key: sum(int(o[key]) for o in outcomes) for key in MISHAPS},
        }
        found["gates"] = {
            name: {"channel": gate.channel, "threshold": gate.threshold}
            | _rate([gate.passes(outcome) for outcome in outcomes])
            | {"sweep": [[at, sum(gate.passes(outcome, at) for outcome in outcomes)] for at in gate.sweep]}
            for name, gate in GATES.items()
        }
    return found


def paired(first: Sequence[Outcome], other: Sequence[Outcome]) -> dict[str, Any]:
    """Two policies on the same episodes."""
    pairs = Counter((a["success"], b["success"]) for a, b in zip(first, other, strict=True))
    won, lost = pairs[False, True], pairs[True, False]
    return {"won": won, "lost": lost, "p_value": statistics.mcnemar(won, lost)}
