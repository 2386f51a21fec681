"""An episode as a CSV file: a row for each step, with the action that led to it. Scripts have the same columns."""

import csv
import re
import sys
from array import array
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keyhole.endovascular.channels import ACTION_LIMITS, ACTION_NAMES, RATE_HZ, STATE_NAMES
from keyhole.endovascular.navigation import Navigation
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats
from keyhole.spec.table import Row, read_rows

FOLDER = "traces"
MAX_DURATION_S = 86_400
MAX_ROWS = 1_000_000
TIP = ("tip_x_m", "tip_y_m", "tip_z_m")  # in world
CARM = ("carm_orbit_rad", "carm_tilt_rad", "isocentre_left_m", "isocentre_back_m", "isocentre_head_m")
VIEWS = ("plain", "contrast", "subtraction")
_MEASURES = ("penetration_m", "wall_force_n", "push_n", "reward", "kerma_gy")
_COLUMNS = ("t", *ACTION_NAMES, *STATE_NAMES, *TIP, *CARM[1:], *_MEASURES, "view", "seed")


class TraceWriter:
    """Every digit is kept, so that a replay is exact."""

    def __init__(self, out: Path, number: int) -> None:
        (out / FOLDER).mkdir(exist_ok=True)
        self._file = (out / FOLDER / f"episode_{number}.csv").open("x", encoding="utf-8", newline="", buffering=1)
        self._rows = csv.writer(self._file)
        self._rows.writerow(_COLUMNS)

    def write(self, episode: Navigation) -> None:
        carm = episode.carm
        measures = (episode.penetration_m, episode.wall_force_n, episode.rod.push_n, episode.reward, carm.dose.kerma_gy)
        parts = (
            [episode.time_s],
            episode.action,
            episode.state,
            episode.tip,
            [carm.tilt_rad],
            carm.isocentre,
            measures,
        )
        self._rows.writerow([*np.concatenate(parts).tolist(), carm.look.view, episode.seed])

    def close(self) -> None:
        self._file.close()


@dataclass(frozen=True)
class Script:
    """A row's velocities last from the row before it until its own time."""

    steps: Floats  # at which each row ends
    actions: Floats
    seed: int | None = None
    # Only a trace has these:
    tips: Floats | None = None
    carm: Floats | None = None
    views: tuple[str, ...] = ()

    def row(self, step: int) -> int:
        """The row that leads to this step."""
        return int(np.searchsorted(self.steps, step))


def _action(row: Row) -> list[float]:
    action = [row.number(name) if name in row.cells else 0.0 for name in ACTION_NAMES]
    for name, value, limit in zip(ACTION_NAMES, action, ACTION_LIMITS.tolist(), strict=True):
        if abs(value) > limit:
            raise row.error(f"{name} must be within ±{limit:g}, got {value:g} (units are metres and radians)")
    return action


def read_script(path: Path) -> Script:
    times, actions, poses, views, seed = array("d", [0.0]), array("d"), array("d"), list[str](), 0.0
    for row in read_rows(path, ("t", ACTION_NAMES[0]), _COLUMNS[2:]):
        times.append(row.number("t"))
        if not times[-2] <= times[-1] <= MAX_DURATION_S:
            raise row.error(f"t must not fall, and must be from 0 to {MAX_DURATION_S} s")
        if len(times) > MAX_ROWS + 1:
            raise row.error(f"over the limit of {MAX_ROWS:,} rows")
        if views or ("seed" in row.cells and not actions):  # the first row says whether it is a trace
            poses.extend(row.number(name) for name in (*TIP, *CARM))
            view, seed = row.cells.get("view", "").lower(), row.number("seed")
            if view not in VIEWS or not (seed.is_integer() and 0 <= seed < 2**32):
                raise row.error(f"a trace's view is one of {', '.join(VIEWS)}, and its seed is a whole number")
            views.append(sys.intern(view))
        actions.extend(_action(row))
    if not actions:
        raise InputError(f"{path}: there are no rows under its headings")
    steps, rows = np.round(np.array(times[1:]) * RATE_HZ), np.reshape(actions, (-1, len(ACTION_NAMES)))
    if not views:
        return Script(steps, rows)
    tips, carm = np.hsplit(np.reshape(poses, (len(rows), -1)), [len(TIP)])
    return Script(steps, rows, int(seed), tips, carm, tuple(views))


def read_scripts(path: Path) -> list[Script]:
    """One file, or every trace in a run's folder."""
    if not path.is_dir():
        return [read_script(path)]
    numbered = {
        int(match[1]): file
        for file in path.glob(f"{FOLDER}/*")
        if (match := re.fullmatch(r"episode_(\d+)\.csv", file.name))
    }
    if not numbered:
        raise InputError(f"{path}: it holds no {FOLDER}/episode_N.csv; it is not the folder of `keyhole navigate`")
    return [read_script(numbered[number]) for number in sorted(numbered)]
