"""Every decision of the fixture controller node, without ROS. Times are seconds on the controller's clock."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keyhole.cell import Cell
from keyhole.errors import InputError, unknown
from keyhole.geometry.poses import Floats
from keyhole.guard import Guard, Step
from keyhole.guard.feedback import Feedback
from keyhole.guard.sensing import SILENCE_S
from keyhole.loop.requests import Request
from keyhole.loop.sources import Arbiter
from keyhole.robots.arm import Arm
from keyhole.spec.values import WORLD

COMMANDS = ("enable", "disable", "pause", "resume", "take_over")
NOTICE_S = 2.0
OTHER_CLOCK_S = 1e6  # between a simulation's time and the wall clock's


class Channel:
    """What the controller knows of one arm."""

    def __init__(self, arm: Arm, joints: Floats, part: slice) -> None:
        self.arm, self.joints, self.part = arm, joints[part], part
        self.request, self.arbiter, self.jaw_arbiter = Request(arm), Arbiter(), Arbiter()
        self.measured_s, self.jaw = -math.inf, 0.0
        self.paused, self.notice, self.notice_until_s = False, "", -math.inf


@dataclass(frozen=True)
class Status:
    state: str
    reason: str
    mode: str
    source: str
    fixture_set: str
    slack_steps: int
    rejected_steps: int
    joints: list[float]
    target: Floats
    rejected: Floats
    feedback: Feedback


class Controller:
    def __init__(self, cell: Cell) -> None:
        self.cell, self.guard, self.now_s = cell, Guard(cell), 0.0
        self.q = np.zeros(len(cell.start))
        parts = zip(cell.arms.values(), cell.joint_slices, strict=True)
        self.channels = {arm.name: Channel(arm, self.q, part) for arm, part in parts}
        self.last: Step | None = None
        self.step_s = 0.0
        self.closing = False
        self._unseen = {name for name, structure in cell.anatomy.items() if structure.spec.moving}

    @property
    def waiting_for(self) -> list[str]:
        """What must arrive before the first step."""
        arms = [f"joint states of {name}" for name, channel in self.channels.items() if channel.measured_s == -math.inf]
        return arms + [f"the pose of {name}" for name in sorted(self._unseen)]

    def on_joints(self, arm: str, names: Sequence[str], positions: Sequence[float] | Floats, at_s: float) -> None:
        channel = self.channels[arm]
        expected = channel.arm.robot.joint_names
        if names != expected:
            by_name = dict(zip(names, positions, strict=False))
            positions = [by_name[name] for name in expected if name in by_name]
        if len(positions) != len(expected):
            self.guard.stop(f"the joint states of {arm} name {', '.join(names)[:200]}; expected {', '.join(expected)}")
        elif self.last is not None or all(map(math.isfinite, positions)):
            channel.joints[:], channel.measured_s = positions, at_s

    def on_pose(self, name: str, pose: Floats, stamp_s: float) -> float:
        """Returns the time that the pose is taken to hold at. A stamp from another clock counts as now."""
        next_s = self.now_s + self.cell.period_s * (self.last is not None)
        at_s = stamp_s if stamp_s and abs(stamp_s - next_s) < OTHER_CLOCK_S else next_s
        self.guard.move(name, pose, age_s=next_s - at_s)
        self._unseen.discard(name)
        return at_s

    def on_jaw(self, arm: str, positions: Sequence[float], sequence: int | None) -> None:
        channel = self.channels[arm]
        if len(positions) != 1:
            self._notice(channel, f"a jaw target has one position, not {len(positions)}")
        elif channel.jaw_arbiter.admits("jaw", sequence, self.now_s):
            channel.request.set_jaw(positions[0], self.now_s)

    def admits(self, arm: str, topic: str, sequence: int | None, frame: str) -> Request | None:
        """The request to write a message into, or None if the message is to be ignored."""
        channel = self.channels[arm]
        if frame not in ("", WORLD):
            self._notice(channel, f"targets must be in the frame {WORLD}, not {frame[:60]!r}")
            return None
        owner = channel.arbiter.owner
        admitted = channel.arbiter.admits(topic, sequence, self.now_s)
        if channel.arbiter.owner is not owner:
            channel.request.forget_tip()
        if not admitted:
            self._notice(channel, f"another publisher on {topic} is ignored; send take_over to give it the arm")
        return channel.request if admitted else None

    def on_command(self, arm: str, command: str) -> None:
        channel, command = self.channels[arm], command.strip().lower()
        if command == "enable":
            self.guard.enable()
        elif command in ("disable", "stop"):
            self.guard.stop(f"a stop was commanded on {arm}")
        elif command in ("pause", "resume"):
            channel.paused = command == "pause"
        elif command == "take_over":
            channel.arbiter.take_over()
            channel.jaw_arbiter.take_over()
        else:
            self._notice(channel, unknown("state command", command, COMMANDS))

    def select(self, fixture_set: str) -> str | None:
        """Returns why not, if it fails."""
        try:
            self.guard.select(fixture_set)
        except InputError as error:
            return str(error)
        return None

    def _notice(self, channel: Channel, text: str) -> None:
        channel.notice, channel.notice_until_s = text, self.now_s + NOTICE_S

    def step(self, now_s: float) -> Step:
        self.now_s, dt = now_s, self.cell.period_s
        channels = list(self.channels.values())
        if self.last is None:
            self.guard.reset(self.q, [channel.jaw for channel in channels])
        command = self.q if self.last is None else self.last.q
        live = [c.request.advance(now_s, dt, command[c.part]) and not (c.paused or self.closing) for c in channels]
        tips = [c.request.tip if on else None for c, on in zip(channels, live, strict=True)]
        orientations, jaws = [c.request.orientation for c in channels], [c.request.jaw for c in channels]
        began_s = time.perf_counter()
        self.last = self.guard.step(
            self.q,
            np.array(tips) if all(live) else tips,
            orientations=orientations if any(o is not None for o in orientations) else None,
            jaws=jaws if any(jaw is not None for jaw in jaws) else None,
            clutch=False if all(live) else [not on for on in live],
            age_s=now_s - min(channel.measured_s for channel in channels),
        )
        self.step_s = time.perf_counter() - began_s
        if self.last.states[0] == "fault":
            for channel in channels:
                channel.request.drop()
        return self.last

    def statuses(self) -> list[Status]:
        fault, statuses = self.guard.fault, []
        for a, (channel, feedback) in enumerate(zip(self.channels.values(), self.guard.feedback(), strict=True)):
            state = "fault" if fault else self.last.states[a] if self.last else "holding"
            owner, tip = channel.arbiter.owner, channel.request.tip
            statuses.append(
                Status(
                    state,
                    fault or self._reason(channel, state),
                    "inserted",
                    owner.name if owner and state == "following" else "",
                    self.guard.fixture_set or "",
                    self.guard.slack_steps,
                    self.guard.rejected_steps,
                    channel.joints.tolist() + [channel.jaw] * channel.arm.robot.has_jaw if self.last else [],
                    np.full(3, math.nan) if tip is None else tip,
                    self.last.rejected[a] if self.last else np.zeros(3),
                    feedback,
                )
            )
        return statuses

    def _reason(self, channel: Channel, state: str) -> str:
        if self.last is None:
            return f"waiting for {', '.join(self.waiting_for) or 'the first step'}"
        if self.closing:
            return "shutting down"
        if channel.paused:
            return "the clutch is in"
        if self.now_s < channel.arbiter.confused_until_s:
            return "two publishers on one topic cannot be told apart; stop one"
        if self.now_s < channel.notice_until_s:
            return channel.notice
        return "" if state == "following" else f"no target for {SILENCE_S * 1e3:g} ms"
