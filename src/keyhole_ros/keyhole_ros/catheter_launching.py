"""The body of catheter.launch.py: the graph of `keyhole.loop.catheter_plan`, as launch actions."""

from functools import partial
from pathlib import Path
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from keyhole import folders
from keyhole.loop import catheter_plan
from keyhole_ros.launching import ARGUMENTS, SCORING_S, STOPPING_S, isolate, on_exit

OWN = {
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
    "record": ("true", "Record a bag: true, false, or all, which adds the attenuation channel."),
    "rviz": ("false", "Show the vessels, the catheter, the beam and the image in RViz."),
}
RECORDS = {"true": "images", "false": "none", "all": "all"}


def description() -> LaunchDescription:
    wanted = OWN | {name: ARGUMENTS[name] for name in ("out", "console_host", "namespace", "domain")}
    choices = {"record": list(RECORDS), "rviz": ["true", "false"]}
    arguments = [
        DeclareLaunchArgument(name, default_value=default, description=text, choices=choices.get(name))
        for name, (default, text) in wanted.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=_actions)])


def _actions(context: LaunchContext) -> list[Any]:
    given = context.launch_configurations
    cell, script, out = (Path(given[key]) if given[key] else None for key in ("cell", "script", "out"))
    if cell is None and not (script and script.is_dir()):
        cell = folders.shipped("config/catheter.yaml")
    wishes = (given["mode"] or None, int(given["episodes"]), int(given["seed"]), script)
    run = catheter_plan.plan(cell, catheter_plan.changes(given), out, *wishes)
    actions = isolate(int(given["domain"]) if given["domain"] else None)
    common = {"namespace": given["namespace"], "output": "screen", "additional_env": {"OPENBLAS_NUM_THREADS": "1"}}
    for node in catheter_plan.nodes(run, RECORDS[given["record"]], given["console_host"]):
        values = node.parameters | ({"score": True} if node.executable == "catheter" else {})
        actions.append(
            Node(
                package="keyhole_ros",
                executable=node.executable,
                name=node.name,
                parameters=[{key: ParameterValue(value, value_type=type(value)) for key, value in values.items()}],
                on_exit=partial(on_exit, run.out, f"the {node.name} node"),
                sigterm_timeout=SCORING_S if "score" in values else STOPPING_S,
                **common,
            )
        )
    if given["rviz"] == "true":
        layout = ["-d", str(folders.shipped("rviz/catheter.rviz"))]
        clock = [{"use_sim_time": True}]
        actions.append(Node(package="rviz2", executable="rviz2", arguments=layout, parameters=clock, **common))
    return actions
