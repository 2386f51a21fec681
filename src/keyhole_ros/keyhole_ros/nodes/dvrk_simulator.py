"""A simulated dVRK, with the real one's topic names and QoS. What only a person could do is under `sim/`."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from crtk_msgs.msg import StringStamped
from geometry_msgs.msg import PoseStamped, Quaternion, WrenchStamped
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Empty, String

from keyhole import realtime
from keyhole.arms.simulated_dvrk import MOTOR_JOINTS, WARNING_S, Device, Link, Mtm, Psm
from keyhole.cell import Cell
from keyhole.geometry.poses import Floats, pose_from_quaternion
from keyhole.loop import topics
from keyhole.realtime import Every
from keyhole_ros import messages, runtime
from keyhole_ros.runtime import DEEP, DurabilityPolicy, Process, QoSProfile, wall_ns

PERIOD_S = 0.002
EVENT = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
COMMAND = QoSProfile(depth=1)


class DeviceTopics:
    def __init__(self, node: Process, link: Link, name: str, device: Device) -> None:
        self._node, self._link, self._name, self.device = node, link, name, device
        self._publishers: dict[str, Any] = {}
        self._events: dict[str, object] = {}
        self._warning_due = Every(WARNING_S)
        self.command(StringStamped, topics.STATE_COMMAND, lambda message: device.on_state_command(message.string))

    def command(self, kind: Any, topic: str, obey: Callable[[Any], None], raw: bool = False) -> None:
        self._node.listen(
            kind, f"{self._name}/{topic}", lambda message: self._link.send(partial(obey, message)), COMMAND, raw=raw
        )

    def person(self, kind: Any, topic: str, obey: Callable[[Any], None]) -> None:
        self._node.listen(kind, f"{self._name}/sim/{topic}", obey)

    def _publisher(self, kind: Any, topic: str, qos: QoSProfile) -> Any:
        if topic not in self._publishers:
            self._publishers[topic] = self._node.create_publisher(kind, f"{self._name}/{topic}", qos)
        return self._publishers[topic]

    def stream(self, kind: Any, topic: str, make: Callable[[], Any]) -> None:
        if (publisher := self._publisher(kind, topic, DEEP)).get_subscription_count():
            self._link.send(partial(publisher.publish, make()))

    def event(self, topic: str, value: object, make: Callable[[], Any]) -> None:
        if self._events.get(topic) != value:
            self._events[topic], message = value, make()
            self._publisher(type(message), topic, EVENT).publish(message)

    def publish(self, time_ns: int) -> None:
        device = self.device
        state = device.state, device.homed, device.busy
        self.event(topics.OPERATING_STATE, state, lambda: messages.operating_state(time_ns, *state))
        if device.dropped and self._warning_due(time_ns * 1e-9):
            self.event("warning", time_ns, lambda: messages.text(f"{self._name}: arm is not ready"))
        device.dropped = False


class PsmTopics(DeviceTopics):
    def __init__(self, node: Process, link: Link, psm: Psm) -> None:
        super().__init__(node, link, psm.arm.name, psm)
        self._psm, read = psm, messages.JointReader()
        self._joints, self._motors, self._jaw = map(
            messages.JointStates, (psm.arm.robot.joint_names, MOTOR_JOINTS, ["jaw"])
        )
        self.command(JointState, topics.SERVO_JP, lambda data: psm.servo(slice(6), read(data)[2]), raw=True)
        self.command(
            JointState,
            topics.JAW_SERVO_JP,
            partial(lambda read, data: psm.servo(slice(6, 7), read(data)[2][:1]), messages.JointReader()),
            raw=True,
        )
        self.person(String, "tool", lambda message: setattr(psm, "tool", message.data))
        self.person(String, "fault", self._on_fault)

    def _on_fault(self, message: String) -> None:
        self._psm.state = "FAULT"
        self.event(topics.ERROR, time.monotonic(), lambda: message)

    def publish(self, time_ns: int) -> None:
        super().publish(time_ns)
        psm = self._psm
        stamp_ns, joints, count = time_ns * psm.homed, self._joints if psm.tool else self._motors, 6 if psm.tool else 7
        self.event("tool_type", psm.tool, lambda: messages.text(psm.tool))
        for kind, q in (("measured", psm.plant.position), ("setpoint", psm.setpoint)):
            self.stream(JointState, f"{kind}_js", partial(joints, stamp_ns, q[:count]))
            self.stream(JointState, f"jaw/{kind}_js", partial(self._jaw, stamp_ns, q[6:]))
            for topic in (f"{kind}_cp", f"local/{kind}_cp"):
                self.stream(PoseStamped, topic, partial(self._flange, stamp_ns, q))

    def _flange(self, stamp_ns: int, q: Floats) -> PoseStamped:
        arm = self._psm.arm
        return messages.pose(stamp_ns, np.linalg.inv(arm.base) @ arm.robot.flange_pose(q), f"{arm.name}_base")


class MtmTopics(DeviceTopics):
    def __init__(self, node: Process, link: Link, name: str, mtm: Mtm) -> None:
        super().__init__(node, link, name, mtm)
        self._mtm, self._gripper = mtm, messages.JointStates(["gripper"])
        self.command(
            WrenchStamped, topics.MTM_FORCE, lambda message: mtm.servo_force(messages.xyz(message.wrench.force))
        )
        self.command(Bool, "body/set_cf_orientation_absolute", lambda message: setattr(mtm, "absolute", message.data))
        self.command(
            Quaternion,
            "lock_orientation",
            lambda message: mtm.lock(pose_from_quaternion((0, 0, 0), messages.xyzw(message))),
        )
        self.command(Empty, "unlock_orientation", lambda _: mtm.lock(None))
        self.person(
            PoseStamped,
            "hand",
            lambda message: setattr(mtm, "hand", messages.matrix(message.pose.position, message.pose.orientation)),
        )
        self.person(JointState, "gripper", lambda message: setattr(mtm, "gripper", float(message.position[0])))

    def publish(self, time_ns: int) -> None:
        super().publish(time_ns)
        mtm, stamp_ns = self._mtm, time_ns * self._mtm.homed
        self.stream(PoseStamped, topics.MEASURED_CP, lambda: messages.pose(stamp_ns, mtm.pose, f"{self._name}_base"))
        self.stream(JointState, "gripper/measured_js", lambda: self._gripper(stamp_ns, np.array([mtm.gripper])))
        self.stream(WrenchStamped, "body/measured_cf", lambda: messages.wrench(stamp_ns, mtm.force, self._name))
        self.event("orientation_locked", mtm.locked is not None, lambda: messages.flag(mtm.locked is not None))


class DvrkSimulatorNode(Process):
    def __init__(self) -> None:
        super().__init__("dvrk_simulator")
        cell = Cell.load(self.cell_path)
        delay_s = self.parameter("delay", 0.0, "Of streams and commands, each way [s].")
        self._link = link = Link(
            delay_s, self.parameter("loss", 0.0, "The share of streams and commands that is lost.")
        )
        self._stream_due = Every(self.parameter("period", 0.01, "Of the streams [s], as dvrk_system's -p."))
        psms = [Psm(arm, PERIOD_S) for arm in cell.arms.values() if arm.spec.backend == "dvrk"]
        self._devices: list[DeviceTopics] = [PsmTopics(self, link, psm) for psm in psms]
        self._devices += [MtmTopics(self, link, name, Mtm()) for name in cell.spec.masters]
        if self.parameter("homed", False, "Whether to start enabled and homed."):
            for topics_of_device in self._devices:
                topics_of_device.device.state, topics_of_device.device.homed = "ENABLED", True

    def run(self) -> int:
        time_ns = wall_ns()
        # It outlasts the rest of the graph, as a real one would.
        while not self.done(busy=False, linger_s=2.0):
            time_ns = max(time_ns + round(PERIOD_S * 1e9), wall_ns() - 100_000_000)
            time.sleep(max(0, time_ns - wall_ns()) * 1e-9)
            self.wait(0)
            self._link.advance(time_ns * 1e-9)
            publishing = self._stream_due(time_ns * 1e-9)
            for topics_of_device in self._devices:
                topics_of_device.device.step(PERIOD_S)
                if publishing:
                    topics_of_device.publish(time_ns)
        return 0


def main() -> None:
    runtime.main(DvrkSimulatorNode, priority=realtime.CONTROL_PRIORITY - 1)


if __name__ == "__main__":
    main()
