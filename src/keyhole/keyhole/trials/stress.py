"""`keyhole stress`: seeded random episodes, each scored on exact geometry."""

import multiprocessing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from keyhole.cell import Cell
from keyhole.episodes.score import score
from keyhole.geometry.poses import Floats
from keyhole.guard import Guard, Step
from keyhole.loop import offline
from keyhole.trials.hostile import FAULTS, Hostile
from keyhole.trials.scenes import SHIPPED_SHAPES, random_cell

ATTACK_S, MAX_RETREAT_S = 2.5, 30.0
GOAL_WITHIN_M = 0.0005
IDEAL_ALLOWANCE_M = 0.00005  # under the margin, and off the port's centre


@dataclass(frozen=True)
class Outcome:
    seed: int
    injected: str | None
    problems: list[str]
    touched: bool  # whether the instrument came within 1 mm of a margin
    ideal: bool
    least_gap_m: float
    port_error_m: float
    steps: int


def episode(seed: int, shapes: Sequence[dict[str, Any]] = SHIPPED_SHAPES, solver: str = "daqp") -> Outcome:
    random = np.random.default_rng(seed)
    cell = random_cell(random, shapes, solver)
    injected = str(random.choice(FAULTS)) if random.random() < 0.25 else None
    hostile = Hostile(cell, random, ATTACK_S, injected)

    def operator(k: int, guard: Guard, q: Floats) -> tuple[Step, Any]:
        stopped = k > hostile.fault_step and k % 10 == 0 and guard.fault
        step, tips = hostile(k, guard, q)
        arrived = (
            k > hostile.attack_steps and k % 50 == 0 and np.abs(cell.tips(q) - hostile.goal).max() < GOAL_WITHIN_M / 4
        )
        if arrived or (stopped and step.at_rest):
            raise offline.Finished
        return step, tips

    run = offline.run(cell, operator, offline.step_count(cell, ATTACK_S + MAX_RETREAT_S))
    faults, run.faults = run.faults, []
    summary = score(cell, run, whole=False).summary
    problems = [*summary["failures"], *_broken_limits(cell, np.array([cell.start] * 3 + hostile.commands))]
    ideal = all(arm.ideal for arm in cell.arms.values())
    gap_m = min(s["min_clearance"] - s["margin"] for arm in summary["arms"].values() for s in arm["anatomy"].values())
    port_m = max(arm["max_port_error"] for arm in summary["arms"].values())
    if ideal and max(-gap_m, port_m) > IDEAL_ALLOWANCE_M:
        problems.append(
            f"an ideal arm came {-gap_m * 1e3:.3f} mm inside a margin and {port_m * 1e3:.3f} mm off its port"
        )
    if injected is None:
        problems += [f"fault: {reason}" for _, reason in faults]
        last = np.concatenate([run.tracks[n].q[-1, : len(arm.robot.joint_names)] for n, arm in cell.arms.items()])
        if (missed_m := np.linalg.norm(cell.tips(last) - hostile.goal, axis=1).max()) > GOAL_WITHIN_M:
            problems.append(f"the tip ended {missed_m * 1e3:.1f} mm from its free goal")
    elif not faults and injected != "frozen joints":  # joints that freeze at rest are not wrong
        problems.append(f"{injected} latched no fault")
    elif faults and any(s.spec.moving for s in cell.anatomy.values()):
        # A faulted arm stands still, and a breathing organ may then come to it.
        problems = [p for p in problems if "margin" not in p or ("organ0" not in p and "ideal arm" not in p)]
        gap_m = np.inf
    return Outcome(seed, injected, problems, bool(gap_m < 0.001), ideal, gap_m, port_m, len(hostile.commands))


def _broken_limits(cell: Cell, commands: Floats) -> Iterator[str]:
    tip_speeds = np.linalg.norm(np.diff(cell.tips(commands), axis=0), axis=-1).max(axis=0) * cell.rate
    for arm, q, tip_speed in zip(cell.arms.values(), cell.split(commands), tip_speeds, strict=True):
        chain, n = arm.robot.chain, q.shape[1]
        limits = {"speed": chain.speed, **{key: arm.robot.per_joint(key) for key in ("acceleration", "jerk")}}
        for order, (what, limit) in enumerate(limits.items(), 1):
            if (np.abs(np.diff(q, order, axis=0)) * cell.rate**order > limit[:n]).any():
                yield f"{arm.name}: a joint's {what} is over its limit"
        if (q < chain.lower[:n]).any() or (q > chain.upper[:n]).any():
            yield f"{arm.name}: a joint is outside its range"
        if tip_speed > arm.tip_speed_m_per_s * 1.02:
            yield f"{arm.name}: the tip moved at {tip_speed:.4f} m/s"


def outcomes(seeds: range, shapes: Sequence[dict[str, Any]], solver: str, jobs: int) -> Iterator[Outcome]:
    one = partial(episode, shapes=shapes, solver=solver)
    yield one(seeds[0])  # here first, so that the workers find the compiled code on disk
    if jobs == 1:
        yield from map(one, seeds[1:])
        return
    with multiprocessing.get_context("spawn").Pool(jobs) as pool:
        yield from pool.imap(one, seeds[1:], chunksize=4)


def summary(results: Sequence[Outcome]) -> dict[str, Any]:
    def worst(ideal: bool) -> dict[str, float | None]:
        chosen = [r for r in results if r.ideal == ideal]
        gaps = [r.least_gap_m for r in chosen if np.isfinite(r.least_gap_m)]
        return {
            "min_gap": min(gaps, default=None),
            "max_port_error": max((r.port_error_m for r in chosen), default=None),
        }

    return {
        "episodes": len(results),
        "steps": sum(r.steps for r in results),
        "with_faults": sum(r.injected is not None for r in results),
        "touched_a_margin": sum(r.touched for r in results),
        "ideal": worst(True),
        "mujoco": worst(False),
        "failed": [{"seed": r.seed, "problems": r.problems} for r in results if r.problems],
    }
