"""The simulated arms, organs and tissue. Alone they own time, which moves on only when the controller has answered."""

import time
from functools import partial

import numpy as np
from geometry_msgs.msg import PoseStamped
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState

from keyhole import realtime
from keyhole.arms import simulated
from keyhole.arms.follower import Follower
from keyhole.cell import Cell
from keyhole.guard.sensing import STALE_S
from keyhole.loop import topics
from keyhole.loop.world import Plant
from keyhole.realtime import Every
from keyhole.robots.arm import Arm
from keyhole.robots.stopping import StopPlan
from keyhole_ros import messages, runtime
from keyhole_ros.driver import RECORDED, Driver
from keyhole_ros.runtime import RELIABLE, Process, wall_ns
from keyhole_ros.tissue_topics import TissueTopics

SLOW_TOPICS_S = 0.01  # /clock and organs' poses
SCRIPT_LEAD_NS = 25_000_000  # how far time may run ahead of the script's last target
RESEND_S = 0.1
GONE_S = 1.0
CATCH_UP = 0.85  # of a period: the least time between two steps


class SimulatedArm:
    def __init__(self, node: Process, arm: Arm, plant: simulated.SimulatedArm, period_s: float, lockstep: bool) -> None:
        self.arm, self.plant, self._command = arm, plant, arm.start.copy()
        self.time_ns, self.commanded_ns = 0, -1
        self._state, self._lockstep, self._period_s, self._count = (
            "ENABLED",
            lockstep,
            period_s,
            len(arm.robot.joint_names),
        )
        self._fault: str | None = None
        self.follower: Follower | None = None
        self.driver = Driver(node, arm, None if lockstep else self._on_plan, self._on_state_command)
        parts = {topics.JAW_SERVO_JP: slice(self._count, None)} if arm.robot.has_jaw else {}
        for topic, part in (parts | ({topics.SERVO_JP: slice(self._count)} if lockstep else {})).items():
            node.listen(
                JointState,
                f"{arm.name}/{topic}",
                partial(self._on_servo, part, messages.JointReader()),
                RELIABLE,
                raw=True,
            )
        if arm.robot.has_jaw:
            self._jaw = node.create_publisher(JointState, f"{arm.name}/{topics.JAW_MEASURED_JS}", RECORDED)
            self._opening = messages.JointStates(["jaw"], velocities=True)

    def _on_servo(self, part: slice, read: messages.JointReader, data: bytes) -> None:
        stamp_ns, _, positions = read(data)
        if self._lockstep and stamp_ns != self.time_ns:
            return
        if len(positions) != len(self._command[part]) or not np.isfinite(positions).all():
            self._fault = "a command had the wrong length, or was not finite"
        elif self._state == "ENABLED" and not self._fault:
            self._command[part] = positions
        if part.start is None:
            self.commanded_ns = stamp_ns

    def _on_plan(self, command: StopPlan) -> None:
        if self._state == "ENABLED" and not self._fault:
            self.follower = self.follower or Follower(command, self._period_s)
            self.follower.push(command)

    def _on_state_command(self, command: str) -> None:
        if command == "disable" or (command == "enable" and self.follower is None):
            self._state, self._fault = command.upper() + "D", None

    def step(self, time_ns: int) -> None:
        if self.follower is not None:
            self._command[: self._count] = self.follower.advance(self._period_s)[0]
            if self.follower.starved:
                self._fault = "the controller fell silent, and the arm braked by itself"
            self.follower = None if self.follower.finished else self.follower
        self.plant.step(self._command)
        self.time_ns = time_ns

    def publish(self, repeated: bool = False) -> None:
        position, velocity, count = self.plant.position, self.plant.velocity, self._count
        if self.arm.robot.has_jaw:
            self._jaw.publish(self._opening(self.time_ns, position[count:], velocity[count:]))
        self.driver.publish(self.time_ns, position[:count], velocity[:count], repeated)
        self.driver.report(self.time_ns, self._state, self._fault)


