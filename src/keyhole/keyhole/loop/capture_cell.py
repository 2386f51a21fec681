"""Cells for reconstructed organs: one to rehearse in, and one that guards a lab's own arms against them."""

import bisect
import math
import tempfile
from collections.abc import Sequence
from typing import Any

import meshio
import numpy as np

from keyhole.capture.lens import Lens
from keyhole.capture.organs import Organ
from keyhole.cell import Cell
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats, moved, pose
from keyhole.spec.cell_file import VERSION
from keyhole.spec.editing import pose_entry, rounded_m
from keyhole.tissue.meshing import mesh_body

ARM, SCRIPT = "left", "touch.csv"
REACH_M = 0.5  # from the arm's base to its port
PORT_ABOVE_FIELD_M, PORT_ABOVE_BASE_M, PORT_ASIDE_M = (0.09, 0.2), 0.25, 0.04
HOVER_M, SPEED_M_PER_S, TILT_RAD_PER_S = 0.015, 0.05, 0.3
CREEP_M, CREEP_M_PER_S = 0.008, 0.012  # the end of each approach: from full speed the arm overshoots by millimetres
PRESS_M, PRESS_SHARE = 0.001, 0.25  # under the instrument's radius, and of the organ's thickness, so it cannot pierce
# What the FR3 follows. It folds against a joint's limit early when the tip leans away from its base.
MAX_TILT, MAX_TILT_AWAY, MAX_DEPTH_M = 0.8, 0.2, 0.3
TOOL, TOOL_RADIUS_M = "grasper", 0.0025
TILES, TILE_M, FLAT_M, GRIP_M = 4, 0.015, 0.005, 0.0005
MARGIN_M = 0.004

Raw = dict[str, Any]


def _bounds(organs: Sequence[Organ], camera_pose: Floats) -> Floats:
    each = np.vstack([organ.mesh.placed(camera_pose).bounds for organ in organs])
    return np.array([each.min(axis=0), each.max(axis=0)])


def looking_down(organs: Sequence[Organ]) -> Floats:
    """The camera's pose that puts the organs on z = 0, in front of an arm at the origin."""
    turn = (math.pi, 0, 0)
    low, high = _bounds(organs, pose(rpy=turn))
    return pose((REACH_M - (low[0] + high[0]) / 2, -(low[1] + high[1]) / 2, -low[2]), turn)


def _fixed(organ: Organ, camera_pose: Floats) -> list[Raw]:
    """Boxes that follow the part of its back that lies on its support, and reach just into the organ."""
    points = moved(camera_pose, organ.mesh.vertices[organ.lying])
    low, span = points.min(axis=0), np.ptp(points[:, :2], axis=0) + 1e-9
    count = np.ceil(span / TILE_M).clip(1, 1 if np.percentile(points[:, 2], 95) < low[2] + FLAT_M else TILES)
    tiles = ((points[:, :2] - low[:2]) / span * count).astype(int) @ [TILES, 1]
    return [
        {
            "min": rounded_m([*own[:, :2].min(axis=0) - 2 * GRIP_M, own[:, 2].min() - TILE_M]),
            "max": rounded_m([*own[:, :2].max(axis=0) + 2 * GRIP_M, np.percentile(own[:, 2], 50) + GRIP_M]),
        }
        for own in (points[tiles == tile] for tile in np.unique(tiles))
    ]


def _with_camera(rig: Cell | None, name: str, lens: Lens, camera_pose: Floats, simulated: bool) -> Raw:
    raw: Raw = {"version": VERSION} | (rig.as_dict() if rig else {})
    own = raw.setdefault("cameras", {}).setdefault(name, {})
    own |= {key: round(value, 4) for key, value in vars(lens.pinhole).items()} | {"simulated": simulated}
    if not own.get("arm"):
        own["pose"] = pose_entry(camera_pose)
    return {key: value for key, value in raw.items() if value != {}}


def require_new_names(rig: Cell, names: Sequence[str]) -> None:
    taken = {name.lower() for name in (*rig.spec.anatomy, *rig.spec.tissue, *rig.spec.fixtures)}
    for name in (name for name in names if name.lower() in taken):
        raise InputError(f"{rig.path}: already has a {name}; remove it there, or give the organ another name")


def _port(organs: Sequence[Organ], camera_pose: Floats) -> Floats:
    """Beyond the organs' middles, so that the instrument leans towards its base, and out of the middle of the view."""
    middles = np.array([organ.mesh.placed(camera_pose).bounds.mean(axis=0) for organ in organs])
    low, high = middles.min(axis=0), middles.max(axis=0)
    above = np.array([max(high[0], (low[0] + high[0]) / 2 + PORT_ASIDE_M), (low[1] + high[1]) / 2])
    height_m = np.linalg.norm(middles[:, :2] - above, axis=1).max() / math.tan(0.9 * MAX_TILT)
    return np.append(above, _bounds(organs, camera_pose)[1, 2] + np.clip(height_m, *PORT_ABOVE_FIELD_M))


