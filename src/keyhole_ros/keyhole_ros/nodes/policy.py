"""A policy as one more client of the topics. On arms it publishes only guarded ones, and ends at the first fault."""

import math
import sys
import time
from typing import Any

import numpy as np
from crtk_msgs.msg import OperatingState
from keyhole_msgs.msg import CatheterCommand, CatheterState, TissueState
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image

from keyhole.cell import Cell
from keyhole.errors import InputError
from keyhole.learning import from_messages, guidance, policies
from keyhole.learning.contract import APPENDIX, RATE_HZ, Array, Observation
from keyhole.learning.hands import Hands
from keyhole.learning.pilot import Pilot
from keyhole.loop import catheter_topics, topics
from keyhole.realtime import Every
from keyhole.spec.cell_file import CellSpec
from keyhole_ros import catheter_messages, messages, runtime, tissue_topics
from keyhole_ros.operating import STALE_S, Operating
from keyhole_ros.runtime import ANY, LATCHED, RELIABLE, Process, QoSProfile, wall_ns

NAP_S, SILENCE_S = 0.004, 30.0
LAST_IMAGE = QoSProfile(depth=1)  # reliable: one lost fragment would lose the frame


class _Link:
    """`turn` is called often. It notes when it last heard the graph and moved it, and returns why it ends."""

    def __init__(self, node: Process, pilot: Pilot, camera_topic: str) -> None:
        self._node, self._pilot, self._camera_topic = node, pilot, camera_topic
        self.steps, self.heard_s, self.lacking = 0, time.monotonic(), "the graph"
        self._image: Any = None
        self._image_s = 0.0
        if pilot.policy.pixels:
            node.listen(Image, camera_topic, self._on_image, LAST_IMAGE)

    def _on_image(self, image: Image) -> None:
        self._image, self._image_s = image, time.monotonic()

    def _with_image(self, observation: Observation, camera: str, fresh: bool) -> Observation | None:
        if not self._pilot.policy.pixels:
            return observation
        if not fresh:
            self.lacking = f"/{self._camera_topic}"
            return None
        return observation | {camera: from_messages.picture(self._image, self._pilot.policy.pixels, self._camera_topic)}


class CatheterLink(_Link):
    def __init__(self, node: Process, pilot: Pilot) -> None:
        super().__init__(node, pilot, f"{catheter_topics.PLANES[0]}/{catheter_topics.IMAGE}")
        self._publisher = node.create_publisher(CatheterCommand, catheter_topics.COMMAND, RELIABLE)
        self._state: Any = None
        self._answer: Any = None
        self._halted, self._acted_s = False, 0.0
        node.listen(CatheterState, catheter_topics.STATE, self._on_state, ANY)

    def _on_state(self, state: CatheterState) -> None:
        if self._state is None or state.episode != self._state.episode:
            self._pilot.begin(state.seed)
            self._acted_s = messages.seconds(state) - 0.5 / RATE_HZ
        if self._answer is not None and state.header.stamp == self._answer.header.stamp:
            self._publisher.publish(self._answer)  # in lockstep a state is repeated if its answer was lost
        self._state = state

    def _observe(self) -> Observation | None:
        """The image must be from after the last action. In lockstep, that is this instant's."""
        taken_s = -math.inf if self._image is None else messages.seconds(self._image)
        fresh = taken_s > max(self._acted_s, messages.seconds(self._state) - STALE_S)
        return self._with_image(from_messages.catheter(self._state, catheter_topics.STATE), "fluoroscopy", fresh)

    def halt(self) -> None:
        """Without a stamp, so that a graph in lockstep does not take it for an answer."""
        self._publisher.publish(catheter_messages.command(0, np.zeros(8)))

    def turn(self) -> int | None:
        state = self._state
        if state is None or (self._answer is not None and state.header.stamp == self._answer.header.stamp):
            return None
        if state.ended:
            return None if self._node.count_publishers(self._node.resolve_topic_name(catheter_topics.STATE)) else 0
        if state.arrived:
            return 0
        if (action := self._pilot.action(self._observe)) is not None:
            self._answer = catheter_messages.command(
                messages.nanoseconds(state.header.stamp), np.append(action, [0] * 4)
            )
            self._publisher.publish(self._answer)
            self.steps, self.heard_s, self._acted_s = self.steps + 1, time.monotonic(), messages.seconds(state)
        elif not self._halted:
            self.halt()
        self._halted = action is None
        return None


