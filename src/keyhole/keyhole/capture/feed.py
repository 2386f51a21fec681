"""Frames as they come, from a camera or from a recording at its own pace, and a take of them on disk."""

import time
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

from keyhole.capture import realsense
from keyhole.capture.folders import PERIOD_NS, FolderWriter
from keyhole.capture.frames import Frame, Recording
from keyhole.capture.lens import Depth, Picture
from keyhole.capture.recordings import open_recording
from keyhole.errors import InputError
from keyhole.spec.camera import CameraSpec

TAKE_S, MAX_DURATION_S = 6.0, 86_400.0
MAX_PAUSE_NS = 1_000_000_000  # a longer gap in a recording is not waited out


class Images(NamedTuple):
    time_ns: int  # by the wall clock
    colour: Picture
    depth_m: Depth  # aligned to colour
    unaligned_m: Depth


class Feed:
    """`duration_s` of frames go to `out`; without one, `TAKE_S` of a camera's or all of a recording's.

    After that it has `ended`, unless it is to `stay`.
    """

    def __init__(
        self,
        spec: CameraSpec,
        recording: Path | None = None,
        out: Path | None = None,
        duration_s: float = 0.0,
        *,
        camera: str | None = None,
        loop: bool = False,
        stay: bool = False,
    ) -> None:
        if not 0 <= duration_s <= MAX_DURATION_S:
            raise InputError(f"the duration must be above 0 and at most {MAX_DURATION_S:g} s, got {duration_s}")
        self._camera = None if recording else realsense.Camera(spec)
        self.source: Recording = self._camera or open_recording(recording or Path(), camera)
        self._frames: Generator[Frame, None, None] | None = None
        self._writer = FolderWriter(out, self.source.lens) if out else None
        self._loop, self._stay, self._due_s, self._last_ns = loop, stay, 0.0, 0
        self._left_ns = (duration_s or (TAKE_S if out and self._camera else float("inf"))) * 1e9
        self.ended, self.count = False, 0

    @property
    def trouble(self) -> str:
        return self._camera.trouble if self._camera else ""

    def poll(self) -> Images | None:
        """Waits a short while for the next frame."""
        frame = self._camera.poll() if self._camera else self._played()
        if frame is None:
            return None
        # The time that a camera was unplugged does not count towards a take.
        step_ns = frame.time_ns - self._last_ns
        step_ns = 0 if not self.count else step_ns if 0 < step_ns <= MAX_PAUSE_NS else PERIOD_NS
        self._last_ns, self._left_ns, self.count = frame.time_ns, self._left_ns - step_ns, self.count + 1
        if self._left_ns < -PERIOD_NS / 2:
            self._end_take()
            if not self._stay:
                self.ended = True
                return None
        images = self.source.read(frame)
        if self._writer:
            self._writer.write(frame.time_ns, *images[:2])
        if self._camera:
            return Images(frame.time_ns, *images)
        self._due_s = max(self._due_s + step_ns * 1e-9, time.monotonic())
        time.sleep(max(0.0, self._due_s - time.monotonic()))
        return Images(time.time_ns(), *images)

    def _played(self) -> Frame | None:
        self._frames = self._frames or self.source.frames()
        frame = next(self._frames, None)
        if frame is None and not self.count:
            raise InputError(f"{self.source.path}: has no frame")
        if frame is None:
            self._end_take()
            self._frames, self.ended = None, not (self._loop or self._stay)
        return frame

    def _end_take(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()

    def close(self) -> None:
        if self._frames:
            self._frames.close()
        if self._camera:
            self._camera.close()
        self._end_take()
