"""What each task shows a policy and takes from it. Environments, files, checkpoints and servers all read this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyhole.endovascular import channels
from keyhole.errors import InputError, unknown

RATE_HZ = channels.RATE_HZ
MAX_STEPS = 3600 * RATE_HZ  # of an episode
Array = NDArray[Any]
Names = tuple[str, ...]
Observation = dict[str, Array]


class PolicyError(InputError):
    """A policy gave no answer, or none that can be used."""


@dataclass(frozen=True)
class Contract:
    task: str
    instruction: str
    groups: Mapping[str, Names]  # the columns of each group of observed values
    vectors: Mapping[str, Names]  # the groups in each vector of an observation
    served: Names  # the groups in a dataset's `observation.state`, which is what a server gets
    joints: Names  # the groups in a recording's `obs/joint_pos`
    cloned_from: Names  # by default
    camera: str
    action_groups: Mapping[str, Names]
    limits: tuple[float, ...]  # every action is a rate, within ± its limit, so zeros stand still
    chunk: int  # control steps in one action of the environment

    @cached_property
    def actions(self) -> Names:
        return tuple(name for names in self.action_groups.values() for name in names)

    @cached_property
    def _limits(self) -> Array:
        return np.array(self.limits)

    def columns(self, groups: Sequence[str]) -> Names:
        return tuple(name for group in groups for name in self.groups[group])

    def slices(self, groups: Sequence[str]) -> dict[str, slice]:
        """Where each of `groups` lies when they are joined."""
        return spans({group: self.groups[group] for group in groups})

    @cached_property
    def _places(self) -> list[tuple[str, str, slice]]:
        return [(group, key, at) for key, groups in self.vectors.items() for group, at in self.slices(groups).items()]

    def split(self, observation: Observation) -> Observation:
        """An observation, or a batch of them, by group. The image keeps its name."""
        parts = {group: observation[key][..., at] for group, key, at in self._places if key in observation}
        return parts | ({self.camera: observation[self.camera]} if self.camera in observation else {})

    def expand(self, names: Sequence[str]) -> Names:
        """The groups, and the camera, that `names` stand for. A vector's name stands for its groups."""
        known = {**{group: (group,) for group in (*self.groups, self.camera)}, **self.vectors, "image": (self.camera,)}
        for name in names:
            if name not in known:
                raise InputError(f"{self.task}: {unknown('input', name, known)}")
        return tuple(dict.fromkeys(group for name in names for group in known[name]))

    def checked(self, actions: Any, who: str) -> Array:
        """One action or a chunk of them, as rows within the limits."""
        try:
            rows = np.atleast_2d(np.asarray(actions, np.float64))
        except (TypeError, ValueError):
            raise PolicyError(f"{who}: expected an array of actions, got {type(actions).__name__}") from None
        if rows.ndim != 2 or rows.shape[1] != len(self.limits) or len(rows) == 0:
            raise PolicyError(f"{who}: {self.task} takes rows of {len(self.limits)} values, got the shape {rows.shape}")
        if not np.isfinite(rows).all():
            raise PolicyError(f"{who}: an action is not finite")
        return np.minimum(np.maximum(rows, -self._limits), self._limits)


def spans(groups: Mapping[str, Names]) -> dict[str, slice]:
    ends = np.cumsum([len(names) for names in groups.values()]).tolist()
    return {group: slice(end - len(names), end) for (group, names), end in zip(groups.items(), ends, strict=True)}


def joined(parts: Mapping[str, Array], groups: Sequence[str]) -> Array:
    return np.concatenate([parts[group] for group in groups], axis=-1, dtype=np.float32)


def _xyz(name: str, unit: str = "_m") -> Names:
    return tuple(f"{name}_{axis}{unit}" for axis in "xyz")


CATHETER = Contract(
    task="catheter",
    instruction="Steer the catheter along the vessel and stop at the target branch",
    groups={
        "catheter": channels.STATE_NAMES[:3],
        "carm": channels.STATE_NAMES[3:4],
        "target": channels.STATE_NAMES[4:7],
        "route": channels.STATE_NAMES[7:],
        "tip": (*_xyz("tip"), *_xyz("tip_direction", "")),
        "guidance": channels.CUE_NAMES,
    },
    vectors={"state": ("catheter", "carm", "target", "route", "tip"), "guidance": ("guidance",)},
    served=("catheter", "carm", "target", "route"),
    joints=("catheter", "carm"),
    cloned_from=("guidance",),  # it is relative to the tip, so what is learnt from it holds in any anatomy
    camera="fluoroscopy",
    action_groups={"catheter": channels.ACTION_NAMES[:3], "carm": channels.ACTION_NAMES[3:]},
    limits=tuple(channels.ACTION_LIMITS.tolist()),
    chunk=1,
)
CATHETER_ARM = replace(
    CATHETER,
    task="catheter_arm",
    groups={**CATHETER.groups, "arm": tuple(f"arm.panda_joint{j}" for j in range(1, 8))},
    vectors={**CATHETER.vectors, "arm": ("arm",)},
    served=("catheter", "carm", "arm", "target", "route"),
    joints=("catheter", "carm", "arm"),
)


def _mark(name: str) -> Names:
    """From the jaws' mouth to a place on the appendix, and the roll that would set them across it."""
    return *_xyz(f"{name}_offset"), f"{name}_skew_rad"


HANDS = ("grasper", "cutter")
APPENDIX = Contract(
    task="appendix",
    instruction="Grasp the appendix, lift it and cut it near its base",
    groups={
        **{hand: (*_xyz(f"{hand}_tip"), f"{hand}_roll_rad", f"{hand}_jaw_rad") for hand in HANDS},
        "guidance": (*_mark("grasp"), *_mark("cut"), "held", "lift_m"),
    },
    vectors={"state": HANDS, "guidance": ("guidance",)},
    served=HANDS,
    joints=HANDS,
    cloned_from=(*HANDS, "guidance"),
    camera="camera",
    action_groups={
        hand: (*_xyz(f"{hand}_velocity", "_mps"), f"{hand}_roll_rate_radps", f"{hand}_jaw_rate_radps") for hand in HANDS
    },
    limits=(0.03, 0.03, 0.03, 1.0, 1.5) * 2,
    chunk=8,
)
CONTRACTS = {contract.task: contract for contract in (CATHETER, CATHETER_ARM, APPENDIX)}


def contract_of(task: str, where: object = "TASK") -> Contract:
    if task not in CONTRACTS:
        raise InputError(f"{where}: {unknown('task', task, CONTRACTS)}")
    return CONTRACTS[task]
