"""Records the graph as a rosbag2 bag. It leaves out every topic that an actuator obeys, and `enable` too."""

import time
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PointStamped, PoseStamped, TwistStamped
from keyhole_msgs.msg import GuardStatus, Surface, TissueState
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, String
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import MarkerArray

from keyhole.episodes.bag_writing import BagWriter, Topic
from keyhole.loop import topics
from keyhole.loop.results import BAG
from keyhole.spec.cell_file import CellSpec
from keyhole_ros import messages, runtime
from keyhole_ros.definitions import describe
from keyhole_ros.runtime import DurabilityPolicy, Process, QoSProfile, ReliabilityPolicy

WHOLE = QoSProfile(depth=20_000)
FROM_THE_START = QoSProfile(depth=20_000, durability=DurabilityPolicy.TRANSIENT_LOCAL)
FROM_ANYONE = QoSProfile(depth=20_000, reliability=ReliabilityPolicy.BEST_EFFORT)
LATCHED = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
NAP_S = 0.02  # waking for every message would take the control loop's core a thousand times a second


def recorded(spec: CellSpec) -> list[tuple[str, Any, QoSProfile]]:
    of_arm = [
        (topics.MEASURED_JS, JointState, WHOLE),
        (topics.JAW_MEASURED_JS, JointState, WHOLE),
        (topics.STATUS, GuardStatus, FROM_THE_START),
        (topics.GUARDED_TIP, PointStamped, FROM_ANYONE),
        (topics.GUARDED_CP, PoseStamped, FROM_ANYONE),
        (topics.GUARDED_CV, TwistStamped, FROM_ANYONE),
        (topics.GUARDED_JAW, JointState, FROM_ANYONE),
    ]
    return [
        *((f"{arm}/{topic}", kind, qos) for arm in spec.arms for topic, kind, qos in of_arm),
        *((topics.recorded_pose(name), PoseStamped, WHOLE) for name, s in spec.anatomy.items() if s.moving),
        *((topics.tissue_surface(name), Surface, FROM_THE_START) for name in spec.tissue),
        *[(topics.TISSUE_STATE, TissueState, FROM_THE_START)] * bool(spec.tissue),
        ("/tf", TFMessage, FROM_ANYONE),
        ("/tf_static", TFMessage, LATCHED),
        ("robot_description", String, LATCHED),
        (topics.MARKERS, MarkerArray, LATCHED),
        ("/diagnostics", DiagnosticArray, FROM_ANYONE),
    ]


class RecorderNode(Process):
    def __init__(self) -> None:
        super().__init__("recorder")
        spec = CellSpec.load(self.cell_path)
        self._lockstep = spec.lockstep
        self._out = Path(self.parameter("out", "", "The folder for the bag."))
        self._score = self.parameter("score", False, "Whether to score the bag at the end, as `keyhole score` does.")
        wanted = [(self.resolve_topic_name(name), kind, qos) for name, kind, qos in recorded(spec)]
        self._spec, self._topics = spec, [Topic(name, *describe(kind), qos is LATCHED) for name, kind, qos in wanted]
        self._bag = BagWriter(self._out / BAG, self._topics, spec)
        self._clip: BagWriter | None = None
        self._latched: dict[str, list[bytes]] = {topic.name: [] for topic in self._topics if topic.latched}
        self._recording = self.create_publisher(Bool, topics.RECORDING, runtime.LATCHED)
        self.listen(Bool, topics.RECORD, lambda message: self._record_clip(message.data), runtime.RELIABLE)
        self._surfaces: dict[str, bytes] = {}  # a body at rest is not published again, and a clip needs it
        self._running = False
        for name, kind, qos in wanted:
            self.listen(kind, name, partial(self._on_message, name), qos, info=True, raw=True)

    def _on_message(self, topic: str, data: bytes, info: dict[str, Any]) -> None:
        for bag in filter(None, (self._bag, self._clip)):
            bag.write(topic, info["received_timestamp"] or time.time_ns(), data)
        if topic in self._latched:
            self._latched[topic].append(data)
        elif topic.endswith("/surface"):
            self._surfaces[topic] = data
        self._running |= topic.endswith((topics.STATUS, topics.TISSUE_STATE))

    def _record_clip(self, wanted: bool) -> None:
        """A clip is a bag of its own, beside that of the whole run."""
        if wanted and self._clip is None:
            folder = next(path for n in count(1) if not (path := self._out / "clips" / f"clip_{n}").exists())
            self._clip = BagWriter(folder, self._topics, self._spec)
            for topic, kept in (self._latched | {t: [data] for t, data in self._surfaces.items()}).items():
                for data in kept:
                    self._clip.write(topic, time.time_ns(), data)
        elif not wanted and self._clip is not None:
            self._clip.close()
            self._clip = None
        self._recording.publish(messages.flag(wanted))

    def _record(self) -> bool:
        """Returns whether the controller is still running."""
        self._running = False
        time.sleep(NAP_S)
        self.wait(0)
        for bag in filter(None, (self._bag, self._clip)):
            bag.flush_if_due()
        return self._running

    def run(self) -> int:
        # The stop is part of the run, and lasts a little longer than the controller.
        while not self.done(self._record(), linger_s=0.3 if self._lockstep else 1.2):
            pass
        self._record_clip(False)
        self._bag.close()
        if not self._score:
            return 0
        from keyhole.cli.main import main as keyhole

        return keyhole(["score", str(self._out / BAG), "--out", str(self._out)])


def main() -> None:
    runtime.main(RecorderNode, priority=-5)


if __name__ == "__main__":
    main()
