"""Benchmarks. Each is a module with `rows(options)`, and runs its peers in the same process."""

from pathlib import Path
from typing import NamedTuple


class Options(NamedTuple):
    anatomy: Path | None = None  # real input, in place of a phantom
    units: str | None = None
    device: str = "cpu"
