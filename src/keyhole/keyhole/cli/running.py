"""`keyhole run` and `keyhole sim`."""

import tempfile
from argparse import Namespace
from pathlib import Path

from keyhole.cell import Cell
from keyhole.cli.output import Result, say
from keyhole.errors import InputError
from keyhole.guard import Guard
from keyhole.loop import demo, graph, isolation, offline, starter
from keyhole.spec.reading import yaml_text
from keyhole.spec.script import SETTLE_S, Script


def _cell(options: Namespace) -> Cell:
    if options.anatomy is None:
        if options.units or options.label:
            raise InputError("--units and --label describe the file of --anatomy, which is not given")
        return Cell.load(options.cell or demo.default_cell())
    if options.cell is not None:
        raise InputError("--anatomy changes the default cell; with a cell of your own, list the file under `anatomy:`")
    return Cell.from_dict(demo.cell_over(options.anatomy, options.units, options.label))


def _script(options: Namespace, cell: Cell) -> tuple[Path | None, Script | None, float]:
    path = options.script or cell.spec.script
    if path is None and options.duration is None:
        raise InputError(f"{cell.path}: there is nothing to run: give --script, --duration, or `script:` in the cell")
    script = None if path is None else Script.load(path, list(cell.arms))
    duration_s = options.duration if script is None or options.duration is not None else script.duration_s + SETTLE_S
    offline.step_count(cell, duration_s)
    return path, script, duration_s


def run(options: Namespace) -> Result:
    cell = _cell(options)
    offline.require_simulated(cell)
    _, script, duration_s = _script(options, cell)
    steps = offline.step_count(cell, duration_s)
    Guard(cell)
    out = graph.new_folder(options.out)
    episode = offline.run(cell, offline.scripted(cell, script, steps), steps)
    from keyhole.cli.scoring import conclude

    return conclude(cell, episode, out)


def sim(options: Namespace) -> Result:
    starter.require_ros()
    cell = _cell(options)
    offline.require_simulated(cell)
    if options.teleop and options.script:
        raise InputError("--teleop and --script exclude each other")
    script, _, duration_s = (None, None, options.duration) if options.teleop else _script(options, cell)
    Guard(cell)  # compiles once here, not in every node
    domain, out = isolation.claim_domain(options.domain), graph.new_folder(options.out)
    say(f"Simulating in ROS_DOMAIN_ID={domain}, on loopback only. Ctrl-C stops it.")
    with tempfile.TemporaryDirectory() as folder:
        # The nodes read what was checked here, whatever happens to the user's file meanwhile.
        path = Path(folder, "cell.yaml")
        path.write_text(yaml_text(cell.as_dict()), encoding="utf-8")
        nodes = graph.nodes(cell.spec, path, out, script, duration_s)
        problems = starter.run_graph(nodes, isolation.isolated_environment(domain))
    return _score_graph(cell, out, problems)


def _score_graph(cell: Cell, out: Path, problems: list[str]) -> Result:
    from keyhole.cli.scoring import conclude, read_episode
    from keyhole.episodes.bag_reading import Bag

    try:
        episode = read_episode(Bag(out / graph.BAG), cell, same_anatomy=True)
    except InputError as error:
        failures = [*problems, f"nothing was recorded: {error}"]
        return Result({"version": 1, "passed": False, "failures": failures, "arms": {}}, "\n".join(failures), False)
    return conclude(cell, episode, out, problems)
