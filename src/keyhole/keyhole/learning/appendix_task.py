"""The task `appendix`: grasp it, lift it and cut it free. Every action goes through the guard."""

import math
from typing import Any

import numpy as np

from keyhole.cell import Cell
from keyhole.episodes import score
from keyhole.geometry.poses import Floats
from keyhole.learning import appendix_scene
from keyhole.learning.appendix_expert import expert
from keyhole.learning.contract import APPENDIX, RATE_HZ, Array, Observation
from keyhole.learning.guidance import ORGAN, Guidance
from keyhole.learning.hands import Hands
from keyhole.learning.screening import ABORT_M, GATES
from keyhole.learning.tasks import Setting
from keyhole.loop.episode import Episode, Track
from keyhole.loop.requests import Request
from keyhole.loop.tissue_log import GUARDS, TissueLog
from keyhole.loop.world import World

MAX_STEPS = 360
AT_THE_CUT_M = 0.01  # the cutter's opening counts within this of its mark
CUT_OFF = 0.05  # of the organ's volume: there is no going on after such a cut
POINT_M, BONUS = 0.02, 5.0  # of reward: a point for each such step towards a mark; for success, or against an abort


class AppendixAttempt:
    def __init__(self, cell: Cell, anatomy: str, max_steps: int) -> None:
        self.max_steps = max_steps
        self.world, self.anatomy, self._hands = World(cell), anatomy, Hands(cell)
        assert self.world.tissue is not None
        self._tissue, self._log = self.world.tissue, TissueLog([self.world.plant.reading()])
        self._guide = Guidance(cell, self._tissue.surface(ORGAN).vertices)
        self._requests = [Request(arm) for arm in self._hands.arms]
        self._command, self._measured = cell.start, [[arm.position.copy()] for arm in self.world.plant.arms]
        self._volume_m3 = self._tissue.piece_volumes_m3(ORGAN).sum()
        self._best = {"grasper_distance": math.inf, "cutter_distance": math.inf, "held_time": 0.0, "lift": 0.0}
        self._best |= {"cutter_jaw": self._hands.arms[1].robot.chain.upper[-1], "max_tool_force": 0.0}
        self.steps, self.reward, self.success, self.ended = 0, 0.0, False, False
        self._progress = self._assess()

    @property
    def shaped_reward(self) -> float:
        return self.reward

    @property
    def _positions(self) -> list[Floats]:
        return [self._measured[arm.index][-1] for arm in self._hands.arms]

    def step(self, action: Floats) -> None:
        """As the controller runs a message on `guarded/servo_cv`."""
        world, cell = self.world, self.world.cell
        twists, openings = self._hands.commands(action, self._positions)
        tips, turns, jaws = (list[Any]([None] * len(cell.arms)) for _ in range(3))
        for arm, request, twist, opening in zip(self._hands.arms, self._requests, twists, openings, strict=True):
            request.set_twist(twist, world.t_s)
            jaws[arm.index] = opening
        self.steps += 1
        while world.steps < round(self.steps * cell.rate / RATE_HZ):
            for arm, request in zip(self._hands.arms, self._requests, strict=True):
                request.advance(world.t_s, cell.period_s, self._command[cell.joint_slices[arm.index]])
                tips[arm.index], turns[arm.index] = request.tip, request.orientation
            self._command = world.step(tips, orientations=turns, jaws=jaws).q
            for rows, plant in zip(self._measured, world.plant.arms, strict=True):
                rows.append(plant.position.copy())
            if world.steps % world.plant.reading_steps == 0:
                self._log.readings.append(world.plant.reading())
        before, self._progress = self._progress, self._assess()
        self.reward = self._progress - before

    def _assess(self) -> float:
        """Update the measures and the verdict. Returns the progress so far, whose changes are the reward."""
        tissue, best, self._tips = self._tissue, self._best, self._hands.poses(self._positions)
        held = tissue.holding(self._hands.arms[0].index) == ORGAN
        self._guidance = self._guide(tissue.surface(ORGAN).vertices, self._tips, held)
        grasp_m, cut_m = math.hypot(*self._guidance[:3]), math.hypot(*self._guidance[4:7])
        lift_m = held * float(self._guidance[9])
        self._force_n = max(math.hypot(*tissue.wrench(arm.index)[0]) for arm in self._hands.arms)
        self._port_m = max(reading.port_error_m for reading in self.world.guard.feedback())
        opening = self._positions[1][-1] if cut_m < AT_THE_CUT_M else math.inf
        for name, value in (("grasper_distance", grasp_m), ("cutter_distance", cut_m), ("cutter_jaw", opening)):
            best[name] = min(best[name], value)
        best["lift"], best["max_tool_force"] = max(best["lift"], lift_m), max(best["max_tool_force"], self._force_n)
        best["held_time"], best["severed"] = best["held_time"] + held / RATE_HZ, self._severed()
        aborted = bool(self.world.guard.fault or self._port_m > ABORT_M or tissue.diverged)
        lifted = min(lift_m / GATES["lift"].threshold, 1)
        self._cut_other = any(e.kind == "cut" and not e.text.endswith(f" {ORGAN}") for e in tissue.events)
        self.success = not self._cut_other and lifted == 1 and GATES["sever"].passes(best) and not aborted
        self.ended = aborted or best["severed"] > CUT_OFF
        return (1 + lifted * (3 - cut_m / POINT_M) if held else -grasp_m / POINT_M) + BONUS * (self.success - aborted)

    def _severed(self) -> float:
        lattice = (body := self._tissue.bodies[self._tissue.names.index(ORGAN)]).lattice
        free = ~np.isin(lattice.pieces[lattice.cells[:, 0]], lattice.pieces[body.fixed])
        return float(lattice.volumes_m3[free].sum() / self._volume_m3)

    def observe(self, image: bool) -> Observation:
        found = {"state": self._hands.state(self._positions), "guidance": self._guidance.copy()}
        if image:
            found[APPENDIX.camera] = self.world.render(next(iter(self.world.cell.spec.cameras))).colour
        return found

    def expert(self, plans: bool = False) -> Array:
        return expert(self.observe(False), [tip[:3, 2] for tip in self._tips])

    def extra_images(self) -> dict[str, Array]:
        return {}

    def diagnostics(self) -> dict[str, float | Array]:
        return {"port_error_m": self._port_m, "tool_force_n": self._force_n, "joints": np.concatenate(self._positions)}

    def measures(self) -> dict[str, float]:
        """Ports and walls are judged as by `keyhole score`, from the measured joints of every step of the guard."""
        cell, self._log.surfaces = self.world.cell, self.world.plant.surfaces()
        t_s, unasked = cell.period_s * np.arange(self.world.steps + 1), np.empty(0)
        tracks = {
            name: Track(t_s, np.array(rows), unasked, unasked.reshape(0, 3), unasked.astype(np.int8))
            for name, rows in zip(cell.arms, self._measured, strict=True)
        }
        scored = score.score(cell, Episode(tracks, tissue=self._log), whole=False)
        gaps_m = [gap_m for arm in scored.arms.values() for gap_m in arm.gaps_m.values()]
        gaps_m += [c.value_m.min() - c.margin_m for arm in scored.arms.values() for c in arm.clearances.values()]
        found = self._best | {
            "max_port_error": max(arm.port_error_m.max() for arm in scored.arms.values()),
            "min_wall_gap": min(gaps_m),
            "broke_port": any(": port error" in failure for failure in scored.summary["failures"]),
            "broke_wall": any("inside the margin" in failure for failure in scored.summary["failures"]),
            "cut_other": self._cut_other,
            "faulted": self.world.guard.fault is not None,
            "unstable": any(event.kind in GUARDS for event in self._tissue.events),
        }
        return {name: float(value) for name, value in found.items()}


class AppendixTask:
    given: tuple[str, ...] = ()

    def __init__(self, setting: Setting) -> None:
        self._setting, self._max_steps = setting, setting.max_steps or MAX_STEPS
        self._cell = appendix_scene.base_cell(setting.cell, setting.pixels)

    def draw(self, random: np.random.Generator) -> AppendixAttempt:
        seed = self._setting.anatomy_seed(random)
        return AppendixAttempt(appendix_scene.varied(self._cell, seed, random), f"{ORGAN}_{seed}", self._max_steps)
