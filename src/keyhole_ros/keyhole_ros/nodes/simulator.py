"""The simulated arms, and the clock. Time moves on only when the controller has answered."""

import time
from functools import partial

import numpy as np
from crtk_msgs.msg import OperatingState, StringStamped
from geometry_msgs.msg import PoseStamped
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState

from keyhole.arms.simulated import simulate
from keyhole.cell import Cell
from keyhole.loop import topics
from keyhole.robots.arm import Arm
from keyhole_ros import messages, runtime
from keyhole_ros.runtime import LATCHED, RELIABLE, Every, Process, QoSProfile

SLOW_TOPICS_S = 0.01  # /clock, measured_cp and organs' poses
SCRIPT_LEAD_NS = 25_000_000  # how far time may run ahead of the script's last target
RESEND_S = 0.1
GONE_S = 1.0
CATCH_UP = 0.85  # of a period: the least time between two steps
RECORDED = QoSProfile(depth=2000)


class SimulatedArmTopics:
    def __init__(self, node: Process, arm: Arm, period_s: float) -> None:
        self.arm, self.plant, self.command = arm, simulate(arm, period_s), arm.start.copy()
        self.commanded_ns, self.problem, self.enabled = -1, "", True
        self._count, name = len(arm.robot.joint_names), arm.name
        self.measured = node.create_publisher(JointState, f"{name}/{topics.MEASURED_JS}", RECORDED)
        self._flange = node.create_publisher(PoseStamped, f"{name}/{topics.MEASURED_CP}", RELIABLE)
        self._state = node.create_publisher(OperatingState, f"{name}/{topics.OPERATING_STATE}", LATCHED)
        self._joints, self._opening = (messages.JointStates(names, velocities=True) for names in (arm.robot.joint_names, ["jaw"]))
        if arm.robot.has_jaw:
            self._jaw = node.create_publisher(JointState, f"{name}/{topics.JAW_MEASURED_JS}", RECORDED)
            node.listen(JointState, f"{name}/{topics.JAW_SERVO_JP}", partial(self._on_servo, slice(self._count, None), messages.JointReader()), RELIABLE, raw=True)
        node.listen(JointState, f"{name}/{topics.SERVO_JP}", partial(self._on_servo, slice(self._count), messages.JointReader()), RELIABLE, raw=True)
        node.listen(StringStamped, f"{name}/{topics.STATE_COMMAND}", self._on_state_command, RELIABLE)
        self._state.publish(messages.operating_state(0, "ENABLED"))
        self.time_ns = 0

    def _on_servo(self, part: slice, read: messages.JointReader, data: bytes) -> None:
        stamp_ns, _, positions = read(data)
        if stamp_ns != self.time_ns:
            return
        if len(positions) != len(self.command[part]) or not np.isfinite(positions).all():
            self.problem = f"{self.arm.name} got a command of the wrong length, or not finite"
        elif self.enabled:
            self.command[part] = positions
        if part.start is None:
            self.commanded_ns = self.time_ns

    def _on_state_command(self, message: StringStamped) -> None:
        if message.string in ("enable", "disable"):
            self.enabled = message.string == "enable"
            self._state.publish(messages.operating_state(self.time_ns, "ENABLED" if self.enabled else "DISABLED"))

    def publish(self) -> None:
        position, velocity, count = self.plant.position, self.plant.velocity, self._count
        if self.arm.robot.has_jaw:
            self._jaw.publish(self._opening(self.time_ns, position[count:], velocity[count:]))
        self.measured.publish(self._joints(self.time_ns, position[:count], velocity[:count]))

    def publish_pose(self) -> None:
        if self._flange.get_subscription_count():
            self._flange.publish(messages.pose(self.time_ns, self.arm.robot.tip_pose(self.plant.position)))


