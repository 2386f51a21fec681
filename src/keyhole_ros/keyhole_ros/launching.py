"""The launch files' one body: the graph of `keyhole.loop.graph`, as launch actions."""

import os
import shlex
import sys
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    LogInfo,
    OpaqueFunction,
    SetEnvironmentVariable,
    Shutdown,
    UnsetEnvironmentVariable,
)
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from keyhole import folders
from keyhole.cell import Cell
from keyhole.loop import graph, isolation, moveit
from keyhole.loop.plan import Plan, plan
from keyhole.loop.results import note_crashes
from keyhole.robots import ros2_control
from keyhole.spec.cell_file import CellSpec
from keyhole.spec.reading import check, read_yaml, yaml_text

SWITCH = ("true", "false")
ARGUMENTS: dict[str, tuple[str, ...]] = {
    "script": ("", "A CSV of tip targets; the launch ends when it does. Default: the cell's."),
    "out": ("", "The folder for the bag and the report. Default: a new one under runs/."),
    "teleop": ("false", "Run no script, and stay up for an operator.", *SWITCH),
    "record": ("true", "Record a bag, and score it at the end.", *SWITCH),
    "console_host": ("127.0.0.1", "Where the console listens, with teleop. Any address but loopback needs a token."),
    "rviz": ("false", "Show the cell in RViz, with a handle on each instrument.", *SWITCH),
    "namespace": ("", "For every node and topic but /tf, /clock and /diagnostics."),
    "domain": ("", "The ROS domain, where nothing is real. Default: a free one, which is printed."),
    "use_sim_time": ("", "For RViz and the nodes' parameter. Default: true where the simulator owns time."),
    "enable": ("false", "Enable real arms without waiting for an operator.", *SWITCH),
    "rehearse": ("false", "Use a simulated dVRK, in a private domain.", *SWITCH),
    "hardware": ("", "mock, simulated or real. Default: the cell's, or else mock."),
}
COMMON = ("script", "out", "teleop", "record", "console_host", "rviz", "namespace", "domain", "use_sim_time")
SCORING_S, STOPPING_S = "600", "15"  # launch would otherwise kill the recorder five seconds into its report


def description(
    cell: str, *more: str, simulation: bool = False, approach: bool = False, layout: str = "cell"
) -> LaunchDescription:
    """`cell` is the default cell, under `config/`, and `more` are further arguments.

    A `simulation` refuses real arms. With `approach`, MoveIt brings each arm to its port first. `layout` is RViz's.
    """
    wanted = {"cell": (str(folders.shipped(f"config/{cell}")), "The cell file.")} | {
        n: ARGUMENTS[n] for n in (*COMMON, *more)
    }
    return LaunchDescription([*declare(wanted), OpaqueFunction(function=_actions, args=[simulation, approach, layout])])


def declare(arguments: Mapping[str, tuple[str, ...]]) -> list[Any]:
    """Declare each `name: (default, description, *choices)`."""
    return [
        DeclareLaunchArgument(name, default_value=default, description=text, choices=choices or None)
        for name, (default, text, *choices) in arguments.items()
    ]


def process(context: LaunchContext, package: str, executable: str, **options: Any) -> Node:
    """Any process of a launch, in its namespace."""
    return Node(
        package=package,
        executable=executable,
        namespace=context.launch_configurations["namespace"],
        output="screen",
        additional_env={"OPENBLAS_NUM_THREADS": "1"},
        **options,
    )


