"""The expert at full strength. Where its reflexes get stuck, as at a branch that points backwards, it searches for a
manoeuvre on copies of the episode. The episode itself receives nothing but the four velocities."""

import heapq
from collections import deque
from dataclasses import dataclass

import numpy as np

from keyhole.endovascular.expert import expert
from keyhole.endovascular.navigation import ACTION_LIMITS, HOLD_STEPS, MAX_STEPS, RATE_HZ, Navigation
from keyhole.geometry.poses import Floats

BUDGET_STEPS = 40_000  # rehearsed, for one episode
MAX_PLACES = 1500
STAGE_STEPS = 12
PLACE_M = 0.004  # the quickest way to each such cube, with each rough direction of the tip, is kept
RETRY_M = 0.002  # each try from a place makes it seem this much further from the goal
STEP_M = 5e-5  # and each step spent on reaching it
FEEDS, RATES = (-0.5, 0, 0.15, 0.4, 1), (-1, -0.3, 0, 0.3, 1)  # shares of the limits

Place = tuple[float, ...]


@dataclass(frozen=True, eq=False)
class _Stage:
    episode: Navigation
    actions: tuple[Floats, ...]  # all that led here
    to_go_m: float


class _Search:
    """Returns to promising places, tries a random move there, and then lets the reflexes go on while they gain."""

    def __init__(self, episode: Navigation, budget_steps: int) -> None:
        self._random, self._budget = np.random.default_rng([episode.seed, episode.steps]), budget_steps
        self._line = episode.twin.centreline
        self._lengths_m = self._line.lengths_from(self._line.ends[episode.route.goal])
        self._places: dict[Place, _Stage] = {}
        self._queue: list[tuple[float, Place]] = []
        self._best = _Stage(episode.rehearsal(), (), np.inf)

    def _to_go_m(self, episode: Navigation) -> float:
        """Along the vessels: the wrong branch can be close to the goal in a straight line."""
        distances_m = np.linalg.norm(self._line.points - episode.nodes_in_patient[-1], axis=1)
        node = (distances_m - self._line.radii).argmin()
        return float(self._lengths_m[node] + distances_m[node])

    def _play(self, stage: _Stage, action: Floats | None, steps: int) -> _Stage:
        episode, actions = stage.episode.rehearsal(), list[Floats]()
        while len(actions) < steps and not (episode.arrived or episode.timed_out):
            episode.step(expert(episode) if action is None else action)
            actions.append(episode.action)
        self._budget -= steps
        stage = _Stage(episode, (*stage.actions, *actions), self._to_go_m(episode))
        if episode.arrived or (stage.to_go_m < self._best.to_go_m and not self._best.episode.arrived):
            self._best = stage
        quickest_steps = HOLD_STEPS + (stage.to_go_m - 2 * episode.spec.arrival) / ACTION_LIMITS[0] * RATE_HZ
        if episode.steps + quickest_steps < MAX_STEPS:
            place = (*np.floor(episode.tip / PLACE_M).tolist(), *np.round(episode.tip_direction * 1.5).tolist())
            if place not in self._places and len(self._places) < MAX_PLACES:
                self._places[place] = stage
                heapq.heappush(self._queue, (stage.to_go_m + STEP_M * episode.steps, place))
            elif place in self._places and episode.steps < self._places[place].episode.steps:
                self._places[place] = stage
        return stage

    def run(self) -> tuple[Floats, ...]:
        """Actions that arrive or, failing that, that come nearest."""
        stage = self._best
        while not (stage.episode.arrived or stage.episode.timed_out):
            stage = self._play(stage, None, STAGE_STEPS)
        while self._queue and self._budget > 0 and not self._best.episode.arrived:
            cost_m, place = self._queue[0]
            heapq.heapreplace(self._queue, (cost_m + RETRY_M, place))
            move = ACTION_LIMITS * (self._random.choice(FEEDS), *self._random.choice(RATES, 2), 0)
            stage, gaining = self._play(self._places[place], move, int(self._random.integers(3, 24))), True
            while gaining and not (stage.episode.arrived or stage.episode.timed_out):
                before, stage = stage, self._play(stage, None, STAGE_STEPS)
                holding = stage.episode.distance_m <= stage.episode.spec.arrival
                gaining = holding or stage.to_go_m < before.to_go_m - 0.001
        return self._best.actions


class Planner:
    """A policy: call it with an episode, for the next action. Where `expert` alone arrives, it acts the same.

    It plans at its first call, and again if the episode is another one or did not take its last action.
    """

    def __init__(self, budget_steps: int = BUDGET_STEPS) -> None:
        self._budget_steps, self._plan = budget_steps, deque[Floats]()
        self._expected: tuple[object, ...] = ()

    def __call__(self, episode: Navigation) -> Floats:
        if self._expected != (episode, episode.steps, *episode.action[:3]):
            self._plan = deque(_Search(episode, self._budget_steps).run())
        action = self._plan.popleft() if self._plan else expert(episode)
        self._expected = (episode, episode.steps + 1, *action[:3])
        return action