class ArmsLink(_Link):
    def __init__(self, node: Process, pilot: Pilot, cell: Cell) -> None:
        super().__init__(node, pilot, from_messages.colour_topic(cell.spec))
        self._cell, self._hands, self._due = cell, Hands(cell), Every(1 / RATE_HZ)
        self._arms = [Operating(node, arm) for arm in self._hands.arms]
        self._states, self._time_ns, self._driving = dict[str, str](), -1, False
        for arm in self._hands.arms:
            note = lambda message, name=arm.name: self._states.update({name: message.state})  # noqa: E731
            node.listen(OperatingState, f"{arm.name}/{topics.GUARDED_STATE}", note, LATCHED)
        node.listen(Clock, "/clock", lambda message: setattr(self, "_time_ns", messages.nanoseconds(message.clock)))
        self._guide: guidance.Guidance | None = None
        self._skin: Any = None
        self._holding: Any = None
        if "guidance" in pilot.policy.inputs:
            guidance.root_of(cell)
            tissue_topics.watch_surfaces(node, cell, self._on_surface)
            node.listen(TissueState, topics.TISSUE_STATE, lambda state: setattr(self, "_holding", state.holding))

    def _on_surface(self, name: str, mesh: Any) -> None:
        if name == guidance.ORGAN:
            self._guide, self._skin = self._guide or guidance.Guidance(self._cell, mesh.vertices), mesh.vertices

    def _observe(self, positions: list[Array]) -> Observation | None:
        found = {"state": self._hands.state(positions)}
        if "guidance" in self._pilot.policy.inputs:
            if self._guide is None or self._holding is None:
                self.lacking = "the tissue's topics"
                return None
            held = self._holding[self._hands.arms[0].index] == guidance.ORGAN
            found["guidance"] = self._guide(self._skin, self._hands.poses(positions), held)
        return self._with_image(found, APPENDIX.camera, time.monotonic() - self._image_s < STALE_S)

    def halt(self) -> None:
        for arm in self._arms if self._driving else ():
            arm.send_twist(np.zeros(6))
        self._driving = False

    def turn(self) -> int | None:
        statuses = [arm.status for arm in self._arms]
        if reasons := [status.reason for status in statuses if status is not None and status.state == "fault"]:
            print(f"keyhole: the policy ends, as the guard has faulted: {reasons[0]}", file=sys.stderr)
            return 1
        enabled = list(self._states.values()) == ["ENABLED"] * len(self._arms)
        if not (enabled and all(status is not None and status.mode == "inserted" for status in statuses)):
            self.heard_s = time.monotonic() if all(statuses) else self.heard_s  # an operator may take any time
            self.halt()
            self._pilot.drop()
            self._hands.let_go()
        elif self._due((self._time_ns if self._cell.spec.lockstep else wall_ns()) * 1e-9):
            positions = [np.array(status.joints) for status in statuses]
            if (action := self._pilot.action(lambda: self._observe(positions))) is not None:
                self.steps, self.heard_s, self._driving = self.steps + 1, time.monotonic(), True
            if self._driving:
                commands = self._hands.commands(np.zeros(len(APPENDIX.limits)) if action is None else action, positions)
                for arm, twist, opening in zip(self._arms, *commands, strict=True):
                    arm.send_twist(twist)
                    arm.send_jaw(opening)
        return None


class PolicyNode(Process):
    def __init__(self) -> None:
        super().__init__("policy")
        choice = policies.Choice.named(
            self.parameter("policy", "", "A checkpoint, FILE.py:NAME, MODULE:NAME, or a server's address."),
            self.parameter("timeout", policies.TIMEOUT_S, "For the policy's answer [s]."),
            self.parameter("horizon", policies.HORIZON, "How many actions of each chunk are run."),
            self.parameter("instruction", "", "For a server; empty is the task's.") or None,
        )
        self._steps = RATE_HZ * self.parameter("duration", 20.0, "Of the actions that it runs before it ends [s].")
        spec, self._silence_s = CellSpec.load(self.cell_path), SILENCE_S + choice.timeout_s
        pilot = Pilot(choice, spec)
        self._link = CatheterLink(self, pilot) if spec.catheter else ArmsLink(self, pilot, Cell(spec, self.cell_path))

    def run(self) -> int:
        link = self._link
        link.heard_s = time.monotonic()
        try:
            while not self.stopping and link.steps < self._steps:
                self.wait(NAP_S)
                if (status := link.turn()) is not None:
                    return status
                if time.monotonic() - link.heard_s > self._silence_s:
                    raise InputError(f"nothing comes from {link.lacking}, in ROS domain {self.context.get_domain_id()}")
            return 0
        finally:
            time.sleep(1 / RATE_HZ)  # the last action's own step
            link.halt()
            time.sleep(0.1)  # for it to be sent


def main() -> None:
    runtime.main(PolicyNode)


if __name__ == "__main__":
    main()
