"""Records the catheter's graph as a rosbag2 bag. Commands are left out: each state holds its own."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from keyhole_msgs.msg import CatheterState
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage

from keyhole.episodes.bag_writing import BagWriter, Topic
from keyhole.loop import catheter_topics as names
from keyhole.loop.results import BAG
from keyhole.spec.cell_file import CellSpec
from keyhole_ros import runtime
from keyhole_ros.definitions import describe
from keyhole_ros.nodes.recorder import LATCHED, WHOLE
from keyhole_ros.runtime import Process, QoSProfile

IMAGES = QoSProfile(depth=30)  # two seconds of them, and at most 120 MB


class CatheterRecorderNode(Process):
    def __init__(self) -> None:
        super().__init__("catheter_recorder")
        spec, out = CellSpec.load(self.cell_path), Path(self.parameter("out", "", "The folder for the bag."))
        everything = self.parameter("record", "images", "images, or all, which adds the attenuation channel.") == "all"
        wanted: list[tuple[str, Any, QoSProfile]] = [(names.STATE, CatheterState, WHOLE), ("/tf", TFMessage, WHOLE)]
        wanted += [("/tf_static", TFMessage, LATCHED), ("robot_description", String, LATCHED)]
        for plane in names.PLANES[: 2 if spec.carm.second_plane else 1]:
            wanted += [(f"{plane}/{names.CAMERA_INFO}", CameraInfo, WHOLE), (f"{plane}/{names.IMAGE}", Image, IMAGES)]
            wanted += [(f"{plane}/{names.ATTENUATION}", Image, IMAGES)] * everything
        wanted = [(self.resolve_topic_name(name), kind, qos) for name, kind, qos in wanted]
        described = [Topic(name, *describe(kind), qos is LATCHED) for name, kind, qos in wanted]
        self._bag = BagWriter(out / BAG, described, spec, compress=False)  # noise takes a core, and hardly shrinks
        self._heard = False
        for name, kind, qos in wanted:
            self.listen(kind, name, partial(self._on_message, name), qos, info=True, raw=True)

    def _on_message(self, topic: str, data: bytes, info: dict[str, Any]) -> None:
        self._bag.write(topic, info["received_timestamp"] or time.time_ns(), data)
        self._heard = True

    def run(self) -> int:
        while not self.done(self._heard):
            self._heard = False
            self.wait(0.05)
            self._bag.flush_if_due()
        self._bag.close()
        return 0


def main() -> None:
    runtime.main(CatheterRecorderNode)


if __name__ == "__main__":
    main()
