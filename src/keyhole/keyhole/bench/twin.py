"""`keyhole bench twin`: building a twin from a large CT, and the whole loop over ROS. Each runs as its own command."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from keyhole.bench import Options, xray
from keyhole.endovascular.channels import ACTION_NAMES
from keyhole.endovascular.navigation import STEPS_PER_FRAME
from keyhole.endovascular.procedural import patient
from keyhole.endovascular.procedural_body import attenuation
from keyhole.endovascular.scans import Scan, resample
from keyhole.endovascular.volume import PRESETS, Volume
from keyhole.errors import InputError
from keyhole.geometry.poses import pose
from keyhole.loop import starter
from keyhole.spec.reading import read_yaml

CT_COUNTS, CT_SPACING_M = np.array([512, 512, 300]), np.array([0.0008, 0.0008, 0.0015])
CONTRAST_HU, NOISE_HU = 400, 15
LOOP_S = 20


def write_scan(body: Volume, counts: Any, spacing: Any, folder: Path, seed: int = 0) -> None:
    """ct.nii.gz and vessels.nii.gz of a procedural patient, with contrast and noise."""
    origin, knots = body.centre - spacing * (counts - 1) / 2, np.array(PRESETS["interventional"][1:]).T

    def on_grid(volume: Volume) -> Any:
        scan = Scan(volume.values.T, pose(volume.origin) @ np.diag([*volume.spacing, 1]))
        return resample(scan, origin, spacing, counts, 1, 0)

    iodine, mu, random = patient(seed).contrast(), on_grid(body), np.random.default_rng(seed)
    filled, ct = on_grid(iodine) / iodine.values.max(), np.empty(mu.shape, np.int16)
    for k in range(len(ct)):
        tissue = np.where(mu[k] > 1e-4, np.interp(mu[k], knots[1], knots[0]), -1000)
        ct[k] = tissue + filled[k] * (CONTRAST_HU - tissue) + NOISE_HU * random.standard_normal(tissue.shape)
    affine = np.diag([-1000, -1000, 1000, 1]) @ pose(origin) @ np.diag([*spacing, 1])
    for name, values in (("ct", ct), ("vessels", (filled > 0.5).view(np.uint8))):
        nibabel.save(nibabel.Nifti1Image(values.T, affine), folder / f"{name}.nii.gz")


def _resident_bytes(pid: int) -> int:
    """Of a process and its descendants, with shared pages counted once."""
    with contextlib.suppress(OSError, IndexError):  # it has just ended
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) * 1024
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return own + sum(_resident_bytes(int(child)) for child in children)
    return 0


def _run(folder: Path, *arguments: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A command's result, and its row."""
    began_s, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, "-m", "keyhole", *arguments, "--json"], cwd=folder, stdout=output)
        while process.poll() is None:
            peak = max(peak, _resident_bytes(process.pid))
            time.sleep(0.2)
        if process.returncode:
            raise InputError(f"keyhole {' '.join(arguments)} failed")
        output.seek(0)
        return json.load(output), {"seconds": time.perf_counter() - began_s, "peak_bytes": peak, "peers": {}}


def _loop(folder: Path) -> list[dict[str, Any]]:
    write_scan(xray.large_volume(), xray.COUNTS, np.full(3, xray.SPACING_M), folder)
    _run(folder, "twin", "build", "ct.nii.gz", "--vessels", "vessels.nii.gz", "--out", "large")
    sweeps = [f"{t},0.02,0.5,0,{0.6 * (-1) ** k}" for k, t in enumerate((1.2, 4.6, 8, 11.4, 14.8, 18.2, LOOP_S))]
    (folder / "sweep.csv").write_text("\n".join([",".join(("t", *ACTION_NAMES)), *sweeps]), encoding="utf-8")
    score, row = _run(folder, "navigate", "large", "--script", "sweep.csv", "--record", "all", "--out", "loop")
    listed = read_yaml(folder / "loop/bag/metadata.yaml")["rosbag2_bagfile_information"]["topics_with_message_count"]
    counts = {topic["topic_metadata"]["name"]: topic["message_count"] for topic in listed}
    lost = (
        2 * (score["results"][0]["steps"] // STEPS_PER_FRAME + 1)
        - counts["/carm/image_raw"]
        - counts["/carm/attenuation"]
    )
    case = f"the loop over ROS, both 1024² channels recorded, {lost} images lost"
    row |= {"realtime_factor": score["realtime_factor"], "lost_images": lost}
    return [
        row | {"case": f"{case}: 1 s takes", "seconds": 1 / score["realtime_factor"]},
        {"case": "the catheter node's CPU time for that second", "seconds": score["cores"], "peers": {}},
    ]


def rows(options: Options) -> list[dict[str, Any]]:
    found = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_scan(attenuation(0, 1.0), CT_COUNTS, CT_SPACING_M, folder)
        for case, masks in (("with a mask", ("--vessels", "vessels.nii.gz")), ("by its own segmentation", ())):
            row = _run(folder, "twin", "build", "ct.nii.gz", *masks, "--out", case)[1]
            found.append({"case": f"a twin from 512 × 512 × 300, {case}"} | row)
        try:
            starter.require_ros()
        except InputError as error:
            found[-1]["skipped"] = {"the loop over ROS": str(error)}
            return found
        return found + _loop(folder)
