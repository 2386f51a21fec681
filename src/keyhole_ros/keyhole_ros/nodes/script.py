"""The scripted operator. It is one more client of the guarded topics, and ends when its script does."""

import math
from functools import partial
from pathlib import Path

import numpy as np
from geometry_msgs.msg import PointStamped, PoseStamped
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState

from keyhole.geometry.poses import Floats, pose
from keyhole.loop import topics
from keyhole.spec.cell_file import CellSpec
from keyhole.spec.script import SETTLE_S, Script
from keyhole_ros import messages, runtime
from keyhole_ros.runtime import RELIABLE, Process


class ScriptNode(Process):
    def __init__(self) -> None:
        super().__init__("script")
        spec, path = CellSpec.load(self.cell_path), self.parameter("script", "", "A CSV of tip targets.")
        self._script = Script.load(Path(path), list(spec.arms)) if path else Script({})
        duration_s = self.parameter("duration", 0.0, "When to end [s]; 0 is a second after the script's last row.")
        self._duration_s = duration_s or self._script.duration_s + SETTLE_S
        self._starts: dict[str, Floats] = {}
        self._tips, self._jaws, self._jaw_states = {}, {}, messages.JointStates(["jaw"])
        self._watching = []
        for arm, rows in self._script.waypoints.items():
            kind, topic = (PointStamped, topics.GUARDED_TIP) if np.isnan(rows[:, 4]).all() else (PoseStamped, topics.GUARDED_CP)
            self._tips[arm] = self.create_publisher(kind, f"{arm}/{topic}", RELIABLE)
            if not np.isnan(rows[:, 5]).all():
                self._jaws[arm] = self.create_publisher(JointState, f"{arm}/{topics.GUARDED_JAW}", RELIABLE)
            self._watching.append(self.listen(PoseStamped, f"{arm}/{topics.MEASURED_CP}", partial(self._on_start, arm)))
        self._done_until = self.create_publisher(Clock, topics.SCRIPT_TIME, RELIABLE)
        self._time_ns = -1
        self.listen(Clock, "/clock", self._on_clock)

    def _on_start(self, arm: str, message: PoseStamped) -> None:
        if arm not in self._starts:
            self._starts[arm] = messages.matrix(message.pose.position, message.pose.orientation)

    def _on_clock(self, message: Clock) -> None:
        self._time_ns = messages.nanoseconds(message.clock)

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
                self._jaws[arm].publish(self._jaw_states(self._time_ns, np.array([jaw])))

    def run(self) -> int:
        while not self.stopping and not (
            self._time_ns >= 0 and len(self._starts) == len(self._tips) and all(p.get_subscription_count() for p in self._tips.values())
        ):
            self.wait(0.01)
        if self.stopping:
            return 0
        self._script = self._script.starting_at({arm: start[:3, 3] for arm, start in self._starts.items()})
        for subscription in self._watching:
            self.forget(subscription)
        began_ns = self._time_ns
        while not self.stopping:
            if (t_s := (self._time_ns - began_ns) * 1e-9) >= self._duration_s:
                break
            self._send(t_s)
            self._done_until.publish(messages.clock(self._time_ns))
            self.wait(0.1)
        return 0


def main() -> None:
    runtime.main(ScriptNode)


if __name__ == "__main__":
    main()
