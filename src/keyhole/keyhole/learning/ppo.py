"""Stable-Baselines3's PPO, from a cloned policy, on the task's shaped reward."""

import hashlib
import math
from collections import deque
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

from keyhole.learning import checkpoint, network
from keyhole.learning.checkpoint import Checkpoint, Description
from keyhole.learning.contract import Array, Observation
from keyhole.learning.envs import Envs
from keyhole.learning.tasks import Setting
from keyhole.learning.training import Run, Say

DISCOUNT_PER_STEP, GAE_LAMBDA, CLIP, PASSES = 0.995, 0.95, 0.2, 4
ACTOR_RATE, CRITIC_RATE = 5e-5, 1e-3
EXPLORATION = 0.3  # the first standard deviation of an action, as a share of its limit
CRITIC_FIRST = 0.15  # the share of a run in which the actor waits, as a new critic's advantages are noise
MAX_CRITIC_FIRST_STEPS = 60_000
UPDATE_CHUNKS = 2048


class _Adapter(VecEnv):
    """Our vector environment in Stable-Baselines3's terms, with the checkpoint's inputs and outputs."""

    def __init__(self, setting: Setting, about: Description, count: int, seed: int) -> None:
        self._about, self._contract, self.first_seed = about, setting.contract, seed
        options: dict[str, Any] = asdict(setting) | {"guidance": True, "shaped": True, "chunk": about.chunk}
        self._envs = Envs(num_envs=count, autoreset_mode=AutoresetMode.SAME_STEP, **options)
        self.given = self._envs.task.given
        self._returns, self.ended = np.zeros(count), deque[dict[str, float]](maxlen=100)
        super().__init__(count, *network.spaces_of(about))

    def _encoded(self, batch: Observation) -> Any:
        return self._about.encoded(self._contract.split(batch))

    def reset(self) -> Any:
        return self._encoded(self._envs.reset(seed=self.first_seed)[0])

    def step_async(self, actions: Array) -> None:
        self._chunks = self._about.in_units(actions).reshape(self._envs.action_space.shape or ())

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, info = self._envs.step(self._chunks)
        self._returns += rewards
        infos: list[dict[str, Any]] = [{} for _ in rewards]
        for k in np.flatnonzero(terminated | truncated):
            last = self._encoded({key: value[None] for key, value in info["final_obs"][k].items()})
            infos[k]["terminal_observation"] = {key: value[0] for key, value in last.items()}
            infos[k]["TimeLimit.truncated"] = bool(truncated[k])
            measures = {name: float(v[k]) for name, v in info["final_info"].items() if not name.startswith("_")}
            self.ended.append({"success_rate": measures.pop("is_success"), "mean_return": self._returns[k], **measures})
            self._returns[k] = 0
        return self._encoded(observations), rewards, terminated | truncated, infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._envs, attr_name)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError

    def env_method(self, method_name: str, *arguments: Any, indices: Any = None, **options: Any) -> list[Any]:
        raise NotImplementedError

    def close(self) -> None:
        self._envs.close()


class _Learner(PPO):
    def _update_learning_rate(self, optimizers: Any) -> None:
        """The actor and the critic have rates of their own, which `improve` sets."""


def improve(
    start: Path,
    setting: Setting,
    out: Path | None,
    *,
    steps: int,
    envs: int = 16,
    seed: int = 0,
    resume: bool = False,
    say: Say = lambda text: None,
) -> Run:
    """`steps` are control steps. The run ends with the update that reaches them."""
    cloned = Checkpoint.parse(data := checkpoint.stored(start), start)
    cloned.description.require(setting.contract, start)
    setting = replace(setting, pixels=cloned.description.pixels)
    adapter = _Adapter(setting, cloned.description, envs, seed)
    about = cloned.description.model_copy(
        update={"anatomies": tuple(sorted({*cloned.description.anatomies, *adapter.given}))}
    )
    per_env = max(2, min(UPDATE_CHUNKS, steps // (4 * about.chunk)) // envs)
    model = _Learner(
        "MultiInputPolicy",
        adapter,
        n_steps=per_env,
        batch_size=per_env * envs // math.gcd(per_env, 8),
        n_epochs=PASSES,
        gamma=DISCOUNT_PER_STEP**about.chunk,
        gae_lambda=GAE_LAMBDA,
        clip_range=CLIP,
        max_grad_norm=10.0,
        policy_kwargs=network.SHAPE | {"log_std_init": math.log(EXPLORATION)},
        device="cpu",
        seed=seed,
    )
    policy = model.policy
    network.restore(policy, cloned, start, resume=False)
    acting = {id(value): value for value in (*network.actor(policy).values(), policy.log_std)}
    groups = [list(acting.values()), [value for value in policy.parameters() if id(value) not in acting]]
    policy.optimizer = policy.optimizer_class([{"params": group} for group in groups], lr=CRITIC_RATE, **network.ADAM)  # type: ignore[call-arg]
    settings = {"stage": "ppo", "task": setting.task, "seed": seed, "checkpoint": hashlib.sha256(data).hexdigest()[:16]}
    with closing(Run(out, about, settings, resume, say)) as run:
        if run.resumed:
            network.restore(policy, run.resumed, run.out, resume=True)
        # A resumed run must not meet the same episodes again.
        adapter.first_seed = int(np.random.default_rng([seed, run.step]).integers(2**31))
        model.set_random_seed(adapter.first_seed)
        model.set_logger(run.logger)
        while run.step < steps:
            waiting = run.step < min(CRITIC_FIRST * steps, MAX_CRITIC_FIRST_STEPS)
            policy.optimizer.param_groups[0]["lr"] = 0 if waiting else ACTOR_RATE * min(1, 2 - 2 * run.step / steps)
            model.learn(per_env * envs, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
            names = adapter.ended[0] if adapter.ended else ()
            figures = {name: float(np.mean([episode[name] for episode in adapter.ended])) for name in names}
            run.note(policy, run.step + per_env * envs * about.chunk, steps, figures)
    return run