def rehearsal(organs: Sequence[Organ], lens: Lens, camera: str, camera_pose: Floats, rig: Cell | None) -> Raw:
    """The organs as tissue, under the rig's arms in simulation, or else under an FR3."""
    raw, (low, high) = _with_camera(rig, camera, lens, camera_pose, simulated=True), _bounds(organs, camera_pose)
    raw = {key: value for key, value in raw.items() if key not in ("masters", "script")}
    for arm in raw.get("arms", {}).values():
        arm["backend"] = "ideal" if arm.get("backend") == "ideal" else "mujoco"
        for key in ("address", "collision", "ros2_control"):
            arm.pop(key, None)
    if not raw.get("arms"):
        port = _port(organs, camera_pose)
        table = raw.setdefault("table", {"height": rounded_m([low[2]])[0], "margin": 0}).get("height", 0.0)
        arm = {
            "robot": "fr3",
            "backend": "mujoco",
            "base": {"xyz": rounded_m([port[0] - REACH_M, port[1], max(table, port[2] - PORT_ABOVE_BASE_M)])},
            "tool": TOOL,
            "port": {"xyz": rounded_m(port)},
            "start": {"tip": rounded_m([port[0] - PORT_ASIDE_M / 2, port[1], high[2] + 2 * HOVER_M])},
        }
        raw |= {"script": SCRIPT, "arms": {ARM: arm}}
    for organ in organs:
        raw.setdefault("tissue", {})[organ.name] = {
            "file": f"{organ.name}.ply",
            "pose": pose_entry(camera_pose),
            "colour": (np.median(organ.colours, axis=0) / 255).round(2).tolist(),
            "fixed": _fixed(organ, camera_pose),
        }
    return raw


def simulation_mesh(organ: Organ, camera_pose: Floats) -> bytes:
    """The tetrahedra of the lattice that the cell will simulate it on, as a VTK file in the organ's own frame."""
    lattice = mesh_body(organ.mesh.placed(camera_pose), camera_pose[:3, :3].T, None)[0]
    tetrahedra = lattice.tetrahedra()
    filled = np.repeat(lattice.filled.mean(axis=1), tetrahedra.shape[1])
    nodes = moved(np.linalg.inv(camera_pose), lattice.nodes)
    mesh = meshio.Mesh(nodes, [("tetra", tetrahedra.reshape(-1, 4))], cell_data={"filled": [filled]})
    with tempfile.NamedTemporaryFile(suffix=".vtu") as file:  # meshio writes only to a path
        mesh.write(file.name)
        return file.read()


def guarded(organs: Sequence[Organ], lens: Lens, camera: str, camera_pose: Floats, rig: Cell) -> Raw:
    """The rig as it is, with the organs as walls."""
    raw = _with_camera(rig, camera, lens, camera_pose, simulated=False)
    for organ in organs:
        entry = {"file": f"{organ.name}.ply", "pose": pose_entry(camera_pose), "margin": MARGIN_M}
        raw.setdefault("anatomy", {})[organ.name] = entry
    return raw


def touching_script(organs: Sequence[Organ], camera_pose: Floats, arm: Raw) -> str:
    """Presses lightly on each organ that the instrument can reach through its port, as near its middle as it can."""
    port, tips, speeds = np.array(arm["port"]["xyz"]), [np.array(arm["start"]["tip"])], list[float]()
    level_m, meshes = _bounds(organs, camera_pose)[1, 2] + HOVER_M, [organ.mesh.placed(camera_pose) for organ in organs]

    def first_touch_m(along: Floats) -> float:
        """How deep the tip is when any of the shaft touches. Its round end stands a radius beyond the tip."""

        def touches(depth_m: float) -> bool:
            return any(mesh.tree.nearest(port, port + along * depth_m)[0] < TOOL_RADIUS_M for mesh in meshes)

        depths_m = np.arange(0, MAX_DEPTH_M, 1e-5)
        return float(depths_m[bisect.bisect_left(depths_m, True, key=touches)])

    for organ, mesh in zip(organs, meshes, strict=True):
        front, back = np.split(mesh.vertices - port, 2)
        away_m, seen = np.linalg.norm(front, axis=1), ~organ.modelled[: len(front)]
        upright = (-front[:, 2] > away_m * math.cos(MAX_TILT)) & (front[:, 0] < away_m * math.sin(MAX_TILT_AWAY))
        if len(reachable := np.flatnonzero(seen & upright & (away_m < MAX_DEPTH_M))):
            aim = reachable[np.linalg.norm(front[reachable] - front[seen].mean(axis=0), axis=1).argmin()]
            along, press_m = front[aim] / away_m[aim], min(PRESS_M, PRESS_SHARE * math.dist(front[aim], back[aim]))
            pressed_m = first_touch_m(along) + press_m
            above_m = (level_m - port[2]) / along[2]  # on the shaft's own line, which sweeps nothing
            tips += [
                port + along * depth_m for depth_m in (above_m, pressed_m - CREEP_M, pressed_m, pressed_m, above_m)
            ]
            speeds += [SPEED_M_PER_S, SPEED_M_PER_S, CREEP_M_PER_S, SPEED_M_PER_S, SPEED_M_PER_S]
    shafts = (tips - port) / np.linalg.norm(tips - port, axis=1, keepdims=True)
    moves_m, tilts = (np.linalg.norm(np.diff(each, axis=0), axis=1) for each in (tips, shafts))
    times_s = np.cumsum([0, *(np.maximum(moves_m / speeds, tilts / TILT_RAD_PER_S) + 0.2)])
    rows = [f"{t:.2f},{ARM},{x:.5f},{y:.5f},{z:.5f}" for t, (x, y, z) in zip(times_s, tips, strict=True)]
    return "\n".join(["t,arm,x,y,z", *rows, ""])
