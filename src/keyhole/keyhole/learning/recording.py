"""Episodes in HDF5, in the layout of the i4h endoluminal workflow.

Row t holds action t and the observation that came *before* it, and images have the patient's left on the right.
Files that say so carry `keyhole_version`. Others go through `importing`.
"""

import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from keyhole.errors import MAX_GZIP_RATIO, InputError, require_file
from keyhole.learning.contract import MAX_STEPS, RATE_HZ, Array, Contract, contract_of, joined
from keyhole.learning.files import require_version

VERSION = 1
FILE = "episodes.hdf5"
MAX_BYTES, MAX_ROW_VALUES, MAX_CHUNK_BYTES = 10**13, 2048 * 2048 * 3, 256_000_000
# A small file can declare huge arrays. Numbers are read into memory, and hardly compress.
FREE_BYTES, MAX_NUMBER_RATIO = 100_000_000, 20
WORKFLOWS = {"catheter": "endoluminal_navigation", "catheter_arm": "endoluminal_navigation_arm"}
LABELS = "expert_actions"
_PACKED = {"compression": "gzip", "compression_opts": 4, "shuffle": True}


@dataclass
class Recording:
    """One episode. Images may be anything that yields its frames, so that none need be in memory."""

    contract: Contract
    mode: str  # who acted: expert, random, policy and so on; bag where only a bag tells
    success: bool
    anatomy: str
    actions: Array
    groups: dict[str, Array]  # a file from elsewhere may lack some
    images: dict[str, Any] = field(default_factory=dict)  # the camera's, and perhaps its attenuation
    diagnostics: dict[str, Array] = field(default_factory=dict)
    labels: Array | None = None  # what the expert asked for, where noise was added to it
    where: str = ""  # for messages

    @property
    def lessons(self) -> Array:
        """The actions to imitate."""
        return self.actions if self.labels is None else self.labels


