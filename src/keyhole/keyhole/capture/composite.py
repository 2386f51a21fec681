"""One image of the field without its instruments, from the frames of a camera that stood still."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from keyhole.capture import median, motion
from keyhole.capture.frames import Frame, Recording
from keyhole.capture.lens import Depth, Lens, Mask, Picture
from keyhole.capture.median import COUNT_M, MASKED, MISSING
from keyhole.errors import InputError

WINDOW = 600  # frames, by default: tissue does not lie still for ever
MAX_SAMPLES, MAX_SAMPLED_PIXELS = 48, 60_000_000

Instruments = Callable[[Frame, Depth], Mask | None]  # where they are in a frame
Progress = Callable[[str], None]


@dataclass(frozen=True, eq=False)
class Composite:
    lens: Lens
    colour: Picture
    depth_m: Depth
    support: NDArray[np.float32]  # the share of the frames that each pixel's depth rests on
    masked: Mask  # never seen, because of an instrument's mask
    contested: Mask  # something nearer, which had no mask, was there for a third of the time or more
    frames: int  # in the window
    samples: int  # of those, that were used
    first_ns: int
    frame_coverage: float  # the share of pixels with depth in one frame, on average
    warnings: tuple[str, ...]


class _Samples:
    """Frames evenly spread over a window of unknown length: when it is full, every other one goes."""

    def __init__(self, shape: tuple[int, int], expected: int) -> None:
        self.room = max(8, min(MAX_SAMPLES, MAX_SAMPLED_PIXELS // (shape[0] * shape[1])) // 2 * 2)
        self.counts, self.colours = np.empty((self.room, *shape), np.uint16), np.empty((self.room, *shape, 3), np.uint8)
        self.stride, self.kept = max(1, -(-expected // self.room)), 0

    def wants(self, number: int) -> bool:
        if number == self.room * self.stride:
            self.keep(range(0, self.room, 2))
            self.stride *= 2
        return number % self.stride == 0

    def keep(self, places: Sequence[int]) -> None:
        for to, place in enumerate(places):
            self.counts[to], self.colours[to] = self.counts[place], self.colours[place]
        self.kept = len(places)

    def add(self, colour: Picture, depth_m: Depth, masks: Sequence[Mask | None]) -> None:
        counts = np.rint(depth_m * np.float32(1 / COUNT_M))
        self.counts[self.kept] = np.where((counts > 0) & (counts < MASKED), counts, np.float32(MISSING))
        for mask in masks:
            if mask is not None:
                self.counts[self.kept][mask] = MASKED
        self.colours[self.kept] = colour
        self.kept += 1


def compose(
    recording: Recording,
    first: int = 0,
    frames: int = WINDOW,
    instruments: Sequence[Instruments] = (),
    progress: Progress = lambda _: None,
) -> Composite:
    """The masked median of `frames` frames from `first` on. Memory does not depend on how many they are."""
    known = None if recording.count is None else min(frames, recording.count - first)
    samples, read, first_ns, warnings = _Samples(recording.lens.shape, known or 0), 0, 0, list(recording.warnings)
    with closing(recording.frames()) as every:
        for read, frame in enumerate(islice(every, first, first + frames), 1):
            first_ns = frame.time_ns if read == 1 else first_ns
            if samples.wants(read - 1):
                colour, depth_m, _ = recording.read(frame)
                samples.add(colour, depth_m, [find(frame, depth_m) for find in instruments])
            if read % 60 == 0:
                progress(f"Read {read}{f' of {known}' if known else ''} frames")
        if read == frames == WINDOW and next(every, None):
            warnings.append(f"The recording goes on after these {frames} frames; --first and --frames choose others.")
    if not read:
        raise InputError(f"{recording.path}: has no frame{f' from number {first} on' if first else ''}")
    counts = samples.counts[: samples.kept]
    moved = motion.moved(counts, samples.colours[: samples.kept], MASKED, recording.lens.focal_px)
    if motion.lasting(moved):
        raise InputError(f"{recording.path}: {motion.advice(moved, first, samples.stride)}")
    if moved.any():
        warnings.append(f"The view was briefly disturbed, in {moved.sum()} of {len(moved)} frames, which are left out.")
        samples.keep(np.flatnonzero(~moved).tolist())
    counts, colours = samples.counts[: samples.kept], samples.colours[: samples.kept]
    coverage = float((counts[:, ::4, ::4] < MASKED).mean())
    found = median.reduced(counts, colours)
    if not found.depth_m.any():
        raise InputError(f"{recording.path}: no pixel has a depth from 0 to {MASKED * COUNT_M:.1f} m")
    return Composite(recording.lens, *found, read, samples.kept, first_ns, coverage, tuple(warnings))
