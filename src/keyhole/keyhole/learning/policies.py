"""A policy by its name: a built-in one, a checkpoint, a Python callable or a server's address."""

import hashlib
import importlib
import runpy
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from keyhole.errors import InputError, require_file
from keyhole.learning import checkpoint
from keyhole.learning.contract import RATE_HZ, Contract, Names, Observation, PolicyError

BUILT_IN = ("expert", "reflex", "random", "hostile")
TIMEOUT_S, HORIZON = 15.0, 8
INWARDS = 0.5


class Policy(Protocol):
    @property
    def inputs(self) -> Names:
        """The groups that it reads, and the camera if it looks."""

    @property
    def pixels(self) -> int:
        """The size of the images that it is used to; 0 if it needs none."""

    def reset(self, seed: int) -> None: ...

    def __call__(self, observation: Observation) -> Any:
        """One action, or a chunk of them."""

    def close(self) -> None: ...


class Random:
    """Holds each random action for up to a second. A hostile one goes at full speed, for up to four, and
    mostly into the patient."""

    inputs, pixels = (), 0

    def __init__(self, contract: Contract, hostile: bool) -> None:
        self._limits, self._hostile = np.array(contract.limits), hostile
        self._inwards = np.array([("insertion" in name) - ("velocity_z" in name) for name in contract.actions])
        self.reset(0)

    def reset(self, seed: int) -> None:
        self._random, self._left = np.random.default_rng(seed), 0

    def __call__(self, observation: Observation) -> Any:
        if self._left == 0:
            self._left = int(self._random.integers(RATE_HZ * (4 if self._hostile else 1))) + 1
            self._action = self._random.uniform(-1, 1, len(self._limits))
            if self._hostile:
                self._action = np.clip(3 * (self._action + INWARDS * self._inwards), -1, 1)
        self._left -= 1
        return self._action * self._limits

    def close(self) -> None:
        pass


class Called:
    """A user's callable. It may have the attributes `pixels` and `inputs`, and a method `reset(seed)`."""

    def __init__(self, function: Callable[[Observation], Any], contract: Contract, name: str) -> None:
        self._function, self._name, self.pixels = function, name, int(getattr(function, "pixels", 0))
        wanted = getattr(function, "inputs", ["state"])
        self.inputs = contract.expand([*wanted, "image"] if self.pixels else wanted)

    def _guarded(self, function: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return function(argument)
        except Exception as error:  # whatever the user's code raises
            raise PolicyError(f"{self._name}: it raised {error!r}") from error

    def reset(self, seed: int) -> None:
        if hasattr(self._function, "reset"):
            self._guarded(self._function.reset, seed)

    def __call__(self, observation: Observation) -> Any:
        return self._guarded(self._function, {key: value.copy() for key, value in observation.items()})

    def close(self) -> None:
        pass


def _imported(name: str) -> Callable[[Observation], Any]:
    module, _, attribute = name.rpartition(":")
    try:
        found = (runpy.run_path(module) if module.endswith(".py") else vars(importlib.import_module(module))).get(
            attribute
        )
        found = found() if isinstance(found, type) else found
    except Exception as error:  # whatever the user's code raises
        raise InputError(f"{name}: cannot be loaded: {error!r}") from error
    if not callable(found):
        raise InputError(f"{name}: {module} has no callable named {attribute!r}")
    return found


@dataclass(frozen=True)
class Choice:
    """A policy as it travels to a worker. A checkpoint is read once, so that training may go on beside it."""

    name: str
    timeout_s: float = TIMEOUT_S
    horizon: int = HORIZON  # how many rows of a chunk are run before the policy is asked again
    instruction: str | None = None
    digest: str = ""  # of its file
    weights: bytes | None = field(default=None, repr=False, compare=False)

    @classmethod
    def named(
        cls, name: str, timeout_s: float = TIMEOUT_S, horizon: int = HORIZON, instruction: str | None = None
    ) -> Self:
        if not (0 < timeout_s <= 3600 and 1 <= horizon <= 64):
            raise InputError(
                f"the time-out is up to 3600 s and the horizon from 1 to 64, got {timeout_s:g} and {horizon}"
            )
        module, weights, data = name.rpartition(":")[0], None, b""
        if name.lower() in BUILT_IN:
            name = name.lower()
        elif "://" in name:
            pass
        elif Path(name).exists() and not name.endswith(".py"):
            weights = data = checkpoint.stored(Path(name))
        elif module.endswith(".py"):
            require_file(Path(module), checkpoint.MAX_BYTES)
            data = Path(module).read_bytes()
        elif not module or name.rpartition(":")[2].isdigit():
            raise InputError(
                f"{name}: no such policy. One is {', '.join(BUILT_IN)}, a checkpoint, FILE.py:NAME, MODULE:NAME, "
                "groot://HOST:PORT or openpi://HOST:PORT"
            )
        return cls(name, timeout_s, horizon, instruction, hashlib.sha256(data).hexdigest() if data else "", weights)

    @property
    def mode(self) -> str:
        return self.name if self.name in BUILT_IN else "policy"

    @property
    def trained_on(self) -> tuple[str, ...] | None:
        """None where that is not known."""
        if self.weights is None:
            return None
        return checkpoint.Checkpoint.parse(self.weights, Path(self.name)).description.anatomies

    def open(self, contract: Contract) -> Policy | None:
        """None is the expert or its reflexes, which are part of the simulation."""
        if self.name in BUILT_IN:
            return None if self.name in ("expert", "reflex") else Random(contract, self.name == "hostile")
        if self.weights is not None:
            return checkpoint.Learnt(checkpoint.Checkpoint.parse(self.weights, Path(self.name)), contract, self.name)
        if "://" in self.name:
            from keyhole.learning.remote import connect

            return connect(self.name, contract, self.timeout_s, self.instruction)
        return Called(_imported(self.name), contract, self.name)
