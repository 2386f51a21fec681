"""The fixture controller: targets and joint states in, guarded joint commands out."""

import time
from functools import partial
from typing import Any

import numpy as np
from crtk_msgs.msg import OperatingState, StringStamped
from geometry_msgs.msg import PointStamped, PoseStamped, TwistStamped, WrenchStamped
from keyhole_msgs.msg import GuardStatus
from keyhole_msgs.srv import SelectFixtures
from sensor_msgs.msg import JointState

from keyhole.cell import Cell
from keyhole.loop import topics
from keyhole.loop.controller import Channel, Controller, Status
from keyhole_ros import messages, runtime
from keyhole_ros.anatomy_poses import AnatomyPoses
from keyhole_ros.runtime import LATCHED, RELIABLE, Every, Process

STATUS_S, DIAGNOSTICS_S, GRAPH_S = 0.02, 1.0, 0.25
MAX_STOP_S = 5.0
SILENT_S = 1.0  # of the wall clock without joint states, after which a closing graph has no arm left to stop
CRTK_STATES = {"following": "ENABLED", "holding": "ENABLED", "fault": "FAULT"}


class ArmTopics:
    def __init__(self, node: "ControllerNode", channel: Channel) -> None:
        self._node, self._controller, self.channel, self.name = node, node.controller, channel, channel.arm.name
        robot = channel.arm.robot
        self.servo = node.create_publisher(JointState, self._topic(topics.SERVO_JP), RELIABLE)
        self._jaw = node.create_publisher(JointState, self._topic(topics.JAW_SERVO_JP), RELIABLE) if robot.has_jaw else None
        self._status = node.create_publisher(GuardStatus, self._topic(topics.STATUS), runtime.QoSProfile(depth=100))
        self._force = node.create_publisher(WrenchStamped, self._topic(topics.FEEDBACK), RELIABLE)
        self._state = node.create_publisher(OperatingState, self._topic(topics.GUARDED_STATE), LATCHED)
        self._joints, self._opening = messages.JointStates(robot.joint_names), messages.JointStates(["jaw"])
        self._message, self._last_state = GuardStatus(), ""
        node.listen(StringStamped, self._topic(topics.GUARDED_COMMAND), self._on_command, RELIABLE)
        node.listen(PointStamped, self._topic(topics.GUARDED_TIP), self._on_tip, info=True)
        node.listen(PoseStamped, self._topic(topics.GUARDED_CP), self._on_pose, info=True)
        node.listen(TwistStamped, self._topic(topics.GUARDED_CV), self._on_twist, info=True)
        if robot.has_jaw:
            node.listen(JointState, self._topic(topics.GUARDED_JAW), self._on_jaw, info=True)
            node.listen(JointState, self._topic(topics.JAW_MEASURED_JS), self._on_measured_jaw)

    def _topic(self, name: str) -> str:
        return f"{self.name}/{name}"

    def _on_command(self, message: StringStamped) -> None:
        self._controller.on_command(self.name, message.string)

    def _request(self, topic: str, message: Any, info: dict[str, Any]) -> Any:
        return self._controller.admits(self.name, topic, info["publication_sequence_number"], message.header.frame_id)

    def _on_tip(self, message: PointStamped, info: dict[str, Any]) -> None:
        if request := self._request(topics.GUARDED_TIP, message, info):
            request.set_target(messages.xyz(message.point), None, self._node.seconds(message), self._controller.now_s)

    def _on_pose(self, message: PoseStamped, info: dict[str, Any]) -> None:
        if request := self._request(topics.GUARDED_CP, message, info):
            tip, orientation = messages.xyz(message.pose.position), np.array(messages.xyzw(message.pose.orientation))
            request.set_target(tip, orientation, self._node.seconds(message), self._controller.now_s)

    def _on_twist(self, message: TwistStamped, info: dict[str, Any]) -> None:
        if request := self._request(topics.GUARDED_CV, message, info):
            twist = np.concatenate([messages.xyz(message.twist.linear), messages.xyz(message.twist.angular)])
            request.set_twist(twist, self._controller.now_s)

    def _on_jaw(self, message: JointState, info: dict[str, Any]) -> None:
        self._controller.on_jaw(self.name, list(message.position), info["publication_sequence_number"])

    def _on_measured_jaw(self, message: JointState) -> None:
        if len(message.position) == 1 and np.isfinite(message.position[0]):
            self.channel.jaw = message.position[0]

    def command(self, time_ns: int, step: Any) -> None:
        if self._jaw is not None:  # first, as the joints' command is what lets a simulation go on
            index = self.channel.arm.index
            self._jaw.publish(self._opening(time_ns, step.jaws[index : index + 1]))
        self.servo.publish(self._joints(time_ns, step.q[self.channel.part]))

    def report(self, time_ns: int, status: Status, step_times_s: list[float], latencies_s: list[float]) -> None:
        self._status.publish(messages.guard_status(self._message, time_ns, status, step_times_s, latencies_s))
        if self._force.get_subscription_count():
            self._force.publish(messages.wrench(time_ns, status.feedback.force_n))
        state = "PAUSED" if self.channel.paused and status.state != "fault" else CRTK_STATES[status.state]
        if state != self._last_state:
            self._last_state = state
            self._state.publish(messages.operating_state(time_ns, state))


