"""Teleoperation from one dVRK MTM, as a client of the guarded topics."""

import time
from functools import partial

import numpy as np
from crtk_msgs.msg import OperatingState
from geometry_msgs.msg import PoseStamped, Quaternion, WrenchStamped
from keyhole_msgs.msg import GuardStatus
from sensor_msgs.msg import JointState, Joy
from std_msgs.msg import Bool, Empty

from keyhole import realtime
from keyhole.cell import Cell
from keyhole.geometry.poses import Floats
from keyhole.loop import topics
from keyhole.loop.master import STALE_S, Master
from keyhole.realtime import Every
from keyhole_ros import messages, runtime
from keyhole_ros.runtime import LATCHED, RELIABLE, Process, wall_ns

PRESSED = 1  # 2 is a quick tap, after which the pedal is up
REPEAT_S = 0.2  # the dVRK can lose a command


class MasterNode(Process):
    def __init__(self) -> None:
        super().__init__("master")
        cell, name = Cell.load(self.cell_path), self.parameter("arm", "", "The MTM's name in the cell.")
        spec = cell.spec.masters[name]
        self._master = master = Master(spec, cell.arms[spec.arm], cell.spec.feedback.stiffness)
        self._target = self.create_publisher(PoseStamped, f"{spec.arm}/{topics.GUARDED_CP}", RELIABLE)
        self._jaw, self._opening = (
            self.create_publisher(JointState, f"{spec.arm}/{topics.GUARDED_JAW}", RELIABLE),
            messages.JointStates(["jaw"]),
        )
        self._force = self.create_publisher(WrenchStamped, f"{name}/{topics.MTM_FORCE}", RELIABLE)
        self._absolute = self.create_publisher(Bool, f"{name}/body/set_cf_orientation_absolute", RELIABLE)
        self._lock = self.create_publisher(Quaternion, f"{name}/lock_orientation", RELIABLE)
        self._unlock = self.create_publisher(Empty, f"{name}/unlock_orientation", RELIABLE)
        # Volatile, so that a press from before this node started never engages it.
        for attribute, pedals in (("clutched", spec.clutch), ("present", spec.operator_present)):
            for topic in pedals:
                self.listen(Joy, topic, partial(self._on_pedal, attribute), RELIABLE)
        self.listen(OperatingState, f"{spec.arm}/{topics.GUARDED_STATE}", self._on_guard_state, LATCHED)
        self.listen(GuardStatus, f"{spec.arm}/{topics.STATUS}", self._on_status)
        self.listen(WrenchStamped, f"{spec.arm}/{topics.FEEDBACK}", self._on_wall_force)
        self.listen(
            JointState,
            f"{name}/gripper/measured_js",
            lambda m: setattr(master, "gripper", m.position[0] if m.position else None),
        )
        self.listen(PoseStamped, f"{name}/{topics.MEASURED_CP}", self._on_hand)
        self._heard_s, self._repeat_due, self._locked, self._active = 0.0, Every(REPEAT_S), False, False

    def _on_pedal(self, attribute: str, message: Joy) -> None:
        setattr(self._master, attribute, bool(message.buttons) and message.buttons[0] == PRESSED)

    def _on_guard_state(self, message: OperatingState) -> None:
        self._master.enabled = message.state == "ENABLED" and not message.is_busy

    def _on_status(self, status: GuardStatus) -> None:
        if len(status.joints) == len(self._master.joints) and status.mode == "inserted":
            self._master.joints, self._master.joints_s = np.array(status.joints), time.monotonic()

    def _on_wall_force(self, message: WrenchStamped) -> None:
        self._master.wall_force_n, self._master.wall_force_s = messages.xyz(message.wrench.force), time.monotonic()

    def _on_hand(self, message: PoseStamped) -> None:
        self._heard_s = time.monotonic()
        self._step(
            messages.matrix(message.pose.position, message.pose.orientation) if messages.seconds(message) else None
        )

    def _step(self, hand: Floats | None) -> None:
        output, time_ns = self._master.step(time.monotonic(), hand), wall_ns()
        if output.target is not None:
            self._target.publish(messages.pose(time_ns, output.target))
        if output.jaw is not None:
            self._jaw.publish(self._opening(time_ns, np.array([output.jaw])))
        # A wrench makes the MTM float, so none is sent until an operator has enabled the arm.
        self._active |= self._master.enabled
        if not self._active:
            return
        self._force.publish(messages.wrench(time_ns, output.force_n, ""))
        if self._repeat_due(time.monotonic()) or self._locked != (output.lock is not None):
            self._locked = output.lock is not None
            self._absolute.publish(messages.flag(True))
            self._unlock.publish(Empty()) if output.lock is None else self._lock.publish(
                messages.pose(0, output.lock).pose.orientation
            )

    def run(self) -> int:
        try:
            while not self.stopping:
                self.wait(0.02)
                if time.monotonic() - self._heard_s > STALE_S:
                    self._step(None)
        finally:
            for _ in range(10):
                self._step(None)
                time.sleep(0.01)
        return 0


def main() -> None:
    runtime.main(MasterNode, priority=realtime.CONTROL_PRIORITY - 2)


if __name__ == "__main__":
    main()
