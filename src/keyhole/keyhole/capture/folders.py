"""Recordings as a folder: `color/*.png`, `depth/*.png` and `camera.json`."""

import json
from collections import Counter, deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, field_validator

from keyhole.capture.frames import Frame, Recording, images_in, metres, png, read_image
from keyhole.capture.lens import Depth, Lens, Picture
from keyhole.errors import InputError, read_text
from keyhole.geometry.raster import Pinhole
from keyhole.spec.reading import MAX_BYTES, check
from keyhole.spec.values import Number

VERSION = 1
CAMERA, COLOUR, DEPTH = "camera.json", "color", "depth"
COUNT_M = 1e-4  # a D405's
PERIOD_NS = 33_333_333  # between frames whose names are not times
STAMP_DIGITS = 19
MAX_PENDING = 60


class CameraFile(BaseModel):
    """Other programs write this file too, so keys of their own are let be."""

    version: int = VERSION
    width: int
    height: int
    fx: Number
    fy: Number
    cx: Number
    cy: Number
    depth_scale: Annotated[Number, Field(ge=1e-6, le=0.01)]
    distortion: list[Number] = Field([], validation_alias=AliasChoices("distortion", "coeffs", "dist_coeffs", "d"))
    distortion_model: str = Field("brown_conrady", validation_alias=AliasChoices("distortion_model", "model"))

    @field_validator("version")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(f"this Keyhole reads recordings of version {VERSION}, not {version}")
        return version


def _given(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object, with its keys in lower case and without its nulls."""
    for key, count in Counter(key.lower() for key, _ in pairs).most_common(1):
        if count > 1:
            raise ValueError(f"{key[:80]} is given twice")
    return {key.lower(): value for key, value in pairs if value is not None}


def parts_of(folder: Path) -> dict[str, Path]:
    """Those of a recording's three parts that it has, in any letter case, as on Windows."""
    found = sorted(folder.iterdir()) if folder.is_dir() else []
    return {path.name.lower(): path for path in found if path.name.lower() in (CAMERA, COLOUR, DEPTH)}


class Folder(Recording):
    def __init__(self, path: Path) -> None:
        file, *folders = (parts_of(path).get(name, path / name) for name in (CAMERA, COLOUR, DEPTH))
        text = read_text(file, MAX_BYTES)
        try:
            given = json.loads(text, object_pairs_hook=_given)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file}: not valid JSON: {error}") from None
        camera = check(CameraFile, given, file)
        self.path, self._count_m = path, camera.depth_scale
        self.lens = Lens.checked(file, Pinhole.of(camera), camera.distortion_model.split(".")[-1], camera.distortion)
        self._colour, self._depth = (images_in(folder) if folder.is_dir() else {} for folder in folders)
        self._names = [name for name in self._colour if name in self._depth]
        self.count, alone = len(self._names), self._colour.keys() ^ self._depth.keys()
        if not self._names:
            raise InputError(
                f"{path}: no frame: {COLOUR}/ has {len(self._colour)} images and {DEPTH}/ has {len(self._depth)}, "
                "and a frame is one of each with the same name"
            )
        if alone:
            self.warnings = (
                f"Images in only one of {COLOUR}/ and {DEPTH}/ are left out: {len(alone)}, from {min(alone)}.",
            )

    def frames(self) -> Generator[Frame, None, None]:
        for number, name in enumerate(self._names):
            stamped = name.isdecimal() and len(name) == STAMP_DIGITS
            yield Frame(name, int(name) if stamped else number * PERIOD_NS, partial(self._images, name))

    def _images(self, name: str) -> tuple[Picture, Depth]:
        counts = read_image(self._depth[name])
        if counts.dtype != np.uint16 or counts.ndim != 2:
            raise InputError(f"{self._depth[name]}: depth must be a 16-bit PNG of one channel, not a picture of it")
        return read_image(self._colour[name], colour=True), metres(counts, self._count_m)


class FolderWriter:
    """Names each frame by its time [ns]. Encodes on other threads, so that a camera need not wait."""

    def __init__(self, path: Path, lens: Lens, count_m: float = COUNT_M) -> None:
        if parts_of(path):
            raise InputError(f"{path}: holds a recording already; choose another folder")
        for name in (COLOUR, DEPTH):
            (path / name).mkdir(parents=True)
        camera = {"version": VERSION, **asdict(lens.pinhole), "depth_scale": count_m}
        camera |= {"distortion_model": lens.model, "distortion": lens.coefficients}
        (path / CAMERA).write_text(json.dumps(camera, indent=2) + "\n", encoding="utf-8")
        self._path, self._count_m, self._last_ns = path, count_m, -1
        self._threads, self._pending = ThreadPoolExecutor(2), deque[Future[None]]()

    def write(self, time_ns: int, colour: Picture, depth_m: Depth) -> None:
        while self._pending and (self._pending[0].done() or len(self._pending) >= MAX_PENDING):
            self._pending.popleft().result()
        self._last_ns = max(time_ns, self._last_ns + 1)  # a repeated time must not replace a frame
        self._pending.append(self._threads.submit(self._save, f"{self._last_ns:0{STAMP_DIGITS}d}.png", colour, depth_m))

    def _save(self, name: str, colour: Picture, depth_m: Depth) -> None:
        counts = np.rint(depth_m / self._count_m)
        (self._path / COLOUR / name).write_bytes(png(colour))
        (self._path / DEPTH / name).write_bytes(png(np.where(counts < 0xFFFF, counts, 0).astype(np.uint16)))

    def close(self) -> None:
        self._threads.shutdown()
        while self._pending:
            self._pending.popleft().result()