class SimulatorNode(Process):
    def __init__(self) -> None:
        super().__init__("simulator")
        self._cell = cell = Cell.load(self.cell_path)
        scripted = self.parameter("scripted", False, "Whether time waits for the script node.")
        self._arms = [SimulatedArmTopics(self, arm, cell.period_s) for arm in cell.arms.values() if arm.spec.simulated]
        self._clock_topic = self.create_publisher(Clock, "/clock", RELIABLE)
        self._organs = {
            name: self.create_publisher(PoseStamped, topics.simulated_pose(name), RELIABLE)
            for name, structure in cell.anatomy.items()
            if structure.spec.moving and structure.spec.moving.breathing
        }
        self._allowed_ns = -1.0 if scripted else float("inf")
        self.listen(Clock, topics.SCRIPT_TIME, self._on_script_time, RELIABLE)
        self._time_ns, self._slow_due = 0, Every(SLOW_TOPICS_S)

    def _on_script_time(self, message: Clock) -> None:
        self._allowed_ns = messages.nanoseconds(message.clock) + max(SCRIPT_LEAD_NS, 2e9 * self._cell.period_s)

    def _publish_slow_topics(self) -> None:
        self._clock_topic.publish(messages.clock(self._time_ns))
        for name, publisher in self._organs.items():
            publisher.publish(messages.pose(self._time_ns, self._cell.anatomy[name].breathing_at(self._time_ns * 1e-9)[0]))
        for arm in self._arms:
            arm.publish_pose()

    def _recorder_is_listening(self) -> bool:
        topic = self.resolve_topic_name(f"{self._arms[0].arm.name}/{topics.MEASURED_JS}")
        names = {endpoint.node_name for endpoint in self.get_subscriptions_info_by_topic(topic)}
        return "recorder" in names and all(arm.measured.get_subscription_count() >= 2 for arm in self._arms)

    def _exchange(self) -> bool:
        """Publish this instant, and wait for its commands. False if they will never come."""
        began_s = sent_s = time.monotonic()
        for arm in self._arms:
            arm.publish()
        while any(arm.commanded_ns < self._time_ns for arm in self._arms) or (self._time_ns > self._allowed_ns and not self.stopping):
            self.wait(RESEND_S / 2)
            if (now_s := time.monotonic()) - sent_s > RESEND_S:
                sent_s = now_s
                servo = self.resolve_topic_name(f"{self._arms[0].arm.name}/{topics.SERVO_JP}")
                if self.stopping and (now_s - began_s > GONE_S or not self.count_publishers(servo)):
                    return False
                self._publish_slow_topics()
                for arm in self._arms:
                    arm.publish()
        return True

    def run(self) -> int:
        while not (self.stopping or self._recorder_is_listening()):
            self.wait(0.01)
        period_s, steps, due_s, sent_s = self._cell.period_s, 0, time.monotonic(), 0.0
        self._publish_slow_topics()
        while self._exchange():
            if problem := next((arm.problem for arm in self._arms if arm.problem), None):
                self.get_logger().error(problem)
                return 1
            steps += 1
            self._time_ns = round(steps * period_s * 1e9)
            for arm in self._arms:
                arm.plant.step(arm.command)
                arm.time_ns = self._time_ns
            if self._slow_due(self._time_ns * 1e-9):
                self._publish_slow_topics()
            # Lost time is made up slowly, so that an operator never sees the arm race.
            due_s = max(due_s + period_s, time.monotonic() - 0.05)
            time.sleep(max(0.0, max(due_s, sent_s + CATCH_UP * period_s) - time.monotonic()))
            sent_s = time.monotonic()
        if any(np.abs(arm.plant.velocity).max() > 0.02 for arm in self._arms):
            self.diagnose(self._time_ns, [("simulator", messages.ERROR, "the controller fell silent, so time has stopped", {})])
            time.sleep(0.1)
        return 0


def main() -> None:
    runtime.main(SimulatorNode)


if __name__ == "__main__":
    main()
