"""An operator's end of one arm's guarded topics, and of the cell's services."""

import time
from typing import Any

import numpy as np
from crtk_msgs.msg import StringStamped
from geometry_msgs.msg import PointStamped, PoseStamped, TwistStamped
from keyhole_msgs.msg import GuardStatus
from sensor_msgs.msg import JointState

from keyhole.geometry.poses import Floats
from keyhole.loop import topics
from keyhole.loop.handles import Handle
from keyhole.robots.arm import Arm
from keyhole_ros import messages
from keyhole_ros.runtime import NEWEST, RELIABLE, Process

STALE_S = 0.5


class Operating:
    """Its targets have no stamp, so they suit simulated time and the wall clock alike."""

    def __init__(self, node: Process, arm: Arm) -> None:
        self.arm, self.handle, self._opening = arm, Handle(), messages.JointStates(["jaw"])
        kinds = {
            topics.GUARDED_TIP: PointStamped,
            topics.GUARDED_CP: PoseStamped,
            topics.GUARDED_CV: TwistStamped,
            topics.GUARDED_JAW: JointState,
            topics.GUARDED_COMMAND: StringStamped,
        }
        self._publishers = {
            topic: node.create_publisher(kind, f"{arm.name}/{topic}", RELIABLE) for topic, kind in kinds.items()
        }
        self._status: Any = None
        self._heard_s = 0.0
        node.listen(GuardStatus, f"{arm.name}/{topics.STATUS}", self._on_status, NEWEST)

    def _on_status(self, status: GuardStatus) -> None:
        if len(status.joints) == len(self.arm.start) and np.isfinite(status.joints).all():
            self._status, self._heard_s = status, time.monotonic()

    @property
    def status(self) -> Any:
        """None while the guard is silent."""
        return self._status if time.monotonic() - self._heard_s < STALE_S else None

    @property
    def tip(self) -> Floats:
        return self.arm.robot.tip_pose(self._status.joints)

    def command(self, word: str) -> None:
        if word in ("disable", "enable"):
            self.handle.drop()  # an old target must not start the arm again
        self._publishers[topics.GUARDED_COMMAND].publish(messages.state_command(0, word))

    def send_pose(self, target: Floats) -> None:
        self._publishers[topics.GUARDED_CP].publish(messages.pose(0, target))

    def send_twist(self, twist: Floats) -> None:
        self._publishers[topics.GUARDED_CV].publish(messages.twist(0, twist))

    def send_jaw(self, opening_rad: float | None) -> None:
        if opening_rad is not None:
            self._publishers[topics.GUARDED_JAW].publish(self._opening(0, np.array([opening_rad])))

    def follow_handle(self) -> None:
        handle, status = self.handle, self.status
        if status is None or status.state == "fault":
            handle.drop()
        elif handle.target is not None or handle.jaw is not None:
            handle.watch(self.tip[:3, 3], status.joints[-1] * self.arm.robot.has_jaw, time.monotonic())
            self.send_jaw(handle.jaw)
            if (target := handle.target) is not None:
                self._publishers[topics.GUARDED_TIP].publish(messages.point(0, target))
