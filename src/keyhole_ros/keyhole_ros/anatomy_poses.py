"""The poses of moving anatomy, from topics or TF, into the controller."""

from functools import partial
from typing import Any

from geometry_msgs.msg import PoseStamped
from rclpy.time import Time
from tf2_msgs.msg import TFMessage

from keyhole.errors import InputError
from keyhole.geometry.poses import Floats
from keyhole.loop import topics
from keyhole.loop.controller import Controller
from keyhole_ros import messages
from keyhole_ros.runtime import RELIABLE, DurabilityPolicy, Process, QoSProfile


class AnatomyPoses:
    def __init__(self, node: Process, controller: Controller) -> None:
        self._node, self._controller = node, controller
        self._echoes, self._frames, self._stamps_ns = {}, {}, dict[str, int]()
        self._buffer: Any = None
        self._changed = False
        for name, structure in controller.cell.anatomy.items():
            if (moving := structure.spec.moving) is None:
                continue
            self._echoes[name] = node.create_publisher(PoseStamped, topics.recorded_pose(name), RELIABLE)
            if moving.frame is None:
                node.listen(PoseStamped, moving.topic or topics.simulated_pose(name), partial(self._on_pose, name))
            else:
                self._frames[name] = moving.frame
        if self._frames:
            self._listen_to_tf()

    def _listen_to_tf(self) -> None:
        try:
            from tf2_ros import Buffer
        except ImportError:
            raise InputError(
                f"{self._controller.cell.path}: moving.frame needs tf2_ros, which comes with a full ROS 2 install; "
                "without one, publish the pose and use moving.topic"
            ) from None
        self._buffer = Buffer()
        latched = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._node.listen(TFMessage, "/tf", partial(self._on_tf, self._buffer.set_transform), QoSProfile(depth=100))
        self._node.listen(TFMessage, "/tf_static", partial(self._on_tf, self._buffer.set_transform_static), latched)

    def _on_tf(self, store: Any, message: TFMessage) -> None:
        for transform in message.transforms:
            store(transform, "tf")
        self._changed = True

    def look_up(self) -> None:
        if not self._changed:
            return
        self._changed = False
        for name, frame in self._frames.items():
            if self._buffer.can_transform(topics.WORLD, frame, Time()):
                found = self._buffer.lookup_transform(topics.WORLD, frame, Time())
                stamp_ns = messages.nanoseconds(found.header.stamp)
                if stamp_ns == 0 or stamp_ns != self._stamps_ns.get(name):  # a static frame has no stamp
                    self._take(name, messages.matrix(found.transform.translation, found.transform.rotation), stamp_ns)

    def _on_pose(self, name: str, message: PoseStamped) -> None:
        if message.header.frame_id not in ("", topics.WORLD):
            self._controller.guard.stop(
                f"the pose of {name} is in the frame {message.header.frame_id[:60]!r}, not world"
            )
        else:
            self._take(
                name,
                messages.matrix(message.pose.position, message.pose.orientation),
                messages.nanoseconds(message.header.stamp),
            )

    def _take(self, name: str, pose: Floats, stamp_ns: int) -> None:
        self._stamps_ns[name] = stamp_ns
        at_s = self._controller.on_pose(name, pose, stamp_ns * 1e-9)
        self._echoes[name].publish(messages.pose(round(at_s * 1e9), pose))
