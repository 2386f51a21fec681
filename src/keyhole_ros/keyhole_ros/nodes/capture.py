"""A RealSense D405, or a recording of one, on realsense-ros's topics."""

import sys
import time
from contextlib import closing
from pathlib import Path

from tf2_msgs.msg import TFMessage

from keyhole.capture.feed import Feed
from keyhole.errors import InputError
from keyhole.geometry.poses import pose
from keyhole.loop.topics import WORLD
from keyhole.realtime import Every
from keyhole.spec.camera import CameraSpec, chosen
from keyhole.spec.cell_file import CellSpec
from keyhole.spec.reading import check
from keyhole_ros import messages, runtime
from keyhole_ros.camera_topics import CameraTopics
from keyhole_ros.runtime import LATCHED, Process

DISCOVERY_S = 1.0  # before a recording plays, so that those who wait for it miss none of it


class CaptureNode(Process):
    def __init__(self) -> None:
        super().__init__("capture")
        cameras = CellSpec.load(self.cell_path).cameras if self.cell_path != Path() else {}
        wanted = self.parameter("camera", "", "Its name, if the cell or the bag has several.") or None
        self._name = chosen(self.cell_path, cameras, wanted)
        self._spec = spec = cameras.get(self._name, CameraSpec())
        if serial := self.parameter("serial", "", "Of the camera, if several are connected."):
            spec = spec.model_copy(update={"serial": check(CameraSpec, {"serial": serial}, Path("--serial")).serial})
        recording = self.parameter("recording", "", "A recording to play, in place of a camera.")
        out = self.parameter("out", "", "A folder to record into, with depth in the device's 0.1 mm.")
        self._in_graph = self.parameter("in_graph", False, "Whether a cell's graph runs too, and decides the end.")
        if self._in_graph and spec.simulated:
            raise InputError(f"{self.cell_path}: cameras.{self._name}.simulated: the graph would publish it twice")
        self._wait_s = DISCOVERY_S if recording else 0.0
        self._feed = Feed(
            spec,
            Path(recording) if recording else None,
            Path(out) if out else None,
            self.parameter("duration", 0.0, "How long to record or publish [s]. 0 is the default."),
            camera=wanted,
            loop=self.parameter("loop", False, "Whether to play the recording again and again."),
            stay=self._in_graph,
        )
        self._placed = self._name in cameras if self._in_graph else "pose" in spec.model_fields_set and not spec.arm

    def _topics(self) -> CameraTopics:
        lens, imager, at = self._feed.source.lens, self._feed.source.depth_imager, self._spec.pose
        if self._placed and not self._in_graph:  # otherwise the scene node says where it stands
            edge = WORLD, f"{self._name}_color_optical_frame", pose(at.xyz, at.rpy)
            self.create_publisher(TFMessage, "/tf_static", LATCHED).publish(messages.transforms(0, [edge]))
        return CameraTopics(
            self,
            self._name,
            lens.pinhole,
            placed=self._placed,
            distortion=lens.coefficients,
            depth_camera=imager.lens.pinhole if imager else None,
            depth_in_colour=imager.in_colour if imager else None,
        )

    def run(self) -> int:
        with closing(self._feed) as feed:
            topics, diagnosis_due, said = self._topics(), Every(1.0), ""
            print(f"Publishing {feed.source.path} under camera/{self._name}/.", file=sys.stderr, flush=True)
            time.sleep(self._wait_s)
            while not (self.stopping or feed.ended):
                if (images := feed.poll()) is not None:
                    topics.publish(images.time_ns, images.colour, images.depth_m, unaligned_m=images.unaligned_m)
                if feed.trouble != said:
                    said = feed.trouble
                    print(said or f"{feed.source.path} is back.", file=sys.stderr, flush=True)
                if diagnosis_due(time.monotonic()):
                    level = messages.ERROR if said else messages.OK
                    self.diagnose(time.time_ns(), [(self._name, level, said or "streaming", {"frames": feed.count})])
                self.wait(0)
        return 0


def main() -> None:
    runtime.main(CaptureNode, priority=-2)


if __name__ == "__main__":
    main()
