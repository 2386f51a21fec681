"""How Keyhole's hot loops are compiled and cached.

Control code keeps its state in NumPy records of fixed size and allocates nothing, so it is compiled
without reference counting.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import intrinsic

from keyhole import folders

Record = Any  # one element of a structured array
Array = Any  # an array inside compiled code
INDEX = np.uint32  # unsigned, so that indexing needs no test for a negative index
F = TypeVar("F", bound=Callable[..., Any])

# Fused multiply-add only: the other fast-math flags would compile away the checks for NaN.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}}


def inner(function: F) -> F:
    """Compile a function that only compiled code calls."""
    return numba.njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def small(function: F) -> F:
    """As `inner`, and always inlined."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return numba.njit(**options, **_OPTIONS)(function)


def kernel(function: F) -> F:
    """Compile a function that Python calls, on first use, and keep it on disk."""
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_cache_folder(function.__module__))
    try:
        return numba.njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = previous


def load(function: Any, signature: str, what: str) -> Callable[..., Any]:
    """A kernel's machine code, which Python calls with no check of types. Says so if it must be compiled."""
    stem = f"{function.__module__.rsplit('.', 1)[-1]}.{function.__name__}"
    if not function.signatures and not any(Path(function.stats.cache_path).glob(f"{stem}-*.nbc")):
        print(f"keyhole: compiling {what}, once; this takes about a minute", file=sys.stderr, flush=True)
    return function.compile(signature)


@cache
def _cache_folder(module: str) -> Path:
    # numba notices a change only in a kernel's own file, not in what it calls: key on all that it can reach.
    digest, reached = hashlib.sha256(), [module]
    for name in reached:
        source, imports = _source(name)
        digest.update(source)
        reached += [other for other in imports if other not in reached]
    return folders.cache("kernels") / digest.hexdigest()[:16]


@cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """A module's text and what it may import from Keyhole, if it has to do with compiled code."""
    path = Path(__file__).parents[1].joinpath(*module.split(".")).with_suffix(".py")
    text = path.read_text(encoding="utf-8") if path.is_file() else ""
    if not re.search(r"keyhole\.(compiled|portable)|import numba", text):
        return b"", []
    found = re.findall(r"^from (keyhole[\w.]*) import ([\w, ]*)", text, re.MULTILINE)
    names = {name for parent, children in found for name in (parent, *(f"{parent}.{c}" for c in children.split(", ")))}
    return text.encode(), sorted(names)


def record(**fields: Any) -> np.dtype:
    """A record type. A field is a type, a `(type, shape)` pair, or the shape of a float array."""

    def field(kind: Any) -> Any:
        is_shape = isinstance(kind, int) or (isinstance(kind, tuple) and isinstance(kind[0], int))
        return (np.float64, kind) if is_shape else kind

    return np.dtype([(name, field(kind)) for name, kind in fields.items()], align=True)


def reader_of(dtype: np.dtype) -> Callable[[int, int], Record]:
    """A compiled function `(address, index)` giving that record of the array at that address.

    An address costs nothing to pass from Python, and can be stored in another record. The caller keeps
    the array alive.
    """
    element = numba.from_dtype(dtype)

    @intrinsic
    def read(context: Any, address: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            offset = builder.mul(arguments[1], context.get_constant(numba.int64, dtype.itemsize))
            return builder.inttoptr(builder.add(arguments[0], offset), context.get_value_type(element))

        return element(numba.int64, numba.int64), generate

    return read
