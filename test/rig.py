"""Small cells, and a guard driving an arm that follows exactly."""

import numpy as np

from keyhole import Cell, Guard
from keyhole.episodes import exact

PORT = np.array([0.5, 0.0, 0.15])
START = np.array([0.5, 0.0, 0.1])


def arm(**more):
    return {"robot": "fr3", "backend": "ideal", "port": {"xyz": list(PORT)}, "start": {"tip": list(START)}} | more


def cell(one=None, **sections):
    return Cell.from_dict({"arms": {"a": one or arm()}, **sections})


def sphere(xyz=(0.5, 0, 0.02), radius=0.04, **more):
    return {"sphere": {"radius": radius}, "pose": {"xyz": list(xyz)}} | more


class Rig:
    def __init__(self, cell):
        self.cell, self.guard, self.arm = cell, Guard(cell), next(iter(cell.arms.values()))
        self.log, self.jaws, self.step = [cell.start] * 3, [np.zeros(len(cell.arms))] * 3, None

    def go(self, tips, seconds, **options):
        """`tips` is a target, None, or a function of the time since this call."""
        for k in range(round(seconds * self.cell.rate)):
            target = tips((k + 1) / self.cell.rate) if callable(tips) else tips
            target = None if target is None else np.reshape(target, (-1, 3)).astype(float)
            self.step = self.guard.step(self.log[-1], target, **options)
            self.log.append(self.step.q)
            self.jaws.append(self.step.jaws)
        return self

    @property
    def q(self):
        return np.array(self.log)

    @property
    def tips(self):
        return self.cell.tips(self.q)[:, 0]

    def variables(self, index=0):
        q, has_jaw = self.cell.split(self.q)[index], list(self.cell.arms.values())[index].robot.has_jaw
        return np.column_stack([q, np.array(self.jaws)[:, index]]) if has_jaw else q

    def clearance(self, name):
        return exact.clearances_m(self.arm, self.variables(), self.cell.anatomy[name].wall(self.arm))

    def port_error(self):
        return exact.port_errors_m(self.arm, self.variables()).max()

    def assert_smooth(self):
        """Speed, acceleration and jerk, by differences of the commands, are within the maker's limits."""
        for one, q in zip(self.cell.arms.values(), self.cell.split(self.q), strict=True):
            limits = one.robot.chain.speed, one.robot.per_joint("acceleration"), one.robot.per_joint("jerk")
            for order, limit in enumerate(limits, 1):
                assert (np.abs(np.diff(q, order, axis=0)) * self.cell.rate**order <= limit[: q.shape[1]]).all()


def dragged(t_s, depth=0.01):
    """Down to `depth`, and round under the port."""
    return [0.5 + 0.025 * np.sin(1.3 * t_s), 0.02 * np.sin(0.9 * t_s), max(depth, 0.1 - 0.08 * t_s)]
