"""Every decision of the fixture controller node, without ROS. Times are seconds on the controller's clock."""

import contextlib
import inspect
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keyhole.cell import Cell
from keyhole.errors import InputError, unknown
from keyhole.geometry.poses import Floats, quaternion
from keyhole.guard import Guard, Step
from keyhole.guard.feedback import Feedback
from keyhole.guard.sensing import SILENCE_S, STALE_S
from keyhole.loop.channel import KNOWN_TOOL, Channel
from keyhole.loop.procedures import Failed, Procedures, is_inserted
from keyhole.loop.requests import Request
from keyhole.loop.topics import COMMANDS, WORLD

OTHER_CLOCK_S = 1e6  # between a simulation's time and the wall clock's
ENABLE_WITHIN_S = 5.0  # an enable that cannot take effect by then lapses, so that no arm starts unexpectedly
RESEND_S = 0.5
SETTLE_S = 0.2  # commands go on this long at rest, for a late arm to arrive


class Status(NamedTuple):
    state: str
    reason: str
    mode: str
    source: str
    fixture_set: str
    slack_steps: int
    rejected_steps: int
    joints: list[float]
    requests: list[float]
    target: Floats
    rejected: Floats
    feedback: Feedback


class Controller:
    """Under the wall clock it sends nothing until it is enabled, nor once a fault has brought the arms to rest."""

    def __init__(self, cell: Cell) -> None:
        self.cell, self.guard, self.now_s = cell, Guard(cell), 0.0
        self.q = cell.start
        parts = zip(cell.arms.values(), cell.joint_slices, strict=True)
        self.channels = {arm.name: Channel(arm, self.q, part) for arm, part in parts}
        self.last: Step | None = None
        self.step_s = 0.0
        self.closing = self.commanding = False
        self.to_robots: list[tuple[str, str]] = []  # state commands for the node to send
        self._lockstep = cell.spec.lockstep
        self._unseen = {name for name, structure in cell.anatomy.items() if structure.spec.moving}
        self._surfaces_s = {name: -math.inf for name in cell.tissue if cell.rules[name]}
        self._enable_until_s, self._homing_until_s = math.inf if self._lockstep else -math.inf, -math.inf
        self._releasing, self._refusal = False, ""
        self._asked_s = self._moved_s = self._looked_s = -math.inf

    @property
    def waiting_for(self) -> list[str]:
        """What must arrive before the arms can be enabled."""
        channels = self.channels.items()
        arms = [f"joint states of {name}" for name, c in channels if not self.now_s - c.measured_s <= STALE_S]
        jaws = [f"the jaw's state of {name}" for name, c in channels if not c.jaw_seen]
        surfaces = [f"the surface of {name}" for name, at_s in self._surfaces_s.items() if at_s == -math.inf]
        return arms + jaws + [f"the pose of {name}" for name in sorted(self._unseen)] + surfaces

    @property
    def surfaces_s(self) -> float:
        """When the oldest surface of protected tissue held."""
        return min(self._surfaces_s.values(), default=math.inf)

    def on_surface(self, name: str, vertices: Floats, faces: Floats, stamp_s: float) -> None:
        next_s = self.now_s + self.cell.period_s * self.commanding
        # One that fits no known faces is a missing one, and the wall goes stale.
        with contextlib.suppress(InputError):
            if len(faces) or self._surfaces_s[name] > -math.inf:
                self.guard.deform(name, vertices, faces if len(faces) else None, age_s=next_s - stamp_s)
                self._surfaces_s[name] = stamp_s

    def on_joints(self, arm: str, names: Sequence[str], positions: Sequence[float] | Floats, at_s: float) -> None:
        channel = self.channels[arm]
        expected = channel.arm.robot.joint_names
        if names != expected:
            by_name = dict(zip(names, positions, strict=False))
            positions = [by_name[name] for name in expected if name in by_name]
        # A PSM without a tool reports its motors' joints.
        channel.bad_names = "" if len(positions) == len(expected) else ", ".join(names)[:200] or "nothing"
        if channel.bad_names:
            self.check_robot(arm)
        elif self.commanding or all(map(math.isfinite, positions)):
            channel.joints[:], channel.measured_s = positions, at_s

    def check_robot(self, arm: str) -> None:
        """Call when what a robot says of itself has changed."""
        if self.commanding and (problem := self.channels[arm].problem()):
            self.guard.stop(problem)

    def on_tool(self, arm: str, tool: str) -> None:
        channel = self.channels[arm]
        first_news = not channel.tool and tool.startswith(KNOWN_TOOL)  # a latched message may come after the enable
        if self.commanding and tool != channel.tool and not first_news:
            self.guard.stop(f"the tool of {arm} was changed")
        channel.tool = tool[:80]

    def on_pose(self, name: str, pose: Floats, stamp_s: float) -> float:
        """Returns the time that the pose is taken to hold at. A stamp from another clock counts as now."""
        next_s = self.now_s + self.cell.period_s * self.commanding
        at_s = stamp_s if stamp_s and abs(stamp_s - next_s) < OTHER_CLOCK_S else next_s
        self.guard.move(name, pose, age_s=next_s - at_s)
        self._unseen.discard(name)
        return at_s

    def on_jaw(self, arm: str, positions: Sequence[float], sequence: int | None) -> None:
        channel = self.channels[arm]
        if len(positions) != 1:
            channel.tell(f"a jaw target has one position, not {len(positions)}", self.now_s)
        elif channel.jaw_arbiter.admits("jaw", sequence, self.now_s):
            channel.request.set_jaw(positions[0], self.now_s)

    def admits(self, arm: str, topic: str, sequence: int | None, frame: str) -> Request | None:
        """The request to write a message into, or None if the message is to be ignored."""
        channel = self.channels[arm]
        if frame not in ("", WORLD):
            channel.tell(f"targets must be in the frame {WORLD}, not {frame[:60]!r}", self.now_s)
            return None
        owner = channel.arbiter.owner
        admitted = channel.arbiter.admits(topic, sequence, self.now_s)
        if channel.arbiter.owner is not owner:
            channel.request.forget_tip()
        if not admitted:
            channel.tell(f"another publisher on {topic} is ignored; send take_over to give it the arm", self.now_s)
        return channel.request if admitted else None

    def on_command(self, arm: str, command: str) -> None:
        channel, command = self.channels[arm], command.strip().lower()
        if command == "enable":
            self.enable()
        elif command in ("disable", "stop"):
            self._enable_until_s = self._homing_until_s = -math.inf
            self.guard.stop(f"a stop was commanded on {arm}")
        elif command in ("pause", "resume"):
            channel.paused = command == "pause"
        elif command == "take_over":
            channel.arbiter.take_over()
            channel.jaw_arbiter.take_over()
        elif command == "home" and self.commanding:
            channel.tell("home is refused while the guard commands the arms", self.now_s)
        elif command == "home":
            self._homing_until_s, self._asked_s = self.now_s + ENABLE_WITHIN_S, -math.inf
        elif command in ("free", "dock", "withdraw"):
            self._change_mode(channel, command)
        else:
            channel.tell(unknown("state command", command, COMMANDS), self.now_s)

    def enable(self, within_s: float = ENABLE_WITHIN_S) -> None:
        if not self.commanding or self.guard.fault:
            self._enable_until_s, self._asked_s = self.now_s + within_s, -math.inf

    def _change_mode(self, channel: Channel, command: str) -> None:
        arm = channel.arm
        procedures = Procedures(
            arm, self.guard, lambda: channel.variables, lambda: bool(self.last and self.last.at_rest)
        )
        if arm.port is None:
            channel.tell(f"{command} needs a port", self.now_s)
        elif command != "withdraw" and channel.mode != "free":
            channel.tell(f"{command} is refused while the instrument is in the patient; withdraw first", self.now_s)
        elif command == "free":
            self._releasing = self.commanding and not self._lockstep
        elif command == "dock" and (self.guard.fault or not self.commanding):
            channel.tell("enable the arm before it docks", self.now_s)
        else:
            # Withdrawing is the way out of any fault, so it enables the arms itself.
            channel.procedure = procedures.dock() if command == "dock" else procedures.withdraw()
            channel.mode = "docking" if command == "dock" else "withdrawing"
            self.enable()

    def select(self, fixture_set: str) -> str | None:
        """Returns why not, if it fails."""
        try:
            self.guard.select(fixture_set)
        except InputError as error:
            return str(error)
        return None

    def step(self, now_s: float) -> Step | None:
        """The next command, or None if none is to be sent."""
        self.now_s = now_s
        if self.last is not None and not self.last.at_rest:
            self._moved_s = now_s
        if now_s - self._moved_s > SETTLE_S and (not self.commanding or self._releasing or self.guard.fault):
            self._at_rest()
        if not self.commanding:
            return None
        channels = list(self.channels.values())
        live = self._advance_requests(channels)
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
        for channel, on in zip(channels, live, strict=True):
            channel.note_request(now_s, on)
        return self.last

    def _advance_requests(self, channels: list[Channel]) -> list[bool]:
        command = self.q if self.last is None else self.last.q
        busy = next((channel for channel in channels if channel.procedure), None)
        stopped = self.closing or self._releasing or (self.last is not None and self.last.states[0] == "fault")
        if stopped or busy:  # while one arm docks or withdraws, the others hold
            for channel in channels:
                channel.request.drop()
            return [
                channel is busy and not (stopped or channel.paused) and self._proceed(channel) for channel in channels
            ]
        return [
            c.request.advance(self.now_s, self.cell.period_s, command[c.part]) and c.mode == "inserted" and not c.paused
            for c in channels
        ]

    def _proceed(self, channel: Channel) -> bool:
        assert channel.procedure is not None
        try:
            if (target := next(channel.procedure)) is None:
                return False
        except (Failed, StopIteration) as ended:
            channel.procedure, channel.mode = (
                None,
                "inserted" if self.guard.modes[channel.arm.name] == "inserted" else "free",
            )
            if isinstance(ended, Failed) and self.guard.modes[channel.arm.name] == "outside":
                channel.tell(str(ended), self.now_s)
            elif isinstance(ended, Failed):
                self.guard.stop(f"{channel.arm.name}: {ended}")
            return False
        request = channel.request
        request.tip, request.orientation, request.jaw = (
            target.pose[:3, 3],
            np.array(quaternion(target.pose)),
            target.jaw,
        )
        return True

    def _at_rest(self) -> None:
        """Stopped or not yet started: follow where the arms are, and enable them if that is asked and possible."""
        self.commanding, self._releasing = self.commanding and self._lockstep, False
        enabling, channels = self.now_s < self._enable_until_s and not self.closing, self.channels.values()
        self._ask_robots(enabling)
        if not enabling and (self.commanding or self.now_s - self._looked_s < 0.02):
            return
        self._looked_s = self.now_s
        if any(channel.measured_s == -math.inf for channel in channels) or not np.isfinite(self.q).all():
            return
        problems = [channel.problem() or (channel.model_problem() if enabling else None) for channel in channels]
        if enabling:
            self._refusal = next(filter(None, problems), "") or "".join(
                f"waiting for {what}" for what in self.waiting_for[:1]
            )
        starting, jaws = enabling and not self._refusal, [channel.jaw for channel in channels]
        if self.commanding and not starting:
            return
        if self.commanding:
            self.guard.enable()  # it has commanded all along, and continues from there
        elif starting:
            self.guard.rest_at(self.q, jaws)
        else:
            self.guard.reset(self.q, jaws)
        for channel in channels:
            self._find_mode(channel, starting)
        if starting:
            self.commanding, self._enable_until_s = True, -math.inf
            self.last = self.last if self._lockstep else None

    def _find_mode(self, channel: Channel, starting: bool) -> None:
        """A procedure does not outlive a fault, but for a withdrawal that has just been asked for."""
        channel.request.drop()
        fresh = channel.procedure is not None and inspect.getgeneratorstate(channel.procedure) == inspect.GEN_CREATED
        if fresh and channel.mode == "withdrawing" and self.now_s < self._enable_until_s:
            wanted = "withdrawing" if starting else None
        else:
            channel.procedure, channel.mode = (
                None,
                "inserted" if is_inserted(channel.arm, channel.variables) else "free",
            )
            wanted = "inserted" if channel.mode == "inserted" else "outside"
        if wanted not in (None, self.guard.modes[channel.arm.name]):
            self.guard.set_mode(channel.arm.name, wanted)

    def _ask_robots(self, enabling: bool) -> None:
        """A dVRK can lose a command, so each is repeated until it shows."""
        homing = self.now_s < self._homing_until_s
        if not (enabling or homing) or self.now_s - self._asked_s < RESEND_S:
            return
        self._asked_s = self.now_s
        for name, channel in self.channels.items():
            if channel.state == "FAULT" and channel.arm.spec.backend == "dvrk":
                self.to_robots.append((name, "disable"))  # its only way out of a fault
            elif channel.state != "ENABLED":
                self.to_robots.append((name, "resume" if channel.state == "PAUSED" else "enable"))
            elif homing and not channel.homed:
                self.to_robots.append((name, "home"))

    def statuses(self) -> list[Status]:
        """Each request is in one status only, so every status must be published."""
        fault, statuses, last = self.guard.fault, [], self.last if self.commanding else None
        for a, (channel, feedback) in enumerate(zip(self.channels.values(), self.guard.feedback(), strict=True)):
            state = "fault" if fault else "following" if last and last.states[a] == "following" else "holding"
            more = channel.problem() or self._refusal
            owner, tip = channel.arbiter.owner, channel.request.tip
            status = Status(
                state,
                f"{fault} ({more})" if fault and more not in ("", fault) else fault or self._reason(channel, state),
                channel.mode,
                owner.name if owner and state == "following" and not channel.procedure else "",
                self.guard.fixture_set or "",
                self.guard.slack_steps,
                self.guard.rejected_steps,
                channel.variables.tolist() if channel.measured_s > -math.inf else [],
                channel.unreported,
                np.full(3, math.nan) if tip is None else tip,
                last.rejected[a] if last else np.zeros(3),
                feedback,
            )
            statuses.append(status)
            channel.unreported = []
        return statuses

    def _reason(self, channel: Channel, state: str) -> str:
        if self.closing:
            return "shutting down"
        if self.now_s < channel.arbiter.confused_until_s:
            return "two publishers on one topic cannot be told apart; stop one"
        if self.now_s < channel.notice_until_s:
            return channel.notice
        if not self.commanding:
            waiting = "".join(f"waiting for {what}" for what in self.waiting_for[:1])
            problem = channel.problem() if channel.state != "DISABLED" or waiting else None
            return f"not enabled: {problem or self._refusal or waiting or 'send enable'}"
        if channel.paused:
            return "the clutch is in"
        if channel.mode != "inserted":
            return "outside the patient; send dock" if channel.mode == "free" else channel.mode
        return "" if state == "following" else f"no target for {SILENCE_S * 1e3:g} ms"
