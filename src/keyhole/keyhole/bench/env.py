"""The environments, per control step on one core. The expert's actions are worked out first, and then replayed."""

import statistics
import time
from typing import Any

import numpy as np

from keyhole.bench import Options
from keyhole.learning.contract import Array
from keyhole.learning.envs import Env, Envs

EPISODES, SIDE_BY_SIDE = 9, 16


def _expert_actions(env: Env, seed: int) -> list[Array]:
    env.reset(seed=seed)
    actions, over = list[Array](), False
    while not over:
        actions.append(env.attempt.expert())
        over = any(env.step(actions[-1])[2:4])
    return actions


def _row(case: str, seconds: list[float]) -> dict[str, Any]:
    median_s = statistics.median(seconds)
    return {"case": case, "seconds": median_s, "steps_per_second": 1 / median_s, "peers": {}}


def _alone(case: str, task: str, episodes: int = EPISODES, with_reset: bool = True, **options: Any) -> dict[str, Any]:
    env, blind, seconds = Env(task, **options), Env(task), []
    env.reset(seed=0)  # compiles
    for seed in range(episodes):
        actions, before_s = _expert_actions(blind, seed), time.process_time()
        env.reset(seed=seed)
        began_s = before_s if with_reset else time.process_time()
        for action in actions:
            env.step(action)
        seconds.append((time.process_time() - began_s) / env.attempt.steps)
    return _row(case, seconds)


def _together(case: str) -> dict[str, Any]:
    envs, seconds = Envs("catheter", SIDE_BY_SIDE), list[float]()
    envs.reset(seed=0)
    for _ in range(3):
        total_s = 0.0
        for _ in range(250):
            actions, began_s = np.array([attempt.expert() for attempt in envs.attempts]), time.process_time()
            envs.step(actions)
            total_s += time.process_time() - began_s
        seconds.append(total_s / (250 * SIDE_BY_SIDE))
    return _row(case, seconds)


def rows(options: Options) -> list[dict[str, Any]]:
    return [
        _alone("catheter, state, with a new patient at each reset", "catheter"),
        _together(f"the same, {SIDE_BY_SIDE} side by side"),
        _alone("catheter, 256² images, C-arm still", "catheter", with_reset=False, pixels=256),
        _alone("the same, with a new patient's CT at each reset", "catheter", pixels=256),
        _alone("catheter_arm, state", "catheter_arm"),
        _alone("appendix, state, with new tissue at each reset", "appendix", episodes=1),
    ]
