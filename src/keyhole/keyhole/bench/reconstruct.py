"""`keyhole bench reconstruct`: from a recording by the SDK's own recorder to organs, whose true shapes are known."""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import igl
import numpy as np
import trimesh
from scipy import ndimage

from keyhole.bench import Options
from keyhole.capture import organs, synthetic
from keyhole.capture.composite import compose
from keyhole.capture.images import inward_px, nearest, overlap
from keyhole.capture.lens import Mask
from keyhole.capture.recordings import open_recording
from keyhole.capture.synthetic import COLOUR, DEPTH, Scene
from keyhole.cell import Cell
from keyhole.errors import InputError
from keyhole.geometry.mesh_files import load_mesh
from keyhole.geometry.poses import pose
from keyhole.geometry.shapes import Mesh
from keyhole.tissue.tissue import Tissue

FRAMES, LONG_FRAMES, ANATOMY_FRAMES, REST_S = 181, 600, 48, 1.0
TABLE_M, NEAREST_M, VOXEL_M = 0.2, 0.14, 0.0015


def _scene(options: Options) -> Scene:
    if options.anatomy is None:
        return Scene(synthetic.four_organs(TABLE_M), TABLE_M, COLOUR, DEPTH)
    organ = load_mesh(options.anatomy, options.units).welded
    _, wide_m, thick_m = np.ptp(synthetic.lying(organ, 0, 0, 0).bounds, axis=0)
    table_m = max(TABLE_M, max(NEAREST_M, wide_m) + thick_m)  # so that all of it is in view
    return Scene({"organ": synthetic.lying(organ, 0, 0, table_m)}, table_m, COLOUR, DEPTH)


def _record(options: Options, path: Path, frames: int) -> None:
    """A longer recording repeats the shorter one's frames."""
    shots = list(_scene(options).shots(min(frames, FRAMES)))
    synthetic.write_with_sdk(path, COLOUR, DEPTH, (shots[n % FRAMES] for n in range(frames)))


def _run(arguments: list[str]) -> dict[str, float]:
    """The command in a process of its own, from its start. This one must have had no other child."""
    began_s = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "keyhole", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise InputError(done.stderr.splitlines()[-1])
    seconds = time.perf_counter() - began_s
    return {"seconds": seconds, "peak_bytes": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024}


def _keyhole(path: Path, masks: dict[str, Mask]) -> dict[str, Mesh]:
    return {organ.name: organ.mesh for organ in organs.reconstruct(compose(open_recording(path)), masks)}


def _voxels(path: Path, masks: dict[str, Mask]) -> dict[str, Mesh]:
    """The published method: the median of every other frame, a cap, 1.5 mm voxels, marching cubes, and smoothing."""
    recording, meshes = open_recording(path), {}
    frames = [recording.read(frame)[:2] for number, frame in enumerate(recording.frames()) if number % 2 == 0]
    np.median([colour for colour, _ in frames], axis=0)  # which it would segment
    with warnings.catch_warnings(action="ignore"):  # of pixels that never have depth
        depth_m = np.nan_to_num(np.nanmedian([np.where(d > 0, d, np.nan) for _, d in frames], axis=0))
    for name, mask in masks.items():
        front_m, (v, u) = nearest(depth_m, mask & (depth_m > 0))[0][mask], np.nonzero(mask)
        inward_m = inward_px(mask)[mask] * front_m / recording.lens.focal_px
        radius_m = np.percentile(inward_m, 99.5)
        thick_m = radius_m * np.sqrt(1 - (1 - (inward_m / radius_m).clip(0, 1)) ** 2)
        along = np.linspace(0, 1, int(radius_m / VOXEL_M) + 2)[:, None]
        cells = np.rint(recording.lens.points(u, v, front_m + along * thick_m).reshape(-1, 3) / VOXEL_M).astype(int)
        low = cells.min(axis=0) - 3
        occupied = np.zeros(cells.max(axis=0) - low + 4, bool)
        occupied[tuple((cells - low).T)] = True
        levels = 0.5 - ndimage.binary_closing(occupied).ravel("F")
        grid = (np.indices(occupied.shape).reshape(3, -1, order="F").T + low) * VOXEL_M
        mesh = trimesh.Trimesh(*igl.marching_cubes(levels, grid, *occupied.shape, 0.0)[:2])
        mesh.fix_normals()
        trimesh.smoothing.filter_taubin(mesh)
        meshes[name] = Mesh(np.asarray(mesh.vertices), np.asarray(mesh.faces))
    return meshes


