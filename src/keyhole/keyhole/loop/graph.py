"""The one description of the node graph. The launch files and the starter both read it."""

from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from keyhole.errors import InputError
from keyhole.spec.cell_file import CellSpec

BAG = "bag"


@dataclass(frozen=True)
class Node:
    """An executable of `keyhole_ros`. When any node ends, the graph does."""

    executable: str
    parameters: dict[str, Any]


def nodes(spec: CellSpec, cell: Path, out: Path, script: Path | None, duration_s: float | None) -> list[Node]:
    """With a script or a duration the graph ends by itself. Otherwise it waits for operators."""
    common = {"cell": str(cell.absolute())}
    scripted = script is not None or duration_s is not None
    graph = [
        Node("controller", common),
        Node("simulator", common | {"scripted": scripted}),
        Node("recorder", common | {"out": str(out.absolute())}),
        Node("scene", common),
    ]
    if scripted:
        source = {"script": str(script.absolute())} if script else {}
        graph.append(Node("script", common | source | {"duration": float(duration_s or 0)}))
    return graph


def new_folder(out: Path | None, records: bool = True) -> Path:
    """The folder for a run's results: by default a new one under `runs/`.

    Earlier results in it move to `earlier_N/`. So does its bag, if this run `records`.
    """
    try:
        if out is None:
            stamp = f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
            for attempt in count(1):
                out = Path("runs", stamp if attempt == 1 else f"{stamp}_{attempt}")
                try:
                    out.mkdir(parents=True)
                    return out
                except FileExistsError:
                    if not Path("runs").is_dir():
                        raise
        assert out is not None
        out.mkdir(parents=True, exist_ok=True)
        _set_aside(out, [BAG] * records + ["traces", "score.json", "report.html"])
    except OSError as error:
        raise InputError(f"{out}: cannot hold the results: {error.strerror}") from None
    return out


def _set_aside(out: Path, names: list[str]) -> None:
    earlier = [out / name for name in names if (out / name).exists()]
    if earlier:
        folder = next(path for n in count(1) if not (path := out / f"earlier_{n}").exists())
        folder.mkdir()
        for path in earlier:
            path.rename(folder / path.name)
