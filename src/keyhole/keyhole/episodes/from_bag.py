"""An episode from a bag: Keyhole's own, or any other that holds the arms' joint states."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from keyhole.cell import Cell
from keyhole.episodes.bag_reading import Bag
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats, pose_from_quaternion
from keyhole.geometry.shapes import Mesh
from keyhole.guard.result import STATES
from keyhole.loop import topics
from keyhole.loop.episode import Episode, Track, resampled
from keyhole.loop.tissue_log import Reading, TissueLog
from keyhole.robots.arm import Arm
from keyhole.robots.description import prefixed

JOINT_STATE = "sensor_msgs/msg/JointState"


def seconds(stamp: Any) -> float:
    return stamp.sec + 1e-9 * stamp.nanosec


def _joint_states(bag: Bag, topic: str, messages: list[bytes]) -> Iterator[tuple[tuple[str, ...], Any, Floats, Floats]]:
    """Names, indices, stamps and positions, for each group of messages that are laid out alike.

    One message of a group is decoded, and the rest are read as an array, a hundred times faster.
    """
    lengths, todo = np.array([len(message) for message in messages]), np.ones(len(messages), bool)
    while todo.any():
        first = int(todo.argmax())
        data, decoded = messages[first], bag.decode(topic, messages[first])
        order, layout = "<" if data[1] else ">", [1, *topics.joint_layout(decoded.header.frame_id, decoded.name)]
        at = layout[-1] + 1 + (3 - layout[-1]) % 8  # CDR aligns from the end of its four-byte header
        same = np.flatnonzero(todo & (lengths == len(data)))
        table = np.frombuffer(b"".join([messages[i] for i in same]), np.uint8).reshape(len(same), -1)
        alike = (table[:, layout] == table[0, layout]).all(axis=1)
        same, table = same[alike], table[alike]
        todo[same] = False
        if len(decoded.position) == len(decoded.name) > 0:
            stamps = np.ascontiguousarray(table[:, 4:12]).view(f"{order}i4") @ [1, 1e-9]
            positions = np.ascontiguousarray(table[:, at : at + 8 * len(decoded.name)]).view(f"{order}f8")
            yield tuple(decoded.name), same, stamps, positions


class _Joints:
    """The samples of one arm's joints, or of its jaw, on each topic that has them all."""

    def __init__(self, arm: Arm, names: list[str], own_topic: str, shared_name: bool) -> None:
        self.names, self._own_topic = names, own_topic
        self._spellings = [[prefixed(arm, name) for name in names], names]
        self._shared_name = shared_name
        self._parts: dict[str, list[tuple[Floats, Floats, Floats]]] = defaultdict(list)

    def add(self, topic: str, names: tuple[str, ...], logged_s: Floats, stamps_s: Floats, positions: Floats) -> None:
        if any(word in topic.rsplit("/", 1)[-1] for word in ("servo", "move_j", "setpoint", "command", "desired")):
            return  # what an arm was told is not where it was
        # Where two arms have the same joint names, only the topic can say whose they are.
        own = topic.endswith(self._own_topic)
        for spelling in self._spellings[: 1 if self._shared_name and not own else 2]:
            if set(spelling) <= set(names):
                self._parts[topic].append((logged_s, stamps_s, positions[:, [names.index(name) for name in spelling]]))
                return

    def best(self) -> tuple[Floats, Floats] | None:
        """From the arm's own topic if the bag has it, and else from the fastest."""
        if not self._parts:
            return None
        topic = max(
            self._parts, key=lambda t: (t.endswith(self._own_topic), sum(len(part[0]) for part in self._parts[t]))
        )
        logged_s, stamps_s, q = map(np.concatenate, zip(*self._parts.pop(topic), strict=True))
        self._parts.clear()
        t_s = stamps_s if stamps_s.any() else logged_s
        # A zero stamp marks invalid data on a dVRK, and the first instant of a simulation.
        order = np.flatnonzero((t_s > 0) | (t_s.max() < 1e6))
        order = order[np.unique(t_s[order], return_index=True)[1]]
        return t_s[order], q[order]


