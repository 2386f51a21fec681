"""The QP step, the check after it, and the stop logic. `docs/guard.md` gives the method."""

from keyhole.guard.guard import Guard
from keyhole.guard.result import Step

__all__ = ["Guard", "Step"]
