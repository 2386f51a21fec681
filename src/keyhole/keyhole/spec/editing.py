"""Values as a cell file writes them, and changing them in a user's file, whose comments and order stay."""

import io
import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from scipy.spatial.transform import Rotation

from keyhole.errors import InputError, read_text
from keyhole.spec.reading import MAX_BYTES


def rounded_m(values: Any) -> list[float]:
    """Lengths as a cell file writes them."""
    return (np.round(np.asarray(values, float), 6) + 0.0).tolist()


def pose_entry(placed: Any) -> dict[str, list[float]]:
    """A 4 × 4 pose as a cell file writes it."""
    rpy = Rotation.from_matrix(placed[:3, :3]).as_euler("xyz", suppress_warnings=True)
    return {"xyz": rounded_m(placed[:3, 3]), "rpy": (rpy.round(7) + 0.0).tolist()}


def _key(mapping: Any, key: str) -> str:
    return next((own for own in mapping if own == key), next((own for own in mapping if str(own).lower() == key), key))


def _inline(value: Any, yaml: YAML) -> Any:
    if not isinstance(value, dict | list):
        return value
    node = CommentedMap({k: _inline(v, yaml) for k, v in value.items()}) if isinstance(value, dict) else yaml.seq(value)
    node.fa.set_flow_style()
    return node


def edit(path: Path, changes: dict[tuple[str, ...], Any], check: Callable[[Path], object]) -> Path:
    """Set each nested key, if `check` accepts the result. Returns the copy of the file as it was."""
    yaml, text = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 200
    document = yaml.load(read_text(path, MAX_BYTES))
    for keys, value in changes.items():
        mapping = document
        for key in keys[:-1]:
            inner = mapping.get(key := _key(mapping, key))
            if inner is not None and (inner.anchor.value or key not in dict(mapping.non_merged_items())):
                raise InputError(f"{path}: {key} is shared through a YAML anchor; write it out before calibrating")
            mapping[key] = CommentedMap() if inner is None else inner
            mapping = mapping[key]
        mapping[_key(mapping, keys[-1])] = _inline(value, yaml)
    yaml.dump(document, text)
    real = path.resolve()
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.write_text(text.getvalue(), encoding="utf-8")
        try:
            check(draft)
        except InputError as error:
            raise InputError(
                f"{path} is unchanged, as the result would not load: {str(error).removeprefix(f'{draft}: ')}"
            ) from None
        before = next(copy for n in count(1) if not (copy := path.with_name(f"{path.name}.before_{n}")).exists())
        shutil.copy2(real, before)
        shutil.copymode(real, draft)
        shutil.move(draft, real)
    finally:
        draft.unlink(missing_ok=True)
    return before
