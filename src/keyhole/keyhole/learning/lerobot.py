"""LeRobot datasets, v3.0 and v2.1 with GR00T's `modality.json`. They are written directly, so nothing is uploaded."""

import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
from pyarrow import parquet

from keyhole.errors import InputError
from keyhole.learning.contract import RATE_HZ, Array, Contract, joined, spans
from keyhole.learning.files import write_json
from keyhole.learning.recording import Recording

VERSION, OURS = 1, "meta/keyhole.json"
FOLDERS = ("meta", "data", "videos")
CHUNK = 1000
FILE_FRAMES = 15_000  # of v3.0. In longer videos a float32 time is coarser than LeRobot's tolerance of 0.1 ms
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
PATHS = {
    "v3.0": (
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
    "v2.1": (
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ),
}


def video_key(contract: Contract) -> str:
    return f"observation.images.{contract.camera}"


def file_paths(root: Path, layout: str, contract: Contract, n: int) -> list[Path]:
    """Of the nth table and the nth video."""
    numbers = {"chunk_index": n // CHUNK, "file_index": n % CHUNK, "episode_chunk": n // CHUNK, "episode_index": n}
    return [root / path.format(video_key=video_key(contract), **numbers) for path in PATHS[layout]]


def frame_shape(episodes: Sequence[Recording]) -> tuple[int, ...] | None:
    """Of the images. Refuses episodes that cannot share a dataset."""
    first = episodes[0]

    def shape(episode: Recording) -> tuple[int, ...] | None:
        frames = episode.images.get(first.contract.camera)
        return None if frames is None else tuple(frames.shape[1:])

    for episode in episodes:
        if episode.contract.task != first.contract.task:
            raise InputError(
                f"{episode.where} is of {episode.contract.task}, and {first.where} of {first.contract.task}"
            )
        if shape(episode) != shape(first):
            raise InputError(
                f"{episode.where} has images of {shape(episode) or 'no size'}, and {first.where} of "
                f"{shape(first) or 'no size'}; a dataset has one size"
            )
    if (found := shape(first)) and (found[0] % 2 or found[1] % 2):
        raise InputError(f"{first.where}: H.264 needs an even height and width, and the images are {found[:2]}")
    return found


def _statistics(values: Array) -> dict[str, Any]:
    rows = values.reshape(len(values), -1).astype(np.float64)
    found = {"min": rows.min(axis=0), "max": rows.max(axis=0), "mean": rows.mean(axis=0), "std": rows.std(axis=0)}
    found |= zip(QUANTILES, np.quantile(rows, list(QUANTILES.values()), axis=0), strict=True)
    return {name: value.tolist() for name, value in found.items()} | {"count": [len(rows)]}


def _image_statistics(counts: Array, frames: int) -> dict[str, Any]:
    """From each channel's histogram, (3, 256)."""
    levels, shares = np.arange(256) / 255, counts / counts.sum(axis=1, keepdims=True)
    mean, below = shares @ levels, np.cumsum(shares, axis=1)
    found = {"min": levels[(counts > 0).argmax(axis=1)], "max": levels[::-1][(counts[:, ::-1] > 0).argmax(axis=1)]}
    found |= {"mean": mean, "std": np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))}
    found |= {name: levels[(below >= share).argmax(axis=1)] for name, share in QUANTILES.items()}
    return {name: value.reshape(3, 1, 1).tolist() for name, value in found.items()} | {"count": [frames]}


def _encode(path: Path, clips: Sequence[Any]) -> list[Array]:
    """Join the clips in one video. Returns each clip's histogram."""
    histograms = [np.zeros((3, 256), np.int64) for _ in clips]
    with av.open(str(path), "w") as container:
        # H.264, as GR00T's reader has trouble with AV1; a key frame every other one, for random access.
        stream = container.add_stream("libx264", RATE_HZ, {"g": "2", "bf": "0", "crf": "18", "preset": "veryfast"})
        stream.height, stream.width = clips[0].shape[1:3]
        stream.pix_fmt = "yuv420p"
        for clip, histogram in zip(clips, histograms, strict=True):
            for frame in clip:
                histogram += [np.bincount(frame[..., channel].ravel(), minlength=256) for channel in range(3)]
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return histograms


