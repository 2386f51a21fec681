"""Episodes from Keyhole's bags, which is how teleoperation is recorded."""

import bisect
import itertools
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from keyhole.cell import Cell
from keyhole.episodes.bag_reading import Bag
from keyhole.episodes.from_bag import seconds
from keyhole.errors import InputError
from keyhole.geometry.shapes import Mesh
from keyhole.learning import from_messages
from keyhole.learning.contract import APPENDIX, CATHETER, CATHETER_ARM, MAX_STEPS, RATE_HZ, Array
from keyhole.learning.guidance import ORGAN, Guidance
from keyhole.learning.hands import Hands
from keyhole.learning.recording import Recording
from keyhole.learning.screening import GATES
from keyhole.loop import catheter_topics, topics
from keyhole.loop.episode import resampled
from keyhole.loop.viewing import camera_view
from keyhole.robots.arm import Arm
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


def _filmed(bag: Bag, readers: dict[str, Callable[[Any], Any]], camera: str, pixels: int) -> dict[str, _Stream]:
    """With the camera's stream too, at this size. Its frames wait on disk: an hour of 256² takes 10 GB."""
    if not pixels:
        return _streams(bag, readers)
    with tempfile.TemporaryFile() as file:
        keep = {camera: lambda image: file.write(from_messages.picture(image, pixels, bag.path).data)}
        if stream := (streams := _streams(bag, readers | keep)).get(camera):
            file.flush()
            stream.values = list(np.memmap(file, np.uint8, "r").reshape(-1, pixels, pixels, 3))
    return streams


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
    if catheter_topics.STATE not in (streams := _filmed(bag, readers, camera, pixels)):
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
        if len(seen := states[first:-1]) > MAX_STEPS:
            raise InputError(f"{bag.path}: its episode {number} is over the limit of an hour")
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


def _in_port(bag: Bag, streams: dict[str, _Stream], arm: Arm) -> tuple[Array, Array]:
    """The times and positions of an arm, while its instrument is inserted."""
    statuses = streams.get(topic := f"{arm.name}/{topics.STATUS}", _Stream()).values
    if not (usable := [s for s in statuses if s.mode == "inserted" and len(s.joints) == len(arm.start)]):
        raise InputError(f"{bag.path}: it has no /{topic} with the instrument in its port")
    t_s = np.array([seconds(status.header.stamp) for status in usable])
    if np.ptp(t_s) > MAX_STEPS / RATE_HZ or np.diff(t_s).max(initial=0) > STALE_S:
        raise InputError(f"{bag.path}: it is over an hour long, or {arm.name} left its port; import its clips")
    return t_s, np.array([status.joints for status in usable])


def _cut_at_s(tissue: _Stream, body: int) -> float:
    whole = tissue.values[0].pieces[body]
    return next(
        (t_s for t_s, state in zip(tissue.t_s, tissue.values, strict=True) if state.pieces[body] > whole), np.inf
    )


def _rendered(cell: Cell, streams: dict[str, _Stream], pixels: int, t_s: float, variables: Sequence[Array]) -> Array:
    skins = {name: streams[topics.tissue_surface(name)].at(t_s) for name in cell.tissue}
    surfaces = {name: Mesh(vertices.astype(float), faces.astype(np.int64)) for name, (vertices, faces) in skins.items()}
    return from_messages.squared(camera_view(cell, next(iter(cell.spec.cameras)), variables, surfaces).colour, pixels)


def _arms(bag: Bag, cell: Cell, pixels: int, success: bool) -> Iterator[Recording]:
    """An action is the motion that followed, whatever the operator's device asked for."""
    hands, camera = Hands(cell), from_messages.colour_topic(cell.spec)
    whole = (*(f"{name}/{topics.STATUS}" for name in cell.arms), topics.TISSUE_STATE)
    skins = [topics.tissue_surface(name) for name in cell.tissue]
    readers: dict[str, Callable[[Any], Any]] = dict.fromkeys(whole, lambda message: message)
    readers |= dict.fromkeys(skins, lambda skin: (skin.vertices.reshape(-1, 3), skin.faces.reshape(-1, 3)))
    streams = _filmed(bag, readers, camera, pixels)
    tracks = [_in_port(bag, streams, arm) for arm in cell.arms.values()]
    tissue = streams.get(topics.TISSUE_STATE) if ORGAN in cell.tissue and set(skins) <= streams.keys() else None
    cut_s = _cut_at_s(tissue, list(cell.tissue).index(ORGAN)) if tissue else np.inf
    began_s, ended_s = max(times[0] for times, _ in tracks), min(times[-1] for times, _ in tracks)
    if len(t_s := np.arange(began_s, min(ended_s, cut_s + 1 / RATE_HZ), 1 / RATE_HZ)) < 2:
        return
    variables = list(zip(*(resampled(*track, t_s) for track in tracks), strict=True))
    positions = [[row[arm.index] for arm in hands.arms] for row in variables]
    moves = np.diff(state := np.array([hands.state(row) for row in positions]), axis=0)
    moves[:, 3::5] = (moves[:, 3::5] + np.pi) % (2 * np.pi) - np.pi  # the rolls
    actions = APPENDIX.checked(moves * RATE_HZ, str(bag.path))
    if (first := _first_move(actions, APPENDIX.limits)) is None:
        return
    seen, observed = slice(first, -1), {"state": state[first:-1]}
    if tissue:
        skin, rows = streams[topics.tissue_surface(ORGAN)], []
        guide = Guidance(cell, skin.values[0][0])
        for t, row in zip(t_s[seen], positions[seen], strict=True):
            rows.append(guide(skin.at(t)[0], hands.poses(row), tissue.at(t).holding[hands.arms[0].index] == ORGAN))
        observed["guidance"], (held, lift_m) = np.array(rows), rows[-1][-2:]
        success |= bool(cut_s < np.inf and held and lift_m >= GATES["lift"].threshold)
    episode = Recording(APPENDIX, "bag", success, bag.path.resolve().name, actions[first:], APPENDIX.split(observed))
    if camera in streams:
        episode.images[APPENDIX.camera] = _frames(bag, streams[camera], t_s[seen])
    elif pixels and tissue and cell.spec.cameras and next(iter(cell.spec.cameras.values())).simulated:
        episode.images[APPENDIX.camera] = map(partial(_rendered, cell, streams, pixels), t_s[seen], variables[seen])
    yield episode


def episodes(path: Path, pixels: int, success: bool = False) -> Iterator[Recording]:
    """`success` labels a bag of the arms, where no simulated tissue can tell."""
    bag = Bag(path)
    if not (stored := bag.files[0].with_name("cell.yaml")).is_file():
        raise InputError(f"{path}: no cell.yaml is stored with this bag; copy the cell's file beside it")
    spec = CellSpec.load(stored)
    return _catheter(bag, pixels) if spec.catheter else _arms(bag, Cell(spec, stored), pixels, success)
