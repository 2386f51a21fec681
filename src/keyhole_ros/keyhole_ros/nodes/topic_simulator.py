"""A MuJoCo arm behind ros2_control's topic-based hardware interface. Each command is one step of it."""

import numpy as np
from sensor_msgs.msg import JointState

from keyhole import realtime
from keyhole.arms.mujoco_arm import MujocoArm
from keyhole.cell import Cell
from keyhole.robots import ros2_control
from keyhole_ros import messages, runtime
from keyhole_ros.runtime import DEEP, RELIABLE, Process, wall_ns

MAX_MISSED = 100


class TopicSimulatorNode(Process):
    def __init__(self) -> None:
        super().__init__("topic_simulator")
        arm = Cell.load(self.cell_path).arms[self.parameter("arm", "", "The arm's name in the cell.")]
        self._period_s = 1 / ros2_control.controllers([arm])["/**/controller_manager"]["ros__parameters"]["update_rate"]
        self._plant, self._command, self._count = (
            MujocoArm(arm, self._period_s),
            arm.start.copy(),
            len(arm.control_names),
        )
        commands, states = ros2_control.simulator_topics(arm.name)
        self._states, self._read = self.create_publisher(JointState, states, RELIABLE), messages.JointReader()
        self._joints = messages.JointStates(arm.control_names, velocities=True)
        self._stamp_ns = self._time_ns = 0
        self.listen(JointState, commands, self._on_command, DEEP, raw=True)

    def _on_command(self, data: bytes) -> None:
        stamp_ns, _, positions = self._read(data)
        if stamp_ns > self._stamp_ns and len(positions) == self._count and np.isfinite(positions).all():
            # Commands come at uneven times. They are resampled at the arm's own, or its speed would jitter.
            period_ns, before = round(self._period_s * 1e9), self._command[: self._count].copy()
            self._time_ns = max(self._time_ns, stamp_ns - MAX_MISSED * period_ns)
            began_ns = self._time_ns
            while self._time_ns + period_ns <= stamp_ns:
                self._time_ns += period_ns
                share = (self._time_ns - began_ns) / (stamp_ns - began_ns)
                self._command[: self._count] = before + share * (positions - before)
                self._plant.step(self._command)
            self._stamp_ns = stamp_ns
        self._states.publish(
            self._joints(wall_ns(), self._plant.position[: self._count], self._plant.velocity[: self._count])
        )

    def run(self) -> int:
        while not self.done(busy=False, linger_s=2.0):
            self.wait(0.1)
        return 0


def main() -> None:
    runtime.main(TopicSimulatorNode, priority=realtime.CONTROL_PRIORITY - 1)


if __name__ == "__main__":
    main()
