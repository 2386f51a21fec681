"""`keyhole bench step`: one control step from Python, in contact, beside other controllers."""

import time
from importlib import import_module
from typing import Any

import numpy as np

from keyhole.bench import Options
from keyhole.bench.scene import ORGAN_TOP_M, PORT, WARM_UP_STEPS, Controller, Scene, arm_entry, targets
from keyhole.cell import Cell
from keyhole.episodes.exact import clearances_m, port_errors_m
from keyhole.geometry.poses import Floats
from keyhole.guard import Guard
from keyhole.loop.demo import under_port

PEERS = {"placo": "with_placo", "dqrobotics": "with_dqrobotics", "mink": "with_mink", "three_points": "three_points"}
TURN_STEPS = 1000  # controllers take turns, so that a drift in the machine's speed falls on all alike


class _Keyhole:
    def __init__(self, cell: Cell) -> None:
        self._guard, self.q = Guard(cell), cell.start

    def step(self, target: Floats) -> None:
        self.q = self._guard.step(self.q, target).q


def _race(runners: dict[str, tuple[Controller, Floats]]) -> dict[str, tuple[Floats, Floats]]:
    """Each controller's step times [s] and joint positions, after the warm-up."""
    logs: dict[str, tuple[list[int], list[Floats]]] = {name: ([], []) for name in runners}
    for first in range(0, len(runners["keyhole"][1]), TURN_STEPS):
        for name, (controller, path) in runners.items():
            step, clock = controller.step, time.perf_counter_ns
            for target in path[first : first + TURN_STEPS]:
                began = clock()
                step(target)
                ended = clock()
                logs[name][0].append(ended - began)
                logs[name][1].append(controller.q.copy())
    return {name: (np.array(ns[WARM_UP_STEPS:]) / 1e9, np.array(q[WARM_UP_STEPS:])) for name, (ns, q) in logs.items()}


def _one_arm(case: str, organ: dict[str, Any]) -> dict[str, Any]:
    scene = Scene(Cell.from_dict({"arms": {"arm": arm_entry()}, "anatomy": {"organ": organ}}))
    path = targets(scene.cell.period_s)
    runners: dict[str, tuple[Controller, Floats]] = {"keyhole": (_Keyhole(scene.cell), path[:, None])}
    skipped = {}
    for name, module in PEERS.items():
        try:
            runners[name] = import_module(f"keyhole.bench.peers.{module}").Peer(scene), path
        except (ImportError, NotImplementedError) as error:
            skipped[name] = str(error)
    results, wall = _race(runners), scene.cell.anatomy["organ"].wall(scene.arm)
    # What each controller achieved, to show that all were timed at the same job.
    outcomes = {
        name: {
            "min_clearance": float((clearance := clearances_m(scene.arm, q[::10], wall)).min()),
            "median_clearance": float(np.median(clearance)),
            "max_port_error": float(port_errors_m(scene.arm, q).max()),
        }
        for name, (_, q) in results.items()
    }
    row = _row(case, results.pop("keyhole")[0])
    peers = {name: float(np.median(seconds)) for name, (seconds, _) in results.items()}
    return row | {"peers": peers, "skipped": skipped, "outcomes": outcomes}


def _row(case: str, seconds: Floats) -> dict[str, Any]:
    return {"case": case, "seconds": float(np.median(seconds)), "p99": float(np.percentile(seconds, 99)), "peers": {}}


def _two_arms(organ: dict[str, Any]) -> dict[str, Any]:
    """Both tips are dragged over the organ, 50 mm apart, with nine more structures around it."""
    shifts = np.array([[-0.025, 0, 0], [0.025, 0, 0]])
    arms = {
        name: arm_entry(
            port={"xyz": list(PORT + 2.4 * shift)}, start={"tip": list(PORT + shift - [0, 0, 0.07])}, base=base
        )
        for name, shift, base in zip("ab", shifts, ({}, {"xyz": [1, 0, 0], "rpy": [0, 0, np.pi]}), strict=True)
    }
    anatomy = {"organ": organ} | {
        f"other{k}": {
            "phantom": ("liver", "vessel", "membrane")[k % 3],
            "pose": {
                "xyz": [0.5 + 0.13 * np.cos(0.7 * k), 0.13 * np.sin(0.7 * k), 0.02],
                "rpy": [0, 0, 0.7 * k - 1.57],
            },
        }
        for k in range(9)
    }
    cell = Cell.from_dict({"arms": arms, "anatomy": anatomy, "table": {"height": 0.0}})
    results = _race({"keyhole": (_Keyhole(cell), targets(cell.period_s)[:, None] + shifts)})
    return _row("two arms, ten structures", results["keyhole"][0])


def rows(options: Options) -> list[dict[str, Any]]:
    anatomy, units = options.anatomy, options.units
    sphere = {"sphere": {"radius": 0.04}, "pose": {"xyz": [0.5, 0, ORGAN_TOP_M - 0.04]}}
    source = {"phantom": "liver"} if anatomy is None else {"file": str(anatomy.absolute()), "units": units}
    liver = under_port(source, np.array([*PORT[:2], ORGAN_TOP_M]))
    return [_one_arm("sphere", sphere), _one_arm("liver" if anatomy is None else anatomy.name, liver), _two_arms(liver)]
