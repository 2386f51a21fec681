"""The catheter's browser console, as one more client of the topics."""

import json
import sys
import time
from functools import partial

import numpy as np
from keyhole_msgs.msg import CatheterCommand, CatheterState
from sensor_msgs.msg import Image
from std_msgs.msg import String

from keyhole.console.catheter_panel import FluoroscopyPanel
from keyhole.loop import catheter_topics as names
from keyhole_ros import catheter_messages, messages, runtime
from keyhole_ros.runtime import NEWEST, RELIABLE, Process, QoSProfile

PERIOD_S = 0.015
LAST_IMAGE = QoSProfile(depth=1)  # reliable: one lost fragment of a megabyte would lose the frame


class CatheterConsoleNode(Process):
    def __init__(self) -> None:
        super().__init__("catheter_console")
        host = self.parameter("host", "127.0.0.1", "The address to listen on. Any but loopback needs a token.")
        self._panel = FluoroscopyPanel(host, self.parameter("port", 8080, "Or the next free one."))
        self._command = self.create_publisher(CatheterCommand, names.COMMAND, RELIABLE)
        self._control = self.create_publisher(String, names.CONTROL, RELIABLE)
        self._guided, self._showing, self._images = False, "", list[object]()
        self.listen(CatheterState, names.STATE, self._on_state, NEWEST)
        print(f"Console: {self._panel.address}", file=sys.stderr, flush=True)

    def _on_state(self, state: CatheterState) -> None:
        look = json.loads(state.look)
        self._guided = look["guidance"]
        insertion, rotation, bend, orbit, *offset, remaining, _ = state.state.tolist()
        figures = {"insertion": insertion, "rotation": rotation, "bend": bend, "orbit": orbit, "remaining": remaining}
        keys = ("patient", "goal", "arrived", "tilt", "wall_force", "kerma", "dose_area_product", "fluoroscopy_time")
        figures["distance"] = float(np.linalg.norm(offset))
        self._panel.tell(figures | {key: getattr(state, key) for key in keys} | {"look": look})

    def _on_image(self, plane: int, image: Image) -> None:
        if len(image.data) in (image.height * image.width, 3 * image.height * image.width) and len(image.data):
            self._panel.show(plane, np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, -1))

    def _subscribe(self) -> None:
        """To the one kind of image that is on show, and to none while no page is open."""
        wanted = "" if not self._panel.watched else names.GUIDANCE if self._guided else names.IMAGE
        if wanted != self._showing:
            for subscription in self._images:
                self.forget(subscription)
            self._showing, self._images = wanted, []
            for k, plane in enumerate(names.PLANES if wanted else ()):
                self._images.append(self.listen(Image, f"{plane}/{wanted}", partial(self._on_image, k), LAST_IMAGE))

    def run(self) -> int:
        moving = False
        while not self.stopping:
            time.sleep(PERIOD_S)
            self.wait(0)
            self._subscribe()
            for words in self._panel.words():
                self._control.publish(messages.text(words))
            velocities = self._panel.velocities(time.monotonic())
            if moving or velocities.any():  # silent at rest, so that a gamepad or a policy can drive
                self._command.publish(catheter_messages.command(0, velocities))
            moving = bool(velocities.any())
        self._panel.close()
        return 0


def main() -> None:
    runtime.main(CatheterConsoleNode)


if __name__ == "__main__":
    main()
