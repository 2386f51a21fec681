"""The expert at full strength. Where its reflexes get stuck, as at a branch that points backwards, it searches for a
manoeuvre on copies of the episode. The episode itself receives nothing but the four velocities."""

import heapq
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from keyhole.endovascular.bearings import way_to_go
from keyhole.endovascular.channels import ACTION_LIMITS, RATE_HZ
from keyhole.endovascular.expert import expert
from keyhole.endovascular.navigation import HOLD_STEPS, Navigation
from keyhole.geometry.poses import Floats

SEARCHES, BUDGET_STEPS = 6, 15_000  # rehearsed in each; one that has sunk into a dead end is best begun again
MAX_PLACES = 1500
STAGE_STEPS = 12
PLACE_M = 0.004  # the quickest way to each such cube, with each rough direction of the tip, is kept
SLACK_M = 0.008  # and with each such length fed, as a loop in the shaft can turn the tip further
RETRY_M = 0.002  # each try from a place makes it seem this much further from the goal
STEP_M = 5e-5  # and each step spent on reaching it
SHOVES, SHOVE_STAGES = 0.5, 7
FEEDS, RATES = (-0.5, 0, 0.15, 0.4, 1), (-1, -0.3, 0, 0.3, 1)  # shares of the limits

Place = tuple[float, ...]


@dataclass(frozen=True, eq=False)
class _Stage:
    episode: Navigation
    actions: tuple[Floats, ...]  # all that led here
    to_go_m: float


def _hasty(episode: Navigation) -> Floats:
    """Reaches the hard part with more time to spare."""
    action = expert(episode)
    action[0] = ACTION_LIMITS[0] if action[0] > 0 and episode.remaining_m > 0.02 else action[0]
    return action


class _Search:
    """Returns to promising places, tries a random move there, and then lets the reflexes go on while they gain."""

    def __init__(self, episode: Navigation, number: int) -> None:
        self._random, self._budget = np.random.default_rng([episode.seed, number]), BUDGET_STEPS
        line, self._lumen = episode.twin.centreline, episode.twin.lumen
        self._points, self._lengths_m = (
            line.points - self._lumen.origin,
            line.lengths_from(line.ends[episode.route.goal]),
        )
        self._places: dict[Place, _Stage] = {}
        self._queue: list[tuple[float, Place]] = []
        self._best = _Stage(episode.rehearsal(), (), np.inf)

    def _to_go_m(self, episode: Navigation) -> float:
        """Along the vessels: the wrong branch can be close to the goal in a straight line."""
        tip = episode.nodes_in_patient[-1] - self._lumen.origin
        return min(way_to_go(self._points, self._lengths_m, tip, self._lumen.grid), episode.route.length_m)

    def _play(self, stage: _Stage, action: Floats | Callable[[Navigation], Floats], steps: int) -> _Stage:
        episode, actions = stage.episode.rehearsal(), list[Floats]()
        while len(actions) < steps and not (episode.arrived or episode.timed_out):
            episode.step(action(episode) if callable(action) else action)
            actions.append(episode.action)
        self._budget -= steps
        stage = _Stage(episode, (*stage.actions, *actions), self._to_go_m(episode))
        if episode.arrived and stage.to_go_m > 2 * episode.spec.arrival:
            return stage  # near enough in a straight line, but in the vessel next door
        if episode.arrived or (stage.to_go_m < self._best.to_go_m and not self._best.episode.arrived):
            self._best = stage
        quickest_steps = HOLD_STEPS + (stage.to_go_m - 2 * episode.spec.arrival) / ACTION_LIMITS[0] * RATE_HZ
        if episode.steps + quickest_steps < episode.max_steps:
            place = (*np.floor(episode.tip / PLACE_M).tolist(), *np.round(episode.tip_direction * 1.5).tolist())
            place += (episode.insertion_m // SLACK_M,)
            if place not in self._places and len(self._places) < MAX_PLACES:
                self._places[place] = stage
                heapq.heappush(self._queue, (stage.to_go_m + STEP_M * episode.steps, place))
            elif place in self._places and episode.steps < self._places[place].episode.steps:
                self._places[place] = stage
        return stage

    def _shove(self, stage: _Stage) -> _Stage:
        """Feed on past a tip that is caught. The shaft loops until the far wall backs it, and the tip springs on."""
        caught_m = stage.to_go_m
        for _ in range(SHOVE_STAGES):
            stage = self._play(stage, ACTION_LIMITS * (1, 0, 0, 0), STAGE_STEPS)
            if abs(stage.to_go_m - caught_m) > 0.012:
                break
        return stage

    def run(self) -> _Stage:
        """One that arrives or, failing that, the nearest."""
        start = self._best
        for reflexes in (expert, _hasty):
            stage = start
            while not (self._best.episode.arrived or stage.episode.arrived or stage.episode.timed_out):
                stage = self._play(stage, reflexes, STAGE_STEPS)
        while self._queue and self._budget > 0 and not self._best.episode.arrived:
            cost_m, place = self._queue[0]
            heapq.heapreplace(self._queue, (cost_m + RETRY_M, place))
            move = ACTION_LIMITS * (self._random.choice(FEEDS), *self._random.choice(RATES, 2), 0)
            stage, gaining = self._play(self._places[place], move, int(self._random.integers(3, 20))), True
            if self._random.random() < SHOVES:
                stage = self._shove(stage)
            while gaining and not (stage.episode.arrived or stage.episode.timed_out):
                before, stage = stage, self._play(stage, expert, STAGE_STEPS)
                holding = stage.episode.distance_m <= stage.episode.spec.arrival
                gaining = holding or stage.to_go_m < before.to_go_m - 0.001
        return self._best


class Planner:
    """A policy: call it with an episode, for the next action. Where `expert` alone arrives, it acts the same.

    It plans at its first call, and again if the episode is another one or did not take its last action.
    """

    def __init__(self) -> None:
        self._plan = deque[Floats]()
        self._expected: tuple[object, ...] = ()

    def __call__(self, episode: Navigation) -> Floats:
        if self._expected != (episode, episode.steps, *episode.action[:3]):
            found = [_Search(episode, 0).run()]
            while not (found[-1].episode.arrived or episode.timed_out) and len(found) < SEARCHES:
                found.append(_Search(episode, len(found)).run())
            self._plan = deque(min(found, key=lambda stage: (not stage.episode.arrived, stage.to_go_m)).actions)
        action = self._plan.popleft() if self._plan else expert(episode)
        self._expected = (episode, episode.steps + 1, *action[:3])
        return action