def _table(columns: dict[str, Array]) -> pa.Table:
    return pa.table(
        {
            name: values if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            for name, values in columns.items()
        }
    )


def episodes_by_file(lengths: Sequence[int], layout: str) -> list[list[int]]:
    """The episodes of each file."""
    files: list[list[int]] = []
    for index, length in enumerate(lengths):
        if not files or layout == "v2.1" or sum(lengths[k] for k in files[-1]) + length > FILE_FRAMES:
            files.append([])
        files[-1].append(index)
    return files


def export(episodes: Sequence[Recording], root: Path, layout: str, instruction: str | None = None) -> dict[str, Any]:
    """Write a dataset into `root`, and return its `info.json`, which is written last."""
    contract, shape = episodes[0].contract, frame_shape(episodes)
    instruction, key = instruction or contract.instruction, video_key(contract)
    extras = [g for g in contract.groups if g not in contract.served and all(g in e.groups for e in episodes)]
    vectors = {"observation.state": contract.served} | {f"observation.{group}": (group,) for group in extras}
    lengths = [len(episode.actions) for episode in episodes]
    starts = [0, *itertools.accumulate(lengths)]
    tables = [
        {name: joined(episode.groups, groups) for name, groups in vectors.items()}
        | {"action": np.ascontiguousarray(episode.lessons, np.float32)}
        | {"timestamp": (np.arange(n) / RATE_HZ).astype(np.float32), "frame_index": np.arange(n)}
        | {"episode_index": np.full(n, k), "index": starts[k] + np.arange(n), "task_index": np.full(n, 0)}
        for k, (episode, n) in enumerate(zip(episodes, lengths, strict=True))
    ]
    rows = [{"episode_index": k, "tasks": [instruction], "length": n} for k, n in enumerate(lengths)]
    places, histograms = list[dict[str, Any]](), list[Array]()
    for n, members in enumerate(episodes_by_file(lengths, layout)):
        table_path, video_path = file_paths(root, layout, contract, n)
        table_path.parent.mkdir(parents=True, exist_ok=True)
        with parquet.ParquetWriter(table_path, _table(tables[0]).schema) as writer:
            for k in members:
                writer.write_table(_table(tables[k]))
        if shape:
            video_path.parent.mkdir(parents=True, exist_ok=True)
            histograms += _encode(video_path, [episodes[k].images[contract.camera] for k in members])
        for k in members:
            file = {"chunk_index": n // CHUNK, "file_index": n % CHUNK}
            from_s, to_s = ((starts[k + end] - starts[members[0]]) / RATE_HZ for end in (0, 1))
            clip = file | {"from_timestamp": from_s, "to_timestamp": to_s} if shape else {}
            places.append(
                {f"data/{name}": value for name, value in file.items()}
                | {"dataset_from_index": starts[k], "dataset_to_index": starts[k + 1]}
                | {f"videos/{key}/{name}": value for name, value in clip.items()}
                | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
            )

    def statistics(members: Sequence[int]) -> dict[str, Any]:
        found = {name: _statistics(np.concatenate([tables[k][name] for k in members])) for name in tables[0]}
        if shape:
            counts = np.sum([histograms[k] for k in members], axis=0)
            found[key] = _image_statistics(counts, sum(lengths[k] for k in members))
        return found

    (root / "meta").mkdir(exist_ok=True)
    write_json(root / "meta/stats.json", statistics(range(len(episodes))))
    about = [{"anatomy": e.anatomy, "mode": e.mode, "success": e.success} for e in episodes]
    write_json(root / OURS, {"version": VERSION, "task": contract.task, "episodes": about})
    each = [statistics([k]) for k in range(len(episodes))]
    if layout == "v3.0":
        _write_v3(root / "meta", instruction, [row | place for row, place in zip(rows, places, strict=True)], each)
        sizes = {"data_files_size_in_mb": 100, "video_files_size_in_mb": 200}
    else:
        _write_v2(root / "meta", instruction, rows, each)
        write_json(root / "meta/modality.json", _modality(contract, bool(shape)))
        sizes = {"total_videos": len(episodes) * bool(shape), "total_chunks": (len(episodes) - 1) // CHUNK + 1}
    names = {name: contract.columns(groups) for name, groups in vectors.items()} | {"action": contract.actions}
    features: dict[str, Any] = {
        name: {"dtype": str(values.dtype), "shape": values.shape[1:] or [1], "names": names.get(name)}
        for name, values in tables[0].items()
    }
    info = {
        "codebase_version": layout,
        "robot_type": f"keyhole_{contract.task}",
        "total_episodes": len(episodes),
        "total_frames": starts[-1],
        "total_tasks": 1,
        "chunks_size": CHUNK,
        **sizes,
        "fps": RATE_HZ,
        "splits": {"train": f"0:{len(episodes)}"},
        "data_path": PATHS[layout][0],
        "video_path": PATHS[layout][1] if shape else None,
        "features": features | ({key: _video_feature(shape, layout)} if shape else {}),
    }
    write_json(root / "meta/info.json", info)
    return info


def _video_feature(shape: tuple[int, ...], layout: str) -> dict[str, Any]:
    video = {
        "height": shape[0],
        "width": shape[1],
        "codec": "h264",
        "pix_fmt": "yuv420p",
        "fps": RATE_HZ,
        "channels": 3,
    }
    info = {f"video.{name}": value for name, value in video.items()}
    info |= {"has_audio": False, "is_depth_map" if layout == "v3.0" else "video.is_depth_map": False}
    return {"dtype": "video", "shape": shape, "names": ["height", "width", "channel"], "info": info}


def _modality(contract: Contract, video: bool) -> dict[str, Any]:
    def ranges(places: dict[str, slice]) -> dict[str, Any]:
        return {group: {"start": at.start, "end": at.stop} for group, at in places.items()}

    return {
        "state": ranges(contract.slices(contract.served)),
        "action": ranges(spans(contract.action_groups)),
        "video": {contract.camera: {"original_key": video_key(contract)}} if video else {},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }


def _write_v2(meta: Path, instruction: str, rows: list[dict[str, Any]], statistics: list[dict[str, Any]]) -> None:
    files: dict[str, Iterable[dict[str, Any]]] = {
        "tasks": [{"task_index": 0, "task": instruction}],
        "episodes": rows,
        "episodes_stats": ({"episode_index": k, "stats": each} for k, each in enumerate(statistics)),
    }
    for name, lines in files.items():
        (meta / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")


def _write_v3(meta: Path, instruction: str, rows: list[dict[str, Any]], statistics: list[dict[str, Any]]) -> None:
    # LeRobot reads the tasks with pandas, and takes the text from the table's index.
    columns = [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": numpy_kind, "metadata": None}
        for name, kind, numpy_kind in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ]
    pandas = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    tasks = pa.table({"task_index": [0], "task": [instruction]}, metadata={"pandas": json.dumps(pandas)})
    parquet.write_table(tasks, meta / "tasks.parquet")
    flat = [
        row | {f"stats/{feature}/{name}": value for feature, found in each.items() for name, value in found.items()}
        for row, each in zip(rows, statistics, strict=True)
    ]
    (meta / "episodes/chunk-000").mkdir(parents=True)
    parquet.write_table(pa.Table.from_pylist(flat), meta / "episodes/chunk-000/file-000.parquet")
