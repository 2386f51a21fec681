"""What a step returns."""

from functools import cache

import numpy as np

from keyhole.geometry.poses import Floats
from keyhole.guard.cycle import AT_REST, ONE_ARM

STATES = ("following", "holding", "fault")


@cache
def _states(code: int) -> tuple[str, ...]:
    return tuple(STATES[code >> 2 * arm & 3] for arm in range(code // ONE_ARM))


class Step:
    """The next command, `q`, and the state that it was made in. The guard fills it in."""

    # No __init__: calling one would add a twentieth to the step.
    __slots__ = ("_code", "_jaws", "_rejected", "q")
    q: Floats
    _code: int
    _jaws: Floats | None
    _rejected: Floats | None

    @property
    def _arms(self) -> int:
        return self._code // ONE_ARM

    @property
    def states(self) -> tuple[str, ...]:
        """Each arm's state: following, holding or fault. A fault stops every arm."""
        return _states(self._code)

    @property
    def state(self) -> str:
        """The cell's state: following if any arm is."""
        return min(self.states, key=STATES.index)

    @property
    def at_rest(self) -> bool:
        return bool(self._code & AT_REST)

    @property
    def jaws(self) -> Floats:
        """Each arm's jaw command [rad]; zero for a tool without jaws."""
        return np.zeros(self._arms) if self._jaws is None else self._jaws

    @property
    def rejected(self) -> Floats:
        """For each arm, the rotation vector [rad] from what its port allows to the orientation asked for."""
        return np.zeros((self._arms, 3)) if self._rejected is None else self._rejected

    def __repr__(self) -> str:
        return f"Step(q={self.q!r}, states={self.states})"
