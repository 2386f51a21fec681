"""A small chunked policy in one safetensors file, with its input contract. It runs on NumPy alone."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import safetensors.numpy
from PIL import Image
from pydantic import BaseModel, Field

from keyhole.errors import InputError, require_file
from keyhole.learning.contract import RATE_HZ, Array, Contract, Observation, joined
from keyhole.learning.files import parse_json, require_version, write_whole
from keyhole.spec.reading import check

VERSION = 1
FILE = "policy.safetensors"
MAX_BYTES = 500_000_000
SEEN_PIXELS = 64  # the network's image
STRIDES = (4, 2, 1)
DENSE_LAYERS = 3
FINE = 0.1  # each value is also seen at this fraction of its spread, so that the last millimetres count
TRAINING = "training/"  # before the names of tensors that only training needs


class Description(BaseModel, frozen=True):
    """What a checkpoint takes and gives, and where it came from."""

    version: int = VERSION
    task: str
    rate_hz: int = RATE_HZ
    inputs: dict[str, tuple[str, ...]]  # groups and their columns
    mean: tuple[float, ...]
    spread: tuple[Annotated[float, Field(gt=0)], ...]
    camera: str | None = None
    pixels: Annotated[int, Field(ge=0, le=2048)] = 0  # the height of the images that it learnt from
    actions: tuple[str, ...]
    limits: tuple[float, ...]
    channels: tuple[int, ...]  # the actions that it drives. The demonstrations never used the others, so they stay 0
    chunk: Annotated[int, Field(ge=1, le=64)]
    anatomies: tuple[str, ...] = ()  # that it was trained on
    history: tuple[dict[str, Any], ...] = ()  # each stage of training, with its settings

    def require(self, contract: Contract, where: object) -> None:
        """Refuse a task that would give these columns, or take these actions, in any other sense."""
        pairs: dict[str, tuple[Any, Any]] = {
            "actions": (self.actions, contract.actions),
            "action limits": (self.limits, contract.limits),
            "rate": (self.rate_hz, RATE_HZ),
            "camera": (self.camera, self.camera and contract.camera),
            **{f"input {group}": (names, contract.groups.get(group, "none")) for group, names in self.inputs.items()},
        }
        for what, (own, given) in pairs.items():
            if own != given:
                raise InputError(
                    f"{where}: trained for {self.task}, it does not fit {contract.task}: its {what}: {own}; "
                    f"the task's: {given}"
                )

    def encoded(self, parts: Mapping[str, Array]) -> dict[str, Array]:
        """The network's inputs, for a batch of observations by group."""
        found = {}
        if self.camera:
            found["image"] = np.stack([resized(frame, SEEN_PIXELS).transpose(2, 0, 1) for frame in parts[self.camera]])
        if self.inputs:
            values = joined(parts, list(self.inputs))
            coarse, fine = np.clip((values - self.mean) / self.spread, -5, 5), np.tanh(values / self.spread / FINE)
            found["vector"] = np.concatenate([coarse, fine], axis=-1, dtype=np.float32)
        return found

    def in_units(self, outputs: Array) -> Array:
        """The network's outputs, (batch, chunk × channels) from -1 to 1, as chunks of actions."""
        actions = np.zeros((len(outputs), self.chunk, len(self.limits)))
        actions[..., self.channels] = np.clip(outputs, -1, 1).reshape(len(outputs), self.chunk, len(self.channels))
        return actions * self.limits

    def as_outputs(self, chunks: Array) -> Array:
        return (chunks / self.limits)[..., self.channels].reshape(len(chunks), -1).astype(np.float32)


def resized(frame: Array, pixels: int) -> Array:
    return np.asarray(Image.fromarray(frame).resize((pixels, pixels), Image.Resampling.BILINEAR))


class Checkpoint:
    def __init__(self, description: Description, tensors: dict[str, Array]) -> None:
        self.description, self.tensors = description, tensors

    @classmethod
    def parse(cls, data: bytes, where: Path) -> Self:
        try:
            tensors = safetensors.numpy.load(data)
        except Exception as error:  # its own error, or NumPy's for a type that it lacks
            raise InputError(
                f"{where}: not a checkpoint of Keyhole's, which is a safetensors file and never a pickle: {error}"
            ) from None
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        if "keyhole" not in (header.get("__metadata__") or {}):
            raise InputError(f"{where}: it records no input contract; run a large model through its own server")
        raw = parse_json(header["__metadata__"]["keyhole"], where)
        require_version(raw.get("version"), VERSION, "a checkpoint", where)
        checkpoint = cls(about := check(Description, raw, where), tensors)
        blank = {group: np.zeros((1, len(names))) for group, names in about.inputs.items()}
        blank |= {about.camera: np.zeros((1, 8, 8, 3), np.uint8)} if about.camera else {}
        try:
            sound = np.isfinite(checkpoint.actions(blank)).all() and all(np.isfinite(t).all() for t in tensors.values())
        except (KeyError, ValueError, IndexError):
            sound = False
        if not sound:
            raise InputError(f"{where}: its weights are not finite, or do not fit its input contract")
        return checkpoint

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(stored(path), path)

    def save(self, path: Path) -> None:
        write_whole(path, safetensors.numpy.save(self.tensors, {"keyhole": self.description.model_dump_json()}))

    def exported(self) -> "Checkpoint":
        """The policy alone, without its critic and optimiser."""
        return Checkpoint(self.description, {k: v for k, v in self.tensors.items() if not k.startswith(TRAINING)})

    def _layer(self, name: str, values: Array) -> Array:
        weight = self.tensors[f"{name}.weight"]
        return values @ weight.reshape(len(weight), -1).T + self.tensors[f"{name}.bias"]

    def _seen(self, images: Array) -> Array:
        values = images.transpose(0, 2, 3, 1).astype(np.float32) / 255
        for k, stride in enumerate(STRIDES):
            size = self.tensors[f"convolution{k}.weight"].shape[2:]
            patches = np.lib.stride_tricks.sliding_window_view(values, size, (1, 2))[:, ::stride, ::stride]  # type: ignore[call-overload]
            values = np.maximum(self._layer(f"convolution{k}", patches.reshape(*patches.shape[:3], -1)), 0)
        return np.maximum(self._layer("image", values.transpose(0, 3, 1, 2).reshape(len(values), -1)), 0)

    def actions(self, parts: Mapping[str, Array]) -> Array:
        """(batch, chunk, actions), for a batch of observations by group."""
        inputs = self.description.encoded(parts)
        values = np.hstack([self._seen(value) if name == "image" else value for name, value in inputs.items()])
        for k in range(DENSE_LAYERS - 1):
            values = np.tanh(self._layer(f"dense{k}", values))
        return self.description.in_units(self._layer(f"dense{DENSE_LAYERS - 1}", values))


def stored(path: Path) -> bytes:
    """The bytes of a checkpoint, or of the policy in a training run's folder."""
    path = path / FILE if path.is_dir() else path
    require_file(path, MAX_BYTES)
    return path.read_bytes()


class Learnt:
    """A checkpoint as a policy."""

    def __init__(self, checkpoint: Checkpoint, contract: Contract, where: object) -> None:
        (about := checkpoint.description).require(contract, where)
        self._checkpoint, self._contract = checkpoint, contract
        self.inputs, self.pixels = (*about.inputs, *filter(None, [about.camera])), about.pixels

    def reset(self, seed: int) -> None:
        """It has no memory."""

    def __call__(self, observation: Observation) -> Array:
        parts = self._contract.split(observation)
        return self._checkpoint.actions({name: parts[name][None] for name in self.inputs})[0]

    def close(self) -> None:
        pass
