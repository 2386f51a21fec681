"""The episodes of a LeRobot dataset that Keyhole exported."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from pyarrow import ArrowException, Table, parquet
from pydantic import BaseModel

from keyhole.errors import InputError
from keyhole.learning.contract import MAX_STEPS, RATE_HZ, Array, contract_of
from keyhole.learning.files import read_json, require_version
from keyhole.learning.lerobot import OURS, VERSION, file_paths, video_key
from keyhole.learning.recording import MAX_ROW_VALUES, Recording
from keyhole.spec.reading import check

MAX_TABLE_VALUES = 100 * MAX_STEPS


class _Episode(BaseModel):
    mode: str
    success: bool
    anatomy: str


class _About(BaseModel):
    task: str
    episodes: list[_Episode]


@dataclass(frozen=True)
class Clip:
    """One episode's frames in a video, decoded as they are asked for."""

    path: Path
    first: int
    shape: tuple[int, ...]

    def __iter__(self) -> Iterator[Array]:
        count = 0
        try:
            with av.open(str(self.path), format="mp4") as container:
                shapes = [(video.height, video.width, 3) for video in container.streams.video]
                if shapes != [self.shape[1:]] or math.prod(shapes[0]) > MAX_ROW_VALUES:
                    raise InputError(f"{self.path}: its frames are too large, or not of the size in meta/info.json")
                container.seek(self.first * av.time_base // RATE_HZ)
                frames = (frame for frame in container.decode(video=0) if frame.time * RATE_HZ > self.first - 0.5)
                for frame in itertools.islice(frames, self.shape[0]):
                    count += 1
                    yield frame.to_ndarray(format="rgb24")
        except av.FFmpegError as error:
            raise InputError(f"{self.path}: not a readable video: {error}") from None
        if count < self.shape[0]:
            raise InputError(f"{self.path}: the video ends before its episodes do")


def _table(path: Path) -> Table:
    with parquet.ParquetFile(path) as file:
        groups = [file.metadata.row_group(k) for k in range(file.num_row_groups)]
        columns = [group.column(k) for group in groups for k in range(group.num_columns)]
        if sum(max(column.num_values, column.total_uncompressed_size / 16) for column in columns) > MAX_TABLE_VALUES:
            raise InputError(f"{path}: over the limit of {MAX_TABLE_VALUES:,} values in one table")
        return file.read()


def read(root: Path) -> list[Recording]:
    raw, info = read_json(root / OURS), read_json(root / "meta/info.json")
    require_version(raw.get("version"), VERSION, "a dataset", root / OURS)
    about = check(_About, raw, root / OURS)
    contract, episodes = contract_of(about.task, root / OURS), list[Recording]()
    vectors = {"observation.state": contract.served} | {f"observation.{group}": (group,) for group in contract.groups}
    path = root
    try:
        if info["total_episodes"] != len(about.episodes):
            raise InputError(f"{root}: its episodes have changed since Keyhole exported it")
        for n in itertools.takewhile(lambda _: len(episodes) < len(about.episodes), itertools.count()):
            path, video = file_paths(root, info["codebase_version"], contract, n)
            table = _table(path)
            widths = {
                name: len(contract.columns(groups)) for name, groups in vectors.items() if name in table.schema.names
            }
            columns = {
                name: table[name].combine_chunks().flatten().to_numpy().reshape(len(table), width)
                for name, width in (widths | {"action": len(contract.actions)}).items()
            }
            if not all(np.isfinite(values).all() for values in columns.values()):
                raise InputError(f"{path}: a value is not finite")
            for index, first, steps in zip(
                *np.unique(table["episode_index"].to_numpy(), True, False, True), strict=True
            ):
                rows, own = slice(first, first + steps), about.episodes[index]
                groups = {
                    group: columns[name][rows, at]
                    for name in widths
                    for group, at in contract.slices(vectors[name]).items()
                }
                episode = Recording(contract, own.mode, own.success, own.anatomy, columns["action"][rows], groups)
                episode.where = f"{root}: episode {index}"
                if camera := info["features"].get(video_key(contract)):
                    episode.images[contract.camera] = Clip(video, int(first), (int(steps), *camera["shape"]))
                episodes.append(episode)
    except InputError:
        raise
    except (ArrowException, OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: not as Keyhole exported it: {error!r}") from None
    return episodes
