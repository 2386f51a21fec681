"""What viewers need: the robot description, joint states, TF and markers."""

import time
from functools import partial

import numpy as np
from geometry_msgs.msg import PoseStamped
from keyhole_msgs.msg import GuardStatus
from sensor_msgs.msg import JointState
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import MarkerArray

from keyhole.cell import Cell
from keyhole.geometry.poses import pose
from keyhole.geometry.shapes import Mesh
from keyhole.loop import drawing, topics
from keyhole.realtime import Every
from keyhole.robots import description
from keyhole_ros import markers, messages, runtime, tissue_topics
from keyhole_ros.runtime import LATCHED, NEWEST, RELIABLE, Process, QoSProfile

PERIOD_S, TISSUE_S = 1 / 30, 0.1


class SceneNode(Process):
    def __init__(self) -> None:
        super().__init__("scene")
        self._cell = cell = Cell.load(self.cell_path)
        self._q = {name: arm.start.copy() for name, arm in cell.arms.items()}
        self._poses = {name: structure.pose for name, structure in cell.anatomy.items() if structure.spec.moving}
        self._statuses: dict[str, GuardStatus] = {}
        self._stamps_ns, self._shown_ns = dict.fromkeys(cell.arms, -1), -1
        for name in cell.arms:
            self.listen(GuardStatus, f"{name}/{topics.STATUS}", partial(self._on_status, name), NEWEST)
        for name in self._poses:
            self.listen(PoseStamped, topics.recorded_pose(name), partial(self._on_pose, name), NEWEST)
        self._tf = self.create_publisher(TFMessage, "/tf", QoSProfile(depth=100))
        self._joint_states = self.create_publisher(JointState, "joint_states", RELIABLE)
        self._live = self.create_publisher(MarkerArray, topics.LIVE_MARKERS, RELIABLE)
        self._soft, self._soft_due = (
            self.create_publisher(MarkerArray, topics.TISSUE_MARKERS, RELIABLE),
            Every(TISSUE_S),
        )
        self._surfaces, self._unshown, self._viewers = dict[str, Mesh](), set[str](), 0
        tissue_topics.watch_surfaces(self, cell, self._on_surface)
        arms = list(cell.arms.values())
        # Under ros2_control the broadcaster publishes an arm's joint states, and Keyhole must not echo them.
        self._shown = [arm for arm in arms if arm.spec.backend != "ros2_control"]
        names = [description.prefixed(arm, name) for arm in self._shown for name in arm.robot.chain.names]
        self._all_joints = messages.JointStates(names) if names else None
        fixed = [edge for arm in arms for edge in description.transforms(arm, None)]
        fixed += [(topics.WORLD, drawing.frame_of(n), s.pose) for n, s in cell.anatomy.items() if n not in self._poses]
        for name, camera in cell.spec.cameras.items():
            parent = (
                description.prefixed(cell.arms[camera.arm], cell.arms[camera.arm].robot.flange)
                if camera.arm
                else topics.WORLD
            )
            fixed.append((parent, f"{name}_color_optical_frame", pose(camera.pose.xyz, camera.pose.rpy)))
        self.create_publisher(TFMessage, "/tf_static", LATCHED).publish(messages.transforms(0, fixed))
        self.create_publisher(String, "robot_description", LATCHED).publish(messages.text(description.cell_urdf(arms)))

    def _on_status(self, arm: str, status: GuardStatus) -> None:
        # The status repeats the joints at a viewer's rate, which spares the arm a third subscriber.
        if len(status.joints) == len(self._q[arm]) and np.isfinite(status.joints).all():
            self._statuses[arm], self._q[arm] = status, np.array(status.joints)
            self._stamps_ns[arm] = messages.nanoseconds(status.header.stamp)

    def _on_pose(self, name: str, message: PoseStamped) -> None:
        if np.isfinite(placed := messages.matrix(message.pose.position, message.pose.orientation)).all():
            self._poses[name] = placed

    def _on_surface(self, name: str, mesh: Mesh) -> None:
        self._surfaces[name] = mesh
        self._unshown.add(name)

    def _publish_tissue(self) -> None:
        viewers, before = self._soft.get_subscription_count(), self._viewers
        self._viewers, self._unshown = viewers, set(self._surfaces) if viewers > before else self._unshown
        if viewers and self._unshown and self._soft_due(time.monotonic()):
            shapes = [drawing.soft_drawing(self._cell, name, self._surfaces[name]) for name in self._unshown]
            self._soft.publish(MarkerArray(markers=[markers.drawn(0, shape) for shape in shapes]))
            self._unshown.clear()

    def _publish(self) -> None:
        time_ns = max(self._stamps_ns.values(), default=-1)
        if time_ns <= self._shown_ns or min(self._stamps_ns.values()) < 0:
            return
        self._shown_ns, arms = time_ns, self._cell.arms
        edges = [edge for name, q in self._q.items() for edge in description.transforms(arms[name], q)]
        edges += [(topics.WORLD, drawing.frame_of(name), placed) for name, placed in self._poses.items()]
        self._tf.publish(messages.transforms(time_ns, edges))
        if self._all_joints is not None:
            self._joint_states.publish(
                self._all_joints(time_ns, np.concatenate([self._q[arm.name] for arm in self._shown]))
            )
        if self._live.get_subscription_count():
            self._live.publish(
                MarkerArray(markers=[m for name, s in self._statuses.items() for m in markers.live(arms[name], s)])
            )

    def run(self) -> int:
        shapes = [markers.drawn(number, shape) for number, shape in enumerate(drawing.drawings(self._cell))]
        self.create_publisher(MarkerArray, topics.MARKERS, LATCHED).publish(MarkerArray(markers=shapes))
        while not self.stopping:
            time.sleep(PERIOD_S)
            self.wait(0)
            self._publish()
            self._publish_tissue()
        return 0


def main() -> None:
    runtime.main(SceneNode, priority=-10)


if __name__ == "__main__":
    main()
