"""One episode of one policy. Its result depends on its job and its number, and on nothing else."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from keyhole.errors import InputError
from keyhole.learning import recording
from keyhole.learning.contract import Array
from keyhole.learning.policies import Choice
from keyhole.learning.tasks import Setting, task_for

MAX_FILMED_PIXELS = 10**9  # an episode is in memory until it ends, at about 3.4 bytes a pixel
NOISE_STEPS = 10  # how long added noise keeps its direction


@dataclass(frozen=True)
class Job:
    setting: Setting
    policy: Choice
    seed: int
    record: bool = False
    keep_failures: bool = False
    noise: float = 0.0  # added to the actions, as a share of their limits


class Played(NamedTuple):
    outcome: dict[str, Any]
    packed: bytes | None


class Player:
    def __init__(self, job: Job) -> None:
        self.job, self._contract = job, job.setting.contract
        self._policy = job.policy.open(self._contract)
        pixels = job.setting.pixels or (self._policy.pixels if self._policy else 0)
        self._task = task_for(replace(job.setting, pixels=pixels))
        self._looks, self._films = bool(pixels) and job.policy.mode == "policy", bool(pixels) and job.record
        if self._films and (job.setting.max_steps or 0) * pixels**2 > MAX_FILMED_PIXELS:
            raise InputError(f"{job.setting.max_steps} images of {pixels}² are too many to record in one episode")
        # Noise would only keep a C-arm moving.
        self._noisy = np.array(self._contract.limits) * ["carm" not in name for name in self._contract.actions]

    def close(self) -> None:
        if self._policy:
            self._policy.close()

    def play(self, index: int) -> Played:
        job, contract, policy = self.job, self._contract, self._policy
        # Separate streams, so that every policy meets the same anatomy and start.
        world, own, random = map(np.random.default_rng, np.random.SeedSequence([job.seed, index]).spawn(3))
        attempt, chunk, total = self._task.draw(world), list[Array](), 0.0
        if policy:
            policy.reset(int(own.integers(2**31)))
        rows: dict[tuple[str, str], list[Any]] = defaultdict(list)
        films: dict[str, recording.Film] = defaultdict(recording.Film)
        plans = job.policy.name == "expert" and not job.noise  # no plan survives noise
        noise, kept = np.zeros(len(contract.limits)), 1 - 1 / NOISE_STEPS
        while not attempt.ended and attempt.steps < attempt.max_steps:
            if job.record or (policy and not chunk):
                observation = attempt.observe(self._films or (self._looks and not chunk))
            if not chunk:
                asked = policy(observation) if policy else attempt.expert(plans)
                chunk = list(contract.checked(asked, job.policy.name)[: job.policy.horizon])
            action = label = chunk.pop(0)
            if job.noise:
                noise = kept * noise + math.sqrt(1 - kept**2) * random.standard_normal(len(noise))
                action = contract.checked(label + job.noise * noise * self._noisy, "noise")[0]
            if job.record:
                groups = contract.split(observation)
                images = {contract.camera: groups.pop(contract.camera), **attempt.extra_images()} if self._films else {}
                for name, frame in images.items():
                    films[name].append(frame)
                now: dict[str, Any] = {"groups": groups, "diagnostics": attempt.diagnostics()}
                for kind, values in (now | {"": {"actions": action, "labels": label}}).items():
                    for name, value in values.items():
                        rows[kind, name].append(value)
            attempt.step(action)
            total += attempt.reward
        outcome = {"episode": index, "anatomy": attempt.anatomy, "success": attempt.success, "steps": attempt.steps}
        outcome |= {"return": total, **attempt.measures()}
        if not (job.record and (attempt.success or job.keep_failures)):
            return Played(outcome, None)
        episode = recording.Recording(
            contract,
            job.policy.mode,
            attempt.success,
            attempt.anatomy,
            np.array(rows["", "actions"]),
            groups={name: np.array(values) for (kind, name), values in rows.items() if kind == "groups"},
            images=films,
            diagnostics={name: np.array(values) for (kind, name), values in rows.items() if kind == "diagnostics"},
            labels=np.array(rows["", "labels"]) if job.noise else None,
        )
        return Played(outcome, recording.packed(episode))