class ControllerNode(Process):
    """In simulation each set of joint states is one step, so a busy machine slows time and changes nothing else."""

    def __init__(self) -> None:
        super().__init__("controller")
        cell = Cell.load(self.cell_path)
        self.controller = Controller(cell)
        self.arms = [ArmTopics(self, channel) for channel in self.controller.channels.values()]
        self._poses = AnatomyPoses(self, self.controller)
        for name in cell.arms:  # last, so that a step sees every target that came with its joint states
            self.listen(JointState, f"{name}/{topics.MEASURED_JS}", partial(self._on_joints, name, messages.JointReader()), RELIABLE, info=True, raw=True)
        self.create_service(SelectFixtures, topics.SELECT_FIXTURES, self._on_select)
        self._exclusive = [f"{name}/{topic}" for name in cell.arms for topic in (topics.MEASURED_JS, topics.SERVO_JP)]
        self.time_ns, self._heard_s = -1, time.monotonic()
        self._stamps_ns = dict.fromkeys(cell.arms, -1)
        self._step_times_s: list[float] = []
        self._latencies_s: list[float] = []
        self._status_due, self._diagnostics_due, self._graph_due = Every(STATUS_S), Every(DIAGNOSTICS_S), Every(GRAPH_S)
        self._unsent: list[tuple[ArmTopics, int, Status, list[float], list[float]]] = []
        self._reported: object = None
        self._conflict: str | None = None

    def seconds(self, message: Any) -> float:
        return messages.nanoseconds(message.header.stamp) * 1e-9

    def _on_select(self, request: Any, response: Any) -> Any:
        problem = self.controller.select(request.name)
        response.success, response.message = problem is None, problem or ""
        self._report()
        return response

    def _on_joints(self, arm: str, read: messages.JointReader, data: bytes, info: dict[str, Any]) -> None:
        (stamp_ns, names, positions), controller = read(data), self.controller
        if not 0 <= stamp_ns - max(self.time_ns, 0) <= 1.5e9 * controller.cell.period_s:
            return  # not this simulation's next instant: a real robot's, perhaps
        controller.on_joints(arm, names, positions, stamp_ns * 1e-9)
        self._stamps_ns[arm], self._heard_s = stamp_ns, time.monotonic()
        if min(self._stamps_ns.values()) < stamp_ns:
            return
        if controller.last is None and (controller.waiting_for or self._check_graph()):
            return
        repeated = stamp_ns == self.time_ns  # the simulator missed the command, and asks again
        step = controller.last if repeated else controller.step(stamp_ns * 1e-9)
        for topics_of_arm in self.arms:
            topics_of_arm.command(stamp_ns, step)
        if not repeated:
            self._latencies_s.append((time.time_ns() - info["received_timestamp"]) * 1e-9)
            self._step_times_s.append(controller.step_s)
            self.time_ns = stamp_ns
            self._after_step()

    def _after_step(self) -> None:
        """At most one slow job a step, just after its command has gone, when the next is farthest off."""
        assert self.controller.last is not None
        now_s = self.time_ns * 1e-9
        if self._reported != self.controller.last.states:
            self._report()
        elif self._unsent:
            ArmTopics.report(*self._unsent.pop())
        elif self._status_due(now_s):
            self._read_statuses()
        elif self._graph_due(time.monotonic()):
            self._check_graph()
        elif self._diagnostics_due(now_s):
            self._diagnose(self.controller.statuses())

    def _check_graph(self) -> str | None:
        self._conflict = self._conflict or self.second_publisher(self._exclusive)
        if self._conflict:
            self.controller.guard.stop(self._conflict)
        return self._conflict

    def _read_statuses(self) -> list[Status]:
        statuses, timings = self.controller.statuses(), (self._step_times_s, self._latencies_s)
        self._unsent[:0] = [(arm, max(self.time_ns, 0), status, *timings) for arm, status in zip(self.arms, statuses, strict=True)]
        self._step_times_s, self._latencies_s = [], []
        return statuses

    def _report(self) -> None:
        statuses = self._read_statuses()
        while self._unsent:
            ArmTopics.report(*self._unsent.pop())
        states = tuple(status.state for status in statuses)
        if states != self._reported:
            self._reported = states
            self._diagnose(statuses)
            if states[0] == "fault":
                self.get_logger().error(f"fault: {statuses[0].reason}")

    def _diagnose(self, statuses: list[Status]) -> None:
        levels = {"following": messages.OK, "holding": messages.WARN, "fault": messages.ERROR}
        entries = [
            (arm.name, levels[s.state], f"{s.state}: {s.reason}".rstrip(": "), {"source": s.source, "slack_steps": s.slack_steps})
            for arm, s in zip(self.arms, statuses, strict=True)
        ]
        self.diagnose(max(self.time_ns, 0), entries)

    def run(self) -> int:
        controller = self.controller
        while not (self.stopping or self._conflict):
            self._wait_for_step()
        controller.closing, began_s = True, time.monotonic()
        while controller.last is not None and not controller.last.at_rest and time.monotonic() - began_s < MAX_STOP_S:
            self._wait_for_step()
            if time.monotonic() - self._heard_s > SILENT_S:
                controller.guard.stop("the joint states stopped while the arm was moving")
                break
        self._report()
        time.sleep(0.1)  # for that last status to leave
        if self._conflict:
            self.get_logger().error(f"{self._conflict}; stopping")
        return int(self._conflict is not None)

    def _wait_for_step(self) -> None:
        self._poses.look_up()
        self.wait(0.05)
        if time.monotonic() - self._heard_s > 0.04 or self.controller.last is None:
            if self._graph_due(time.monotonic()):
                self._check_graph()
                self._report()


def main() -> None:
    runtime.main(ControllerNode, priority=runtime.CONTROL_PRIORITY)


if __name__ == "__main__":
    main()
