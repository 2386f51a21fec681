"""The scripted operator. It is one more client of the guarded topics, and ends when its script does."""

import math
import time
from functools import partial
from pathlib import Path

import numpy as np
from crtk_msgs.msg import OperatingState
from geometry_msgs.msg import PointStamped, PoseStamped
from keyhole_msgs.msg import GuardStatus
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState

from keyhole.cell import Cell
from keyhole.geometry.poses import Floats, pose
from keyhole.loop import topics
from keyhole.spec.script import SETTLE_S, Script
from keyhole_ros import messages, runtime
from keyhole_ros.runtime import LATCHED, RELIABLE, Process, wall_ns

PERIOD_S = 0.01


class ScriptNode(Process):
    """Its time starts when the arms are enabled and in their ports, and it begins from where they then are."""

    def __init__(self) -> None:
        super().__init__("script")
        self._cell, path = Cell.load(self.cell_path), self.parameter("script", "", "A CSV of tip targets.")
        self._script = Script.load(Path(path), list(self._cell.arms)) if path else Script({})
        duration_s = self.parameter("duration", 0.0, "When to end [s]; 0 is a second after the script's last row.")
        self._duration_s = duration_s or self._script.duration_s + SETTLE_S
        self._starts: dict[str, Floats] = {}
        self._tips, self._jaws, self._opening, self._enabled = {}, {}, messages.JointStates(["jaw"]), False
        for arm, rows in self._script.waypoints.items():
            kind, topic = (
                (PointStamped, topics.GUARDED_TIP) if np.isnan(rows[:, 4]).all() else (PoseStamped, topics.GUARDED_CP)
            )
            self._tips[arm] = self.create_publisher(kind, f"{arm}/{topic}", RELIABLE)
            if not np.isnan(rows[:, 5]).all():
                self._jaws[arm] = self.create_publisher(JointState, f"{arm}/{topics.GUARDED_JAW}", RELIABLE)
        self._watching = [
            self.listen(GuardStatus, f"{arm}/{topics.STATUS}", partial(self._on_status, arm)) for arm in self._tips
        ]
        self.listen(OperatingState, f"{next(iter(self._cell.arms))}/{topics.GUARDED_STATE}", self._on_state, LATCHED)
        self._done_until, self._time_ns = self.create_publisher(Clock, topics.SCRIPT_TIME, RELIABLE), -1
        if self._cell.spec.lockstep:
            self.listen(Clock, "/clock", lambda message: setattr(self, "_time_ns", messages.nanoseconds(message.clock)))

    def _on_state(self, message: OperatingState) -> None:
        self._enabled = message.state == "ENABLED"

    def _on_status(self, arm: str, status: GuardStatus) -> None:
        if status.joints and status.mode == "inserted":
            self._starts[arm] = self._cell.arms[arm].robot.tip_pose(status.joints)
        else:
            self._starts.pop(arm, None)

    def _send(self, t_s: float) -> None:
        for arm, publisher in self._tips.items():
            *tip, roll, jaw = self._script.sample(arm, np.array([t_s]))[0]
            if math.isnan(roll):
                publisher.publish(messages.point(self._time_ns, tip))
            else:
                target = self._starts[arm] @ pose(rpy=(0, 0, roll))
                target[:3, 3] = tip
                publisher.publish(messages.pose(self._time_ns, target))
            if arm in self._jaws:
                self._jaws[arm].publish(self._opening(self._time_ns, np.array([jaw])))

    def _next_instant(self) -> None:
        if self._cell.spec.lockstep:
            self.wait(0.1)
        else:
            time.sleep(PERIOD_S)
            self.wait(0)
            self._time_ns = wall_ns()

    def _ready(self) -> bool:
        connected = all(publisher.get_subscription_count() for publisher in self._tips.values())
        return self._time_ns >= 0 and self._enabled and connected and len(self._starts) == len(self._tips)

    def run(self) -> int:
        while not self._ready():
            if self.stopping:
                return 0
            self._next_instant()
        self._script = self._script.starting_at({arm: start[:3, 3] for arm, start in self._starts.items()})
        for subscription in self._watching:
            self.forget(subscription)
        began_ns = self._time_ns
        while not self.stopping and (t_s := (self._time_ns - began_ns) * 1e-9) < self._duration_s:
            self._send(t_s)
            if self._cell.spec.lockstep:
                self._done_until.publish(messages.clock(self._time_ns))
            self._next_instant()
        return 0


def main() -> None:
    runtime.main(ScriptNode)


if __name__ == "__main__":
    main()
