"""The drive on a Panda's flange. The arm feeds the catheter for its stroke, and the drive's rollers beyond it."""

import math
from functools import cache

import numpy as np

from keyhole.geometry.poses import Floats, pose
from keyhole.robots.reach import reach
from keyhole.robots.robot import Robot
from keyhole.spec.cell_file import ToolSpec

DRIVE = ToolSpec(length=0.1, radius=0.03, mass=1.0)
STROKE_M = 0.4
STROKE_START_IN_BASE = np.array([0.5, -STROKE_M / 2, 0.25])  # the stroke runs along the base's y
STANDOFF_M = (0.1, 0.12)  # of the stroke's end, before and above the access site; a guide tube spans the gap
_KNOTS = 21


@cache
def _stroke() -> tuple[Robot, Floats]:
    """The arm at the origin, and its joints at even steps of the stroke, with the drive hanging straight down."""
    robot, rows = Robot("panda", DRIVE), []
    for travel_m in np.linspace(0, STROKE_M, _KNOTS):
        joints = reach(robot, np.add(STROKE_START_IN_BASE, (0, travel_m, 0)), np.array([0.0, 0.0, -1.0]))
        assert joints is not None
        joints[6] = joints[0] + joints[2]  # the drive keeps its heading as the arm swings
        robot.home = joints
        rows.append(joints)
    return robot, np.array(rows)


class Carrier:
    """Each joint follows its target with the lag of its servo, and the catheter follows the flange."""

    def __init__(self, access_in_world: Floats, heading_in_world: Floats, step_s: float) -> None:
        self._robot, self._table = _stroke()
        yaw = math.atan2(heading_in_world[1], heading_in_world[0]) - math.pi / 2
        access_in_base = np.add(STROKE_START_IN_BASE, (0, STROKE_M + STANDOFF_M[0], -STANDOFF_M[1]))
        self.base = pose(access_in_world, (0, 0, yaw)) @ pose(-access_in_base)  # in world
        self.joint_names, self.joints = self._robot.joint_names, self._table[0]
        self._gains = 1 - np.exp(-step_s * self._robot.per_joint("stiffness") / self._robot.per_joint("damping"))
        self._wanted_m = self._fed_m = 0.0

    def feed(self, wanted_m: float) -> float:
        """Ask for this much more insertion over one step. Returns how far the catheter is really pushed."""
        self._wanted_m += wanted_m
        travel_m = min(max(self._wanted_m, 0.0), STROKE_M)
        at = travel_m / STROKE_M * (_KNOTS - 1)
        knot = min(int(at), _KNOTS - 2)
        target = self._table[knot] + (at - knot) * (self._table[knot + 1] - self._table[knot])
        self.joints = self.joints + self._gains * (target - self.joints)
        before_m, reached_m = self._fed_m, self._robot.tip_pose(self.joints)[1, 3] - STROKE_START_IN_BASE[1]
        self._fed_m = float(reached_m) + self._wanted_m - travel_m
        return self._fed_m - before_m

    def slipped(self, length_m: float) -> None:
        """The catheter did not take this much of the last feed, so the arm does not go on without it."""
        self._wanted_m -= length_m
        self._fed_m -= length_m
