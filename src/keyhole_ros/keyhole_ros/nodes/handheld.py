"""A gamepad or keyboard on `joy`, and any tracked device on `tracker/pose`, as a client of the guarded topics."""

import time

from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import Joy, JoyFeedback

from keyhole.cell import Cell
from keyhole.loop.handles import Handheld
from keyhole.realtime import Every
from keyhole_ros import messages, runtime
from keyhole_ros.operating import Operating
from keyhole_ros.runtime import NEWEST, RELIABLE, Process

PERIOD_S, RUMBLE_S = 0.02, 0.1


class HandheldNode(Process):
    def __init__(self) -> None:
        super().__init__("handheld")
        cell = Cell.load(self.cell_path)
        self._arms = [Operating(self, arm) for arm in cell.arms.values()]
        self._device = Handheld(cell.spec.handheld, len(self._arms))
        self._rumble = self.create_publisher(JoyFeedback, "joy/set_feedback", RELIABLE)
        self.listen(Joy, "joy", self._on_joy)
        self.listen(PoseStamped, "tracker/pose", self._on_tracker, NEWEST)

    def _on_joy(self, message: Joy) -> None:
        if command := self._device.on_joy(message.axes, message.buttons, time.monotonic()):
            self._arms[self._device.arm].command(command)

    def _on_tracker(self, message: PoseStamped) -> None:
        self._device.on_tracker(messages.matrix(message.pose.position, message.pose.orientation), time.monotonic())

    def _drive(self, now_s: float) -> float:
        """Returns the warning level that the hand should feel."""
        device, operating = self._device, self._arms[self._device.arm]
        if not device.held(now_s):
            return 0.0
        if (status := operating.status) is None or status.state == "fault":
            device.release()
            return 0.0
        if (target := device.target(operating.tip, now_s)) is not None:
            operating.send_pose(target)
        else:
            operating.send_twist(device.twist(operating.tip, operating.arm.tip_speed_m_per_s))
        if operating.arm.robot.has_jaw:
            operating.send_jaw(device.jaw(status.joints[-1], PERIOD_S))
        return status.warning

    def run(self) -> int:
        rumble_due, rumbling = Every(RUMBLE_S), 0.0
        while not self.stopping:
            time.sleep(PERIOD_S)
            self.wait(0)
            level = self._drive(now_s := time.monotonic())
            if (level or rumbling) and rumble_due(now_s):
                self._rumble.publish(messages.rumble(rumbling := level))
        self._rumble.publish(messages.rumble(0))
        return 0


def main() -> None:
    runtime.main(HandheldNode)


if __name__ == "__main__":
    main()
