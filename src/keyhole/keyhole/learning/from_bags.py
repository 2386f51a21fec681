"""Episodes from Keyhole's bags, which is how teleoperation is recorded."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keyhole.cell import Cell
from keyhole.episodes.bag_reading import Bag
from keyhole.episodes.from_bag import seconds
from keyhole.errors import InputError
from keyhole.geometry.shapes import Mesh
from keyhole.learning import from_messages
from keyhole.learning.contract import APPENDIX, CATHETER, CATHETER_ARM, RATE_HZ, Array
from keyhole.learning.guidance import ORGAN, Guidance
from keyhole.learning.hands import Hands
from keyhole.learning.recording import MAX_STEPS, Recording
from keyhole.learning.screening import GATES
from keyhole.loop import catheter_topics, topics
from keyhole.loop.episode import resampled
from keyhole.loop.viewing import camera_view
from keyhole.spec.cell_file import CellSpec

STILL = 0.01  # of an action's limit. The rows before the first that is not still are left out
STALE_S = 0.5


class _Stream:
    """One topic's values, by their stamps."""

    def __init__(self) -> None:
        self.t_s, self.values = list[float](), list[Any]()

    def at(self, t_s: float) -> Any:
        """The newest that a policy could have seen, or else the first."""
        return self.values[max(bisect.bisect(self.t_s, t_s + 1e-6) - 1, 0)]

    def covers(self, t_s: Array) -> bool:
        before = np.maximum(np.searchsorted(self.t_s, t_s + 1e-6) - 1, 0)
        return bool((np.abs(t_s - np.array(self.t_s)[before]) < STALE_S).all())


def _streams(bag: Bag, readers: dict[str, Callable[[Any], Any]]) -> dict[str, _Stream]:
    """The topics may be in a namespace. A message that repeats an instant is left out."""
    found: dict[str, _Stream] = defaultdict(_Stream)

    def known(topic: str, kind: str = "") -> str:
        return next((name for name in readers if f"/{topic}".endswith(f"/{name}")), "")

    for topic, _, batch in bag.batches(lambda topic, kind: bool(known(topic)), size=50):
        stream, read = found[known(topic)], readers[known(topic)]
        for message in (bag.decode(topic, data) for data in batch):
            if not stream.t_s or seconds(message.header.stamp) > stream.t_s[-1]:
                stream.t_s.append(seconds(message.header.stamp))
                stream.values.append(read(message))
    return dict(found)


def _first_move(actions: Array, limits: tuple[float, ...]) -> int | None:
    moving = np.flatnonzero((np.abs(actions) > STILL * np.array(limits)).any(axis=1))
    return int(moving[0]) if len(moving) else None


def _frames(bag: Bag, stream: _Stream, t_s: Array) -> list[Array]:
    if not stream.covers(t_s):
        raise InputError(f"{bag.path}: its images have a gap of over {STALE_S:g} s; --images 0 leaves them out")
    return [stream.at(t) for t in t_s]


def _catheter(bag: Bag, pixels: int) -> Iterator[Recording]:
    """Each state holds the action that led to it, which goes with the state before."""
    camera = f"{catheter_topics.PLANES[0]}/{catheter_topics.IMAGE}"
    readers: dict[str, Callable[[Any], Any]] = {catheter_topics.STATE: lambda state: state}
    readers |= {camera: lambda image: from_messages.picture(image, pixels, bag.path)} if pixels else {}
    if catheter_topics.STATE not in (streams := _streams(bag, readers)):
        raise InputError(f"{bag.path}: it has no /{catheter_topics.STATE}")
    for number, group in itertools.groupby(streams[catheter_topics.STATE].values, lambda state: state.episode):
        states = list(group)
        states = states[: next((k + 1 for k, state in enumerate(states) if state.arrived), None)]
        if (np.diff([state.step for state in states]) != 1).any():
            raise InputError(f"{bag.path}: steps of its episode {number} are missing")
        contract = CATHETER_ARM if len(states[0].joints) else CATHETER
        actions = np.reshape([state.action for state in states[1:]], (-1, 4))
        if (first := _first_move(actions, contract.limits)) is None:
            continue
        seen = states[first:-1]
        rows = [contract.split(from_messages.catheter(state, bag.path)) for state in seen]
        groups = {group: np.array([row[group] for row in rows]) for group in rows[0]}
        episode = Recording(contract, "bag", states[-1].arrived, states[0].patient, actions[first:], groups)
        episode.diagnostics = {
            "tip_world_m": groups["tip"][:, :3],
            "tip_target_distance_m": np.linalg.norm(groups["target"], axis=1),
            "worst_penetration_mm": np.array([state.penetration * 1e3 for state in seen]),
            "wall_force_n": np.array([state.wall_force for state in seen]),
        }
        if camera in streams:
            t_s = np.array([seconds(state.header.stamp) for state in seen])
            episode.images[contract.camera] = _frames(bag, streams[camera], t_s)
        yield episode


