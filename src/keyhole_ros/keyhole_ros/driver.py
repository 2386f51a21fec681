"""The arm's side of the contract, for every driver that Keyhole runs: states out, commands in."""

from collections.abc import Callable

from crtk_msgs.msg import OperatingState, StringStamped
from geometry_msgs.msg import PoseStamped
from keyhole_msgs.msg import ServoWithStop
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from keyhole.geometry.poses import Floats
from keyhole.loop import topics
from keyhole.realtime import Every
from keyhole.robots.arm import Arm
from keyhole.robots.stopping import StopPlan
from keyhole_ros import messages
from keyhole_ros.runtime import DEEP, LATCHED, RELIABLE, Process, QoSProfile

POSE_S = 0.01
RECORDED = QoSProfile(depth=2000)


class Driver:
    def __init__(
        self,
        node: Process,
        arm: Arm,
        on_command: Callable[[StopPlan], None] | None,
        on_state_command: Callable[[str], None],
    ) -> None:
        self.arm, self._node, self._pose_due = arm, node, Every(POSE_S)
        self.measured = node.create_publisher(JointState, f"{arm.name}/{topics.MEASURED_JS}", RECORDED)
        self._pose = node.create_publisher(PoseStamped, f"{arm.name}/{topics.MEASURED_CP}", RELIABLE)
        self._state = node.create_publisher(OperatingState, f"{arm.name}/{topics.OPERATING_STATE}", LATCHED)
        self._error = node.create_publisher(String, f"{arm.name}/{topics.ERROR}", LATCHED)
        self._joints = messages.JointStates(arm.robot.joint_names, velocities=True)
        self._plans = messages.StopPlans(len(arm.robot.joint_names))
        self._reported: object = None
        self._on_command, self.command_ns = on_command, 0
        node.listen(
            StringStamped,
            f"{arm.name}/{topics.STATE_COMMAND}",
            lambda message: on_state_command(message.string),
            RELIABLE,
        )
        if on_command is not None:
            node.listen(ServoWithStop, f"{arm.name}/{topics.SERVO_WITH_STOP}", self._on_servo, DEEP, raw=True)

    def _on_servo(self, data: bytes) -> None:
        # A bad command is a missing one, and the arm then runs the last good one's stop.
        if self._on_command and (command := self._plans.read(data)):
            self.command_ns, plan = command
            self._on_command(plan)

    def publish(self, time_ns: int, position: Floats, velocity: Floats, repeated: bool = False) -> None:
        self.measured.publish(self._joints(time_ns, position, velocity))
        if (self._pose_due(time_ns * 1e-9) or repeated) and self._pose.get_subscription_count():
            self._pose.publish(messages.pose(time_ns, self.arm.robot.tip_pose(position)))

    def report(self, time_ns: int, state: str, fault: str | None = None) -> None:
        """Publish the operating state if it has changed. A fault overrides `state`."""
        if (state, fault) == self._reported:
            return
        self._reported = state, fault
        if fault:
            self._error.publish(messages.text(fault))
            self._node.diagnose(time_ns, [(f"{self.arm.name} driver", messages.ERROR, fault, {})])
            self._node.get_logger().error(f"{self.arm.name}: {fault}")
        self._state.publish(messages.operating_state(time_ns, "FAULT" if fault else state))
