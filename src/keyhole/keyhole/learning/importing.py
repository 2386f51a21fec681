"""Episodes that the i4h endoluminal workflow recorded, in Keyhole's conventions."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keyhole.endovascular.twin import Twin
from keyhole.errors import InputError
from keyhole.geometry.poses import moved
from keyhole.learning.catheter_task import anatomy_of
from keyhole.learning.contract import CATHETER, CATHETER_ARM, Array
from keyhole.learning.files import read_json
from keyhole.learning.recording import Demo, Recording

ASTRAY_M = 0.02  # further than this from the route at the start, or from the recorded goal, is another patient


def twin_beside(path: Path) -> Path:
    """The twin that a recording's `run.json` names."""
    about = path.with_name("run.json")
    named = read_json(about).get("patient_twin") if about.exists() else None
    if not isinstance(named, str) or not named:
        raise InputError(f"{path}: no run.json beside it names its patient_twin; give --twin")
    if not (found := about.parent / named).exists():
        raise InputError(f"{about}: its patient_twin, {named}, is not on this machine; give --twin")
    return found


def _mirrored(frames: Array, rows: range) -> Iterator[Array]:
    for t in rows:
        frame = frames[t][:, ::-1]
        yield frame[..., 0] if frame.shape[2:] == (1,) else frame


def from_i4h(demo: Demo, twin: Twin, alignment: str, goal: str | None = None) -> Recording:
    """With the `alignment` after, a row's observation is its action's result, and so belongs with the next action."""
    actions, joints = demo.numbers(demo.action_path, 4, 3), demo.numbers("obs/joint_pos", 4, 11, 3, 10)
    if actions.shape[1] != (joints.shape[1] - 1) % 7 + 1:
        raise InputError(f"{demo.where}: its {actions.shape[1]} actions do not go with {joints.shape[1]} joints")
    if actions.shape[1] == 3:  # from before the tip could be steered
        actions, joints = np.insert(actions, 2, 0, axis=1), np.insert(joints, 2, 0, axis=1)
    contract, late = CATHETER_ARM if joints.shape[1] == 11 else CATHETER, alignment == "after"
    if not (seen := range(demo.steps - late)):
        raise InputError(f"{demo.where}: its one row has no observation before its action")
    tips, route = demo.numbers("diagnostics/tip_world_m", 3).astype(float), twin.route(goal)
    remaining_m, lateral_m, _ = route.locate(moved(np.linalg.inv(twin.world_from_patient), tips))
    offsets, diagnostics = moved(twin.world_from_patient, route.points[-1]) - tips, demo.diagnostics()
    if lateral_m[0] > ASTRAY_M:
        raise InputError(f"{demo.where}: its tip starts {lateral_m[0] * 1e3:.0f} mm from the route of {twin.name}")
    recorded_m = diagnostics.get("tip_target_distance_m", np.full(len(tips), np.nan)).reshape(len(tips), -1)[:, 0]
    if (np.abs(recorded_m - np.linalg.norm(offsets, axis=1)) > ASTRAY_M).any():
        raise InputError(f"{demo.where}: it was not aimed at {route.goal} of {twin.name}; give its --twin and --goal")
    groups = {group: joints[:, at] for group, at in contract.slices(contract.joints).items()}
    groups |= {"target": offsets, "route": np.column_stack([remaining_m, lateral_m])}
    return Recording(
        contract,
        demo.text("mode"),
        demo.success,
        anatomy_of(twin),
        contract.checked(actions[late:], demo.where),  # it stores what was asked, and its simulator clamps
        {group: values[: len(seen)] for group, values in groups.items()},
        {name: _mirrored(frames, seen) for name, frames in demo.images(contract.camera).items()},
        {name: values[: len(seen)] for name, values in diagnostics.items()},
    )
