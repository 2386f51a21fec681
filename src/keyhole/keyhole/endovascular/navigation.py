"""One episode: a catheter in a patient under a C-arm, stepped by four velocities."""

import copy
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from keyhole.endovascular import bearings
from keyhole.endovascular.channels import ACTION_LIMITS, AHEAD_M, CUE_NAMES, RATE_HZ
from keyhole.endovascular.dose import Dose
from keyhole.endovascular.fluoroscope import Fluoroscope, Frame, project_all
from keyhole.endovascular.rod import TIME_STEP_S, Rod
from keyhole.endovascular.twin import Twin
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats, moved
from keyhole.spec.catheter import CarmSpec, CatheterSpec

STEPS_PER_FRAME = 2
MAX_STEPS = 600
PACE_M = 0.0008  # a route too long for those steps gets one for each such length
HOLD_STEPS = 15
NEAR_START_M = 0.12

_SUBSTEPS = round(1 / (RATE_HZ * TIME_STEP_S))


class Navigation:
    """`seed` draws the goal, unless the spec names one, the catheter's first roll, and the photon noise.

    Positions are in world. Everything, images included, describes the instant after the last step.
    """

    def __init__(
        self, twin: Twin, catheter: CatheterSpec | None = None, carm: CarmSpec | None = None, seed: int = 0
    ) -> None:
        self.twin, self.spec, self.seed = twin, catheter or CatheterSpec(), seed
        random = np.random.default_rng([seed, 2])
        goals = [name for name in twin.goals if name != self.spec.access]
        roll_rad, drawn = random.uniform(-math.pi, math.pi), goals[random.integers(len(goals))] if goals else None
        self.route = twin.route(self.spec.goal or drawn, self.spec.access)
        self.rod = self._laid(roll_rad)
        self.carm = Fluoroscope(twin, carm or CarmSpec(), self.spec, seed)
        self.carrier = None
        if self.spec.arm:
            from keyhole.endovascular.carrier import Carrier

            access, ahead = moved(twin.world_from_patient, self.route.points[[0, min(8, len(self.route.points) - 1)]])
            self.carrier = Carrier(access, ahead - access, 1 / RATE_HZ)
        self.steps = self._held = 0
        self.insertion_m = self.reward = self.penalty = self.max_penetration_m = self.max_wall_force_n = 0.0
        self.action, self.arrived = np.zeros(4), False
        self._bearings = np.zeros(bearings.FIRST_CUE + len(CUE_NAMES))
        self._observe()
        self.max_steps = max(MAX_STEPS, round(self.remaining_m / PACE_M))

    def _laid(self, roll_rad: float) -> Rod:
        route, spec = self.route, self.spec
        if not spec.tip_length + spec.arrival < route.length_m <= spec.length:
            raise InputError(
                f"{self.twin.name}: the route to {route.goal} is {route.length_m * 1e3:.0f} mm long, which is too "
                + ("long for the catheter's `length`" if route.length_m > spec.length else "short to navigate")
            )
        length_m = max(route.length_m - NEAR_START_M if spec.start == "near" else 0.0, spec.tip_length + 1e-6)
        rod = Rod(spec, self.twin.lumen, route.points, length_m, roll_rad)
        rod.settle(40 if length_m > 2 * spec.tip_length else 8)
        if rod.penetration_m > spec.radius:
            raise InputError(f"{self.twin.name}: the catheter does not fit in the vessel at the start of its route")
        return rod

    def _observe(self) -> None:
        rod, lumen, found = self.rod, self.twin.lumen, self._bearings
        self.nodes_in_patient = rod.nodes
        shape = (self.nodes_in_patient, rod.frames, rod.tip_segments)
        bearings.take(self.route.table, *shape, lumen.grid, lumen.origin, AHEAD_M, found)
        found[-2], found[-1] = rod.bend_rad, rod.push_n
        self._outside_m, self.remaining_m, self.lateral_m, self._radius_m = found[6:10].tolist()
        self.distance_m = math.dist(found[:3], self.route.points[-1])
        self.penetration_m, self.wall_force_n = rod.penetration_m, rod.wall_force_n
        self.max_penetration_m = max(self.max_penetration_m, self.penetration_m)
        self.max_wall_force_n = max(self.max_wall_force_n, self.wall_force_n)
        self.carm.follow(found[:3])

    def step(self, action: ArrayLike) -> None:
        """Advance by 1 / RATE_HZ. `action` holds ACTION_NAMES, and is clamped to ±ACTION_LIMITS."""
        action = np.asarray(action, dtype=np.float64)
        if action.shape != (4,) or not np.isfinite(action).all():
            raise InputError(f"step {self.steps}: an action is four finite numbers, not {action.tolist()!s:.200}")
        self.action = np.minimum(np.maximum(action, -ACTION_LIMITS), ACTION_LIMITS)
        feed, spin, bend, orbit = self.action.tolist()
        if self.carrier:
            feed = self.carrier.feed(feed / RATE_HZ) * RATE_HZ
        fed_m = self.rod.drive(feed, spin, bend, _SUBSTEPS)
        if self.carrier:
            self.carrier.slipped(feed / RATE_HZ - fed_m)
        self.insertion_m += fed_m
        self.carm.turn_to(self.carm.orbit_rad + orbit / RATE_HZ, self.carm.tilt_rad)
        self.carm.expose(1 / RATE_HZ)
        self.steps, before_m = self.steps + 1, self.remaining_m
        self._observe()
        progress_m = min(max(before_m - self.remaining_m, -0.0025), 0.0025)
        stray = max(self.lateral_m / self._radius_m - 0.5, 0.0)
        self.penalty = (0.1 * stray + 400 * self._outside_m) / RATE_HZ
        self.reward = 400 * progress_m / RATE_HZ - self.penalty
        self._held = self._held + 1 if self.distance_m <= self.spec.arrival else 0
        self.arrived |= self._held >= HOLD_STEPS

    def rehearsal(self) -> Self:
        """A copy to try actions on, which gives exactly what they would give here. Take no images of it."""
        other = copy.copy(self)
        other.rod, other._bearings = self.rod.copy(), self._bearings.copy()
        other.carm, other.carrier = copy.copy(self.carm), copy.copy(self.carrier)
        other.carm.dose = Dose()
        return other

    def frame(self, plane: int = 0) -> Frame:
        return self.carm.frame(self.nodes_in_patient, self.steps, plane)

    @property
    def time_s(self) -> float:
        return self.steps / RATE_HZ

    @property
    def timed_out(self) -> bool:
        return self.steps >= self.max_steps

    @property
    def dose(self) -> Dose:
        return self.carm.dose

    @property
    def state(self) -> Floats:
        """STATE_NAMES. Insertion and rotation count from the episode's start."""
        offset = self.twin.world_from_patient[:3, :3] @ (self.route.points[-1] - self._bearings[:3])
        drive = (self.insertion_m, self.rod.rotation_rad, self.rod.bend_rad, self.carm.orbit_rad)
        return np.array([*drive, *offset.tolist(), self.remaining_m, self.lateral_m])

    @property
    def cues(self) -> Floats:
        """CUE_NAMES: the route as the tip meets it. `state` alone does not say which way the bend points."""
        return self._bearings[bearings.FIRST_CUE :].copy()

    @property
    def tip(self) -> Floats:
        return moved(self.twin.world_from_patient, self._bearings[:3])

    @property
    def tip_direction(self) -> Floats:
        return self.twin.world_from_patient[:3, :3] @ self._bearings[3:6]

    @property
    def nodes(self) -> Floats:
        """From the access site to the tip, shape (n, 3)."""
        return moved(self.twin.world_from_patient, self.nodes_in_patient)

    @property
    def joints(self) -> Floats:
        """The Panda's, or none."""
        return self.carrier.joints if self.carrier else np.zeros(0)


def frames(episodes: Sequence[Navigation], plane: int = 0) -> list[Frame]:
    """Each one's frame. Those that share a patient are projected in one batch."""
    project_all([episode.carm for episode in episodes], plane)
    return [episode.frame(plane) for episode in episodes]
