"""The kinds of value that sections of the cell file share."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from keyhole.errors import unknown

WORLD = "world"
METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001}


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z](?:_?[A-Za-z0-9]){0,47}", value):
        raise ValueError("a name is a letter, then letters, digits and single underscores: it goes in topics")
    return value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _three(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 3:
        raise ValueError("must be a list of three numbers")
    return value


def _unit(vector: tuple[float, float, float]) -> tuple[float, ...]:
    length = sum(x * x for x in vector) ** 0.5
    if length < 1e-9:
        raise ValueError("a direction cannot be zero")
    return tuple(x / length for x in vector)


def beside_the_file(path: Path, info: ValidationInfo) -> Path:
    # Cell files travel from Windows, where the separator is a backslash.
    return (info.context or {}).get("folder", Path.cwd()) / Path(str(path).replace("\\", "/")).expanduser()


AnyCase = BeforeValidator(_lower)
Name = Annotated[str, AfterValidator(_name)]
Number = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Metres = Annotated[Number, Field(ge=-20, le=20)]
Size = Annotated[Number, Field(gt=0, le=5)]
Margin = Annotated[Number, Field(ge=0, le=0.1)]
Radians = Annotated[Number, Field(ge=-6.2832, le=6.2832)]
Point = Annotated[tuple[Metres, Metres, Metres], BeforeValidator(_three)]
Angles = Annotated[tuple[Radians, Radians, Radians], BeforeValidator(_three)]
Direction = Annotated[tuple[Number, Number, Number], BeforeValidator(_three), AfterValidator(_unit)]
Units = Annotated[Literal["m", "cm", "mm"], AnyCase]
File = Annotated[Path, AfterValidator(beside_the_file)]


class Section(BaseModel):
    """A mapping in a YAML file. Keys may be in any letter case, and an unknown one is an error."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, raw: Any) -> Any:
        if not isinstance(raw, dict):
            return raw
        keys = [_lower(key) for key in raw]
        for key in keys:
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
            if keys.count(key) > 1:
                raise ValueError(f"{key} is given twice")
        return {key: value for key, value in zip(keys, raw.values(), strict=True) if value is not None}

    def one_of(self, *keys: str) -> str:
        """The one of `keys` that is given."""
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) != 1:
            raise ValueError(f"needs exactly one of {', '.join(keys)}; got {', '.join(given) or 'none'}")
        return given[0]


class PoseSpec(Section):
    """A translation [m] and fixed-axis roll, pitch and yaw [rad], as in URDF."""

    xyz: Point = (0.0, 0.0, 0.0)
    rpy: Angles = (0.0, 0.0, 0.0)
