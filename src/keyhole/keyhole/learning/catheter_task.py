"""The tasks `catheter` and `catheter_arm`."""

import hashlib
from pathlib import Path

import numpy as np

from keyhole.endovascular import navigation, procedural
from keyhole.endovascular.expert import expert
from keyhole.endovascular.planning import Planner
from keyhole.endovascular.twin import Twin
from keyhole.errors import InputError
from keyhole.learning.contract import CATHETER, Array, Observation
from keyhole.learning.tasks import Setting
from keyhole.spec.catheter import CarmSpec, CatheterSpec
from keyhole.spec.cell_file import CellSpec
from keyhole.spec.reading import check

# In a wide or uneven vessel, i4h's penalties outweigh all progress, and standing still has the best return.
MAX_PENALTY, ARRIVAL_BONUS = 0.004, 2.0


def anatomy_of(twin: Twin) -> str:
    """Its name, and a mark of its vessels, as two patients' twins may have one name."""
    return f"{twin.name} {hashlib.sha256(twin.centreline.points.round(4).tobytes()).hexdigest()[:6]}"


class CatheterAttempt:
    def __init__(self, episode: navigation.Navigation, max_steps: int | None) -> None:
        self.max_steps = max_steps or episode.max_steps
        self.episode, self.anatomy = episode, anatomy_of(episode.twin)
        self.steps, self.reward, self.success, self.ended = 0, 0.0, False, False
        self._lateral_m, self._planner = episode.lateral_m, Planner()

    def step(self, action: Array) -> None:
        (episode := self.episode).step(action)
        self.steps, self.reward = episode.steps, episode.reward
        self._lateral_m = max(self._lateral_m, episode.lateral_m)
        self.success = self.ended = episode.arrived

    @property
    def shaped_reward(self) -> float:
        return self.reward + max(self.episode.penalty - MAX_PENALTY, 0.0) + ARRIVAL_BONUS * self.success

    def observe(self, image: bool) -> Observation:
        episode = self.episode
        found = {
            "state": np.concatenate([episode.state, episode.tip, episode.tip_direction], dtype=np.float32),
            "guidance": episode.cues.astype(np.float32),
        }
        if episode.spec.arm:
            found["arm"] = episode.joints.astype(np.float32)
        if image:
            self._frame = episode.frame()
            found[CATHETER.camera] = np.stack([self._frame.image] * 3, axis=-1)
        return found

    def expert(self, plans: bool = False) -> Array:
        return self._planner(self.episode) if plans else expert(self.episode)

    def extra_images(self) -> dict[str, Array]:
        return {f"{CATHETER.camera}_attenuation": self._frame.attenuation}

    def diagnostics(self) -> dict[str, float | Array]:
        episode = self.episode
        return {
            "tip_world_m": episode.tip,
            "tip_target_distance_m": episode.distance_m,
            "worst_penetration_mm": episode.penetration_m * 1e3,
            "wall_force_n": episode.wall_force_n,
        }

    def measures(self) -> dict[str, float]:
        episode = self.episode
        return {
            "remaining_route": episode.remaining_m,
            "max_lateral": self._lateral_m,
            "max_penetration": episode.max_penetration_m,
            "max_wall_force": episode.max_wall_force_n,
            "kerma": episode.dose.kerma_gy,
            "dose_area_product": episode.dose.area_product_gy_m2,
            "fluoroscopy_time": episode.dose.time_s,
        }


class CatheterTask:
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        catheter, carm = CatheterSpec(), CarmSpec()
        if setting.cell:
            cell = CellSpec.load(setting.cell)
            if cell.catheter is None:
                raise InputError(f"{setting.cell}: it has no `catheter` section")
            catheter, carm = cell.catheter, cell.carm or carm
        chosen = {key: value for key in ("goal", "start") if (value := getattr(setting, key))}
        chosen["arm"] = "panda" if setting.task == "catheter_arm" else None
        self._catheter = check(CatheterSpec, catheter.model_dump() | chosen, Path(setting.task))
        self._carm = carm.model_copy(update={"size": setting.pixels or carm.size})
        self._twins: list[Twin] = []
        if paths := setting.twins or tuple(filter(None, [catheter.twin])):
            from keyhole.endovascular.twin_files import load_twin

            self._twins = [load_twin(path) for path in paths]
        elif catheter.patient is not None:
            self._twins = [procedural.patient(catheter.patient)]
        elif self._catheter.goal:
            raise InputError("a goal needs a twin: each procedural patient has branches of its own")
        for twin in self._twins:
            twin.route(self._catheter.goal, self._catheter.access)
        self.given = tuple(map(anatomy_of, self._twins))

    def draw(self, random: np.random.Generator) -> CatheterAttempt:
        number, seed = self._setting.anatomy_seed(random), int(random.integers(2**30))
        twin = self._twins[number % len(self._twins)] if self._twins else procedural.patient(number)
        return CatheterAttempt(navigation.Navigation(twin, self._catheter, self._carm, seed), self._setting.max_steps)