def episode_from_bag(bag: Bag, cell: Cell) -> Episode:
    arms, episode = list(cell.arms.values()), Episode({})
    joints, jaws = {}, {}
    for arm in arms:
        shared = sum(other.robot.joint_names == arm.robot.joint_names for other in arms) > 1
        joints[arm.name] = _Joints(arm, arm.robot.joint_names, f"/{arm.name}/{topics.MEASURED_JS}", shared)
        jaws[arm.name] = _Joints(arm, ["jaw"], f"/{arm.name}/{topics.JAW_MEASURED_JS}", len(arms) > 1)
    statuses = {f"/{name}/{topics.STATUS}": name for name in cell.arms}
    poses = {"/" + topics.recorded_pose(name): name for name, s in cell.anatomy.items() if s.spec.moving}
    requests: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    placed: dict[str, list[tuple[float, Floats]]] = defaultdict(list)
    timings: list[tuple[Floats, Floats]] = []

    def owner(topic: str, known: dict[str, str]) -> str | None:
        return next((name for suffix, name in known.items() if topic.endswith(suffix)), None)

    for topic, times_ns, messages in bag.batches(
        lambda t, kind: kind == JOINT_STATE or bool(owner(t, statuses | poses))
    ):
        if bag.types[topic] == JOINT_STATE:
            for names, rows, stamps_s, positions in _joint_states(bag, topic, messages):
                for samples in (*joints.values(), *jaws.values()):
                    samples.add(topic, names, np.array(times_ns)[rows] / 1e9, stamps_s, positions)
        elif name := owner(topic, poses):
            for message in (bag.decode(topic, data) for data in messages):
                p, o = message.pose.position, message.pose.orientation
                placed[name].append(
                    (seconds(message.header.stamp), pose_from_quaternion((p.x, p.y, p.z), (o.x, o.y, o.z, o.w)))
                )
        elif name := owner(topic, statuses):
            decoded = [bag.decode(topic, data) for data in messages]
            requests[name] += [
                (
                    seconds(m.header.stamp),
                    m.target.x,
                    m.target.y,
                    m.target.z,
                    STATES.index(m.state),
                    m.mode == "inserted",
                )
                for m in decoded
            ]
            if name == arms[0].name:
                _note_events(episode, decoded, requests[name][: -len(decoded)][-1:])
                timings.append(
                    (np.concatenate([m.step_times for m in decoded]), np.concatenate([m.latencies for m in decoded]))
                )
    for arm in arms:
        if (measured := joints[arm.name].best()) is None:
            found = ", ".join(topic for topic, kind in bag.types.items() if kind == JOINT_STATE) or "none"
            raise InputError(
                f"{bag.path}: no joint states of the arm {arm.name}, whose joints are "
                f"{', '.join(arm.robot.joint_names)}. JointState topics in the bag: {found}"
            )
        t_s, q = measured
        if arm.robot.has_jaw:
            jaw = jaws[arm.name].best()
            q = np.column_stack([q, np.zeros(len(q)) if jaw is None else resampled(*jaw, t_s)])
        asked = np.array(requests[arm.name]).reshape(-1, 6)
        episode.tracks[arm.name] = Track(
            t_s, q, asked[:, 0], asked[:, 1:4], asked[:, 4].astype(np.int8), asked[:, 5] == 1
        )
    for name in poses.values():
        if not placed[name]:
            raise InputError(f"{bag.path}: {name} moves, and the bag has no /{topics.recorded_pose(name)}")
        episode.poses[name] = np.array([t_s for t_s, _ in placed[name]]), np.array([pose for _, pose in placed[name]])
    if timings:
        episode.step_s, episode.latency_s = map(np.concatenate, zip(*timings, strict=True))
    episode.tissue = _tissue_log(bag, cell) if cell.tissue else None
    firsts_s = [track.t_s[0] for track in episode.tracks.values()]
    episode.shift(-min(firsts_s or [episode.tissue.readings[0].t_s if episode.tissue else 0.0]))
    return episode


def _tissue_log(bag: Bag, cell: Cell) -> TissueLog:
    log, last = TissueLog(), {}
    surfaces = {"/" + topics.tissue_surface(name): name for name in cell.tissue}
    for topic, _, messages in bag.batches(lambda t, _: t.endswith((topics.TISSUE_STATE, *surfaces)), size=100):
        if not topic.endswith(topics.TISSUE_STATE):
            last[next(name for suffix, name in surfaces.items() if topic.endswith(suffix))] = topic, messages[-1]
            continue
        for m in (bag.decode(topic, data) for data in messages):
            events = list(zip(m.event_times.tolist(), m.event_kinds, m.event_texts, strict=True))
            log.readings.append(
                Reading(seconds(m.header.stamp), m.forces, m.clearances, m.holding, m.pieces, m.least_volumes, events)
            )
    sizes = {(len(reading.pieces), len(reading.holding)) for reading in log.readings}
    if last.keys() != cell.tissue.keys() or sizes != {(len(cell.tissue), len(cell.arms))}:
        raise InputError(f"{bag.path}: holds no recording of this cell's tissue: {', '.join(cell.tissue)}")
    for name in cell.tissue:
        surface = bag.decode(*last[name])
        log.surfaces[name] = Mesh(
            surface.vertices.reshape(-1, 3).astype(float), surface.faces.reshape(-1, 3).astype(int)
        )
    return log


def _note_events(episode: Episode, statuses: list[Any], before: list[tuple[float, ...]]) -> None:
    faulted = bool(before) and STATES[int(before[0][4])] == "fault"
    for status in statuses:
        t_s = seconds(status.header.stamp)
        if status.state == "fault" and not faulted:
            episode.faults.append((t_s, status.reason))
        if status.fixture_set and status.fixture_set != (episode.sets or [(math.nan, "")])[-1][1]:
            episode.sets.append((t_s, status.fixture_set))
        faulted = status.state == "fault"
    episode.slack_steps, episode.rejected_steps = statuses[-1].slack_steps, statuses[-1].rejected_steps
