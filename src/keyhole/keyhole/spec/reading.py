"""YAML in, checked sections out, with errors that name the file, the key and the cause."""

import io
import reprlib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

from keyhole.errors import InputError, read_text, unknown

MAX_BYTES = 256_000
MAX_NESTING = 16
MAX_VALUES = 100_000

S = TypeVar("S", bound=BaseModel)


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a YAML 1.2 file, in which `1e-3` is a number and a repeated key is an error."""
    text = read_text(path, MAX_BYTES)
    try:
        _limit_size(path, text)
        raw = YAML(typ="safe", pure=True).load(text)
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1}: " if mark else ""
        problem = str(getattr(error, "problem", error)).replace("'\\t'", "'\\t' (a tab; indent with spaces)")
        raise InputError(f"{path}: {where}not valid YAML: {problem[:300]}") from None
    if not isinstance(raw, dict):
        raise InputError(f"{path}: expected lines of `key: value`, got {reprlib.repr(raw)}")
    return raw


def _limit_size(path: Path, text: str) -> None:
    """Count values as they would be with every alias written out, before anything is built."""
    count, sizes = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []
    for event in YAML(typ="safe", pure=True).parse(text):
        count += sizes.get(event.anchor, 1) if isinstance(event, AliasEvent) else 1
        if isinstance(event, CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, CollectionEndEvent):
            anchor, began = opened.pop()
            sizes[anchor] = count - began
        if len(opened) > MAX_NESTING or count > MAX_VALUES:
            raise InputError(f"{path}: over the limit of {MAX_NESTING} levels or {MAX_VALUES} values")


def check(section: type[S], raw: Any, source: Path, under: str = "") -> S:
    """`raw` as a `section`. `under` is its key within `source`, to which its paths are relative."""
    try:
        return section.model_validate(raw, context={"folder": source.absolute().parent})
    except ValidationError as errors:
        error = errors.errors(include_url=False)[0]
    cause = error["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    if error["type"] == "missing":
        cause = "missing"
    elif error["type"] == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        cause = unknown("value", error["input"], choices)
    elif error["type"] in ("model_type", "dict_type"):
        cause = f"must be a mapping such as {{key: value}}, got {reprlib.repr(error['input'])}"
    elif error["type"] != "value_error":
        cause += f", got {reprlib.repr(error['input'])}"
        if error["type"] in ("less_than_equal", "greater_than_equal"):
            cause += " (units are metres, radians and seconds)"
    key = ".".join(str(part) for part in (under, *error["loc"]) if part not in ("", "[key]"))
    raise InputError(f"{source}: {key + ': ' if key else ''}{cause}")


def yaml_text(raw: dict[str, Any]) -> str:
    """`raw` as YAML, in its own order."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(raw, text)
    return text.getvalue()
