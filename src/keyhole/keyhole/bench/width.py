"""`keyhole bench width`: whole commands, with their reports, on a usual input and on ten times as much."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from keyhole.bench import Options
from keyhole.bench.commands import timed
from keyhole.bench.scene import arm_entry
from keyhole.geometry.phantoms import liver

DRAG = "t,arm,x,y,z\n1,a,0.48,0,0.03\n5,a,0.52,0.02,0.03\n9,a,0.5,-0.02,0.03\n"


def _cases(folder: Path, scale: int) -> Iterator[tuple[str, str]]:
    def cell(anatomy: dict[str, Any]) -> None:
        arms = {"a": arm_entry(backend="mujoco", start={"tip": [0.5, 0, 0.12]})}
        (folder / "cell.yaml").write_text(json.dumps({"arms": arms, "anatomy": anatomy}))

    faces, count, t_s = 100_000 * scale, 6 * scale, np.arange(10_000 * scale) * 0.002
    mesh, under_port = liver(faces, seed=scale), {"xyz": [0.5, 0, 0.025]}
    trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(folder / "organ.stl")
    (folder / "drag.csv").write_text(DRAG)
    cell({"organ": {"file": "organ.stl", "pose": under_port}})
    yield f"check, {faces:,} faces", "check cell.yaml"
    yield f"run of 10 s, {faces:,} faces", "run cell.yaml --script drag.csv"

    poses = [{"xyz": [0.5, 0.12 * k / count - 0.06, 0.03], "rpy": [0, 0, 0.1 * k]} for k in range(count)]
    cell({f"vessel{k}": {"phantom": "vessel", "pose": pose} for k, pose in enumerate(poses)})
    yield f"run of 10 s, {count} structures", "run cell.yaml --script drag.csv"

    cell({"organ": {"phantom": "liver", "pose": under_port}})
    rows = np.column_stack([t_s, 0.5 + 0.03 * np.sin(t_s), 0.03 * np.sin(0.7 * t_s), 0.06 + 0.04 * np.cos(0.9 * t_s)])
    np.savetxt(folder / "long.csv", rows, "%.3f,a,%.6f,%.6f,%.6f", header="t,arm,x,y,z", comments="")
    yield f"run of {20 * scale} s, {len(rows):,} rows", "run cell.yaml --script long.csv"


def rows(options: Options) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        timed("", "run --duration 0.1", folder)  # compiles, if nothing has yet
        cases = (case for scale in (1, 10) for case in _cases(folder, scale))
        return [timed("help", "--help", folder), *(timed(*case, folder) for case in cases)]
