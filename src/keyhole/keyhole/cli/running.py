"""`keyhole run` and `keyhole sim`."""

import os
from argparse import Namespace
from pathlib import Path

from keyhole.cell import Cell
from keyhole.cli.output import Result, say
from keyhole.errors import InputError
from keyhole.loop import demo, graph, isolation, offline, starter, topics
from keyhole.loop.plan import Plan, plan
from keyhole.loop.results import BAG, note_crashes


def _cell(options: Namespace) -> Cell:
    if options.anatomy is None:
        if options.units or options.label:
            raise InputError("--units and --label describe the file of --anatomy, which is not given")
        return Cell.load(options.cell or demo.default_cell())
    if options.cell is not None:
        raise InputError("--anatomy changes the default cell; with a cell of your own, list the file under `anatomy:`")
    return Cell.from_dict(demo.cell_over(options.anatomy, options.units, options.label))


def _simulation(options: Namespace, teleop: bool = False) -> Plan:
    cell = _cell(options)
    offline.require_simulated(cell)
    if not (teleop or options.script or cell.spec.script or options.duration is not None):
        raise InputError(f"{cell.path}: there is nothing to run: give --script, --duration, or `script:` in the cell")
    return plan(
        cell, simulation=True, teleop=teleop, script=options.script, duration_s=options.duration, out=options.out
    )


def run(options: Namespace) -> Result:
    planned = _simulation(options)
    cell, steps = planned.cell, offline.step_count(planned.cell, planned.duration_s or 0)
    operator = offline.scripted(cell, planned.script, steps) if cell.arms else None
    episode = offline.run(cell, operator, steps) if operator else offline.run_tissue(cell, steps)
    from keyhole.cli.scoring import conclude

    return conclude(cell, episode, planned.out)


def sim(options: Namespace) -> Result:
    starter.require_ros()
    return _start(_simulation(options, options.teleop), options)


def up(options: Namespace) -> Result:
    starter.require_ros()
    cell = Cell.load(options.cell)
    if any(arm.spec.backend == "ros2_control" and arm.spec.ros2_control.hardware for arm in cell.arms.values()):
        raise InputError(
            f"{cell.path}: ros2_control.hardware is started by `ros2 launch keyhole_bringup ros2_control.launch.py`"
        )
    wishes = {key: getattr(options, key) for key in ("teleop", "script", "out", "enable", "rehearse")}
    return _start(plan(cell, simulation=False, duration_s=options.duration, **wishes), options)


def _start(planned: Plan, options: Namespace) -> Result:
    domain = options.domain
    environment = os.environ | ({} if domain is None else {"ROS_DOMAIN_ID": str(domain)})
    if planned.isolated:
        environment = isolation.isolated_environment(isolation.claim_domain(domain))
        say(f"Simulating in ROS_DOMAIN_ID={environment['ROS_DOMAIN_ID']}, on loopback only. Ctrl-C stops it.")
    else:
        say(f"Connecting to real arms in ROS_DOMAIN_ID={environment.get('ROS_DOMAIN_ID', 0)}. Ctrl-C stops them.")
    if not (planned.cell.spec.lockstep or planned.enable):
        say(f"Nothing moves until `enable` is sent on /{next(iter(planned.cell.arms))}/{topics.GUARDED_COMMAND}.")
    return _score_graph(
        planned.cell, planned.out, starter.run_graph(graph.nodes(planned, options.console_host), environment)
    )


def _score_graph(cell: Cell, out: Path, problems: list[str]) -> Result:
    from keyhole.cli.scoring import conclude, read_episode
    from keyhole.episodes.bag_reading import Bag

    note_crashes(out, problems)
    try:
        episode = read_episode(Bag(out / BAG), cell, same_anatomy=True)
    except InputError as error:
        failures = [*problems, f"nothing was recorded: {error}"]
        return Result({"version": 1, "passed": False, "failures": failures, "arms": {}}, "\n".join(failures), False)
    return conclude(cell, episode, out, problems)
