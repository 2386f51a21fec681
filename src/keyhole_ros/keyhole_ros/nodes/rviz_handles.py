"""An interactive marker on each instrument, with a menu, as a client of the guarded topics."""

import time
from functools import partial
from typing import Any

import numpy as np
from interactive_markers import InteractiveMarkerServer, MenuHandler
from keyhole_msgs.srv import SelectFixtures
from visualization_msgs.msg import InteractiveMarkerFeedback

from keyhole.cell import Cell
from keyhole.geometry.poses import pose
from keyhole.loop import topics
from keyhole_ros import markers, messages, runtime
from keyhole_ros.operating import Operating
from keyhole_ros.runtime import Process

PERIOD_S = 0.02
GONE_S = 0.8  # RViz sends a keep-alive every quarter of a second of a drag
MENU = {"Stop": "disable", "Enable": "enable", "Clutch in": "pause", "Clutch out": "resume", "Take over": "take_over"}


class RvizHandlesNode(Process):
    def __init__(self) -> None:
        super().__init__("rviz_handles")
        cell = Cell.load(self.cell_path)
        self._arms = {name: Operating(self, arm) for name, arm in cell.arms.items()}
        self._server, select = (
            InteractiveMarkerServer(self, "handles"),
            self.create_client(SelectFixtures, topics.SELECT_FIXTURES),
        )
        self._dragged_s, self._shown = dict.fromkeys(cell.arms, np.inf), {name: np.zeros(3) for name in cell.arms}
        for name, operating in self._arms.items():
            self._server.insert(markers.handle(name), feedback_callback=partial(self._on_feedback, name))
            actions: dict[str, Any] = {title: partial(operating.command, word) for title, word in MENU.items()}
            if operating.arm.robot.has_jaw:
                actions["Open the jaws"] = partial(operating.handle.set_jaw, operating.arm.robot.chain.upper[-1])
                actions["Close the jaws"] = partial(operating.handle.set_jaw, 0.0)
            actions |= {
                f"Fixtures: {s}": partial(select.call_async, SelectFixtures.Request(name=s)) for s in cell.spec.sets
            }
            menu = MenuHandler()
            for title, action in actions.items():
                menu.insert(title, callback=partial(lambda action, _: action(), action))
            menu.apply(self._server, name)
        self._server.applyChanges()

    def _on_feedback(self, name: str, feedback: InteractiveMarkerFeedback) -> None:
        released = feedback.event_type == feedback.MOUSE_UP
        if feedback.header.frame_id == topics.WORLD and (released or feedback.event_type == feedback.POSE_UPDATE):
            self._arms[name].handle.drag(messages.xyz(feedback.pose.position), feedback.client_id, released)
        self._dragged_s[name], self._shown[name] = (
            np.inf if released or feedback.event_type == feedback.MENU_SELECT else time.monotonic(),
            np.zeros(3),
        )

    def run(self) -> int:
        while not self.stopping:
            time.sleep(PERIOD_S)
            self.wait(0)
            for _ in range(3):
                self.spin_others()
            for name, operating in self._arms.items():
                if time.monotonic() - self._dragged_s[name] > GONE_S:
                    operating.handle.drop()
                    self._dragged_s[name] = np.inf
                operating.follow_handle()
                idle = (
                    operating.status is not None and operating.handle.target is None and self._dragged_s[name] == np.inf
                )
                if idle and np.linalg.norm((tip := operating.tip[:3, 3]) - self._shown[name]) > 0.0002:
                    self._shown[name] = tip
                    self._server.setPose(name, messages.pose(0, pose(tip)).pose)
                    self._server.applyChanges()
        return 0


def main() -> None:
    runtime.main(RvizHandlesNode)


if __name__ == "__main__":
    main()