class SimulatorNode(Process):
    def __init__(self) -> None:
        super().__init__("simulator")
        self._cell = cell = Cell.load(self.cell_path)
        scripted = self.parameter("scripted", False, "Whether simulated time waits for the script node.")
        self._duration_s = self.parameter("duration", 0.0, "When to end [s], in a cell without arms. 0 is never.")
        self._plant = Plant(cell)
        self._tissue = TissueTopics(self, self._plant) if cell.tissue else None
        self._arms = [
            SimulatedArm(self, arm, self._plant.arms[arm.index], cell.period_s, cell.spec.lockstep)
            for arm in cell.arms.values()
            if arm.spec.simulated
        ]
        self._clock_topic = self.create_publisher(Clock, "/clock", RELIABLE) if cell.spec.lockstep else None
        self._organs = {
            name: self.create_publisher(PoseStamped, topics.simulated_pose(name), RELIABLE)
            for name, structure in cell.anatomy.items()
            if structure.spec.moving and structure.spec.moving.breathing
        }
        self._recorded = self.parameter("recorded", False, "Whether simulated time waits for the recorder to start.")
        self._allowed_ns = -1.0 if scripted else float("inf")
        self.listen(Clock, topics.SCRIPT_TIME, self._on_script_time, RELIABLE)
        self._began_ns = self._time_ns = self._steps = 0
        self._slow_due = Every(SLOW_TOPICS_S)

    def _on_script_time(self, message: Clock) -> None:
        self._allowed_ns = messages.nanoseconds(message.clock) + max(SCRIPT_LEAD_NS, 2e9 * self._cell.period_s)

    def _publish_slow_topics(self, repeated: bool = False) -> None:
        if self._tissue is not None:
            self._tissue.publish_walls(self._time_ns, whole=True) if repeated else self._tissue.publish(self._time_ns)
        if self._clock_topic is not None:
            self._clock_topic.publish(messages.clock(self._time_ns))
        for name, publisher in self._organs.items():
            pose, _ = self._cell.anatomy[name].breathing_at((self._time_ns - self._began_ns) * 1e-9)
            publisher.publish(messages.pose(self._time_ns, pose))

    def _step(self) -> None:
        self._steps += 1
        self._time_ns = self._began_ns + round(self._steps * self._cell.period_s * 1e9)
        for arm in self._arms:
            arm.step(self._time_ns)
        self._plant.step_tissue()
        if self._slow_due(self._time_ns * 1e-9):
            self._publish_slow_topics()

    def _recorder_is_listening(self) -> bool:
        topic = f"{self._arms[0].arm.name}/{topics.MEASURED_JS}" if self._arms else topics.TISSUE_STATE
        topic = self.resolve_topic_name(topic)
        names = {endpoint.node_name for endpoint in self.get_subscriptions_info_by_topic(topic)}
        return "recorder" in names and all(arm.driver.measured.get_subscription_count() >= 2 for arm in self._arms)

    def _exchange(self) -> bool:
        """Publish this instant, and wait for its commands. False if they will never come."""
        began_s = sent_s = time.monotonic()
        for arm in self._arms:
            arm.publish()
        while any(arm.commanded_ns < self._time_ns for arm in self._arms) or (
            self._time_ns > self._allowed_ns and not self.stopping
        ):
            self.wait(RESEND_S / 2)
            if (now_s := time.monotonic()) - sent_s > RESEND_S:
                sent_s = now_s
                servo = self.resolve_topic_name(f"{self._arms[0].arm.name}/{topics.SERVO_JP}")
                if self.stopping and (now_s - began_s > GONE_S or not self.count_publishers(servo)):
                    return False
                self._publish_slow_topics(repeated=True)
                for arm in self._arms:
                    arm.publish(repeated=True)
        return bool(self._arms) or not (self.stopping or 0 < self._duration_s <= self._time_ns * 1e-9 + 1e-9)

    def _run_in_lockstep(self) -> None:
        while not (self.stopping or not self._recorded or self._recorder_is_listening()):
            self.wait(0.01)
        period_s, due_s, sent_s = self._cell.period_s, time.monotonic(), 0.0
        self._publish_slow_topics()
        while self._exchange():
            self._step()
            # Lost time is made up slowly, so that an operator never sees the arm race.
            due_s = max(due_s + period_s, time.monotonic() - 0.05)
            time.sleep(max(0.0, max(due_s, sent_s + CATCH_UP * period_s) - time.monotonic()))
            sent_s = time.monotonic()
        if any(np.abs(arm.plant.velocity).max() > 0.02 for arm in self._arms):
            self.diagnose(
                self._time_ns, [("simulator", messages.ERROR, "the controller fell silent, so time has stopped", {})]
            )
            time.sleep(0.1)

    def _run_on_the_wall_clock(self) -> None:
        self._began_ns, complain_due = wall_ns(), Every(1.0)
        while not self.done(busy=any(arm.follower for arm in self._arms)):
            self.wait(0)
            self._step()
            behind_s = (wall_ns() - self._time_ns) * 1e-9
            time.sleep(max(0.0, -behind_s))
            for arm in self._arms:
                arm.publish()
            if behind_s > STALE_S and complain_due(time.monotonic()):
                complaint = f"the simulator is {behind_s * 1e3:.0f} ms behind the wall clock, so its states are stale"
                self.diagnose(wall_ns(), [("simulator", messages.ERROR, complaint, {})])
                self.get_logger().error(complaint)

    def run(self) -> int:
        if self._cell.spec.lockstep:
            self._run_in_lockstep()
        else:
            # Tissue may need more than a core has, and at real-time priority would then starve the machine.
            realtime.set_priority(0 if self._tissue else realtime.CONTROL_PRIORITY - 1)
            self._run_on_the_wall_clock()
        if self._tissue is not None:
            self._tissue.publish(self._time_ns)
            self._tissue.publish_surfaces(self._time_ns, list(self._cell.tissue))
            self._tissue.wait_until_heard()
        return 0


def main() -> None:
    runtime.main(SimulatorNode)


if __name__ == "__main__":
    main()
