"""The Gymnasium environments `keyhole/catheter-v0`, `keyhole/catheter_arm-v0` and `keyhole/appendix-v0`.

Importing this module registers them.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from keyhole.errors import InputError
from keyhole.learning.contract import CONTRACTS, RATE_HZ, Array, Observation
from keyhole.learning.tasks import Attempt, Setting, task_for

BOUND = 1e4  # of every observed value: an hour of turning a catheter stays within it
RENDER_PIXELS = 256
METADATA = {"render_modes": ["rgb_array"], "render_fps": RATE_HZ}


class _Shared:
    """What one environment and many have in common."""

    def __init__(
        self,
        task: str,
        render_mode: str | None,
        chunk: int | None = None,
        guidance: bool = False,
        shaped: bool = False,
        twins: Sequence[str | Path] = (),
        cell: str | Path | None = None,
        pixels: int = 0,
        **more: Any,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode is rgb_array or None, got {render_mode!r}")
        rendered = pixels or RENDER_PIXELS * bool(render_mode)
        setting = Setting(
            task, pixels=rendered, twins=tuple(map(Path, twins)), cell=Path(cell) if cell else None, **more
        )
        self.contract = contract = setting.contract
        self.task, self.chunk = task_for(setting), contract.chunk if chunk is None else chunk
        if not 1 <= self.chunk <= 64:
            raise InputError(f"a chunk is from 1 to 64 steps, got {chunk}")
        parts: dict[str, spaces.Space[Any]] = {
            key: spaces.Box(-BOUND, BOUND, (len(contract.columns(groups)),))
            for key, groups in contract.vectors.items()
            if guidance or key != "guidance"
        }
        parts |= {contract.camera: spaces.Box(0, 255, (pixels, pixels, 3), np.uint8)} if pixels else {}
        self.observations: spaces.Space[Any] = spaces.Dict(parts)
        self._keys, self._shaped = list(parts), shaped
        limits = np.tile(np.array(contract.limits, np.float32), (self.chunk, 1) if self.chunk > 1 else 1)
        self.actions = spaces.Box(-limits, limits)

    def observe(self, attempt: Attempt) -> Observation:
        whole = attempt.observe(self.contract.camera in self._keys)
        return {key: whole[key] for key in self._keys}

    def render(self, attempt: Attempt) -> Array:
        return attempt.observe(True)[self.contract.camera]

    def checked(self, actions: Any, *batch: int) -> Array:
        """As (attempts, chunk, actions)."""
        if np.shape(actions) != (shape := (*batch, *self.actions.shape)):
            raise InputError(f"{self.contract.task}: expected actions of the shape {shape}, got {np.shape(actions)}")
        rows = self.contract.checked(np.reshape(actions, (-1, shape[-1])), "step")
        return rows.reshape(-1, self.chunk, shape[-1])

    def over(self, attempt: Attempt) -> bool:
        return attempt.ended or attempt.steps >= attempt.max_steps

    def advance(self, attempt: Attempt, chunk: Array) -> float:
        """Run a chunk, or as much of it as the episode lasts. Returns its reward."""
        reward = 0.0
        for action in chunk:
            if not self.over(attempt):
                attempt.step(action)
                reward += attempt.shaped_reward if self._shaped else attempt.reward
        return reward

    def info(self, attempt: Attempt) -> dict[str, Any]:
        return {"is_success": attempt.success, **attempt.measures()} if self.over(attempt) else {}


class Env(gymnasium.Env[Observation, Array]):
    metadata = METADATA

    def __init__(self, task: str, render_mode: str | None = None, **options: Any) -> None:
        self._shared, self.render_mode = _Shared(task, render_mode, **options), render_mode
        self.observation_space, self.action_space = self._shared.observations, self._shared.actions

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.attempt = self._shared.task.draw(self.np_random)
        return self._shared.observe(self.attempt), {"anatomy": self.attempt.anatomy}

    def step(self, action: Array) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        shared, attempt = self._shared, self.attempt
        reward = shared.advance(attempt, shared.checked(action)[0])
        truncated = shared.over(attempt) and not attempt.ended
        return shared.observe(attempt), reward, attempt.ended, truncated, shared.info(attempt)

    def render(self) -> Any:
        return self._shared.render(self.attempt) if self.render_mode else None


class Envs(VectorEnv[Observation, Array, Array]):
    """Many episodes, each in its own anatomy. The kth is the one that an `Env` with the seed plus k would run."""

    def __init__(
        self,
        task: str,
        num_envs: int = 1,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode = AutoresetMode.NEXT_STEP,
        **options: Any,
    ) -> None:
        if not 1 <= num_envs <= 4096:
            raise InputError(f"the number of environments is from 1 to 4096, got {num_envs}")
        self._shared, self.num_envs, self.render_mode = _Shared(task, render_mode, **options), num_envs, render_mode
        self.task, self._mode = self._shared.task, AutoresetMode(autoreset_mode)
        self.metadata = METADATA | {"autoreset_mode": self._mode}
        self.single_observation_space, self.single_action_space = self._shared.observations, self._shared.actions
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._randoms = [seeding.np_random()[0] for _ in range(num_envs)]
        self.attempts: list[Attempt] = []

    def _observe(self) -> Observation:
        each = [self._shared.observe(attempt) for attempt in self.attempts]
        return {key: np.array([observation[key] for observation in each]) for key in each[0]}

    def _redraw(self, which: Array) -> None:
        for k in np.flatnonzero(which):
            self.attempts[k] = self._shared.task.draw(self._randoms[k])

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict[str, Any]]:
        if seed is not None:
            seeds = range(seed, seed + self.num_envs) if isinstance(seed, int) else seed
            self._randoms = [seeding.np_random(one)[0] for one, _ in zip(seeds, self._randoms, strict=True)]
        if options and "reset_mask" in options:
            self._redraw(options["reset_mask"])
        else:
            self.attempts = [self._shared.task.draw(random) for random in self._randoms]
        return self._observe(), {}

    def step(self, actions: Array) -> tuple[Observation, Array, Array, Array, dict[str, Any]]:
        shared, chunks, infos = self._shared, self._shared.checked(actions, self.num_envs), dict[str, Any]()
        was_over = np.array([shared.over(attempt) for attempt in self.attempts])
        rewards = np.array([shared.advance(*pair) for pair in zip(self.attempts, chunks, strict=True)])
        if self._mode == AutoresetMode.NEXT_STEP:
            self._redraw(was_over)
        over = np.array([shared.over(attempt) for attempt in self.attempts])
        ended = np.array([attempt.ended for attempt in self.attempts])
        for k in np.flatnonzero(over).tolist():
            info = shared.info(self.attempts[k])
            if self._mode == AutoresetMode.SAME_STEP:
                info = {"final_obs": shared.observe(self.attempts[k]), "final_info": info}
            infos = self._add_info(infos, info, k)
        if self._mode == AutoresetMode.SAME_STEP:
            self._redraw(over)
        return self._observe(), rewards, ended, over & ~ended, infos

    def render(self) -> Any:
        return tuple(map(self._shared.render, self.attempts)) if self.render_mode else None


for _task in CONTRACTS:
    gymnasium.register(
        f"keyhole/{_task}-v0", f"{__name__}:Env", vector_entry_point=f"{__name__}:Envs", kwargs={"task": _task}
    )
