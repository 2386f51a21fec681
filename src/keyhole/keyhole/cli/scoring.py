"""`keyhole score` and `keyhole replay`."""

import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keyhole.cell import Cell
from keyhole.cli.output import Result, aligned, say
from keyhole.episodes import report, tissue_results
from keyhole.episodes.bag_reading import Bag
from keyhole.episodes.bag_writing import anatomy_hashes
from keyhole.episodes.from_bag import episode_from_bag
from keyhole.errors import InputError
from keyhole.loop.episode import Episode
from keyhole.loop.results import CRASHES, new_folder


def _result(data: dict[str, Any], summaries: dict[str, dict[str, Any]], out: Path) -> Result:
    failures = [f"  {run} {failure}".replace("   ", "  ") for run, s in summaries.items() for failure in s["failures"]]
    lines = [aligned(report.scorecard(summaries))] * any(s["arms"] for s in summaries.values())
    for summary in (s for s in summaries.values() if "tissue" in s):
        lines += [aligned(tissue_results.rows(summary)), *tissue_results.story(summary)]
    lines += [*failures, f"Report: {out / 'report.html'}"]
    return Result(data | {"out": str(out)}, "\n".join(lines), not failures)


def conclude(cell: Cell, episode: Episode, out: Path, problems: Sequence[str] = ()) -> Result:
    summary = report.write_results(cell, episode, out, problems).summary
    return _result(summary, {"": summary}, out)


def stored_cell(bag: Bag) -> Cell:
    path = bag.files[0].with_name("cell.yaml")
    if not path.is_file():
        raise InputError(f"{bag.path}: no cell is stored with this bag; give --cell")
    return Cell.load(path)


def read_episode(bag: Bag, cell: Cell, same_anatomy: bool) -> Episode:
    episode = episode_from_bag(bag, cell)
    if bag.cut_off:
        say(f"{bag.path}: the recording was cut off; reading what it holds")
    _compare_anatomy(bag, cell, same_anatomy)
    return episode


def _compare_anatomy(bag: Bag, cell: Cell, same_anatomy: bool) -> None:
    then = json.loads(bag.provenance.get("anatomy_sha256", "{}"))
    for name, now in anatomy_hashes(cell.spec).items():
        if then.get(name, now) != now:
            file = (cell.spec.anatomy.get(name) or cell.spec.tissue[name]).file
            changed = f"{file}: is not the file that {name} was recorded with"
            if same_anatomy:
                raise InputError(f"{changed}; give --cell to use it all the same")
            say(changed)


def _crashes(bag: Bag) -> list[str]:
    path = bag.files[0].absolute().parent.with_name(CRASHES)
    return path.read_text(encoding="utf-8").splitlines() if path.is_file() else []


def replay(options: Namespace) -> Result:
    from keyhole.episodes.replay import replay as run_again

    bag = Bag(options.bag)
    cell = Cell.load(options.cell) if options.cell else stored_cell(bag)
    cell, episode = run_again(bag, cell)
    _compare_anatomy(bag, cell, options.cell is None)
    return conclude(cell, episode, new_folder(options.out, records=False))


def score(options: Namespace) -> Result:
    bags = [Bag(path) for path in options.bags]
    cells = [Cell.load(options.cell) if options.cell else stored_cell(bag) for bag in bags]
    if not all(cell.arms or cell.tissue for cell in cells):
        raise InputError(f"{options.cell}: arms: there is no arm to score")
    episodes = [read_episode(bag, cell, options.cell is None) for bag, cell in zip(bags, cells, strict=True)]
    out = new_folder(options.out, records=False)
    if len(bags) == 1:
        return conclude(cells[0], episodes[0], out, _crashes(bags[0]))
    runs = {}
    for number, (bag, cell, episode) in enumerate(zip(bags, cells, episodes, strict=True), 1):
        path = bag.path.absolute()
        name = f"{number}_{path.parent.name if path.name == 'bag' else path.stem}"
        runs[name] = episode, report.write_results(cell, episode, new_folder(out / name), _crashes(bag))
    summaries = {name: result.summary for name, (_, result) in runs.items()}
    data = {"version": 1, "passed": all(s["passed"] for s in summaries.values()), "runs": summaries}
    (out / "score.json").write_text(json.dumps(data, indent=2) + "\n", encoding="utf-8")
    (out / "report.html").write_text(report.comparison(cells[0], runs), encoding="utf-8")
    return _result(data, summaries, out)
