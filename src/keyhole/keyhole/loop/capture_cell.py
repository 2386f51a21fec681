"""Cells for reconstructed organs: one to rehearse in, and one that guards a lab's own arms against them."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import meshio
import numpy as np
from scipy.spatial.transform import Rotation

from keyhole.capture.lens import Lens
from keyhole.capture.organs import Organ
from keyhole.cell import Cell
from keyhole.errors import InputError
from keyhole.fixtures.soft_organ import SoftOrgan
from keyhole.geometry.poses import Floats, moved, pose
from keyhole.spec.cell_file import VERSION
from keyhole.spec.tissue import TissueSpec
from keyhole.tissue.body import Body

ARM, SCRIPT = "left", "touch.csv"
REACH_M = 0.5  # from the arm's base to the field
PORT_ABOVE_FIELD_M, PORT_ABOVE_BASE_M, PORT_ASIDE_M = 0.09, 0.15, 0.04
HOVER_M, PRESS_M, SPEED_M_PER_S = 0.015, 0.001, 0.05
MAX_TILT, MAX_DEPTH_M = 1.0, 0.3
TOOL, TOOL_RADIUS_M = "grasper", 0.0025
TILES, TILE_M, FLAT_M, GRIP_M = 4, 0.015, 0.005, 0.0005
MARGIN_M = 0.004

Raw = dict[str, Any]


def _rounded(values: Any) -> list[float]:
    return (np.round(np.asarray(values, float), 6) + 0.0).tolist()


def _entry(placed: Floats) -> Raw:
    rpy = Rotation.from_matrix(placed[:3, :3]).as_euler("xyz", suppress_warnings=True)
    return {"xyz": _rounded(placed[:3, 3]), "rpy": (rpy.round(9) + 0.0).tolist()}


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
            "min": _rounded([*own[:, :2].min(axis=0) - 2 * GRIP_M, own[:, 2].min() - TILE_M]),
            "max": _rounded([*own[:, :2].max(axis=0) + 2 * GRIP_M, np.percentile(own[:, 2], 50) + GRIP_M]),
        }
        for own in (points[tiles == tile] for tile in np.unique(tiles))
    ]


def _with_camera(rig: Cell | None, name: str, lens: Lens, camera_pose: Floats, simulated: bool) -> Raw:
    raw: Raw = {"version": VERSION} | (rig.as_dict() if rig else {})
    own = raw.setdefault("cameras", {}).setdefault(name, {})
    own |= {key: round(value, 4) for key, value in vars(lens.pinhole).items()} | {"simulated": simulated}
    if not own.get("arm"):
        own["pose"] = _entry(camera_pose)
    return {key: value for key, value in raw.items() if value != {}}


def require_new_names(rig: Cell, names: Sequence[str]) -> None:
    taken = {name.lower() for name in (*rig.spec.anatomy, *rig.spec.tissue, *rig.spec.fixtures)}
    for name in (name for name in names if name.lower() in taken):
        raise InputError(f"{rig.path}: already has a {name}; remove it there, or give the organ another name")


def rehearsal(organs: Sequence[Organ], lens: Lens, camera: str, camera_pose: Floats, rig: Cell | None) -> Raw:
    """The organs as tissue, under the rig's arms in simulation, or else under an FR3."""
    raw, (low, high) = _with_camera(rig, camera, lens, camera_pose, simulated=True), _bounds(organs, camera_pose)
    raw = {key: value for key, value in raw.items() if key not in ("masters", "script")}
    for arm in raw.get("arms", {}).values():
        arm["backend"] = "ideal" if arm.get("backend") == "ideal" else "mujoco"
        for key in ("address", "collision", "ros2_control"):
            arm.pop(key, None)
    if not raw.get("arms"):
        # A little to one side, so that the instrument does not stand in the middle of the camera's view.
        middle = (low + high) / 2
        port = np.array([middle[0] - PORT_ASIDE_M, middle[1], high[2] + PORT_ABOVE_FIELD_M])
        table = raw.setdefault("table", {"height": _rounded([low[2]])[0]}).get("height", 0.0)
        arm = {
            "robot": "fr3",
            "backend": "mujoco",
            "base": {"xyz": _rounded([middle[0] - REACH_M, middle[1], max(table, port[2] - PORT_ABOVE_BASE_M)])},
            "tool": TOOL,
            "port": {"xyz": _rounded(port)},
            "start": {"tip": _rounded([port[0] + PORT_ASIDE_M / 2, port[1], high[2] + 2 * HOVER_M])},
        }
        raw |= {"script": SCRIPT, "arms": {ARM: arm}}
    for organ in organs:
        raw.setdefault("tissue", {})[organ.name] = {
            "file": f"{organ.name}.ply",
            "pose": _entry(camera_pose),
            "colour": (np.median(organ.colours, axis=0) / 255).round(2).tolist(),
            "fixed": _fixed(organ, camera_pose),
        }
    return raw


def simulation_mesh(organ: Organ, camera_pose: Floats) -> bytes:
    """The tetrahedra of the lattice that the cell will simulate it on, as a VTK file in the organ's own frame."""
    spec = TissueSpec(file=Path(f"{organ.name}.ply"))
    lattice = Body.of(SoftOrgan(spec, organ.mesh.placed(camera_pose), camera_pose[:3, :3].T, ())).lattice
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
        entry = {"file": f"{organ.name}.ply", "pose": _entry(camera_pose), "margin": MARGIN_M}
        raw.setdefault("anatomy", {})[organ.name] = entry
    return raw


def touching_script(organs: Sequence[Organ], camera_pose: Floats, arm: Raw) -> str:
    """Presses lightly on the middle of each organ that the instrument can reach through its port."""
    port, tips = np.array(arm["port"]["xyz"]), [np.array(arm["start"]["tip"])]
    level_m = _bounds(organs, camera_pose)[1, 2] + HOVER_M
    every = np.vstack([organ.mesh.placed(camera_pose).vertices for organ in organs]) - port
    for organ in organs:
        seen = moved(camera_pose, organ.mesh.vertices[~organ.modelled]) - port
        aim = seen[np.linalg.norm(seen - seen.mean(axis=0), axis=1).argmin()]
        along = aim / np.linalg.norm(aim)
        in_the_way = every[np.linalg.norm(np.cross(every, along), axis=1) < TOOL_RADIUS_M]
        depth_m = (in_the_way @ along).min() + PRESS_M
        if -along[2] > math.cos(MAX_TILT) and depth_m < MAX_DEPTH_M:
            above = port + along * (level_m - port[2]) / along[2]  # on the shaft's own line, which sweeps nothing
            tips += [above, port + along * depth_m, above]
    times_s = np.cumsum([0, *(np.linalg.norm(np.diff(tips, axis=0), axis=1) / SPEED_M_PER_S + 0.1)])
    rows = [f"{t:.2f},{ARM},{x:.5f},{y:.5f},{z:.5f}" for t, (x, y, z) in zip(times_s, tips, strict=True)]
    return "\n".join(["t,arm,x,y,z", *rows, ""])
