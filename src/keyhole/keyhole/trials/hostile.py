"""A seeded operator who attacks the anatomy, may meet a fault, and at last asks for a free goal."""

import math
from typing import Any

import numpy as np

from keyhole.cell import Cell
from keyhole.geometry.poses import Floats
from keyhole.guard import Guard, Step

FAULTS = ("nan target", "nan joints", "stale joints", "stop", "frozen joints")
MOVES = ("jump", "drag", "drag", "shake", "far", "silence", "clutch")
WITHDRAWN_M = 0.032
DOWN = np.array([1.0, 0.0, 0.0, 0.0])  # a quaternion


class Hostile:
    """An `Operator`. After `attack_s` it withdraws along each shaft, and then goes back to the start."""

    def __init__(self, cell: Cell, random: np.random.Generator, attack_s: float, fault: str | None) -> None:
        self._cell, self._random, self._fault = cell, random, fault
        self.attack_steps = round(attack_s * cell.rate)
        self.fault_step = int(random.integers(self.attack_steps // 4, self.attack_steps))
        self.goal = cell.tips(cell.start)
        self.commands: list[Floats] = []
        self._ports = np.array([arm.port.xyz for arm in cell.arms.values() if arm.port])
        self._frozen, self._home = cell.start, False
        self._closed = {"jaws": np.zeros(len(self.goal))} if any(a.robot.has_jaw for a in cell.arms.values()) else {}
        self._plan(random)

    def _plan(self, random: np.random.Generator) -> None:
        arms, dt, steps = len(self.goal), self._cell.period_s, self.attack_steps
        self._tips, self._moves = np.empty((steps, arms, 3)), np.empty(steps, object)
        self._extras: list[dict[str, Any]] = []
        k, last = 0, self.goal
        while k < steps:
            count, move = min(steps - k, round(random.uniform(0.2, 1.2) / dt)), random.choice(MOVES) if k else "jump"
            goal = self._ports.mean(axis=0) + random.uniform([-0.07, -0.07, -0.2], [0.07, 0.07, -0.07], (arms, 3))
            tips = np.broadcast_to(goal, (count, arms, 3))
            if move == "drag":
                tips = last + np.linspace(0, 1, count)[:, None, None] * (goal - last)
            elif move == "shake":
                tips = goal + random.normal(0, random.choice([0.0003, 0.05]), (count, arms, 3))
            elif move == "far":
                tips = tips + random.normal(0, 1, (arms, 3)) * 10.0 ** random.choice([-1, 0, 3, 300])
            extras = {}
            if random.random() < 0.3:
                extras = {"orientations": DOWN + random.normal(0, 0.5, (arms, 4)), "jaws": random.uniform(-1, 2, arms)}
            self._tips[k : k + count], self._moves[k : k + count] = tips, move
            self._extras += [extras | ({"clutch": True} if move == "clutch" else {})] * count
            k, last = k + count, goal

    def __call__(self, k: int, guard: Guard, q: Floats) -> tuple[Step, Any]:
        tips, extras = (self._tips[k], self._extras[k]) if k < self.attack_steps else self._retreat(k, q)
        given: Any = None if k < self.attack_steps and self._moves[k] == "silence" else tips
        if self._fault and k >= self.fault_step:
            q, given, extras = self._inject(k - self.fault_step, guard, q, given, extras)
        step = guard.step(q, given, **extras)
        self.commands.append(step.q)
        return step, tips

    def _inject(
        self, since: int, guard: Guard, q: Floats, tips: Any, extras: dict[str, Any]
    ) -> tuple[Floats, Any, dict[str, Any]]:
        if since == 0:
            self._frozen = q.copy()
            if self._fault == "stop":
                guard.stop()
        if self._fault == "nan target" and since == 0:
            return q, self.goal * math.nan, extras
        if self._fault == "nan joints":
            return q * math.nan, tips, extras
        if self._fault == "stale joints":
            return self._frozen, tips, extras | {"age_s": since * self._cell.period_s}
        return self._frozen if self._fault == "frozen joints" else q, tips, extras

    def _retreat(self, k: int, q: Floats) -> tuple[Floats, dict[str, Any]]:
        """Back along each shaft, which is always free, until every tip is no deeper than it began."""
        if not self._home and (k - self.attack_steps) % 25 == 0:
            offsets = self._cell.tips(q) - self._ports
            depths = np.linalg.norm(offsets, axis=1)
            self._home = bool((depths < WITHDRAWN_M + 0.002).all())
            self._back = self._ports + offsets * (WITHDRAWN_M / depths)[:, None]
        return self.goal if self._home else self._back, self._closed
