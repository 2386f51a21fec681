"""`keyhole bench graph`: the default cell as a ROS graph, at 1 kHz."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from keyhole.bench import Options
from keyhole.cell import Cell
from keyhole.episodes.bag_reading import Bag
from keyhole.errors import InputError
from keyhole.loop import demo, topics
from keyhole.spec.reading import yaml_text


def simulate(cell: dict[str, Any], folder: Path, *options: str) -> tuple[dict[str, Any], float]:
    """The score, and the time from starting the command to the arm's first step."""
    folder.mkdir()
    (folder / "cell.yaml").write_text(yaml_text(cell), encoding="utf-8")
    command = [
        sys.executable,
        "-m",
        "keyhole",
        "sim",
        str(folder / "cell.yaml"),
        "--out",
        str(folder),
        "--json",
        *options,
    ]
    began_ns, done = time.time_ns(), subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise InputError(f"the simulation failed: {done.stdout}{done.stderr}")
    bag = Bag(folder)
    _, times_ns, states = next(bag.batches(lambda topic, _: topic.endswith(f"/left/{topics.MEASURED_JS}")))
    joints = (bag.decode(f"/left/{topics.MEASURED_JS}", data) for data in states)
    moved_ns = next(t for t, state in zip(times_ns, joints, strict=True) if abs(state.velocity).max() > 1e-3)
    return json.loads(done.stdout), (moved_ns - began_ns) * 1e-9


def default_cell(anatomy: Path | None, units: str | None) -> dict[str, Any]:
    return (
        Cell.from_dict(demo.cell_over(anatomy, units, None)) if anatomy else Cell.load(demo.default_cell())
    ).as_dict()


def rows(options: Options) -> list[dict[str, Any]]:
    cell = default_cell(options.anatomy, options.units)
    found, starts_s = [], []
    with tempfile.TemporaryDirectory() as folder:
        for rate in (1000, 500):
            score, start_s = simulate(cell | {"rate": rate}, Path(folder, str(rate)))
            latency = score["latency"]
            found.append(
                {"case": f"joint state in to command out, {rate} Hz", "seconds": latency["p50"], "p99": latency["p99"]}
            )
            starts_s.append(start_s)
    found.append({"case": "keyhole sim, to the first motion", "seconds": starts_s[-1]})
    return [row | {"peers": {}} for row in found]
