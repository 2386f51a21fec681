"""A cell file, loaded: the one source of geometry for the guard, the simulators, TF and the score."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate, pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keyhole.errors import InputError, unknown
from keyhole.fixtures import collisions
from keyhole.fixtures.anatomy import Structure
from keyhole.fixtures.port import port_rules
from keyhole.fixtures.registry import fixture_type
from keyhole.fixtures.rules import Guide, Rule
from keyhole.fixtures.soft_organ import SoftOrgan
from keyhole.geometry.poses import Floats
from keyhole.robots.arm import Arm
from keyhole.spec.cell_file import VERSION, CellSpec
from keyhole.spec.reading import check


class Cell:
    """Arms, anatomy and fixtures. Anything wrong with the file raises `InputError` here, before any motion.

    `rules` holds each fixture's rules by name. The names that Keyhole makes itself have a colon or a space,
    which no name in a file can have.
    """

    def __init__(self, spec: CellSpec, path: Path) -> None:
        self.spec, self.path = spec, path
        self.rate, self.period_s = spec.rate, 1 / spec.rate
        self.arms: dict[str, Arm] = {}
        self.anatomy: dict[str, Structure] = {}
        self.tissue: dict[str, SoftOrgan] = {}
        self.rules: dict[str, list[Rule]] = {}
        self._fixtures: dict[str, dict[str, Any]] = {}
        for index, (name, arm_spec) in enumerate(spec.arms.items()):
            with self.blaming(f"arms.{name}."):
                arm = self.arms[name] = Arm(name, index, arm_spec)
                self.rules[f"{name}: port"] = list(port_rules(arm))
                self.rules[f"{name}: itself"] = list(collisions.self_rules(arm))
        arms = list(self.arms.values())
        ends = accumulate((len(arm.robot.joint_names) for arm in arms), initial=0)
        self.joint_slices = [slice(*pair) for pair in pairwise(ends)]
        self.rules["other arms"] = list(collisions.mutual_rules(arms, spec.instrument_margin))
        if spec.table is not None:
            self.rules["the table"] = [rule for arm in arms for rule in collisions.table_rules(arm, spec.table)]
        for name, structure_spec in spec.anatomy.items():
            with self.blaming(f"anatomy.{name}: "):
                structure = self.anatomy[name] = Structure.load(structure_spec)
            self.rules[name] = [structure.wall(arm) for arm in arms]
        for index, (name, tissue_spec) in enumerate(spec.tissue.items()):
            with self.blaming(f"tissue.{name}: "):
                organ = self.tissue[name] = SoftOrgan.load(tissue_spec, index)
            self.rules[name] = list(organ.walls(arms))
        for name, raw in spec.fixtures.items():
            self.rules[name] = self._fixture_rules(name, raw)
        self._require_one_guide_per_arm()

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Cell":
        return cls(CellSpec.load(Path(path)), Path(path))

    @classmethod
    def from_dict(cls, raw: Mapping[str, Any], folder: str | PathLike[str] = ".") -> "Cell":
        """A cell from what its file would hold. Paths in it are relative to `folder`."""
        path = Path(folder, "<cell>")
        return cls(check(CellSpec, dict(raw), path), path)

    def as_dict(self) -> dict[str, Any]:
        """What the cell's file holds, with every path whole, so that it can be written anywhere."""
        return self.spec.model_dump(mode="json", exclude_unset=True) | {"version": VERSION, "fixtures": self._fixtures}

    @property
    def start(self) -> Floats:
        """Every arm's joints, in the file's order. Jaws are not among them."""
        return np.array([q for arm in self.arms.values() for q in arm.start[: len(arm.robot.joint_names)]])

    @property
    def first_set(self) -> str | None:
        return next(iter(self.spec.sets), None)

    def active(self, fixture_set: str | None) -> list[str]:
        """The fixtures in force under a set: its members, and every fixture that is in no set."""
        sets = self.spec.sets
        if fixture_set not in (sets or [None]):
            raise InputError(unknown("fixture set", fixture_set, sets))
        optional = {name for members in sets.values() for name in members}
        return [name for name in self.rules if name not in optional or name in sets[fixture_set or ""]]

    def margin_m(self, structure: str) -> float:
        """Of rigid anatomy or of protected tissue."""
        return (self.anatomy.get(structure) or self.tissue[structure]).spec.margin or 0.0

    def binds_inside_only(self, fixture: str) -> bool:
        """Whether a fixture lets go of an arm that is outside the patient, or on its way in or out."""
        return fixture in self.spec.fixtures or fixture.endswith(": port")

    def split(self, q: ArrayLike) -> list[Floats]:
        """Each arm's part of joint positions of shape (..., joints)."""
        q, count = np.asarray(q, dtype=np.float64), sum(part.stop - part.start for part in self.joint_slices)
        if q.shape[-1:] != (count,):
            raise InputError(f"expected {count} joint positions, got the shape {q.shape}")
        return [q[..., part] for part in self.joint_slices]

    def tips(self, q: ArrayLike) -> Floats:
        """Each arm's tip in world, shape (..., arms, 3)."""
        parts = zip(self.arms.values(), self.split(q), strict=True)
        return np.stack([arm.robot.tip_pose(part)[..., :3, 3] for arm, part in parts], axis=-2)

    def _fixture_rules(self, name: str, raw: dict[str, Any]) -> list[Rule]:
        with self.blaming(f"fixtures.{name}.type: "):
            kind = fixture_type(next((raw[key] for key in raw if key.lower() == "type"), ""))
        fixture = check(kind, raw, self.path, under=f"fixtures.{name}")
        self._fixtures[name] = fixture.model_dump(mode="json", exclude_unset=True)
        with self.blaming(f"fixtures.{name}: "):
            if fixture.arm is not None and fixture.arm not in self.arms:
                raise InputError(unknown("arm", fixture.arm, self.arms))
            arms = self.arms.values() if fixture.arm is None else [self.arms[fixture.arm]]
            return [rule for arm in arms for rule in fixture.rules(arm)]

    def _require_one_guide_per_arm(self) -> None:
        for fixture_set in self.spec.sets or [None]:
            for arm in self.arms.values():
                guides = [
                    name
                    for name in self.active(fixture_set)
                    for rule in self.rules[name]
                    if isinstance(rule, Guide) and rule.arm == arm.index
                ]
                if len(guides) > 1:
                    raise InputError(
                        f"{self.path}: {' and '.join(guides)} would guide the arm {arm.name} at once; "
                        "put them in different `sets`"
                    )

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        """Put the file's name and this key before any InputError."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.path}: {key}{error}") from None
