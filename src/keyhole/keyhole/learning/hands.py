"""The grasper and the cutter of a cell, as a policy sees and moves them, in simulation and on the topics alike."""

import math
from collections.abc import Sequence

import numpy as np

from keyhole.cell import Cell
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats
from keyhole.learning.contract import RATE_HZ, Array

JAW_LEASH_RAD = 0.3  # a jaw's target leads it by at most this, so that jaws which stall store no motion


def roll_of(tip_pose: Floats, direction: Sequence[float] | Floats = (1.0, 0.0, 0.0)) -> float:
    """The angle about the shaft from a direction in world to the jaws' hinge, within ±π."""
    x, y, _ = np.asarray(direction) @ tip_pose[:3, :3]
    return math.atan2(-y, x)


class Hands:
    """Every sequence here has the grasper's entry and then the cutter's. Positions are joints, then the jaw."""

    def __init__(self, cell: Cell) -> None:
        jawed = [arm for arm in cell.arms.values() if arm.robot.has_jaw and arm.port]
        self.arms = sorted(jawed, key=lambda arm: bool(arm.spec.tool and arm.spec.tool.cuts))
        if [bool(arm.spec.tool and arm.spec.tool.cuts) for arm in self.arms] != [False, True]:
            raise InputError(f"{cell.path}: arms: the task appendix needs one grasper and one cutter, each in a port")
        self._openings = np.array([(arm.robot.chain.lower[-1], arm.robot.chain.upper[-1]) for arm in self.arms]).T
        self._jaws: Floats | None = None

    def poses(self, positions: Sequence[Floats]) -> list[Floats]:
        return [arm.robot.tip_pose(q) for arm, q in zip(self.arms, positions, strict=True)]

    def state(self, positions: Sequence[Floats]) -> Array:
        rows = [(*tip[:3, 3], roll_of(tip), q[-1]) for tip, q in zip(self.poses(positions), positions, strict=True)]
        return np.ravel(rows).astype(np.float32)

    def commands(self, action: Floats, positions: Sequence[Floats]) -> tuple[list[Floats], Floats]:
        """For one step: what goes on each arm's `guarded/servo_cv`, and the jaws' targets."""
        rows, measured = action.reshape(2, 5), np.array([q[-1] for q in positions])
        twists = [np.append(row[:3], row[3] * tip[:3, 2]) for row, tip in zip(rows, self.poses(positions), strict=True)]
        moved = (measured if self._jaws is None else self._jaws) + rows[:, 4] / RATE_HZ
        self._jaws = np.clip(np.clip(moved, measured - JAW_LEASH_RAD, measured + JAW_LEASH_RAD), *self._openings)
        return twists, self._jaws

    def let_go(self) -> None:
        """Start again from the measured jaws, as someone else may have moved them."""
        self._jaws = None
