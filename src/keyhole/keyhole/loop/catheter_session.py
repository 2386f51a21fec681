"""Catheter episodes one after another, in any mode. It owns time, with ROS or without."""

import math
from dataclasses import replace

import numpy as np

from keyhole.endovascular.bearings import way_to_go
from keyhole.endovascular.channels import ACTION_LIMITS, RATE_HZ
from keyhole.endovascular.navigation import Navigation
from keyhole.endovascular.planning import Planner
from keyhole.endovascular.twin_files import twin_of
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats
from keyhole.loop import catheter_controls as controls
from keyhole.loop.catheter_plan import CatheterPlan
from keyhole.loop.catheter_traces import TraceWriter, read_scripts

COMMAND_STEPS = 8  # a velocity lapses after this many, so that nothing runs on when its sender has gone
SWEEP_STEPS = 40
IDLE_STEPS = 60


class Session:
    """After each `step`, `episode` is one tick later: a step on, or at the start of the next episode."""

    def __init__(self, run: CatheterPlan, traced: bool = True) -> None:
        self._run, self._traced = run, traced
        self._scripts = read_scripts(run.script) if run.script else []
        one_patient = run.mode == "teleop" or run.catheter.twin is not None or run.catheter.patient is not None
        self._twin = (run.twin or twin_of(run.catheter, run.seed)) if one_patient else None
        self._planner = Planner()
        self._trace: TraceWriter | None = None
        self.number, self.ticks, self.deviation_m = 0, 0, 0.0  # the last is of a replayed tip from its recording
        self._begin()

    def _begin(self) -> None:
        run, again = self._run, self._run.mode == "teleop"
        seed = run.seed + (0 if again else self.number)
        self._script = self._scripts[self.number % len(self._scripts)] if self._scripts else None
        if self._script and self._script.seed is not None:
            seed = self._script.seed
        before = self.episode.carm.look if again and self.number else None
        self.episode: Navigation = Navigation(
            self._twin or twin_of(run.catheter, seed), run.catheter, run.cell.carm, seed
        )
        if before is not None:
            self.episode.carm.look = replace(before)
        self._command, self._lapses, self._resetting = np.zeros(8), 0, False
        self.close()
        if self._traced:
            self._trace = TraceWriter(run.out, self.number)
            self._trace.write(self.episode)

    def warm_up(self) -> None:
        """Compile or load the kernels, and lay out the volume, before time counts."""
        episode = self.episode
        spare = Navigation(episode.twin, episode.spec, episode.carm.spec, episode.seed)
        if self._run.mode == "demo":
            way_to_go(np.zeros((0, 3)), np.zeros(0), np.zeros(3), episode.twin.lumen.grid)
        if self._run.mode == "teleop":
            spare.carm.look = replace(spare.carm.look, view="contrast", cinematic=True)
        for orbit_rad in (0.0, 1.5):
            spare.carm.turn_to(orbit_rad, spare.carm.tilt_rad)
            spare.frame()

    @property
    def ended(self) -> bool:
        """Whether this is an episode's last instant."""
        episode, run = self.episode, self._run
        if self._resetting or self._out_of_time:
            return True
        if self._script:
            return bool(episode.steps >= self._script.steps[-1])
        if run.mode == "validate_fluoroscopy":
            return episode.steps >= SWEEP_STEPS
        if run.mode == "idle":
            return run.duration_s is None and episode.steps >= IDLE_STEPS
        return run.mode != "teleop" and (episode.arrived or episode.timed_out)

    @property
    def _out_of_time(self) -> bool:
        return self.ticks >= (self._run.duration_s or math.inf) * RATE_HZ - 1e-6

    @property
    def finished(self) -> bool:
        last = self._run.mode != "teleop" and self.number + 1 >= self._run.episodes
        return self._out_of_time or (last and self.ended)

    def command(self, velocities: Floats) -> None:
        """Eight, as `catheter_controls` orders them. One that is not finite stops the catheter, and is refused."""
        sound = np.isfinite(velocities).all()
        self._command = np.clip(velocities, -controls.COMMAND_LIMITS, controls.COMMAND_LIMITS) if sound else np.zeros(8)
        self._lapses = self.ticks + COMMAND_STEPS
        if not sound:
            raise InputError("a catheter command is not finite")

    def control(self, words: str) -> None:
        if words.strip() != "reset":
            controls.operate(self.episode.carm, words)
        elif self._run.mode == "teleop":
            self._resetting = True

    def step(self) -> None:
        if self.ended:
            self.number += 1
            self._begin()
        else:
            self._replay() if self._script else self.episode.step(self._action())
            if self._trace:
                self._trace.write(self.episode)
        self.ticks += 1

    def _action(self) -> Floats:
        episode, carm, mode = self.episode, self.episode.carm, self._run.mode
        if mode == "demo":
            return self._planner(episode)
        if mode == "validate_fluoroscopy":
            return ACTION_LIMITS * (0, 0, 0, 1 if self._run.cell.carm.orbit < 0.5 else -1)
        if mode == "idle" or self.ticks >= self._lapses:
            return np.zeros(4)
        carm.turn_to(carm.orbit_rad, carm.tilt_rad + self._command[controls.TILT] / RATE_HZ)
        if (velocity := self._command[controls.HEADWARDS :]).any():
            carm.following = False
            carm.move_table(carm.isocentre + velocity @ episode.twin.world_from_patient[:3, :3] / RATE_HZ)
        return self._command[:4]

    def _replay(self) -> None:
        script, episode, carm = self._script, self.episode, self.episode.carm
        assert script is not None
        row = script.row(episode.steps + 1)
        if script.carm is None or script.tips is None:
            episode.step(script.actions[row])
            return
        carm.look.view, carm.tilt_rad = script.views[row], float(np.clip(script.carm[row, 1], -1, 1))
        carm.orbit_rad = script.carm[row, 0] - script.actions[row, 3] / RATE_HZ
        episode.step(script.actions[row])
        carm.turn_to(*script.carm[row, :2].tolist())
        carm.move_table(script.carm[row, 2:])
        if script.steps[row] == episode.steps:
            self.deviation_m = max(self.deviation_m, math.dist(episode.tip, script.tips[row]))

    def close(self) -> None:
        if self._trace:
            self._trace.close()
