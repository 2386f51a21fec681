"""The controller's topics for one arm."""

from typing import Any

import numpy as np
from crtk_msgs.msg import OperatingState, StringStamped
from geometry_msgs.msg import PointStamped, PoseStamped, TwistStamped, WrenchStamped
from keyhole_msgs.msg import GuardStatus, ServoWithStop
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from keyhole.guard import Step
from keyhole.loop import topics
from keyhole.loop.channel import Channel
from keyhole.loop.controller import Controller, Status
from keyhole.realtime import Every
from keyhole.robots.stopping import StopPlan
from keyhole_ros import messages
from keyhole_ros.runtime import DEEP, KEPT, LATCHED, RELIABLE, Process


class ArmTopics:
    def __init__(self, node: Process, controller: Controller, channel: Channel) -> None:
        self._controller, self.channel, self.name = controller, channel, channel.arm.name
        robot, dvrk = channel.arm.robot, channel.arm.spec.backend == "dvrk"

        def publisher(kind: Any, topic: str, qos: Any = RELIABLE) -> Any:
            return node.create_publisher(kind, f"{self.name}/{topic}", qos)

        def listen(kind: Any, topic: str, *arguments: Any, **options: Any) -> None:
            node.listen(kind, f"{self.name}/{topic}", *arguments, **options)

        self._servo, self.to_robot = (
            publisher(JointState, topics.SERVO_JP),
            publisher(StringStamped, topics.STATE_COMMAND),
        )
        self._jaw = publisher(JointState, topics.JAW_SERVO_JP) if robot.has_jaw else None
        self.with_stop = (
            None if dvrk or controller.cell.spec.lockstep else publisher(ServoWithStop, topics.SERVO_WITH_STOP, DEEP)
        )
        self._status, self._force = (
            publisher(GuardStatus, topics.STATUS, KEPT),
            publisher(WrenchStamped, topics.FEEDBACK),
        )
        self._state, self._state_due = publisher(OperatingState, topics.GUARDED_STATE, LATCHED), Every(0.5)
        self._joints, self._opening = messages.JointStates(robot.joint_names), messages.JointStates(["jaw"])
        self._plans = messages.StopPlans(len(robot.joint_names))
        self._status_message, self._last_state = GuardStatus(), ("", False)
        listen(
            StringStamped,
            topics.GUARDED_COMMAND,
            lambda message: controller.on_command(self.name, message.string),
            RELIABLE,
        )
        listen(PointStamped, topics.GUARDED_TIP, self._on_tip, info=True)
        listen(PoseStamped, topics.GUARDED_CP, self._on_pose, info=True)
        listen(TwistStamped, topics.GUARDED_CV, self._on_twist, info=True)
        listen(String, topics.ERROR, lambda message: setattr(channel, "error", message.data[:300]), LATCHED)
        listen(OperatingState, topics.OPERATING_STATE, self._on_robot_state, LATCHED)
        if robot.has_jaw:
            listen(JointState, topics.GUARDED_JAW, self._on_jaw, info=True)
            self._read_jaw = messages.JointReader()
            listen(JointState, topics.JAW_MEASURED_JS, self._on_measured_jaw, raw=True)
        if dvrk:
            listen(String, "tool_type", lambda message: controller.on_tool(self.name, message.data), LATCHED)
            listen(PoseStamped, "local/measured_cp", self._on_flange)

    def _request(self, topic: str, message: Any, info: dict[str, Any]) -> Any:
        return self._controller.admits(self.name, topic, info["publication_sequence_number"], message.header.frame_id)

    def _on_tip(self, message: PointStamped, info: dict[str, Any]) -> None:
        if request := self._request(topics.GUARDED_TIP, message, info):
            request.set_target(messages.xyz(message.point), None, messages.seconds(message), self._controller.now_s)

    def _on_pose(self, message: PoseStamped, info: dict[str, Any]) -> None:
        if request := self._request(topics.GUARDED_CP, message, info):
            tip, orientation = messages.xyz(message.pose.position), np.array(messages.xyzw(message.pose.orientation))
            request.set_target(tip, orientation, messages.seconds(message), self._controller.now_s)

    def _on_twist(self, message: TwistStamped, info: dict[str, Any]) -> None:
        if request := self._request(topics.GUARDED_CV, message, info):
            twist = np.concatenate([messages.xyz(message.twist.linear), messages.xyz(message.twist.angular)])
            request.set_twist(twist, self._controller.now_s)

    def _on_jaw(self, message: JointState, info: dict[str, Any]) -> None:
        self._controller.on_jaw(self.name, list(message.position), info["publication_sequence_number"])

    def _on_measured_jaw(self, data: bytes) -> None:
        stamp_ns, _, positions = self._read_jaw(data)
        if len(positions) == 1 and np.isfinite(positions[0]) and (stamp_ns or self.channel.arm.spec.backend != "dvrk"):
            self.channel.jaw, self.channel.jaw_seen = float(positions[0]), True

    def _on_robot_state(self, message: OperatingState) -> None:
        self.channel.state, self.channel.homed = message.state[:20], message.is_homed
        self._controller.check_robot(self.name)

    def _on_flange(self, message: PoseStamped) -> None:
        self.channel.reported_flange = messages.xyz(message.pose.position) if messages.seconds(message) else None

    def command(self, time_ns: int, step: Step, stop: StopPlan | None = None) -> None:
        if self.with_stop is not None and stop is not None:
            self.with_stop.publish(self._plans.write(time_ns, stop.part(self.channel.part)))
        if self._jaw is not None:  # first, as the joints' command is what lets a simulation go on
            index = self.channel.arm.index
            self._jaw.publish(self._opening(time_ns, step.jaws[index : index + 1]))
        self._servo.publish(self._joints(time_ns, step.q[self.channel.part]))

    def report(self, time_ns: int, status: Status, step_times_s: list[float], latencies_s: list[float]) -> None:
        self._status.publish(messages.guard_status(self._status_message, time_ns, status, step_times_s, latencies_s))
        if self._force.get_subscription_count():
            self._force.publish(messages.wrench(time_ns, status.feedback.force_n))
        running = "DISABLED" if not self._controller.commanding else "PAUSED" if self.channel.paused else "ENABLED"
        state = ("FAULT" if status.state == "fault" else running, self.channel.procedure is not None)
        # Repeated, as the CRTK client does not ask for a latched message.
        if self._state_due(time_ns * 1e-9) or state != self._last_state:
            self._last_state = state
            self._state.publish(messages.operating_state(time_ns, state[0], busy=state[1]))
