"""A recording's requests, through the same cell or a changed one."""

import math
from typing import Any

import numpy as np

from keyhole.cell import Cell
from keyhole.episodes.bag_reading import Bag
from keyhole.episodes.from_bag import seconds
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats
from keyhole.guard import Guard, Step
from keyhole.loop import offline, topics
from keyhole.loop.episode import Episode
from keyhole.loop.topics import REQUEST_WIDTH


def _statuses(bag: Bag, cell: Cell) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {name: [] for name in cell.arms}
    for topic, _, messages in bag.batches(lambda topic, _: topic.endswith(topics.STATUS)):
        if (name := topic.removesuffix(f"/{topics.STATUS}").rsplit("/", 1)[-1]) in found:
            found[name] += [bag.decode(topic, data) for data in messages]
    for name, statuses in found.items():
        if not any(len(status.requests) for status in statuses):
            raise InputError(f"{bag.path}: holds no requests for the arm {name}")
        if any(status.mode == "withdrawing" for status in statuses):
            raise InputError(f"{bag.path}: {name} was withdrawn, and a replay keeps every instrument in its port")
    return found


def _simulated(cell: Cell, statuses: dict[str, list[Any]]) -> Cell:
    """The cell with MuJoCo for each real arm, which starts where the real one was first inserted."""
    raw: dict[str, Any] = cell.as_dict() | {"masters": {}}
    for name, arm in cell.arms.items():
        if not arm.spec.simulated:
            first = next((s for s in statuses[name] if s.mode == "inserted" and len(s.requests)), statuses[name][-1])
            raw["arms"][name] |= {
                "backend": "mujoco",
                "start": {"joints": first.joints[: len(arm.robot.joint_names)].tolist()},
            }
    return Cell.from_dict(raw)


def _given(requests: list[list[float]], first: int, end: int) -> list[list[float] | None]:
    return [None if math.isnan(sum(request[first:end])) else request[first:end] for request in requests]


def replay(bag: Bag, cell: Cell) -> tuple[Cell, Episode]:
    """Each step gets the requests that the recorded guard had at that time, and its stops and switches of set."""
    statuses = _statuses(bag, cell)
    cell = cell if cell.spec.lockstep else _simulated(cell, statuses)
    inserted = np.all(
        [[s.mode == "inserted" for s in each[: min(map(len, statuses.values()))]] for each in statuses.values()], axis=0
    )
    kept = [[s for s, inside in zip(each, inserted, strict=False) if inside] for each in statuses.values()]
    rows = np.stack([np.concatenate([s.requests for s in each]).reshape(-1, REQUEST_WIDTH) for each in kept], axis=1)
    t_s = rows[:, 0, 0] - rows[0, 0, 0]
    steps = offline.step_count(cell, t_s[-1] + cell.period_s)
    row_at = np.searchsorted(t_s, (np.arange(steps) + 0.01) * cell.period_s) - 1
    events: dict[int, list[Any]] = {}
    for before, status in zip([None, *kept[0]], kept[0], strict=False):
        if before is None or (status.state == "fault", status.fixture_set) != (
            before.state == "fault",
            before.fixture_set,
        ):
            # A fault is reported in the step that it began in; a switch, between two steps.
            k = round((seconds(status.header.stamp) - rows[0, 0, 0]) * cell.rate)
            events.setdefault(max(0, k + (before is not None and status.fixture_set != before.fixture_set)), []).append(
                status
            )

    tip_rows = np.ascontiguousarray(rows[..., 1:4])

    def operator(k: int, guard: Guard, q: Floats) -> tuple[Step, Any]:
        for status in events.get(k, ()):
            guard.stop(status.reason) if status.state == "fault" else guard.enable()
            if status.fixture_set in cell.spec.sets:
                guard.select(status.fixture_set)
        now = rows[row_at[k]].tolist()
        tips, turns, jaws = _given(now, 1, 4), _given(now, 4, 8), [None if math.isnan(r[8]) else r[8] for r in now]
        if not (any(turns) or any(jaw is not None for jaw in jaws)) and all(tips):
            return guard.step(q, tip_rows[row_at[k]]), tip_rows[row_at[k]]
        step = guard.step(q, tips, orientations=turns, jaws=jaws, clutch=[tip is None for tip in tips])
        return step, tip_rows[row_at[k]]

    return cell, offline.run(cell, operator, steps)
