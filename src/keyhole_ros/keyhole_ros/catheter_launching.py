"""The body of catheter.launch.py: the graph of `keyhole.loop.catheter_plan`, as launch actions."""

from pathlib import Path
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import OpaqueFunction

from keyhole import folders
from keyhole.loop import catheter_plan
from keyhole_ros.launching import ARGUMENTS, SWITCH, declare, graph_node, isolate, rviz

RECORDS = {"true": "images", "false": "none", "all": "all"}
OWN: dict[str, tuple[str, ...]] = {
    "cell": ("", "The cell file. Default: config/catheter.yaml, or that of the run which is replayed."),
    "script": ("", "To replay: a CSV of velocities, or a run's folder. The launch ends when it does."),
    "twin": ("", "A patient_twin.yaml. Default: the cell's, or a procedural patient."),
    "mode": (
        "",
        "demo, teleop, replay, validate_fluoroscopy, idle or lockstep. Default: demo, or replay with a script.",
    ),
    "episodes": ("1", "How many to run."),
    "seed": ("0", "Of the first episode."),
    "goal": ("", "The branch to reach. Default: each episode draws one."),
    "arm": ("", "panda carries the drive on a Panda."),
    "record": ("true", "Record a bag: true, false, or all, which adds the attenuation channel.", *RECORDS),
    "rviz": ("false", "Show the vessels, the catheter, the beam and the image in RViz.", *SWITCH),
}


def description() -> LaunchDescription:
    wanted = OWN | {name: ARGUMENTS[name] for name in ("out", "console_host", "namespace", "domain")}
    return LaunchDescription([*declare(wanted), OpaqueFunction(function=_actions)])


def _actions(context: LaunchContext) -> list[Any]:
    given = context.launch_configurations
    cell, script, out = (Path(given[key]) if given[key] else None for key in ("cell", "script", "out"))
    if cell is None and not (script and script.is_dir()):
        cell = folders.shipped("config/catheter.yaml")
    wishes = (given["mode"] or None, int(given["episodes"]), int(given["seed"]), script)
    run = catheter_plan.plan(cell, catheter_plan.changes(given), out, *wishes)
    nodes = catheter_plan.nodes(run, RECORDS[given["record"]], given["console_host"])
    return [
        *isolate(given["domain"]),
        *(graph_node(context, node, run.out, "catheter") for node in nodes),
        *rviz(context, "catheter", use_sim_time=True),
    ]
