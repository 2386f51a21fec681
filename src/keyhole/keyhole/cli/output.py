"""What a command hands back, and how it looks in a terminal."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple


class Result(NamedTuple):
    data: dict[str, Any]  # for --json
    text: str
    passed: bool = True


def say(text: str) -> None:
    """Progress goes to standard error, which keeps standard output for the result."""
    print(text, file=sys.stderr, flush=True)


def aligned(table: Sequence[Sequence[str]], words: bool = False) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "   ".join(
            value.ljust(width) if words or k == 0 else value.rjust(width)
            for k, (value, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in table
    )
