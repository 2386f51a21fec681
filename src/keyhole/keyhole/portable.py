"""Formulas that are written once and compile under both numba and Warp.

A formula takes and returns numbers, tuples of numbers and arrays. It may call other formulas, `min`, `max`, `abs`,
the functions of `keyhole.float3`, and those imported by name from `math`. Write a constant as `f32(0.5)`: a bare one
would make numba compute in double precision. Declare a variable that a loop changes as `f32(0.0)` or `i32(0)`.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np

from keyhole import float3
from keyhole.compiled import small
from keyhole.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])
f32, i32 = cast(Any, np.float32), cast(Any, np.int32)


def formula(function: F) -> F:
    """For numba's code to call as it is, and Warp's through `on_warp`."""
    return small(function)


@cache
def warp() -> Any:
    try:
        import warp as wp
    except ImportError:
        raise InputError("this needs Warp: pip install '.[gpu]' in a checkout") from None
    wp.config.log_level = wp.LOG_WARNING
    return wp


def warp_device(name: str) -> Any:
    """`cuda`, `cuda:N`, or `warp_cpu`, which runs the GPU's kernels without one."""
    try:
        return warp().get_device(name.removeprefix("warp_"))
    except (RuntimeError, ValueError):
        raise InputError(f"Warp finds no device {name!r}; a GPU needs NVIDIA's driver") from None


@cache
def _vector_functions() -> dict[Any, Any]:
    return float3.for_warp(warp())


@cache
def on_warp(function: Any) -> Any:
    """A formula as a function that Warp's kernels can call."""
    wp, plain = warp(), function.py_func
    scope = dict(plain.__globals__)
    for name in set(plain.__code__.co_names) & set(scope):
        value: Any = scope[name]
        if getattr(value, "__module__", None) == float3.__name__ and callable(value):
            scope[name] = _vector_functions()[value]
        elif hasattr(value, "py_func"):
            scope[name] = on_warp(value)
        elif value is f32 or value is i32:
            scope[name] = wp.float32 if value is f32 else wp.int32
        elif getattr(value, "__module__", None) == "math":
            scope[name] = getattr(wp, value.__name__)
        elif isinstance(value, np.generic):
            scope[name] = value.item()
    copy = FunctionType(plain.__code__, scope, plain.__name__)
    copy.__annotations__ = {name: kind for name, kind in plain.__annotations__.items() if name != "return"}
    return wp.func(copy)
