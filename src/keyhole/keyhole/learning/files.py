"""Writing that a kill cannot leave half done, and reading of small JSON files."""

import json
import os
from pathlib import Path
from typing import Any

from keyhole.errors import InputError, read_text

MAX_JSON_BYTES = 64_000_000


def write_whole(path: Path, data: bytes) -> None:
    """Afterwards `path` holds all of `data`, or what it held before."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, data: Any) -> None:
    write_whole(path, json.dumps(data, indent=2, allow_nan=False).encode() + b"\n")


def parse_json(text: str, where: object) -> dict[str, Any]:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise InputError(f"{where}: expected a JSON object")
    return data


def require_version(found: object, known: int, what: str, where: object) -> None:
    if str(found) != str(known):
        raise InputError(f"{where}: {what} of version {found!s:.20}, and this Keyhole reads {known}; upgrade it")


def read_json(path: Path) -> dict[str, Any]:
    return parse_json(read_text(path, MAX_JSON_BYTES), path)
