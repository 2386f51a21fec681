"""A cell in one process, without ROS, as fast as it goes."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from keyhole.cell import Cell
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats
from keyhole.guard import Guard, Step
from keyhole.guard.result import STATES
from keyhole.loop.episode import Episode, Track
from keyhole.loop.tissue_log import TissueLog
from keyhole.loop.world import Plant, World
from keyhole.spec.script import Script

MAX_STEPS = 10_000_000

# Given the step's number, the guard and the measured joints, makes that step. Returns it and the tip targets.
Operator = Callable[[int, Guard, Floats], tuple[Step, Any]]


class Finished(Exception):
    """An operator raises this to end a run early."""


def require_simulated(cell: Cell) -> None:
    if cell.spec.masters:
        raise InputError(
            f"{cell.path}: masters: an MTM is real, and a simulation never connects to one; use `keyhole up`"
        )
    for arm in cell.arms.values():
        if not arm.spec.simulated:
            raise InputError(
                f"{cell.path}: arms.{arm.name}.backend: {arm.spec.backend} is a real arm, and a simulation never "
                "connects to one; use `keyhole up`, or `backend: mujoco`"
            )


def step_count(cell: Cell, duration_s: float) -> int:
    if not 0 < duration_s * cell.rate <= MAX_STEPS:
        raise InputError(f"the duration must be above 0 and at most {MAX_STEPS / cell.rate:g} s, got {duration_s:g}")
    return max(1, round(duration_s * cell.rate))


def from_start(script: Script, cell: Cell) -> Script:
    return script.starting_at(dict(zip(cell.arms, cell.tips(cell.start), strict=True)))


def scripted(cell: Cell, script: Script | None, steps: int) -> Operator:
    """The operator that follows a script. An arm that it does not name holds."""
    t_s = cell.period_s * np.arange(1, steps + 1)
    script = from_start(script or Script({}), cell)
    samples = np.stack([script.sample(name, t_s) for name in cell.arms], axis=1)
    tips, given = np.ascontiguousarray(samples[..., :3]), ~np.isnan(samples[0, :, 2:])

    def per_arm(values: Floats, column: int) -> Any:
        return (
            [v if g else None for v, g in zip(values, given[:, column], strict=True)]
            if given[:, column].any()
            else None
        )

    def only_tips(k: int, guard: Guard, q: Floats) -> tuple[Step, Any]:
        return guard.step(q, tips[k]), tips[k]

    def every_column(k: int, guard: Guard, q: Floats) -> tuple[Step, Any]:
        rolls, jaws = per_arm(samples[k, :, 3], 1), per_arm(samples[k, :, 4], 2)
        return guard.step(q, per_arm(tips[k], 0), rolls=rolls, jaws=jaws), tips[k]

    return only_tips if given[:, 0].all() and not given[:, 1:].any() else every_column


def run_tissue(cell: Cell, steps: int) -> Episode:
    """A cell without arms."""
    plant, log = Plant(cell), TissueLog()
    episode = Episode({}, tissue=log)
    try:
        for k in range(steps):
            _measure(plant, k, log)
            plant.step_tissue()
    except KeyboardInterrupt:
        episode.faults.append((k * cell.period_s, "the run was interrupted"))
    _measure(plant, None, log)
    return episode


def _measure(plant: Plant, step: int | None, log: TissueLog | None) -> None:
    """`step` is None at the end."""
    if log is not None and (step or 0) % plant.reading_steps == 0:
        log.readings.append(plant.reading())
        log.surfaces = plant.surfaces() if step is None else {}


def run(cell: Cell, operator: Operator, steps: int) -> Episode:
    """Run for `steps` periods, or until Ctrl-C. Each track has the start, then a row after every step."""
    require_simulated(cell)
    world, arms = World(cell), list(cell.arms.values())
    guard, breathing = world.guard, world.breathing
    t_s = cell.period_s * np.arange(steps + 1)
    joints = [np.tile(arm.start, (steps + 1, 1)) for arm in arms]
    targets, states = np.full((steps + 1, len(arms), 3), math.nan), np.ones((steps + 1, len(arms)), np.int8)
    for name in (name for name, s in cell.anatomy.items() if s.spec.moving and name not in breathing):
        raise InputError(f"{cell.path}: anatomy.{name}.moving: its pose comes from ROS; use `keyhole sim`")
    episode, done = Episode({}, step_s=np.zeros(steps), tissue=TissueLog() if cell.tissue else None), 0
    last_states: tuple[str, ...] = ()
    try:
        for k in range(steps):
            world.sense()
            _measure(world.plant, k, episode.tissue)
            began = time.perf_counter()
            step, tips = operator(k, guard, world.q)
            episode.step_s[k] = time.perf_counter() - began
            world.act(step)
            for rows, plant in zip(joints, world.plant.arms, strict=True):
                rows[k + 1] = plant.position
            targets[k + 1] = tips
            if (now := step.states) != last_states:
                states[k + 1 :], last_states = [STATES.index(state) for state in now], now
                if guard.fault:
                    episode.faults.append((t_s[k], guard.fault))
            if guard.fixture_set and (not episode.sets or episode.sets[-1][1] != guard.fixture_set):
                episode.sets.append((t_s[k], guard.fixture_set))
            done = k + 1
    except Finished:
        pass
    except KeyboardInterrupt:
        episode.faults.append((t_s[done], "the run was interrupted"))
    _measure(world.plant, None, episode.tissue)
    t_s, episode.step_s = t_s[: done + 1], episode.step_s[:done]
    for arm, rows in zip(arms, joints, strict=True):
        episode.tracks[arm.name] = Track(
            t_s, rows[: done + 1], t_s, targets[: done + 1, arm.index], states[: done + 1, arm.index]
        )
    episode.poses = {name: (t_s, np.array([s.breathing_at(t)[0] for t in t_s])) for name, s in breathing.items()}
    episode.slack_steps, episode.rejected_steps = guard.slack_steps, guard.rejected_steps
    return episode
