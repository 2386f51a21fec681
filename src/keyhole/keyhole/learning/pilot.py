"""A policy on live topics. It is asked in a thread, so that the instruments can be held still while it thinks."""

import time
from collections.abc import Callable
from concurrent import futures
from threading import Thread
from typing import Any

from keyhole.errors import InputError
from keyhole.learning.contract import APPENDIX, CATHETER, CATHETER_ARM, Array, Contract, Observation, PolicyError
from keyhole.learning.policies import BUILT_IN, Choice
from keyhole.spec.cell_file import CellSpec

PATIENCE_S = 0.005  # an answer that comes this soon causes no pause


def contract_for(cell: CellSpec) -> Contract:
    return APPENDIX if cell.catheter is None else CATHETER_ARM if cell.catheter.arm else CATHETER


def is_simulated(cell: CellSpec) -> bool:
    return not cell.masters and all(arm.virtual for arm in cell.arms.values())


class Pilot:
    def __init__(self, choice: Choice, cell: CellSpec) -> None:
        if (policy := choice.open(contract := contract_for(cell))) is None:
            raise InputError(f"{choice.name}: it reads the simulation itself, so it cannot run on topics")
        if choice.name in BUILT_IN and not is_simulated(cell):
            raise InputError(f"the cell has real arms, and the policy {choice.name} is for simulations")
        self.policy, self._choice, self._contract = policy, choice, contract
        self._chunk: list[Array] = []
        self._answer: futures.Future[Any] | None = None
        self._asked_s, self._wanted = 0.0, False
        self._seed: int | None = 0

    def drop(self) -> None:
        """Forget what was planned, and any answer that is on its way: the scene may change meanwhile."""
        self._chunk, self._wanted = [], False

    def begin(self, seed: int) -> None:
        """A new episode."""
        self.drop()
        self._seed = seed

    def _ask(self, answer: "futures.Future[Any]", observation: Observation, seed: int | None) -> None:
        try:
            if seed is not None:
                self.policy.reset(seed)
            answer.set_result(self.policy(observation))
        except BaseException as error:
            answer.set_exception(error)

    def action(self, observe: Callable[[], Observation | None]) -> Array | None:
        """The next step's. None is to stand still: the policy has not answered, or nothing fresh can be shown it."""
        if not self._chunk and self._answer is None and (observation := observe()) is not None:
            self._answer, self._asked_s, self._wanted = futures.Future(), time.monotonic(), True
            Thread(target=self._ask, args=(self._answer, observation, self._seed), daemon=True).start()
            self._seed = None
        if self._answer is not None:
            if futures.wait([self._answer], PATIENCE_S).done:
                rows, self._answer = self._contract.checked(self._answer.result(), self._choice.name), None
                self._chunk = list(rows[: self._choice.horizon]) if self._wanted else []
            elif time.monotonic() - self._asked_s > self._choice.timeout_s:
                raise PolicyError(f"{self._choice.name}: no answer within {self._choice.timeout_s:g} s")
        return self._chunk.pop(0) if self._chunk else None
