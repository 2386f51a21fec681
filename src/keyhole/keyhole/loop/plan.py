"""A run, checked whole before anything starts."""

from dataclasses import dataclass
from pathlib import Path

from keyhole.arms import franka
from keyhole.cell import Cell
from keyhole.errors import InputError
from keyhole.guard import Guard
from keyhole.loop import offline
from keyhole.loop.results import new_folder
from keyhole.loop.world import Plant
from keyhole.spec.reading import yaml_text
from keyhole.spec.script import SETTLE_S, Script

CELL_AS_RUN = "cell_as_run.yaml"


@dataclass(frozen=True)
class Plan:
    cell: Cell
    out: Path
    script_path: Path | None
    script: Script | None
    duration_s: float | None  # None if it stays up for an operator
    teleop: bool = False
    enable: bool = False  # whether real arms are enabled without an operator
    rehearse: bool = False  # whether a simulated dVRK stands in for the real one

    @property
    def isolated(self) -> bool:
        """Whether nothing in it is real, so that it gets a private domain."""
        return self.rehearse or (
            not self.cell.spec.masters and all(arm.spec.virtual for arm in self.cell.arms.values())
        )

    @property
    def cell_path(self) -> Path:
        return self.out.absolute() / CELL_AS_RUN


def plan(
    cell: Cell | Path,
    *,
    simulation: bool,
    teleop: bool = False,
    script: Path | None = None,
    duration_s: float | None = None,
    out: Path | None = None,
    enable: bool = False,
    rehearse: bool = False,
) -> Plan:
    cell = cell if isinstance(cell, Cell) else Cell.load(cell)
    if cell.spec.catheter is not None and not (cell.arms or cell.tissue):
        raise InputError(f"{cell.path}: holds only a catheter; use `keyhole navigate --cell`")
    if simulation and not rehearse:
        offline.require_simulated(cell)
    for arm in cell.arms.values():
        if rehearse and not arm.spec.virtual and arm.spec.backend != "dvrk":
            raise InputError(
                f"{cell.path}: arms.{arm.name}.backend: only a dVRK can be rehearsed; use `backend: mujoco`"
            )
        if arm.spec.backend == "franka":
            franka.require_binding(arm)
    if teleop and script:
        raise InputError("a run has an operator (teleop) or a script, not both")
    path = None if teleop else script or cell.spec.script
    loaded = None if path is None else Script.load(path, list(cell.arms))
    if loaded is not None and duration_s is None:
        duration_s = loaded.duration_s + SETTLE_S
    if duration_s is not None:
        offline.step_count(cell, duration_s)
    # The compiled code is built once here, not in every node, and an organ that cannot be meshed is refused.
    if cell.arms or not cell.tissue:
        Guard(cell)
    if cell.tissue:
        (plant := Plant(cell)).step_tissue()
        plant.reading()
    run = Plan(cell, new_folder(out), path, loaded, duration_s, teleop, enable, rehearse)
    # The nodes read what was checked here, whatever happens to the user's file meanwhile.
    run.cell_path.write_text(yaml_text(cell.as_dict()), encoding="utf-8")
    return run
