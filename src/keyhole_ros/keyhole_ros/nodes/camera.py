"""The cell's simulated D405s. They render on the CPU, and only while someone subscribes to an image."""

import time
from functools import partial

import numpy as np
from geometry_msgs.msg import PoseStamped
from keyhole_msgs.msg import GuardStatus, TissueState

from keyhole.cell import Cell
from keyhole.geometry.poses import Floats
from keyhole.geometry.raster import Pinhole
from keyhole.geometry.shapes import Mesh
from keyhole.loop import topics
from keyhole.loop.viewing import camera_view
from keyhole.realtime import Every
from keyhole_ros import messages, runtime, tissue_topics
from keyhole_ros.camera_topics import CameraTopics
from keyhole_ros.runtime import NEWEST, Process

NAP_S = 0.005


class CameraNode(Process):
    def __init__(self) -> None:
        super().__init__("camera")
        self._cell = cell = Cell.load(self.cell_path)
        self._cameras = {
            name: (CameraTopics(self, name, Pinhole.of(spec), masks=True), Every(1 / spec.rate))
            for name, spec in cell.spec.cameras.items()
            if spec.simulated
        }
        self._variables = {name: arm.start for name, arm in cell.arms.items()}
        self._surfaces, self._poses, self._time_ns = dict[str, Mesh](), dict[str, Floats](), -1
        for name in cell.arms:
            self.listen(GuardStatus, f"{name}/{topics.STATUS}", partial(self._on_status, name), NEWEST)
        for name in (name for name, structure in cell.anatomy.items() if structure.spec.moving):
            self.listen(PoseStamped, topics.recorded_pose(name), partial(self._on_pose, name), NEWEST)
        self.listen(TissueState, topics.TISSUE_STATE, self._on_time, NEWEST)
        tissue_topics.watch_surfaces(self, cell, self._surfaces.__setitem__)

    def _on_time(self, message: GuardStatus | TissueState) -> None:
        self._time_ns = max(self._time_ns, messages.nanoseconds(message.header.stamp))

    def _on_status(self, arm: str, status: GuardStatus) -> None:
        if len(status.joints) == len(self._variables[arm]):
            self._variables[arm] = np.array(status.joints)
            self._on_time(status)

    def _on_pose(self, name: str, message: PoseStamped) -> None:
        self._poses[name] = messages.matrix(message.pose.position, message.pose.orientation)

    def run(self) -> int:
        while not self.stopping:
            time.sleep(NAP_S)
            self.wait(0)
            for name, (out, due) in self._cameras.items():
                if self._time_ns < 0 or not due(self._time_ns * 1e-9):
                    continue
                if out.watched:
                    view = camera_view(self._cell, name, list(self._variables.values()), self._surfaces, self._poses)
                    out.publish(self._time_ns, view.colour, view.depth_m, view.ids)
                else:
                    out.publish_info(self._time_ns)
        return 0


def main() -> None:
    runtime.main(CameraNode, priority=-5)


if __name__ == "__main__":
    main()
