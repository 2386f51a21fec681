"""Docking to a port and withdrawing from it. Each is a generator of one target a step; None holds."""

import math
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import numpy as np

from keyhole.fixtures import port
from keyhole.geometry.poses import Floats, rotation_vector, turned, z_along
from keyhole.guard import Guard
from keyhole.guard.sensing import MAX_ERROR_M
from keyhole.robots.arm import Arm

SPEED_M_PER_S, TURN_RAD_PER_S = 0.02, 0.2
STANDOFF_M = 0.02  # the tip is this far outside the port before docking and after withdrawing
DOCKED_BEYOND_M = 0.005
CANNULA_M = 0.025  # a bent wrist stays this deep until it is straight
ARRIVED_M, ARRIVED_RAD, STRAIGHT_RAD = 0.0003, 0.003, 0.05
PATIENCE_S = 5.0


class Target(NamedTuple):
    pose: Floats
    jaw: float | None = None


class Failed(Exception):
    """A procedure could not go on, and says why. The arm holds."""


Steps = Generator[Target | None, None, None]


def depth_m(arm: Arm, q: Floats) -> float:
    """How far the end of the shaft is past the port, along the shaft."""
    assert arm.port is not None
    base, end = arm.robot.ends(arm.robot.shaft, q)
    return float((end - arm.port.xyz) @ (end - base)) / arm.shaft_length_m


def is_inserted(arm: Arm, q: Floats) -> bool:
    if arm.port is None:
        return True
    base, end = arm.robot.ends(arm.robot.shaft, q)
    off_m = np.linalg.norm(np.cross(end - arm.port.xyz, end - base)) / arm.shaft_length_m
    return bool(off_m < MAX_ERROR_M and depth_m(arm, q) > (arm.port.min_depth - 0.002 if arm.robot.wristed else 0))


class Procedures:
    """`measured` gives the arm's variables, and `at_rest` whether the last command left every arm still."""

    def __init__(self, arm: Arm, guard: Guard, measured: Callable[[], Floats], at_rest: Callable[[], bool]) -> None:
        self._arm, self._guard, self._measured, self._at_rest = arm, guard, measured, at_rest
        self._dt = guard.cell.period_s

    def _tip(self) -> Floats:
        return self._arm.robot.tip_pose(self._measured())

    def _switch(self, mode: str) -> Iterator[None]:
        yield None
        while not self._at_rest():
            yield None
        self._guard.set_mode(self._arm.name, mode)

    def _go(
        self, goal: Floats, what: str, jaw: float | None = None, within: tuple[float, float] = (ARRIVED_M, ARRIVED_RAD)
    ) -> Steps:
        start = self._tip()
        turn, shift = rotation_vector(goal[:3, :3] @ start[:3, :3].T), goal[:3, 3] - start[:3, 3]
        speed = min(SPEED_M_PER_S, 0.5 * self._arm.tip_speed_m_per_s)
        seconds = max(np.linalg.norm(shift) / speed, np.linalg.norm(turn) / TURN_RAD_PER_S, 0.2) * math.pi / 2
        for k in range(round((seconds + PATIENCE_S) / self._dt)):
            share = math.sin(math.pi / 2 * min(1.0, k * self._dt / seconds)) ** 2
            target = turned(share * turn) @ start
            target[:3, 3] = start[:3, 3] + share * shift
            yield Target(target, jaw)
            if share == 1.0:
                now = self._tip()
                errors = (
                    np.linalg.norm(now[:3, 3] - goal[:3, 3]),
                    np.linalg.norm(rotation_vector(goal[:3, :3] @ now[:3, :3].T)),
                )
                if errors[0] < within[0] and errors[1] < within[1]:
                    return
        raise Failed(f"{what} ended {errors[0] * 1e3:.1f} mm short: a wall or a joint limit is in the way")

    def _straight(self, depth: float) -> Floats:
        """The tip's pose with a straight wrist, and the end of the shaft at that depth on its present line."""
        arm, q = self._arm, self._measured().copy()
        if arm.robot.wristed:
            q[4:6] = 0
        goal = arm.robot.tip_pose(q)
        goal[:3, 3] += (depth - depth_m(arm, q)) * goal[:3, 2]
        return goal

    def withdraw(self) -> Steps:
        arm = self._arm
        yield from self._switch("withdrawing")
        closed = 0.0 if arm.robot.has_jaw else None
        if arm.robot.has_jaw and depth_m(arm, self._measured()) > CANNULA_M + 0.002:
            # Jaws and wrist stay as they are on the way to the port, where there is room to fold them.
            base, end = arm.robot.ends(arm.robot.shaft, self._measured())
            goal = self._tip()
            goal[:3, 3] += (CANNULA_M - depth_m(arm, self._measured())) * (end - base) / arm.shaft_length_m
            yield from self._go(goal, "withdrawing", within=(0.002, math.pi))
        if arm.robot.has_jaw:
            yield from self._go(
                self._straight(depth_m(arm, self._measured())), "straightening", closed, (0.002, STRAIGHT_RAD)
            )
            for _ in range(round(PATIENCE_S / self._dt)):
                if self._measured()[-1] < 2 * STRAIGHT_RAD:
                    break
                yield Target(self._straight(depth_m(arm, self._measured())), closed)
            else:
                raise Failed("the jaws did not close, and would not pass the port")
        beyond_m = float(np.linalg.norm(self._tip()[:3, 3] - arm.robot.ends(arm.robot.shaft, self._measured())[1]))
        # A PSM's carriage ends with the wrist inside its cannula.
        out_m = -0.012 if arm.robot.sheet.remote_centre else -STANDOFF_M - beyond_m
        yield from self._go(
            self._straight(min(out_m, depth_m(arm, self._measured()))), "withdrawing", closed, (0.002, math.pi)
        )
        yield from self._switch("outside")

    def dock(self) -> Steps:
        arm = self._arm
        assert arm.port is not None
        closed = 0.0 if arm.robot.has_jaw else None
        if not arm.robot.sheet.remote_centre:
            axis, tip = port.axis(arm), self._tip()
            if (tip[:3, 3] - arm.port.xyz) @ axis > -STANDOFF_M / 4:
                raise Failed("the tip must be at least 5 mm outside the port's plane to dock")
            yield from self._switch("outside")
            goal = tip @ z_along(tip[:3, :3].T @ axis)
            goal[:3, 3] = arm.port.xyz - STANDOFF_M * axis
            yield from self._go(
                goal, "lining up with the port", closed, (min(ARRIVED_M, arm.port.tolerance / 2), ARRIVED_RAD)
            )
        yield from self._switch("entering")
        yield from self._go(self._straight(arm.port.min_depth + DOCKED_BEYOND_M), "entering", closed, (0.001, math.pi))
        yield from self._switch("inserted")
