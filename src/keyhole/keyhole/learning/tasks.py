"""What a task is to the environments and to a rollout, and how one is chosen."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from keyhole.errors import InputError, unknown
from keyhole.learning.contract import MAX_STEPS, Array, Contract, Observation, contract_of

SPLITS = ("training", "held_out")
ANATOMIES_PER_SPLIT = 2**30
MAX_PIXELS = 1024


def checked_pixels(pixels: int) -> int:
    if pixels and not 32 <= pixels <= MAX_PIXELS:
        raise InputError(f"an image is from 32 to {MAX_PIXELS} pixels wide, got {pixels}")
    return pixels


@dataclass(frozen=True)
class Setting:
    """Everything but the seed that decides an episode."""

    task: str
    split: str = "training"  # the two halves of the procedural anatomies have none in common
    pixels: int = 0  # the height and width of the image; 0 for none
    max_steps: int | None = None
    cell: Path | None = None
    twins: tuple[Path, ...] = ()  # in place of procedural patients
    goal: str | None = None
    start: str | None = None  # access or near

    def __post_init__(self) -> None:
        if self.split not in SPLITS:
            raise InputError(unknown("split", self.split, SPLITS))
        checked_pixels(self.pixels)
        if self.max_steps is not None and not 1 <= self.max_steps <= MAX_STEPS:
            raise InputError(f"an episode is from 1 to {MAX_STEPS} steps long, got {self.max_steps}")
        if self.contract.task == "appendix" and (self.twins or self.goal or self.start):
            raise InputError("a twin, a goal and a start belong to the catheter's tasks")

    @property
    def contract(self) -> Contract:
        return contract_of(self.task)

    def anatomy_seed(self, random: np.random.Generator) -> int:
        return int(random.integers(ANATOMIES_PER_SPLIT)) + ANATOMIES_PER_SPLIT * SPLITS.index(self.split)


class Attempt(Protocol):
    """One episode in progress."""

    anatomy: str
    steps: int
    max_steps: int
    reward: float  # of the last step
    success: bool
    ended: bool  # by success or by an abort, not by the step limit

    @property
    def shaped_reward(self) -> float:
        """The last step's reward, changed where need be so that a success has the best return."""

    def step(self, action: Array) -> None:
        """Advance by one control step. The action is finite and within its limits."""

    def observe(self, image: bool) -> Observation: ...

    def expert(self, plans: bool = False) -> Array:
        """The expert's next action or chunk. One that `plans` may rehearse; otherwise it reacts to this instant."""

    def extra_images(self) -> dict[str, Array]:
        """What a recording keeps beside the camera's image."""

    def diagnostics(self) -> dict[str, float | Array]:
        """Of this instant."""

    def measures(self) -> dict[str, float]:
        """Of the episode so far."""


class Task(Protocol):
    given: tuple[str, ...]  # the anatomies, if they are the user's and not procedural

    def draw(self, random: np.random.Generator) -> Attempt:
        """A new anatomy and start. Nothing carries over from earlier episodes."""


def task_for(setting: Setting) -> Task:
    if setting.task == "appendix":
        from keyhole.learning.appendix_task import AppendixTask

        return AppendixTask(setting)
    from keyhole.learning.catheter_task import CatheterTask

    return CatheterTask(setting)