def _arms(bag: Bag, cell: Cell, pixels: int, success: bool) -> Iterator[Recording]:
    """An action is the motion that followed, whatever the operator's device asked for."""
    hands, camera = Hands(cell), from_messages.colour_topic(cell.spec)
    statuses = [f"{name}/{topics.STATUS}" for name in cell.arms]
    readers: dict[str, Callable[[Any], Any]] = dict.fromkeys((*statuses, topics.TISSUE_STATE), lambda message: message)
    readers |= dict.fromkeys(
        map(topics.tissue_surface, cell.tissue), lambda m: (m.vertices.reshape(-1, 3), m.faces.reshape(-1, 3))
    )
    readers |= {camera: lambda image: from_messages.picture(image, pixels, bag.path)} if pixels else {}
    streams, inserted = _streams(bag, readers), []
    for topic, arm in zip(statuses, cell.arms.values(), strict=True):
        usable = [
            s for s in streams.get(topic, _Stream()).values if s.mode == "inserted" and len(s.joints) == len(arm.start)
        ]
        if not usable:
            raise InputError(f"{bag.path}: it has no /{topic} with the instrument in its port")
        inserted.append((np.array([seconds(s.header.stamp) for s in usable]), np.array([s.joints for s in usable])))
    began_s, ended_s = max(t_s[0] for t_s, _ in inserted), min(t_s[-1] for t_s, _ in inserted)
    if ended_s - began_s > MAX_STEPS / RATE_HZ or any(np.diff(t_s).max(initial=0) > STALE_S for t_s, _ in inserted):
        raise InputError(f"{bag.path}: it is over an hour long, or an instrument left its port; import its clips")
    tissue = streams.get(topics.TISSUE_STATE) if topics.tissue_surface(ORGAN) in streams else None
    cut_s = (
        [t for t, s in zip(tissue.t_s, tissue.values, strict=True) if max(s.pieces) > max(tissue.values[0].pieces)]
        if tissue
        else []
    )
    t_s = np.arange(began_s, min([ended_s, *(t + 1 / RATE_HZ for t in cut_s[:1])]), 1 / RATE_HZ)
    if len(t_s) < 2:
        return
    variables = list(zip(*(resampled(*track, t_s) for track in inserted), strict=True))
    positions = [[row[arm.index] for arm in hands.arms] for row in variables]
    state = np.array([hands.state(row) for row in positions])
    steps = np.diff(state, axis=0)
    steps[:, 3::5] = (steps[:, 3::5] + np.pi) % (2 * np.pi) - np.pi
    actions = APPENDIX.checked(steps * RATE_HZ, str(bag.path))
    if (first := _first_move(actions, APPENDIX.limits)) is None:
        return
    seen, observed = range(first, len(actions)), {"state": state[first:-1]}
    if tissue:
        skins = streams[topics.tissue_surface(ORGAN)]
        guide, grasper = Guidance(cell, skins.values[0][0]), hands.arms[0].index
        observed["guidance"] = np.array(
            [
                guide(skins.at(t_s[k])[0], hands.poses(positions[k]), tissue.at(t_s[k]).holding[grasper] == ORGAN)
                for k in seen
            ]
        )
        held, lift_m = observed["guidance"][-1, -2:]
        success |= bool(cut_s and held and lift_m >= GATES["lift"].threshold)
    episode = Recording(APPENDIX, "bag", success, bag.path.resolve().name, actions[first:], APPENDIX.split(observed))

    def rendered(k: int) -> Array:
        meshes = {name: streams[topics.tissue_surface(name)].at(t_s[k]) for name in cell.tissue}
        surfaces = {name: Mesh(v.astype(float), f.astype(np.int64)) for name, (v, f) in meshes.items()}
        return from_messages.squared(
            camera_view(cell, next(iter(cell.spec.cameras)), variables[k], surfaces).colour, pixels
        )

    if camera in streams:
        episode.images[APPENDIX.camera] = _frames(bag, streams[camera], t_s[first:-1])
    elif pixels and tissue and any(spec.simulated for spec in list(cell.spec.cameras.values())[:1]):
        episode.images[APPENDIX.camera] = map(rendered, seen)
    yield episode


def episodes(path: Path, pixels: int, success: bool = False) -> Iterator[Recording]:
    """`success` labels a bag of the arms, where no simulated tissue can tell."""
    bag = Bag(path)
    if not (stored := bag.files[0].with_name("cell.yaml")).is_file():
        raise InputError(f"{path}: no cell.yaml is stored with this bag; copy the cell's file beside it")
    spec = CellSpec.load(stored)
    return _catheter(bag, pixels) if spec.catheter else _arms(bag, Cell(spec, stored), pixels, success)