class Film:
    """Frames as the chunks that HDF5's shuffle and gzip filters would make of them. ISA-L is 8 times as fast."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    def append(self, frame: Array) -> None:
        self.shape, self.dtype = frame.shape, frame.dtype
        self.chunks.append(_deflated(frame))


def _deflated(frame: Array) -> bytes:
    from isal import isal_zlib

    planes = np.ascontiguousarray(frame).view(np.uint8).reshape(-1, frame.itemsize).T
    return isal_zlib.compress(planes.tobytes(), 2)


def _write_frames(demo: h5py.Group, name: str, frames: Any, steps: int) -> None:
    if isinstance(frames, Film):
        packed = ((frames, chunk) for chunk in frames.chunks)
    else:
        packed = ((frame, _deflated(frame)) for frame in frames)
    for t, (like, chunk) in enumerate(packed):
        if t == 0:
            stored = demo.create_dataset(name, (steps, *like.shape), like.dtype, chunks=(1, *like.shape), **_PACKED)
        stored.id.write_direct_chunk((t, *[0] * len(like.shape)), chunk)


def _write(demo: h5py.Group, episode: Recording) -> None:
    contract, steps = episode.contract, len(episode.actions)
    workflow = WORKFLOWS.get(contract.task, contract.task)
    demo.attrs.update(success=bool(episode.success), num_samples=steps, workflow=workflow, scene=workflow)
    demo.attrs.update(mode=episode.mode, status="succeeded" if episode.success else "failed", overrides="{}")
    demo.attrs.update(attempt_index=0, recording_version=1, anatomy=episode.anatomy, task=contract.task)
    numbers = {"actions": episode.actions, "obs/joint_pos": joined(episode.groups, contract.joints)}
    numbers |= {f"obs/{group}": values for group, values in episode.groups.items() if group not in contract.joints}
    numbers |= {f"diagnostics/{name}": values for name, values in episode.diagnostics.items()}
    for name, values in (numbers | ({} if episode.labels is None else {LABELS: episode.labels})).items():
        demo[name] = np.asarray(values, np.float32)
    for name, frames in episode.images.items():
        _write_frames(demo, f"obs/{name}", frames, steps)


def packed(episode: Recording) -> bytes:
    """An episode as the bytes of a small HDF5 file, which `write` takes."""
    with h5py.File(data := io.BytesIO(), "w") as file:
        _write(file.create_group("demo"), episode)
    return data.getvalue()


def write(path: Path, episodes: Iterable[Recording | Path]) -> int:
    """Write a file whole or not at all. A path is that of a `packed` episode. Returns how many it holds."""
    partial, count = path.with_name(f".{path.name}.partial"), 0
    try:
        with h5py.File(partial, "w") as file:
            data = file.create_group("data")
            for episode in episodes:
                name = f"demo_{count}"
                if isinstance(episode, Path):
                    with h5py.File(episode) as part:
                        part.copy("demo", data, name)
                else:
                    _write(data.create_group(name), episode)
                data[name].attrs["episode_index"] = count
                data.attrs.update({key: data[name].attrs[key] for key in ("workflow", "mode", "scene")})
                count += 1
            data.attrs.update(total=count, keyhole_version=VERSION, alignment="before", rate_hz=RATE_HZ)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return count


class _Allowance:
    """How much of one file may be unpacked."""

    def __init__(self, path: Path) -> None:
        self._path, self._size, self._spent = path, path.stat().st_size, dict[int, int]()

    def spend(self, dataset: h5py.Dataset, ratio: int) -> h5py.Dataset:
        self._spent[ratio] = self._spent.get(ratio, 0) + dataset.nbytes
        if self._spent[ratio] > FREE_BYTES + ratio * self._size:
            raise InputError(f"{self._path}: its arrays are over the limit of {ratio} times the file's size")
        return dataset


class Demo:
    """One `demo_<n>` of any such file. What it hands out has been checked for shape and size."""

    def __init__(self, path: Path, group: h5py.Group, allowance: _Allowance) -> None:
        self.name, self._group, self._allowance = group.name.rsplit("/", 1)[-1], group, allowance
        self.where = f"{path}: {self.name}"
        self.success = self.text("success").lower() in ("true", "1", "1.0")
        self.action_path = "actions" if "actions" in group or "obs/actions" not in group else "obs/actions"
        self.steps = 0
        self.steps = len(self.dataset(self.action_path))

    def __contains__(self, name: str) -> bool:
        return isinstance(self._group.get(name), h5py.Dataset)

    def text(self, name: str, default: str = "") -> str:
        value = self._group.attrs.get(name, default)
        return (value.decode(errors="replace") if isinstance(value, bytes) else str(value))[:200]

    def names(self, folder: str) -> list[str]:
        inside = self._group.get(folder)
        return [name for name in inside if f"{folder}/{name}" in self] if isinstance(inside, h5py.Group) else []

    def dataset(self, name: str) -> h5py.Dataset:
        if not isinstance(found := self._group.get(name), h5py.Dataset):
            raise InputError(f"{self.where}: {name} is missing")
        if found.dtype.kind not in "fiub" or not found.shape or found.external or found.is_virtual:
            raise InputError(f"{self.where}: {name} is not an array of numbers stored in this file")
        if not 0 < len(found) <= MAX_STEPS or found.size > len(found) * (MAX_ROW_VALUES if found.ndim > 2 else 4096):
            raise InputError(f"{self.where}: {name} is empty or too large: its shape is {found.shape}")
        if math.prod(found.chunks or ()) * found.dtype.itemsize > MAX_CHUNK_BYTES:
            raise InputError(f"{self.where}: {name} has chunks over the limit of {MAX_CHUNK_BYTES // 10**6} MB")
        if self.steps and len(found) != self.steps:
            raise InputError(f"{self.where}: {name} has {len(found)} rows, and the actions have {self.steps}")
        return found

    def _values(self, found: h5py.Dataset) -> Array:
        try:
            return self._allowance.spend(found, MAX_NUMBER_RATIO)[()]
        except OSError as error:
            raise InputError(f"{self.where}: {found.name} is damaged: {error}") from None

    def numbers(self, name: str, *widths: int) -> Array:
        found = self.dataset(name)
        if found.ndim != 2 or found.shape[1] not in widths:
            raise InputError(f"{self.where}: {name} has the shape {found.shape}; expected {widths[0]} columns")
        values = self._values(found).astype(np.float32)
        if not np.isfinite(values).all():
            raise InputError(f"{self.where}: {name} is not finite in row {np.isfinite(values).all(axis=1).argmin()}")
        return values

    def diagnostics(self) -> dict[str, Array]:
        found = {name: self.dataset(f"diagnostics/{name}") for name in self.names("diagnostics")}
        return {name: self._values(values) for name, values in found.items() if values.ndim <= 2}

    def images(self, camera: str) -> dict[str, h5py.Dataset]:
        found = {
            name: self.dataset(f"obs/{name}") for name in (camera, f"{camera}_attenuation") if f"obs/{name}" in self
        }
        if camera in found and (found[camera].dtype != np.uint8 or found[camera].shape[3:] != (3,)):
            raise InputError(f"{self.where}: obs/{camera} must be uint8, with the shape (steps, height, width, 3)")
        return {name: self._allowance.spend(frames, MAX_GZIP_RATIO) for name, frames in found.items()}

    def segments(self) -> list[dict[str, Any]]:
        found, keys = self._group.get("segments"), ("node", "task_id", "start", "end")
        if not isinstance(found, h5py.Dataset) or found.ndim != 1 or not set(keys) <= set(found.dtype.names or ()):
            return []
        return [
            {key: row[key].decode(errors="replace") if isinstance(row[key], bytes) else int(row[key]) for key in keys}
            for row in found[:1000]
        ]


def file_in(path: Path) -> Path:
    return path / FILE if path.is_dir() else path


@contextmanager
def demos(path: Path) -> Iterator[tuple[bool, list[Demo]]]:
    """Whether Keyhole wrote the file, and its finished episodes in order."""
    require_file(path, MAX_BYTES)
    with ExitStack() as stack:
        try:
            file = stack.enter_context(h5py.File(path, rdcc_nbytes=0))  # or each episode would keep a cache
            if file.visititems_links(lambda name, link: None if isinstance(link, h5py.HardLink) else name):
                raise InputError(f"{path}: it has links to elsewhere, which are not followed")
            if not isinstance(data := file.get("data"), h5py.Group):
                raise InputError(f"{path}: not a file of episodes: it has no /data group")
            if own := "keyhole_version" in data.attrs:
                require_version(data.attrs["keyhole_version"], VERSION, "episodes", path)
            allowance = _Allowance(path)
            names = [
                name for name in data if re.fullmatch(r"demo_\d{1,9}", name) and isinstance(data[name], h5py.Group)
            ]
            found = [Demo(path, data[name], allowance) for name in sorted(names, key=lambda name: int(name[5:]))]
        except (OSError, RuntimeError, KeyError) as error:  # what h5py raises on damaged bytes
            raise InputError(f"{path}: not a readable HDF5 file: {error}") from None
        yield own, found


def ours(demo: Demo) -> Recording:
    contract = contract_of(demo.text("task"), demo.where)
    joints, width = demo.numbers("obs/joint_pos", len(contract.columns(contract.joints))), len(contract.actions)
    groups = {group: joints[:, at] for group, at in contract.slices(contract.joints).items()}
    for group, names in contract.groups.items():
        if group not in groups and (group in contract.served or f"obs/{group}" in demo):
            groups[group] = demo.numbers(f"obs/{group}", len(names))
    return Recording(
        contract,
        demo.text("mode"),
        demo.success,
        demo.text("anatomy"),
        demo.numbers("actions", width),
        groups,
        demo.images(contract.camera),
        demo.diagnostics(),
        demo.numbers(LABELS, width) if LABELS in demo else None,
        demo.where,
    )


@contextmanager
def read(paths: Sequence[Path]) -> Iterator[list[Recording]]:
    """The episodes of Keyhole's own files. Their images can be read until the context ends."""
    with ExitStack() as stack:
        episodes = []
        for path in map(file_in, paths):
            own, found = stack.enter_context(demos(path))
            if not own:
                raise InputError(f"{path}: Keyhole did not write this; `keyhole dataset import` converts it")
            episodes += [ours(demo) for demo in found]
        yield episodes


def describe(path: Path) -> dict[str, Any]:
    """What a file holds, whoever wrote it."""
    with demos(path := file_in(path)) as (own, found):
        episodes = [
            {
                "name": demo.name,
                "workflow": demo.text("workflow"),
                "mode": demo.text("mode"),
                "anatomy": demo.text("anatomy"),
                "success": demo.success,
                "steps": demo.steps,
                "observations": {name: list(demo.dataset(f"obs/{name}").shape[1:]) for name in demo.names("obs")},
                "diagnostics": demo.names("diagnostics"),
                "segments": demo.segments(),
            }
            for demo in found
        ]
    return {"file": str(path), "written_by_keyhole": own, "episodes": episodes}
