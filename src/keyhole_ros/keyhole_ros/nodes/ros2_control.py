"""The driver of one arm under ros2_control: its joint states in, and a stream of trajectories out."""

import time

import numpy as np
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from keyhole import realtime
from keyhole.arms.trajectory import TrajectoryStream, is_torn
from keyhole.cell import Cell
from keyhole.realtime import Every
from keyhole.robots.stopping import StopPlan
from keyhole_ros import messages, runtime
from keyhole_ros.driver import Driver
from keyhole_ros.runtime import RELIABLE, Process, wall_ns


class Ros2ControlNode(Process):
    def __init__(self) -> None:
        super().__init__("ros2_control")
        self._cell = Cell.load(self.cell_path)
        self._arm = arm = self._cell.arms[self.parameter("arm", "", "The arm's name in the cell.")]
        self._names, self._read = arm.control_names, messages.JointReader()
        self._stream, self._last = TrajectoryStream(self._cell.period_s), (0, np.zeros(len(self._names)))
        self._driver = Driver(self, arm, self._on_command, self._on_state_command)
        self._trajectories = self.create_publisher(JointTrajectory, f"{arm.controller_name}/joint_trajectory", RELIABLE)
        self.listen(JointState, arm.spec.ros2_control.joint_states, self._on_joint_states, raw=True)
        self._enabled, self._commanded_s, self._torn = False, 0.0, False

    def _on_joint_states(self, data: bytes) -> None:
        stamp_ns, names, positions = self._read(data)
        if len(names) == len(positions) and set(self._names) <= set(names) and stamp_ns > self._last[0]:
            q = positions[own := [names.index(name) for name in self._names]]
            if self._arm.spec.ros2_control.hardware == "simulated":
                # The topic-based interface reads its states without a lock. Two in a row are never left out.
                velocity = self._read.velocities(data)[own]
                self._torn = not self._torn and is_torn(q - self._last[1], velocity)
                if self._torn:
                    return
            self._driver.publish(stamp_ns, q, (q - self._last[1]) * 1e9 / (stamp_ns - self._last[0]))
            self._last = stamp_ns, q

    def _on_state_command(self, command: str) -> None:
        if command == "enable" and self._stream.starved:
            self._stream = TrajectoryStream(self._cell.period_s)
        self._enabled = command == "enable" or (self._enabled and command != "disable")

    def _on_command(self, command: StopPlan) -> None:
        self._commanded_s, now_ns = time.monotonic(), wall_ns()
        if self._enabled and (path := self._stream.push(command, self._driver.command_ns, now_ns)):
            start_ns = path.start_ns + round((time.time_ns() - wall_ns()) / 1e6) * 1_000_000  # if the clock was set
            self._trajectories.publish(messages.trajectory(start_ns, self._names, *path[1:]))

    def run(self) -> int:
        report_due = Every(0.02)
        while not self.done(busy=time.monotonic() - self._commanded_s < 0.1):
            self.wait(0.02)
            if report_due(time.monotonic()):
                ready = self._enabled and self._trajectories.get_subscription_count()
                late = (
                    "a trajectory came too late, and the arm ran the last one's stop" if self._stream.starved else None
                )
                self._driver.report(wall_ns(), "ENABLED" if ready else "DISABLED", late)
        return 0


def main() -> None:
    runtime.main(Ros2ControlNode, priority=realtime.CONTROL_PRIORITY + 1)


if __name__ == "__main__":
    main()
