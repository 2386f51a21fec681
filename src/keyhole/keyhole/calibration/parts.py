"""The five calibrations. Each returns its fit, and the keys of the cell file that it sets."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from keyhole.calibration.fitting import Fit, Samples, aligning, fit, nudged
from keyhole.cell import Cell
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats, moved, pose, turned
from keyhole.robots.arm import Arm
from keyhole.spec.editing import pose_entry, rounded_m

Changes = dict[tuple[str, ...], Any]
TIP_PROBE_M = 0.05  # a pose must be right this far around the samples too, where the work is


def _tips(arm: Arm, samples: Samples) -> Floats:
    return arm.robot.tip_pose(samples.q)[:, :3, 3]


def _around(point: Floats) -> Floats:
    return point + TIP_PROBE_M * np.vstack([np.eye(3), -np.eye(3)])


def tool(cell: Cell, arm: Arm, samples: Samples, name: str | None) -> tuple[Fit, Changes]:
    """The tip rests in one divot while the instrument is tilted around it."""
    flanges, own = arm.robot.flange_pose(samples.q), arm.robot.sheet.own_instrument

    def tip(x: Floats) -> Floats:
        return np.array([0, 0, x[3]]) if own else x[3:]

    def errors(x: Floats) -> Floats:
        return flanges[:, :3, :3] @ tip(x) + flanges[:, :3, 3] - x[:3]

    guess = np.concatenate([_tips(arm, samples).mean(axis=0), np.zeros(1 if own else 3)])
    found = fit(samples, errors, [guess], lambda x: tip(x)[None], "tilt the instrument further, in two directions")
    *offset, length = rounded_m(tip(found.x))
    values = {"jaw_length": length} if own else {"length": length, "offset": offset}
    # A tool that was given by name is written out, so that its other values stay.
    whole = arm.spec.tool.model_dump(mode="json", exclude_unset=True) if arm.spec.tool else {}
    return found, {("arms", arm.name, "tool"): whole | values}


def port(cell: Cell, arm: Arm, samples: Samples, name: str | None) -> tuple[Fit, Changes]:
    """The shaft passes through the trocar at several tilts."""
    if arm.robot.sheet.remote_centre:
        raise InputError(f"{arm.name}: a PSM's port is its remote centre; calibrate its base")
    a, b = arm.robot.ends(arm.robot.shaft, samples.q)
    direction = (b - a) / arm.shaft_length_m
    across = np.linalg.svd(direction[:, None])[2][:, 1:]
    found = fit(
        samples,
        lambda x: np.einsum("nij,nj->ni", across, x - a),
        [b.mean(axis=0)],
        lambda x: x[None],
        "tilt the shaft further",
    )
    return found, {("arms", arm.name, "port", "xyz"): rounded_m(found.x)}


def _register(samples: Samples, source: Floats, target: Floats, places: Floats) -> tuple[Fit, Floats]:
    first, centre = aligning(source, target), target.mean(axis=0)
    advice = "use more points, farther apart and not on one line"
    found = fit(
        samples,
        lambda x: moved(nudged(first, x, centre), source) - target,
        [np.zeros(6)],
        lambda x: moved(nudged(first, x, centre), places),
        advice,
    )
    return found, nudged(first, found.x, centre)


def base(cell: Cell, arm: Arm, samples: Samples, name: str | None) -> tuple[Fit, Changes]:
    """The tip touches points whose places in world are known."""
    in_base = moved(np.linalg.inv(arm.base), _tips(arm, samples))
    found, placed = _register(
        samples, in_base, samples.require_points("each touched point, in world"), _around(in_base.mean(axis=0))
    )
    changes: Changes = {("arms", arm.name, "base"): pose_entry(placed)}
    if arm.robot.sheet.remote_centre and arm.spec.port:
        changes["arms", arm.name, "port", "xyz"] = pose_entry(placed)["xyz"]
    return found, changes


def anatomy(cell: Cell, arm: Arm, samples: Samples, name: str | None) -> tuple[Fit, Changes]:
    """The tip touches landmarks, or anywhere on the surface if the cell's pose is already within about 10 mm."""
    assert name is not None
    structure, tips = cell.anatomy[name], _tips(arm, samples)
    surface = structure.shape.surface
    extremes = surface.vertices[np.concatenate([surface.vertices.argmin(axis=0), surface.vertices.argmax(axis=0)])]
    if samples.points is not None:
        found, placed = _register(samples, samples.points, tips, extremes)
        return found, {("anatomy", name, "pose"): pose_entry(placed)}
    import igl

    centre, tree, mesh = tips.mean(axis=0), igl.AABB(), (np.ascontiguousarray(surface.vertices), surface.faces)
    tree.init(*mesh)

    def errors(x: Floats) -> Floats:
        points = moved(np.linalg.inv(nudged(structure.pose, x, centre)), tips)
        return np.sqrt(tree.squared_distance(*mesh, points)[0])

    guesses = [np.zeros(6), *np.random.default_rng(0).normal(0, [0.004] * 3 + [0.05] * 3, (4, 6))]
    advice = "touch more points, on sides that face different ways, or give landmarks as x, y, z"
    found = fit(samples, errors, guesses, lambda x: moved(nudged(structure.pose, x, centre), extremes), advice)
    return found, {("anatomy", name, "pose"): pose_entry(nudged(structure.pose, found.x, centre))}


def camera(cell: Cell, arm: Arm, samples: Samples, name: str | None) -> tuple[Fit, Changes]:
    """A fixed camera sees the tip in several places. One on an arm sees one fixed point from several poses."""
    assert name is not None
    seen, carrier = samples.require_points("what the camera saw, in its optical frame"), cell.spec.cameras.get(name)
    if carrier is None or carrier.arm is None:
        found, placed = _register(samples, seen, _tips(arm, samples), _around(seen.mean(axis=0)))
        return found, {("cameras", name, "pose"): pose_entry(placed)}
    if carrier.arm != arm.name:
        raise InputError(f"the camera {name} rides on {carrier.arm}, which must take the samples")
    flanges = arm.robot.flange_pose(samples.q)

    def in_flange(x: Floats) -> Floats:
        return pose(x[:3]) @ turned(x[3:6])

    def errors(x: Floats) -> Floats:
        return np.einsum("nij,nj->ni", flanges[:, :3, :3], moved(in_flange(x), seen)) + flanges[:, :3, 3] - x[6:]

    guesses = [
        np.concatenate([np.zeros(3), turn, flanges[0, :3, 3]]) for turn in Rotation.create_group("T").as_rotvec()
    ]
    advice = "turn the flange about two axes, and see the point in different parts of the image"
    found = fit(samples, errors, guesses, lambda x: moved(in_flange(x), _around(seen.mean(axis=0))), advice)
    return found, {("cameras", name, "pose"): pose_entry(in_flange(found.x))}
