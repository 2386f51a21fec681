"""The browser console, as one more client of the topics."""

import contextlib
import io
import sys
import time
from functools import partial
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped
from keyhole_msgs.srv import SelectFixtures
from sensor_msgs.msg import Image
from std_msgs.msg import Bool

from keyhole.cell import Cell
from keyhole.console import access, panel, view
from keyhole.geometry.shapes import Mesh
from keyhole.loop import drawing, topics
from keyhole.realtime import Every
from keyhole_ros import messages, runtime, tissue_topics
from keyhole_ros.operating import Operating
from keyhole_ros.runtime import LATCHED, NEWEST, RELIABLE, Process

PERIOD_S, VIEW_S, PANEL_S, PLOTS_S = 0.02, 0.05, 0.15, 0.5
IMAGES = {"Camera": "camera/camera/color/image_raw", "X-ray": "carm/image_raw"}


class ConsoleNode(Process):
    def __init__(self) -> None:
        super().__init__("console")
        cell = Cell.load(self.cell_path)
        host = self.parameter("host", "127.0.0.1", "The address to listen on. Any but loopback needs a token.")
        with contextlib.redirect_stdout(io.StringIO()):  # viser's banner gives addresses without the token
            self._server, address = access.open_server(host, self.parameter("port", 8080, "Or the next free one."))
        self._arms = {name: Operating(self, arm) for name, arm in cell.arms.items()}
        self._record, self._select = (
            self.create_publisher(Bool, topics.RECORD, RELIABLE),
            self.create_client(SelectFixtures, topics.SELECT_FIXTURES),
        )
        gui, self._frames = self._server.gui, view.draw_cell(self._server, cell)
        self._controls = panel.Controls(
            gui,
            cell,
            self._send,
            lambda name: self._select.call_async(SelectFixtures.Request(name=name)),
            lambda on: self._record.publish(messages.flag(on)),
        )
        self._views = {name: view.ArmView(self._server, o.arm, o.handle) for name, o in self._arms.items()}
        self._panels = {
            name: panel.ArmPanel(gui, o.arm, self._send, o.handle.set_jaw) for name, o in self._arms.items()
        }
        self.listen(Bool, topics.RECORDING, lambda message: setattr(self._controls, "recording", message.data), LATCHED)
        for name in (name for name, structure in cell.anatomy.items() if structure.spec.moving):
            self.listen(PoseStamped, topics.recorded_pose(name), partial(self._on_pose, name), NEWEST)
        self._cell, self._unshown = cell, dict[str, Mesh]()
        tissue_topics.watch_surfaces(self, cell, self._unshown.__setitem__)
        for title, topic in IMAGES.items():
            self.listen(Image, topic, partial(self._on_image, title, Every(0.1)), NEWEST)
        print(f"Console: {address}", file=sys.stderr, flush=True)

    def _send(self, arm: str, command: str) -> None:
        for other in self._arms.values() if command == "disable" else ():
            other.handle.drop()
        self._arms[arm].command(command)

    def _on_pose(self, name: str, message: PoseStamped) -> None:
        if np.isfinite(placed := messages.matrix(message.pose.position, message.pose.orientation)).all():
            view.place(self._frames[name], placed)

    def _on_image(self, title: str, due: Every, image: Image) -> None:
        channels = {"mono8": 1, "rgb8": 3}.get(image.encoding, 0)
        if (
            due(time.monotonic())
            and 0 < image.width * channels <= image.step
            and len(image.data) == image.height * image.step > 0
        ):
            rows = np.frombuffer(image.data, np.uint8).reshape(image.height, -1)[:, : image.width * channels]
            self._controls.show_image(
                title, np.repeat(rows.reshape(image.height, image.width, channels), 3 // channels, axis=2)
            )

    def _show(self, name: str, status: Any) -> None:
        arm, point, normal = (
            self._arms[name].arm,
            messages.xyz(status.nearest_point),
            messages.xyz(status.nearest_normal),
        )
        gap = drawing.closest_points(arm, point, normal, status.clearance) if status.nearest else None
        self._views[name].show(np.array(status.joints), messages.xyz(status.target), gap, status.warning)
        self._controls.show(status.fixture_set)

    def run(self) -> int:
        view_due, panel_due, plots_due = Every(VIEW_S), Every(PANEL_S), Every(PLOTS_S)
        while not self.stopping:
            time.sleep(PERIOD_S)
            self.wait(0)
            now_s, tabs = time.monotonic(), self._server.get_clients()
            viewing, telling, plotting = (bool(tabs) and due(now_s) for due in (view_due, panel_due, plots_due))
            while viewing and self._unshown:
                view.draw(self._server, drawing.soft_drawing(self._cell, *self._unshown.popitem()))
            for name, operating in self._arms.items():
                if not tabs or (operating.handle.target is not None and operating.handle.holder not in tabs):
                    operating.handle.drop()
                operating.follow_handle()
                if viewing and (status := operating.status) is not None:
                    self._show(name, status)
                if telling:
                    self._panels[name].show(operating.status, now_s)
                if plotting:
                    self._panels[name].plot()
        with contextlib.redirect_stdout(io.StringIO()):
            self._server.stop()
        return 0


def main() -> None:
    runtime.main(ConsoleNode, priority=-2)


if __name__ == "__main__":
    main()
