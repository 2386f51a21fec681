"""The tissue on ROS: what the simulator publishes, and how the other nodes read it."""

from array import array
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from geometry_msgs.msg import WrenchStamped
from keyhole_msgs.msg import Surface, TissueState
from rclpy.duration import Duration
from sensor_msgs.msg import JointState

from keyhole.cell import Cell
from keyhole.geometry.poses import Floats
from keyhole.geometry.shapes import Mesh
from keyhole.loop import topics
from keyhole.loop.tissue_log import GUARDS
from keyhole.loop.world import Plant
from keyhole.realtime import Every
from keyhole.robots.arm import Arm
from keyhole_ros import messages
from keyhole_ros.runtime import KEPT, LATCHED, RELIABLE, Process

SURFACE_S, SURFACE_BYTES_PER_S = 1 / 30, 2e6  # a large skin is shown and recorded less often
FACES_S = 1.0


def surface_message(time_ns: int, mesh: Mesh, with_faces: bool) -> Surface:
    message = Surface(vertices=array("f", mesh.vertices.astype(np.float32).tobytes()))
    message.faces = array("I", mesh.faces.astype(np.uint32).tobytes() if with_faces else b"")
    return messages.stamped(message, time_ns)


def arrays(message: Surface) -> tuple[Floats, Any]:
    """The vertices and the faces. A ragged end is left off."""
    vertices, faces = np.asarray(message.vertices, np.float64), np.asarray(message.faces, np.int64)
    return vertices[: len(vertices) // 3 * 3].reshape(-1, 3), faces[: len(faces) // 3 * 3].reshape(-1, 3)


def watch_surfaces(node: Process, cell: Cell, callback: Callable[[str, Mesh], None]) -> None:
    def on_surface(name: str, message: Surface) -> None:
        vertices, faces = arrays(message)
        if faces.size and faces.max() < len(vertices) and np.isfinite(vertices).all():
            callback(name, Mesh(vertices, faces))

    for name in cell.tissue:
        node.listen(Surface, topics.tissue_surface(name), partial(on_surface, name), LATCHED)


class TissueTopics:
    def __init__(self, node: Process, plant: Plant) -> None:
        assert plant.tissue is not None
        self._node, self._plant, self._tissue, cell = node, plant, plant.tissue, plant.cell
        self._state = node.create_publisher(TissueState, topics.TISSUE_STATE, KEPT)
        self._forces = [
            node.create_publisher(WrenchStamped, f"{arm}/{topics.MEASURED_CF}", RELIABLE) for arm in cell.arms
        ]
        self._surfaces = {n: node.create_publisher(Surface, topics.tissue_surface(n), LATCHED) for n in cell.tissue}
        self._walls = {n: node.create_publisher(Surface, topics.tissue_wall(n), RELIABLE) for n in plant.protected}
        sizes = {name: 6 * mesh.vertices.nbytes / 4 for name, mesh in plant.surfaces().items()}
        self._due = {name: Every(max(SURFACE_S, size / SURFACE_BYTES_PER_S)) for name, size in sizes.items()}
        self._faces_due, self._wall_faces, self._shown = Every(FACES_S), dict[str, Any](), dict[str, Floats]()
        self._unseen = {arm.name for arm in cell.arms.values() if not arm.spec.simulated}
        for arm in (cell.arms[name] for name in self._unseen):
            for topic, part in ((topics.MEASURED_JS, arm.robot.joint_names), (topics.JAW_MEASURED_JS, ["jaw"])):
                on_joints = partial(self._on_real_joints, arm, part, messages.JointReader())
                node.listen(JointState, f"{arm.name}/{topic}", on_joints, raw=True)

    def _on_real_joints(self, arm: Arm, wanted: list[str], read: messages.JointReader, data: bytes) -> None:
        stamp_ns, names, positions = read(data)
        if stamp_ns and names == wanted and set(names) <= set(arm.robot.chain.names) and np.isfinite(positions).all():
            plant = self._plant.arms[arm.index]
            plant.position = plant.position.copy()
            plant.position[[arm.robot.chain.names.index(name) for name in names]] = positions
            if arm.name in self._unseen and len(names) > 1:  # it has not swept there from its home posture
                self._unseen.remove(arm.name)
                self._tissue.put(arm.index, plant.position)

    def publish(self, time_ns: int) -> None:
        reading = self._plant.reading()
        state = TissueState(holding=list(reading.holding), pieces=array("I", reading.pieces))
        for key in ("forces", "clearances", "least_volumes"):
            setattr(state, key, array("d", getattr(reading, key)))
        for t_s, kind, text in reading.events:
            state.event_times.append(time_ns * 1e-9 + t_s - reading.t_s)
            state.event_kinds.append(kind)
            state.event_texts.append(text)
            if kind in GUARDS:
                self._node.diagnose(time_ns, [("tissue", messages.WARN, text, {})])
                self._node.get_logger().warning(text)
        self._state.publish(messages.stamped(state, time_ns))
        for a, publisher in enumerate(self._forces):
            if publisher.get_subscription_count():
                publisher.publish(messages.wrench(time_ns, reading.forces[3 * a : 3 * a + 3]))
        self.publish_walls(time_ns, whole=self._faces_due(time_ns * 1e-9))
        self.publish_surfaces(time_ns, [name for name, due in self._due.items() if due(time_ns * 1e-9)])

    def wait_until_heard(self) -> None:
        for publisher in (self._state, *self._surfaces.values()):
            publisher.wait_for_all_acked(Duration(seconds=0.2))

    def publish_walls(self, time_ns: int, whole: bool) -> None:
        for name, publisher in self._walls.items():
            mesh = self._tissue.surface(name)
            publisher.publish(surface_message(time_ns, mesh, whole or self._wall_faces.get(name) is not mesh.faces))
            self._wall_faces[name] = mesh.faces

    def publish_surfaces(self, time_ns: int, names: list[str]) -> None:
        """Those that have moved."""
        for name in names:
            mesh = self._tissue.surface(name)
            if name not in self._shown or not np.array_equal(mesh.vertices, self._shown[name]):
                self._surfaces[name].publish(surface_message(time_ns, mesh, True))
                self._shown[name] = mesh.vertices
