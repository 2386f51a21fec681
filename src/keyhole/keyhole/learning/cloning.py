"""Behaviour cloning: from an observation, the chunk of actions that followed it."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from keyhole.errors import InputError
from keyhole.learning import network
from keyhole.learning.checkpoint import Description
from keyhole.learning.contract import Array, joined
from keyhole.learning.recording import Recording
from keyhole.learning.training import Run, Say

BATCH, RATE, NOTES, CHUNK = 256, 2e-3, 50, 4
HELD_BACK = 20  # one episode in so many, for the validation loss
MAX_IMAGES = 500_000  # 6 GB, at the network's size


def _default_inputs(episodes: Sequence[Recording]) -> Sequence[str]:
    contract = episodes[0].contract
    return contract.cloned_from if all("guidance" in episode.groups for episode in episodes) else contract.served


def describe(episodes: Sequence[Recording], inputs: Sequence[str], chunk: int) -> Description:
    contract = episodes[0].contract
    names = contract.expand(inputs)
    for episode in episodes:
        if episode.contract.actions != contract.actions:
            raise InputError(
                f"{episode.where} is of {episode.contract.task}, and {episodes[0].where} of {contract.task}"
            )
        if missing := [name for name in names if name not in episode.groups | episode.images]:
            has = ",".join(
                name for name in (*contract.groups, contract.camera) if name in episode.groups | episode.images
            )
            raise InputError(f"{episode.where}: it has no {', '.join(missing)}; --inputs can choose from {has}")
    groups, looks = [name for name in names if name != contract.camera], contract.camera in names
    if looks and sum(len(episode.actions) for episode in episodes) > MAX_IMAGES:
        raise InputError(f"there are more than {MAX_IMAGES:,} images; a large model's own trainer takes the export")
    values = np.concatenate([joined(episode.groups, groups) for episode in episodes]) if groups else np.zeros((1, 0))
    used = np.flatnonzero(np.any([episode.lessons.any(axis=0) for episode in episodes], axis=0))
    if len(used) == 0:
        raise InputError(f"{episodes[0].where}: nothing moves in these episodes, so there is nothing to learn")
    spread = values.std(axis=0, dtype=np.float64)
    return Description(
        task=contract.task,
        inputs={group: contract.groups[group] for group in groups},
        mean=tuple(values.mean(axis=0, dtype=np.float64)),
        spread=tuple(np.where(spread > 1e-6, spread, 1.0)),
        camera=contract.camera if looks else None,
        pixels=episodes[0].images[contract.camera].shape[1] if looks else 0,
        actions=contract.actions,
        limits=contract.limits,
        channels=tuple(used.tolist()),
        chunk=chunk,
        anatomies=tuple(sorted({episode.anatomy for episode in episodes})),
    )


def _samples(episodes: Sequence[Recording], about: Description) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    inputs = [about.encoded(episode.groups | episode.images) for episode in episodes]
    chunks: list[Array] = []
    for episode in episodes:
        steps = len(episode.lessons)
        chunks.append(episode.lessons[np.minimum(np.arange(steps)[:, None] + np.arange(about.chunk), steps - 1)])
    stacked = {key: torch.from_numpy(np.concatenate([each.pop(key) for each in inputs])) for key in list(inputs[0])}
    return stacked, torch.from_numpy(about.as_outputs(np.concatenate(chunks)).clip(-1, 1))


def _loss(outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    # Outputs are clipped when they are run, so overshooting an action that is at its limit is no error.
    beyond = (wanted.abs() > 0.999) & (outputs * wanted > 1)
    return torch.nn.functional.smooth_l1_loss(torch.where(beyond, wanted, outputs), wanted, beta=0.2)


def clone(
    episodes: Sequence[Recording],
    out: Path | None,
    *,
    inputs: Sequence[str] | None = None,
    chunk: int | None = None,
    steps: int,
    seed: int = 0,
    resume: bool = False,
    say: Say = lambda text: None,
) -> Run:
    about = describe(episodes, inputs or _default_inputs(episodes), chunk or max(CHUNK, episodes[0].contract.chunk))
    held_back = episodes[HELD_BACK - 1 :: HELD_BACK]
    seen, wanted = _samples([e for k, e in enumerate(episodes) if (k + 1) % HELD_BACK], about)
    validation = _samples(held_back[:50], about) if held_back else None
    settings = {"stage": "cloning", "seed": seed, "chunk": about.chunk, "inputs": [*about.inputs, about.camera]}
    settings["data"] = hashlib.sha256(wanted.numpy().tobytes()).hexdigest()[:16]
    torch.manual_seed(seed)
    model = network.build(about)
    with closing(Run(out, about, settings, resume, say)) as run:
        if run.resumed:
            network.restore(model, run.resumed, run.out, resume=True)
        batch, losses = BATCH // 4 if about.camera else BATCH, []
        for step in range(run.step + 1, steps + 1):
            rows = np.random.default_rng([seed, step]).integers(len(wanted), size=batch)
            model.optimizer.param_groups[0]["lr"] = RATE * (1 + math.cos(math.pi * (step - 1) / steps)) / 2
            loss = _loss(network.outputs(model, {key: values[rows] for key, values in seen.items()}), wanted[rows])
            model.optimizer.zero_grad()
            loss.backward()
            model.optimizer.step()
            losses.append(loss.item())
            if step * NOTES // steps > (step - 1) * NOTES // steps:
                figures, losses = {"loss": float(np.mean(losses))}, []
                if validation:
                    with torch.no_grad():
                        thinned = slice(None, None, len(validation[1]) // (8 * batch) + 1)
                        outputs = network.outputs(
                            model, {key: values[thinned] for key, values in validation[0].items()}
                        )
                        figures["validation_loss"] = _loss(outputs, validation[1][thinned]).item()
                run.note(model, step, steps, figures)
    return run