def accuracy(scene: Scene, meshes: dict[str, Mesh]) -> dict[str, dict[str, Any]]:
    """`front_error` is the mean distance from all of the true surface in view. A bulge has a `bias` below 0."""
    ids, found = scene.lens.render(list(meshes.values())).ids, {}
    for number, (name, mesh) in enumerate(meshes.items(), 1):
        v, u = np.nonzero(mask := scene.masks[name])
        seen = scene.lens.points(u, v, scene.truth.depth_m[mask])
        distance_m = igl.signed_distance(seen, np.ascontiguousarray(mesh.vertices), mesh.faces)[0]
        own, true = (trimesh.Trimesh(each.vertices, each.faces) for each in (mesh, scene.organs[name]))
        found[name] = {
            "front_error": float(np.abs(distance_m).mean()),
            "bias": float(distance_m.mean()),
            "silhouette_iou": overlap(ids == number, mask),
            "watertight": bool(own.is_volume),
            "volume": float(own.volume),
            "true_volume": abs(float(true.volume)),
        }
    return found


def at_rest(cell: Cell) -> dict[str, Mesh]:
    """The tissue's surfaces in the camera's frame, after it has been left to itself under gravity."""
    tissue, (camera,) = Tissue(cell), cell.spec.cameras.values()
    for _ in range(round(REST_S * cell.rate)):
        tissue.step([arm.start for arm in cell.arms.values()])
    if tissue.events:
        raise RuntimeError(f"the tissue did not rest: {tissue.events[0].text}")
    into_camera = np.linalg.inv(pose(camera.pose.xyz, camera.pose.rpy))
    return {name: tissue.surface(name).placed(into_camera) for name in tissue.names}


def _timed(method: Callable[..., dict[str, Mesh]], *arguments: Any) -> tuple[float, dict[str, Mesh]]:
    began_s, meshes = time.perf_counter(), method(*arguments)
    return time.perf_counter() - began_s, meshes


def rows(options: Options) -> list[dict[str, Any]]:
    scene, found = _scene(options), list[dict[str, Any]]()
    with (
        tempfile.TemporaryDirectory() as name,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        folder, path = Path(name), Path(name, "field.db3")
        command = ["reconstruct", str(path), *scene.write_masks(folder), "--out", str(folder / "out")]
        for frames in (ANATOMY_FRAMES,) if options.anatomy else (LONG_FRAMES, FRAMES):
            path.unlink(missing_ok=True)
            pool.apply(_record, (options, path, frames))
            if not found:
                pool.apply(_run, ([*command, "--frames", "3"],))  # compiles, if nothing has yet
            found.insert(
                0, {"case": f"the whole command, {frames} frames", **pool.apply(_run, (command,)), "peers": {}}
            )
        found[0]["organs"] = accuracy(scene, at_rest(Cell.load(folder / "out" / "cell.yaml")))
        compose(open_recording(path), frames=1)  # loads the kernels
        (own_s, _), (other_s, meshes) = (_timed(method, path, scene.masks) for method in (_keyhole, _voxels))
    surfaces = {"case": f"{frames} frames to surfaces", "seconds": own_s, "peers": {"median and voxels": other_s}}
    return [*found, surfaces | {"peer_organs": accuracy(scene, meshes)}]
