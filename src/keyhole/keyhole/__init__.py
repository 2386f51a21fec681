"""Keyhole keeps surgical robots' instruments in their ports and out of protected anatomy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from keyhole.errors import InputError

if TYPE_CHECKING:
    from keyhole.cell import Cell
    from keyhole.guard import Guard, Step

__all__ = ["Cell", "Guard", "InputError", "Step"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `keyhole --help` and the light nodes do not wait for numba.
    if name in __all__:
        return getattr(import_module("keyhole.cell" if name == "Cell" else "keyhole.guard"), name)
    raise AttributeError(f"module 'keyhole' has no attribute {name!r}")
