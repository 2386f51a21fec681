"""The launch files' one body: the graph of `keyhole.loop.graph`, as launch actions."""

import os
from pathlib import Path
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, LogInfo, OpaqueFunction, SetEnvironmentVariable, Shutdown, UnsetEnvironmentVariable
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from keyhole import folders
from keyhole.loop import graph, isolation
from keyhole.loop.plan import plan

SCORING_S = "600"  # launch would otherwise kill the recorder five seconds into its report


def description(cell: str, simulation: bool) -> LaunchDescription:
    """`cell` is the default cell, under `config/`. A `simulation` gets a private domain, and refuses real arms."""
    arguments = [
        DeclareLaunchArgument("cell", default_value=str(folders.shipped(f"config/{cell}")), description="The cell file."),
        DeclareLaunchArgument("script", default_value="", description="A CSV of tip targets; the launch ends when it does. Default: the cell's."),
        DeclareLaunchArgument("out", default_value="", description="The folder for the bag and report. Default: new, under runs/."),
        DeclareLaunchArgument("teleop", default_value="false", choices=["true", "false"], description="Run no script, and stay up for an operator."),
        DeclareLaunchArgument("rviz", default_value="false", choices=["true", "false"], description="Show the cell in RViz."),
        DeclareLaunchArgument("namespace", default_value="", description="For every node and topic but /tf, /clock and /diagnostics."),
    ]
    if simulation:
        arguments.append(DeclareLaunchArgument("domain", default_value="", description="The ROS domain. Default: a free one, which is printed."))
    else:
        arguments += [
            DeclareLaunchArgument("enable", default_value="false", choices=["true", "false"], description="Enable the arms without waiting for an operator."),
            DeclareLaunchArgument("rehearse", default_value="false", choices=["true", "false"], description="Use a simulated dVRK, in a private domain."),
        ]
    return LaunchDescription([*arguments, OpaqueFunction(function=_actions, args=[simulation])])


def _actions(context: LaunchContext, simulation: bool) -> list[Any]:
    given = context.launch_configurations
    paths = {key: Path(given[key]) if given[key] else None for key in ("script", "out")}
    flags = {key: given.get(key) == "true" for key in ("teleop", "enable", "rehearse")}
    run = plan(Path(given["cell"]), simulation=simulation, **flags, **paths)
    actions: list[Any] = []
    if run.isolated:
        domain = isolation.claim_domain(int(given["domain"]) if given.get("domain") else None)
        environment = isolation.isolated_environment(domain)
        actions += [UnsetEnvironmentVariable(name) for name in os.environ.keys() - environment.keys()]
        actions += [SetEnvironmentVariable(name, value) for name, value in environment.items() - os.environ.items()]
        actions.append(LogInfo(msg=f"Simulating in ROS_DOMAIN_ID={domain}, on loopback only."))
    common = {"namespace": given["namespace"], "output": "screen", "additional_env": {"OPENBLAS_NUM_THREADS": "1"}}
    for node in graph.nodes(run):
        values = node.parameters | ({"score": True} if node.executable == "recorder" else {})
        parameters = {key: ParameterValue(value, value_type=type(value)) for key, value in values.items()}
        ends = Shutdown(reason=f"the {node.name} node ended")
        timeouts = {"sigterm_timeout": SCORING_S, "sigkill_timeout": SCORING_S} if "score" in values else {"sigterm_timeout": "15"}
        actions.append(Node(package="keyhole_ros", executable=node.executable, name=node.name, parameters=[parameters], on_exit=ends, **timeouts, **common))
    if given["rviz"] == "true":
        layout = ["-d", str(folders.shipped("rviz/cell.rviz"))]
        actions.append(Node(package="rviz2", executable="rviz2", arguments=layout, parameters=[{"use_sim_time": run.cell.spec.lockstep}], **common))
    return actions
