"""`keyhole bench load`: from a file to a ready guard. Each case runs in a new process, with no field cached."""

import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import trimesh

from keyhole import folders
from keyhole.bench import Options
from keyhole.bench.commands import peak_bytes
from keyhole.bench.scene import arm_entry
from keyhole.geometry.phantoms import liver


def _load(entry: dict[str, Any]) -> dict[str, float]:
    from keyhole import Cell, Guard

    began_s = time.perf_counter()
    Guard(Cell.from_dict({"arms": {"arm": arm_entry()}, "anatomy": {"organ": entry}}))
    return {"seconds": time.perf_counter() - began_s, "peak_bytes": peak_bytes()}


def _labels(path: Path, shape: tuple[int, int, int]) -> None:
    """A body-sized ellipsoid that fills a CT's grid, which is the most that one label can cost."""
    x, y, z = np.ogrid[tuple(slice(-1, 1, n * 1j) for n in shape)]
    # A random size, so that no earlier run's field is in the cache.
    inside = (x * x + y * y).astype(np.float32) < (np.random.default_rng().uniform(0.97, 1) - z * z).astype(np.float32)
    nibabel.save(nibabel.Nifti1Image(inside.view(np.uint8), np.diag([0.7, 0.7, 1.0, 1])), path)


def rows(options: Options) -> list[dict[str, Any]]:
    anatomy, units, fields = options.anatomy, options.units, folders.cache("fields")
    before = set(fields.iterdir())
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        cases = {anatomy.name: {"file": str(anatomy.absolute()), "units": units}} if anatomy else {}
        for faces in (30_000, 1_000_000):
            mesh, path = liver(faces), Path(folder, f"{faces}.stl")
            trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(path)
            cases[f"STL of {faces:,} faces"] = {"file": str(path)}
        _labels(Path(folder, "labels.nii.gz"), (512, 512, 300))
        cases["labels of 512 × 512 × 300"] = {"file": str(Path(folder, "labels.nii.gz"))}
        pool.apply(_load, ({"phantom": "vessel"},))  # compiles, if nothing has yet
        found = [{"case": case, **pool.apply(_load, (entry,)), "peers": {}} for case, entry in cases.items()]
    for baked in set(fields.iterdir()) - before:
        baked.unlink()
    return found
