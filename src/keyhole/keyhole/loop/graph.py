"""The one description of the node graph. The launch files and the starter both read it."""

import signal
from dataclasses import dataclass
from typing import Any

from keyhole.loop.plan import Plan

# These move and record nothing of themselves, and an operation must not end with its display.
VIEWERS = ("scene", "console", "handheld", "rviz_handles", "catheter_console")
STARTING_S = 20.0  # a node that fails of itself this early would only fail again


@dataclass(frozen=True)
class Node:
    """An executable of `keyhole_ros`. When any node but a viewer ends, the graph does."""

    executable: str
    parameters: dict[str, Any]

    @property
    def name(self) -> str:
        """Nodes of which there is one for each arm say which."""
        return f"{self.parameters['arm']}_{self.executable}" if "arm" in self.parameters else self.executable

    def restarts(self, status: int, lived_s: float) -> bool:
        killed = status in (0, -signal.SIGKILL)
        return self.executable in VIEWERS and (killed or lived_s > STARTING_S)


def nodes(run: Plan, console_host: str = "127.0.0.1", record: bool = True) -> list[Node]:
    spec, common, scripted = run.cell.spec, {"cell": str(run.cell_path)}, run.duration_s is not None
    graph = [Node("controller", common | {"enable": run.enable})] * bool(spec.arms)
    breathing = any(s.moving and s.moving.breathing for s in spec.anatomy.values())
    if breathing or spec.tissue or any(arm.simulated for arm in spec.arms.values()):
        timing = {"scripted": scripted} if spec.arms else {"duration": float(run.duration_s or 0)}
        graph.append(Node("simulator", common | timing | {"recorded": record}))
    if any(camera.simulated for camera in spec.cameras.values()):
        graph.append(Node("camera", common))
    for name, arm in spec.arms.items():
        if arm.backend in ("franka", "ros2_control"):
            graph.append(Node(arm.backend, common | {"arm": name}))
        if arm.backend == "ros2_control" and arm.ros2_control.hardware == "simulated":
            graph.append(Node("topic_simulator", common | {"arm": name}))
    for name in spec.masters:
        graph += [Node(executable, common | {"arm": name}) for executable in ("master", "force_watchdog")]
    if run.rehearse:
        graph.append(Node("dvrk_simulator", common | {"homed": run.enable}))
    graph += [Node("recorder", common | {"out": str(run.out.absolute())})] * record + [Node("scene", common)]
    if run.teleop and spec.arms:
        graph += [Node("console", common | {"host": console_host}), Node("handheld", common)]
    if run.duration_s is not None and spec.arms:
        source = {"script": str(run.script_path.absolute())} if run.script_path else {}
        graph.append(Node("script", common | source | {"duration": float(run.duration_s)}))
    return graph
