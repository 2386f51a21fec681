"""The guard as programs use it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from keyhole.cell import Cell
from keyhole.compiled import load
from keyhole.errors import InputError, unknown
from keyhole.fixtures.rules import Custom
from keyhole.geometry.poses import Floats
from keyhole.guard import cycle, records
from keyhole.guard.arguments import PerArm, copy_per_arm, numbers
from keyhole.guard.custom import CustomWall
from keyhole.guard.cycle import AT_REST, CHECK, COMMIT, PREPARE, RESET, RETRY, SOLVE, WHOLE_STEP
from keyhole.guard.deforming import DeformingWall
from keyhole.guard.feedback import Feedback, sense
from keyhole.guard.layout import Layout
from keyhole.guard.moving import MovingWall
from keyhole.guard.result import Step
from keyhole.guard.sensing import MAX_ERROR_M, STALE_S
from keyhole.guard.solvers import other_solver
from keyhole.robots.stopping import StopPlan

MODES = ("inserted", "outside", "entering", "withdrawing")
RESUME_WITHIN_RAD = 0.005  # an arm this near its last command continues from it, so that nothing steps

_REASONS = {
    records.BAD_JOINTS: "a measured joint of {arm} is not finite",
    records.BAD_TARGET: "the target of {arm} is not finite",
    records.STALE_JOINTS: f"the joint states are older than {STALE_S * 1e3:g} ms",
    records.STALE_POSE: f"the pose of {{wall}} is older than {STALE_S * 1e3:g} ms",
    records.TRACKING: f"{{arm}} is not following: its tip is over {MAX_ERROR_M * 1e3:g} mm, or a joint 0.1 rad, off",
    records.OFF_PORT: f"the shaft of {{arm}} is over {MAX_ERROR_M * 1e3:g} mm from its port",
    records.SOLVER: "the QP solver failed",
}


class Guard:
    """Turns targets into joint commands that keep every fixture of a cell. Use it from one thread."""

    def __init__(self, cell: Cell) -> None:
        if not cell.arms:
            raise InputError(f"{cell.path}: arms: there is no arm to guard")
        try:
            self._solver = None if cell.spec.solver == "daqp" else other_solver(cell.spec.solver)
        except InputError as error:
            raise InputError(f"{cell.path}: {error}") from None
        self.cell, self._layout = cell, Layout(cell)
        self._core, self._address, self._arms = self._layout.core, self._layout.address, len(cell.arms)
        joints = len(cell.start)
        self._measured, self._command = self._core["measured"][:joints], self._core["command"][:joints]
        self._tips, self._quaternions, self._rolls, self._openings, self._jaws, self._rejected = (
            self._core[key][: self._arms] for key in ("tips", "quaternions", "rolls", "openings", "jaws", "rejected")
        )
        self._shapes, self._every_arm = (self._measured.shape, self._tips.shape), (1 << self._arms) - 1
        self._has_jaws = any(arm.robot.has_jaw for arm in cell.arms.values())
        self._moving = {name: MovingWall(self._layout, name) for name, s in cell.anatomy.items() if s.spec.moving}
        self._soft = {name: DeformingWall(self._layout, name) for name in cell.tissue if cell.rules[name]}
        self._customs: dict[Custom, CustomWall] = {}
        self._started = self._enabling = self._plain = False
        self._code, self._stop_reason, self._steps_before = AT_REST, "", 0
        self.fixture_set: str | None = None
        self.modes = dict.fromkeys(cell.arms, "inserted")
        self._brake = self._core["brake"]
        self._outputs = np.concatenate(
            [arm["first"] + np.arange(arm["joints"]) for arm in self._core["arms"][: self._arms]]
        )
        self._activate(cell.first_set)
        # Load the compiled code now, so that no control cycle waits for it.
        self._run = load(cycle.run, "int64(int64, int64, int64)", "the guard")
        self.reset(cell.start)
        self.feedback()
        self._started = self._plain = False

    def step(
        self,
        q: ArrayLike,
        tips: ArrayLike | PerArm,
        *,
        orientations: PerArm = None,
        rolls: PerArm = None,
        jaws: PerArm = None,
        clutch: bool | Sequence[bool] = False,
        age_s: float = 0.0,
    ) -> Step:
        """Advance by one period, from the measured joints `q` towards the targets `tips`, shape (arms, 3).

        `orientations` are quaternions (x, y, z, w) of the tips, `rolls` are angles about the shafts from
        the start, and `jaws` are openings. None, for all arms or one, means no new target. `clutch` holds
        all arms or some. `age_s` is how old `q` is.
        """
        # The arguments only go to buffers until all are checked, so a refused call changes nothing.
        if type(q) is type(tips) is ndarray and (q.shape, tips.shape) == self._shapes:
            self._measured[...] = q
            self._tips[...] = tips
            given = self._every_arm
        else:
            self._measured[...] = numbers("q", q, self._measured.shape)
            given = copy_per_arm("tips", tips, self._tips)
        if not (orientations is rolls is jaws is None and clutch is False):
            given |= self._copy_options(orientations, rolls, jaws, clutch)
        step = Step()
        if self._plain and age_s <= STALE_S:
            step._code = self._code = self._run(self._address, WHOLE_STEP, given)
        else:
            step._code = self._code = self._unusual_step(given, age_s)
        step.q = self._command.copy()
        step._jaws = self._jaws.copy() if self._has_jaws else None
        step._rejected = None if orientations is None else self._rejected.copy()
        return step

    def _copy_options(self, orientations: PerArm, rolls: PerArm, jaws: PerArm, clutch: Any) -> int:
        turned = copy_per_arm("orientations", orientations, self._quaternions)
        rolled = copy_per_arm("rolls", rolls, self._rolls)
        if turned & rolled:
            raise InputError("give an arm an orientation or a roll, not both")
        if isinstance(clutch, bool | np.bool_):
            held = self._every_arm * int(clutch)
        else:
            held = sum(1 << a for a, on in enumerate(numbers("clutch", clutch, (self._arms,)).tolist()) if on)
        opened = copy_per_arm("jaws", jaws, self._openings)
        return (
            turned << records.ORIENTATIONS | rolled << records.ROLLS | opened << records.JAWS | held << records.CLUTCH
        )

    def _unusual_step(self, given: int, age_s: float) -> int:
        if not self._started:
            self.reset(self._measured)
        elif self._enabling and self._code & AT_REST:
            self._resume(self._measured)
        if not age_s <= STALE_S + 1e-9:
            self._latch(records.STALE_JOINTS)
        compiled_only = self._solver is None and not self._customs
        self._plain = compiled_only and not self._enabling
        return self._run(self._address, WHOLE_STEP, given) if compiled_only else self._step_in_phases(given)

    def _step_in_phases(self, given: int) -> int:
        run, address, core = self._run, self._address, self._core
        self._ask_customs(CustomWall.add_contacts)
        run(address, PREPARE if self._solver else PREPARE | SOLVE, given)
        while self._solver and core["has_candidate"]:
            self._solver(core["qp"], int(core["variables"]))
            if not run(address, RETRY, 0):
                break
        run(address, CHECK, 0)
        core["accepted"] = core["accepted"] and all(self._ask_customs(CustomWall.admits_candidate))
        return run(address, COMMIT, 0)

    def _ask_customs(self, method: Any) -> list[Any]:
        try:
            return [method(custom) for custom in self._customs.values()]
        except Exception as error:  # whatever a user's fixture raises, the arm must still get its stop
            self.stop(f"a fixture raised {error!r}")
            return [False]

    def reset(self, q: ArrayLike, jaws: ArrayLike | None = None) -> None:
        """Start from rest at `q`. A fault stays latched: only `enable` ends it."""
        measured = numbers("q", q, self._measured.shape)
        openings = self._jaws.copy() if jaws is None else numbers("jaws", jaws, self._jaws.shape)
        if not (np.isfinite(measured).all() and np.isfinite(openings).all()):
            raise InputError("q: the guard cannot start from joint positions that are not finite")
        parts = zip(self.cell.arms.values(), self.cell.split(measured), openings, strict=True)
        variables = [x for arm, joints, jaw in parts for x in (*joints, *[jaw][: arm.robot.has_jaw])]
        self._core["q"][: len(variables)] = variables
        self._steps_before += int(self._core["steps"])
        self._code = self._run(self._address, RESET | COMMIT, 0)
        for arm, joints in zip(self._layout.arms, self.cell.split(measured), strict=True) if not self._started else ():
            self._core["arms"]["zero_roll"][arm.index] = arm.robot.tip_pose(joints)[:3, :3].T
        for custom in self._customs.values():
            custom.floor_m = -math.inf
        self._started = True

    def stop(self, reason: str = "a stop was commanded") -> None:
        """Latch a fault. Keep calling `step`: it brakes the arms."""
        if self._core["fault"] == records.HEALTHY:
            self._stop_reason = reason
        self._latch(records.STOPPED)

    def _latch(self, cause: int, culprit: int = 0) -> None:
        self._enabling = False
        if self._core["fault"] == records.HEALTHY:
            self._core["fault"], self._core["culprit"] = cause, culprit

    def enable(self) -> None:
        """End a fault, at the first step that finds the arms at rest. They hold until the next target."""
        self._enabling, self._plain = self.fault is not None, False

    def rest_at(self, q: ArrayLike, jaws: ArrayLike | None = None) -> None:
        """End any fault and start from rest at `q`, for arms that have had no commands since they came to rest."""
        self.reset(q, jaws)
        self._core["fault"], self._enabling = records.HEALTHY, False

    def _resume(self, measured: Floats) -> None:
        self._enabling = False
        if np.isfinite(measured).all():
            self._core["fault"], self._core["failures"] = records.HEALTHY, 0
            astray = self._core["arms"]["tracking_error"].max() > MAX_ERROR_M / 2
            if astray or np.abs(measured - self._command).max() > RESUME_WITHIN_RAD:
                self.reset(measured)

    @property
    def fault(self) -> str | None:
        """Why the guard is in its fault state, or None."""
        cause, culprit = int(self._core["fault"]), int(self._core["culprit"])
        if cause in (records.HEALTHY, records.STOPPED):
            return None if cause == records.HEALTHY else self._stop_reason
        if cause == records.STALE_POSE:
            return _REASONS[cause].format(wall=self._layout.wall_names[culprit])
        return _REASONS[cause].format(arm=self._layout.arms[culprit].name)

    @property
    def slack_steps(self) -> int:
        """How many steps had no solution that met every row, and took the least slack."""
        return int(self._core["slack_steps"])

    @property
    def rejected_steps(self) -> int:
        """How many steps failed the check, and ran the last checked stop instead."""
        return int(self._core["rejected_steps"])

    def feedback(self) -> list[Feedback]:
        """Each arm's clearance, warning level and feedback force."""
        return sense(self._layout)

    def move(
        self,
        name: str,
        pose: ArrayLike,
        *,
        velocity: ArrayLike | None = None,
        spin: ArrayLike | None = None,
        age_s: float = 0.0,
    ) -> None:
        """Give the 4 × 4 pose of a `moving` structure, at least every 50 ms.

        The velocity of its origin and its spin, both in world, are found from past poses unless given.
        """
        if name not in self._moving:
            raise InputError(unknown("moving structure", name, self._moving))
        pose = numbers("pose", pose, (4, 4)).copy()
        velocity, spin = (None if x is None else numbers("velocity and spin", x, (3,)) for x in (velocity, spin))
        if not all(np.isfinite(x).all() for x in (pose, velocity, spin, age_s) if x is not None):
            self.stop(f"the pose of {name} is not finite")
        elif np.abs(pose[:3, :3] @ pose[:3, :3].T - np.eye(3)).max() > 1e-5:
            raise InputError(f"pose of {name}: its upper left 3 × 3 must be a rotation")
        else:
            self._moving[name].update(pose, velocity, spin, self._now_s, max(age_s, 0.0))

    def deform(self, name: str, vertices: ArrayLike, faces: ArrayLike | None = None, *, age_s: float = 0.0) -> None:
        """Give the surface of protected `tissue`, in world, at least every 50 ms. `faces` default to the last ones."""
        if name not in self._soft:
            raise InputError(unknown("protected tissue", name, self._soft))
        wall, points = self._soft[name], np.ascontiguousarray(vertices, dtype=np.float64)
        corners = wall.faces if faces is None else np.asarray(faces, dtype=np.int64)
        same = len(points) == wall.count and np.array_equal(corners, wall.faces)
        given = faces is not None and corners.shape[1:] == (3,) and len(corners) > 0
        named = same or (given and 0 <= corners.min() <= corners.max() < len(points))
        if points.shape[1:] != (3,) or not named:
            raise InputError(f"surface of {name}: needs vertices of shape (n, 3), and faces that name them")
        if math.isfinite(points.sum() + age_s):
            wall.update(points, None if same else corners, self._now_s - age_s, max(age_s, 0.0))
        else:
            self.stop(f"the surface of {name} is not finite")

    @property
    def _now_s(self) -> float:
        return (self._steps_before + int(self._core["steps"])) * self.cell.period_s

    def select(self, fixture_set: str) -> None:
        """Switch to one of the cell's `sets`. A wall that the arm is already in lets it out, but no deeper."""
        self._activate(fixture_set)

    def set_mode(self, arm: str, mode: str) -> None:
        """With the arms at rest: hold an arm in its port, free it from the port, or let it only slide along its shaft.

        Outside the patient, and on the way in or out, only anatomy, the table and the arms themselves bind it.
        """
        if arm not in self.cell.arms or mode not in MODES:
            raise InputError(unknown("arm", arm, self.cell.arms) if mode in MODES else unknown("mode", mode, MODES))
        if not self._code & AT_REST:
            raise InputError("a mode can change only with the arms at rest")
        one, core = self.cell.arms[arm], self._core
        point = None if one.port is None or mode == "outside" else np.array(one.port.xyz)
        if straight := mode in ("entering", "withdrawing"):
            # A pivot far behind the tip stays well apart from it, as the real port would not.
            base, end = core["bodies"]["committed"][core["arms"]["shaft"][one.index]]
            point = point if one.robot.sheet.remote_centre else base + 0.2 * (base - end) / np.linalg.norm(base - end)
        self._layout.pivot(one, point, straight)
        self.modes[arm] = mode
        core["withdrawing"], core["resurvey"] = "withdrawing" in self.modes.values(), True
        self._activate(self.fixture_set)

    def stop_plan(self) -> StopPlan:
        """The checked stop that follows the last command. Whatever drives an arm can run it if no more come."""
        brake, index = self._brake, self._outputs
        bend = brake["bend"][index]
        speed = max(0.0, 1.0 - float(brake["steps"] * brake["drop"]))
        return StopPlan(self._command.copy(), brake["v"][index] + bend * brake["s"], bend, speed, float(brake["drop"]))

    def _activate(self, fixture_set: str | None) -> None:
        layout, names = self._layout, self.cell.active(fixture_set)
        pairs, active = layout.pairs, np.isin(layout.pair_names, names)
        out = [self.cell.arms[arm].index for arm, mode in self.modes.items() if mode != "inserted"]
        inside_only = [name for name in names if self.cell.binds_inside_only(name)]
        active &= ~(np.isin(self._core["bodies"]["arm"][pairs["body"]], out) & np.isin(layout.pair_names, inside_only))
        fresh = active & ~pairs["active"]
        pairs["fresh"] |= fresh
        pairs["bound"][fresh], pairs["floor"][fresh] = -math.inf, pairs["margin"][fresh]
        pairs["active"], layout.walls["active"] = active, np.isin(layout.wall_names, names)
        # The next step runs the checked stop, and measures what that leaves of each new margin.
        self._core["resurvey"] = self._core["resurvey"] or fresh.any()
        guides = self._core["arms"]["guide"]
        guides["count"] = 0
        for rule, waypoints in (guide for name in names for guide in layout.guides.get(name, [])):
            guides[rule.arm] = (
                waypoints.ctypes.data,
                len(waypoints) * (rule.arm not in out),
                rule.stiffness,
                0.0,
                False,
            )
        self._customs = {
            rule: self._customs.get(rule) or CustomWall(layout, rule)
            for name in names
            for rule in self.cell.rules[name]
            if isinstance(rule, Custom) and rule.arm not in out
        }
        self.fixture_set, self._plain = fixture_set, False