def typed(values: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters that keep their types. Launch would read a folder named `2027` as a number."""
    return {key: ParameterValue(value, value_type=type(value)) for key, value in values.items()}


def graph_node(context: LaunchContext, node: graph.Node, out: Path, scorer: str, **more: Any) -> Node:
    """The executable `scorer` scores the run, and `more` are further parameters."""
    scores, began_s = node.executable == scorer, time.monotonic()

    def on_exit(event: Any, context: LaunchContext) -> Any:
        if not context.is_shutdown and node.restarts(event.returncode, time.monotonic() - began_s):
            return graph_node(context, node, out, scorer, **more)
        return _on_exit(out, f"the {node.name} node", event, context)

    return process(
        context,
        "keyhole_ros",
        node.executable,
        # moveit_py makes nodes of its own in the same process, which must not all get one name.
        name=None if node.executable == "approach" else node.name,
        parameters=[typed(node.parameters | ({"score": True} if scores else {}) | more)],
        on_exit=on_exit,
        sigterm_timeout=SCORING_S if scores else STOPPING_S,
    )


def rviz(context: LaunchContext, layout: str, use_sim_time: bool) -> list[Any]:
    """RViz with that layout, if it is asked for."""
    if context.launch_configurations["rviz"] != "true":
        return []
    shown = ["-d", str(folders.shipped(f"rviz/{layout}.rviz"))]
    return [process(context, "rviz2", "rviz2", arguments=shown, parameters=[{"use_sim_time": use_sim_time}])]


def _cell(path: Path, hardware: str | None) -> Cell:
    """With `hardware`, even empty, this launch starts ros2_control itself."""
    if hardware is None:
        return Cell.load(path)
    raw = check(CellSpec, read_yaml(path), path).model_dump(mode="json", exclude_unset=True)
    for arm in raw.get("arms", {}).values():
        if arm.get("backend") == "ros2_control":
            own = arm.setdefault("ros2_control", {})
            own["hardware"] = hardware or own.get("hardware") or "mock"
    return Cell(check(CellSpec, raw, path), path)


def _actions(context: LaunchContext, simulation: bool, approach: bool, layout: str) -> list[Any]:
    given = context.launch_configurations
    cell = _cell(Path(given["cell"]), given.get("hardware"))
    options: dict[str, Any] = {key: Path(given[key]) if given[key] else None for key in ("script", "out")}
    options |= {key: given.get(key) == "true" for key in ("teleop", "enable", "rehearse")}
    virtual = not cell.spec.masters and all(arm.spec.virtual for arm in cell.arms.values())
    if approach and not (virtual or options["enable"]):
        raise ValueError("the approach moves a real arm as soon as it starts; confirm that with enable:=true")
    for arm in cell.arms.values() if approach else ():
        moveit.goal(arm)
    # The approach node enables the guard itself, when MoveIt has let go.
    options["enable"] = (virtual or options["enable"]) and not approach
    run = plan(cell, simulation=simulation, **options)
    actions = isolate(given["domain"]) if run.isolated else []
    use_sim_time = given["use_sim_time"].lower() == "true" if given["use_sim_time"] else cell.spec.lockstep
    clock = {"use_sim_time": use_sim_time} if given["use_sim_time"] else {}
    extras = ["approach"] * approach + ["rviz_handles"] * (given["rviz"] == "true")
    nodes = graph.nodes(run, given["console_host"], given["record"] == "true")
    nodes += [graph.Node(executable, {"cell": str(run.cell_path)}) for executable in extras]
    actions += [graph_node(context, node, run.out, "recorder", **clock) for node in nodes]
    if "hardware" in given:
        actions += _ros2_control(context, run)
    return actions + rviz(context, layout, use_sim_time)


def _on_exit(out: Path, who: str, event: Any, context: LaunchContext) -> Shutdown | None:
    """The first process to end ends the launch. If it died, the score must say so."""
    if context.is_shutdown:
        return None
    if event.returncode:
        note_crashes(out, [f"{who} died, with status {event.returncode}"])
    return Shutdown(reason=f"{who} ended")


def isolate(wanted: str) -> list[Any]:
    """Move what starts after these actions to a private domain: `wanted`, or a free one if that is empty."""
    domain = isolation.claim_domain(int(wanted) if wanted else None)
    environment = isolation.isolated_environment(domain)
    return [
        *(UnsetEnvironmentVariable(name) for name in os.environ.keys() - environment.keys()),
        *(SetEnvironmentVariable(name, value) for name, value in environment.items() - os.environ.items()),
        LogInfo(msg=f"Simulating in ROS_DOMAIN_ID={domain}, on loopback only."),
    ]


def _ros2_control(context: LaunchContext, run: Plan) -> list[Any]:
    arms = [arm for arm in run.cell.arms.values() if arm.spec.backend == "ros2_control"]
    if not arms:
        raise ValueError(f"{run.cell.path}: no arm has `backend: ros2_control`")
    path = run.out.absolute() / "controllers.yaml"
    path.write_text(yaml_text(ros2_control.controllers(arms)), encoding="utf-8")
    # The broadcaster comes last: joint states start the guard, and an inactive controller ignores trajectories.
    names = [*(arm.controller_name for arm in arms), ros2_control.BROADCASTER]
    return [
        process(
            context,
            "controller_manager",
            "ros2_control_node",
            parameters=[str(path)],
            # It must outlast the guard, whose stop it runs.
            prefix=[f"{shlex.quote(sys.executable)} -m keyhole_ros.outlast"],
            on_exit=partial(_on_exit, run.out, "the controller manager"),
            sigterm_timeout=STOPPING_S,
        ),
        process(context, "controller_manager", "spawner", arguments=[*names, "--param-file", str(path)]),
    ]
