"""The arguments of a step, checked and copied to where the compiled code reads them."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from keyhole.errors import InputError
from keyhole.geometry.poses import Floats

PerArm = Sequence[Any] | Floats | None


def numbers(name: str, value: Any, shape: tuple[int, ...]) -> Floats:
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name}: expected numbers of shape {shape}, got {reprlib.repr(value)}") from None
    if array.shape != shape:
        raise InputError(f"{name}: expected the shape {shape}, got {array.shape}")
    return array


def copy_per_arm(name: str, values: Any, out: Floats) -> int:
    """Copy a value for each arm, of which any may be None. Returns a bit for each arm that has one."""
    if values is None:
        return 0
    if isinstance(values, list | tuple) and len(values) == len(out):
        given = 0
        for a, value in enumerate(values):
            if value is not None:
                out[a], given = numbers(name, value, out.shape[1:]), given | 1 << a
        return given
    alone = len(out) == 1 and (out.ndim == 2 if isinstance(values, list | tuple) else np.ndim(values) < out.ndim)
    out[...] = numbers(name, values, out.shape[alone:])  # one arm's value may stand alone
    return (1 << len(out)) - 1
