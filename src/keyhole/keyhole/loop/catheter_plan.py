"""What a catheter run will do, checked before anything starts, and its node graph."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keyhole.endovascular.navigation import Navigation
from keyhole.endovascular.twin import Twin
from keyhole.endovascular.twin_files import twin_of
from keyhole.errors import InputError, unknown
from keyhole.loop.catheter_traces import MAX_DURATION_S, read_scripts
from keyhole.loop.graph import Node
from keyhole.loop.results import new_folder
from keyhole.spec.catheter import MODES, CatheterSpec
from keyhole.spec.cell_file import CellSpec
from keyhole.spec.reading import check, yaml_text

AS_RUN = "cell_as_run.yaml"
PACE = "pace.json"  # what the ROS node measured of its own loop
MAX_EPISODES = 100_000


@dataclass(frozen=True)
class CatheterPlan:
    cell: CellSpec
    out: Path
    mode: str
    episodes: int = 1
    seed: int = 0  # of the first episode
    script: Path | None = None
    duration_s: float | None = None  # of simulated time, over all episodes
    twin: Twin | None = None  # of the first seed, where it has been opened already

    @property
    def catheter(self) -> CatheterSpec:
        return self.cell.catheter or CatheterSpec()


def changes(options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The keys of the cell that a command's options or a launch's arguments give."""
    given = {key: value for key, value in options.items() if value not in (None, "")}
    if "twin" in given:
        given["twin"] = str(Path(given["twin"]).absolute())
    keys = {"catheter": ("twin", "goal", "access", "start", "arm"), "carm": ("size", "view", "device", "polarity")}
    return {section: {key: given[key] for key in names if key in given} for section, names in keys.items()}


def changed_cell(path: Path | None, changed: dict[str, dict[str, Any]]) -> CellSpec:
    """The cell's `catheter`, `carm` and `script`, with these changes."""
    cell = CellSpec.load(path) if path else CellSpec()
    if cell.catheter is None and (cell.arms or cell.tissue):
        raise InputError(f"{path}: it has no `catheter:` section")
    raw = cell.model_dump(mode="json", exclude_unset=True)
    sections = {key: (raw.get(key) or {}) | changed.get(key, {}) for key in ("catheter", "carm")}
    if "twin" in changed.get("catheter", {}):
        sections["catheter"].pop("patient", None)
    return check(CellSpec, sections | {"script": raw.get("script")}, path or Path("the options"))


def plan(
    cell_path: Path | None,
    changed: dict[str, dict[str, Any]],
    out: Path | None,
    mode: str | None,
    episodes: int = 1,
    seed: int = 0,
    script: Path | None = None,
    duration_s: float | None = None,
) -> CatheterPlan:
    """A run's folder, as the script, brings its own cell."""
    if script is not None and cell_path is None and script.is_dir():
        cell_path = script / AS_RUN
    cell = changed_cell(cell_path, changed)
    script = script or cell.script
    mode = mode or ("replay" if script else "demo")
    if mode not in MODES:
        raise InputError(unknown("mode", mode, MODES))
    if mode == "replay" and script is None:
        raise InputError("a replay needs a script: a run's folder, or a CSV file of velocities")
    if not (
        1 <= episodes <= MAX_EPISODES
        and 0 <= seed < 2**31
        and 0 < (1 if duration_s is None else duration_s) <= MAX_DURATION_S
    ):
        raise InputError(f"episodes are from 1 to {MAX_EPISODES}, the seed from 0, and a duration up to a day")
    assert cell.catheter is not None
    if mode == "replay" and script is not None:
        scripts = read_scripts(script)
        episodes = episodes if scripts[0].seed is None else len(scripts)
        if out is not None and out.resolve() in (script.resolve(), script.resolve().parent.parent):
            raise InputError(f"{out}: a replay's results need another folder than its recording's")
    # It takes no image: CUDA, once started here, would not work in the nodes that are forked from this process.
    Navigation(twin := twin_of(cell.catheter, seed), cell.catheter, cell.carm, seed)
    out = new_folder(out, more=[PACE])
    (out / AS_RUN).write_text(
        yaml_text(cell.model_dump(mode="json", exclude_unset=True, exclude={"script"})), encoding="utf-8"
    )
    return CatheterPlan(cell, out, mode, episodes, seed, script if mode == "replay" else None, duration_s, twin)


def nodes(run: CatheterPlan, record: str, console_host: str = "127.0.0.1") -> list[Node]:
    """`record` is `none`, `images`, or `all`, which adds the attenuation channel."""
    common = {"cell": str((run.out / AS_RUN).absolute())}
    files = {"out": str(run.out.absolute()), "record": record}
    wishes = {"mode": run.mode, "episodes": run.episodes, "seed": run.seed, "duration": float(run.duration_s or 0)}
    script = {"script": str(run.script.absolute())} if run.script else {}
    graph = [Node("catheter", common | files | wishes | script)]
    graph += [Node("catheter_recorder", common | files)] * (record != "none")
    return graph + [Node("catheter_console", common | {"host": console_host})] * (run.mode == "teleop")
