"""The one description of the node graph. The launch files and the starter both read it."""

from dataclasses import dataclass
from typing import Any

from keyhole.loop.plan import Plan


@dataclass(frozen=True)
class Node:
    """An executable of `keyhole_ros`. When any node ends, the graph does."""

    executable: str
    parameters: dict[str, Any]

    @property
    def name(self) -> str:
        """Nodes of which there is one for each arm say which."""
        return f"{self.parameters['arm']}_{self.executable}" if "arm" in self.parameters else self.executable


def nodes(run: Plan) -> list[Node]:
    common, scripted = {"cell": str(run.cell_path)}, run.duration_s is not None
    graph = [
        Node("controller", common),
        Node("simulator", common | {"scripted": scripted}),
        Node("recorder", common | {"out": str(run.out.absolute())}),
        Node("scene", common),
    ]
    if run.duration_s is not None:
        source = {"script": str(run.script_path.absolute())} if run.script_path else {}
        graph.append(Node("script", common | source | {"duration": float(run.duration_s)}))
    return graph
