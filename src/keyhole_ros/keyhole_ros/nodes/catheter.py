"""The catheter and the C-arm. It owns the clock, and gives all that belongs to one step one stamp."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keyhole_msgs.msg import CatheterCommand, CatheterState
from rclpy.duration import Duration
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Joy
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import MarkerArray

from keyhole.endovascular.channels import RATE_HZ
from keyhole.endovascular.navigation import STEPS_PER_FRAME
from keyhole.errors import InputError
from keyhole.loop import catheter_controls, handles, topics
from keyhole.loop import catheter_topics as names
from keyhole.loop.catheter_plan import PACE, CatheterPlan
from keyhole.loop.catheter_session import Session
from keyhole.robots import description
from keyhole.spec.cell_file import CellSpec
from keyhole_ros import catheter_messages, messages, runtime
from keyhole_ros.carm_topics import CarmTopics
from keyhole_ros.runtime import DEEP, LATCHED, RELIABLE, Process

CATCH_UP_S = 0.3  # a longer delay, as while the expert plans, is not made up for by hurrying
REPEAT_S = 1.0  # in lockstep, for a driver that joins late


class CatheterNode(Process):
    def __init__(self) -> None:
        super().__init__("catheter")
        script = self.parameter("script", "", "For a replay: a run's folder, or a CSV file of velocities.")
        self._run = run = CatheterPlan(
            CellSpec.load(self.cell_path),
            Path(self.parameter("out", "", "The folder for the traces.")),
            self.parameter("mode", "teleop", "demo, teleop, replay, validate_fluoroscopy, idle or lockstep."),
            self.parameter("episodes", 1, "How many to run."),
            self.parameter("seed", 0, "Of the first episode."),
            Path(script) if script else None,
            self.parameter("duration", 0.0, "Of simulated time [s]; 0 is no limit.") or None,
        )
        self._record = self.parameter("record", "none", "What a recorder will take: it is waited for.")
        self._score = self.parameter("score", False, "Whether to write the score and the report at the end.")
        self._session, self._answered, self._buttons = Session(run), False, set[int]()
        self._drawn: object = None
        self._state = self.create_publisher(CatheterState, names.STATE, DEEP)
        self._ticks = self.create_publisher(Clock, "/clock", RELIABLE)
        self._tf = self.create_publisher(TFMessage, "/tf", DEEP)
        self._scene = self.create_publisher(MarkerArray, topics.MARKERS, LATCHED)
        self._live = self.create_publisher(MarkerArray, topics.LIVE_MARKERS, RELIABLE)
        self._planes = [CarmTopics(self, plane) for plane in range(self._session.episode.carm.planes)]
        if run.catheter.arm:
            arm = catheter_messages.carrier_arm()
            fixed = [edge for edge in description.transforms(arm, None) if edge[0] != topics.WORLD]
            self.create_publisher(TFMessage, "/tf_static", LATCHED).publish(messages.transforms(0, fixed))
            urdf = messages.text(description.cell_urdf([arm]))
            self.create_publisher(String, "robot_description", LATCHED).publish(urdf)
        self.listen(CatheterCommand, names.COMMAND, self._on_command)
        self.listen(
            String, names.CONTROL, lambda message: self._obey(self._session.control, message.data[:200]), RELIABLE
        )
        if run.mode == "teleop":
            self.listen(Joy, "joy", self._on_joy)

    @property
    def _time_ns(self) -> int:
        return round((self._session.ticks + 1) * 1e9 / RATE_HZ)  # not from 0, which TF takes for "the newest"

    def _obey(self, method: Callable[[Any], None], argument: Any) -> None:
        try:
            method(argument)
        except InputError as error:
            self.get_logger().warning(str(error), throttle_duration_sec=1.0)

    def _on_command(self, message: CatheterCommand) -> None:
        if self._run.mode != "lockstep" or messages.nanoseconds(message.header.stamp) == self._time_ns:
            self._answered = True
            self._obey(self._session.command, catheter_messages.velocities(message))

    def _on_joy(self, message: Joy) -> None:
        pressed = {k for k, down in enumerate(message.buttons[:32]) if down}
        for button in (pressed - self._buttons) & set(catheter_controls.PAD_BUTTONS):
            self._session.control(catheter_controls.PAD_BUTTONS[button])
        # Once more after the dead man's button is let go, to stop at once.
        if handles.DEAD_MAN in pressed | self._buttons:
            self._obey(self._session.command, catheter_controls.from_gamepad(message.axes, message.buttons))
        self._buttons = pressed

    def _publish(self) -> None:
        session, episode, time_ns = self._session, self._session.episode, self._time_ns
        self._ticks.publish(messages.clock(time_ns))
        self._tf.publish(messages.transforms(time_ns, catheter_messages.moving_frames(episode)))
        self._state.publish(catheter_messages.state(time_ns, session.number, episode, session.ended))
        if episode.steps % STEPS_PER_FRAME == 0 or self._run.mode == "lockstep":
            for plane in self._planes:
                plane.publish(time_ns, episode)
            if self._live.get_subscription_count():
                self._live.publish(catheter_messages.rod(episode))
        if self._drawn is not episode and self._scene.get_subscription_count():
            self._drawn = episode
            self._scene.publish(catheter_messages.scene(episode))

    def _await_recorder(self) -> None:
        kinds = {"none": [], "images": [names.IMAGE], "all": [names.IMAGE, names.ATTENUATION]}[self._record]
        wanted = [plane.images[kind] for plane in self._planes for kind in kinds]
        wanted += [self._state, self._tf, *(plane.info for plane in self._planes)] if kinds else []
        while not (self.stopping or all(self._is_recorded(publisher) for publisher in wanted)):
            time.sleep(0.05)
        time.sleep(0.3 if kinds else 0)  # for the other side to learn of this one too

    def _is_recorded(self, publisher: Any) -> bool:
        readers = self.get_subscriptions_info_by_topic(publisher.topic_name)
        return publisher.get_subscription_count() and any(r.node_name == "catheter_recorder" for r in readers)

    def _await_answer(self) -> None:
        self._answered, published_s = self._session.ended, time.monotonic()
        while not (self._answered or self.stopping):
            self.wait(0.05)
            if not self._answered and time.monotonic() > published_s + REPEAT_S:
                self._publish()
                published_s = time.monotonic()

    def run(self) -> int:
        session = self._session
        session.warm_up()
        self._await_recorder()
        self._publish()
        began_s = due_s = time.monotonic()
        cpu_s = time.process_time()
        while not (session.finished or self.stopping):
            if self._run.mode == "lockstep":
                self._await_answer()
            else:
                due_s = max(due_s + 1 / RATE_HZ, time.monotonic() - CATCH_UP_S)
                time.sleep(max(due_s - time.monotonic(), 0))
                self.wait(0)
            if not self.stopping:
                session.step()
                self._publish()
        session.close()
        simulated_s, cpu_s = session.ticks / RATE_HZ, time.process_time() - cpu_s
        pace = {"realtime_factor": simulated_s / (time.monotonic() - began_s), "cores": cpu_s / max(simulated_s, 1e-9)}
        pace["replay_deviation"] = session.deviation_m
        (self._run.out / PACE).write_text(json.dumps(pace), encoding="utf-8")
        for publisher in (self._state, *(one for plane in self._planes for one in plane.images.values())):
            publisher.wait_for_all_acked(Duration(seconds=4))
        if not self._score:
            return 0
        from keyhole.episodes import catheter_score

        score = catheter_score.score_graph(self._run)
        print(catheter_score.headline(score), *score["failures"], f"Report: {self._run.out}/report.html", sep="\n")
        return 0


def main() -> None:
    runtime.main(CatheterNode)


if __name__ == "__main__":
    main()
