"""A RealSense through its SDK: a live camera, or a `.bag` or `.db3` that the SDK recorded."""

import contextlib
import time
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from keyhole.capture.frames import NO_EXTRINSICS, Frame, Recording, metres, paired, rgb
from keyhole.capture.lens import Depth, DepthImager, Lens, Picture
from keyhole.errors import InputError
from keyhole.geometry.raster import Pinhole
from keyhole.spec.camera import CameraSpec

POLL_MS = 100
DRAIN_POLLS, STALLED_POLLS = 50, 300  # of a recording that yields less than it lists
SILENT_POLLS = 30  # a camera that yields nothing for this many is taken to be unplugged


def sdk() -> Any:
    try:
        import pyrealsense2
    except ImportError as error:
        raise InputError(
            f"the RealSense SDK cannot be loaded ({error}). It needs `pip install '.[realsense]'` in a checkout, "
            "and `sudo apt install libusb-1.0-0`"
        ) from None
    return pyrealsense2


class _Streams(Recording):
    def _describe(self, profile: Any) -> None:
        rs = sdk()
        colour, depth = (profile.get_stream(s).as_video_stream_profile() for s in (rs.stream.color, rs.stream.depth))
        self.lens, placed = self._lens(colour.intrinsics), np.eye(4)
        try:
            extrinsics = depth.get_extrinsics_to(colour)
            placed[:3, :3], placed[:3, 3] = np.reshape(extrinsics.rotation, (3, 3)).T, extrinsics.translation
        except RuntimeError:
            self.warnings = (NO_EXTRINSICS,)
        self.depth_imager = DepthImager(self._lens(depth.intrinsics), placed)
        sensors = [sensor for sensor in profile.get_device().sensors if sensor.supports(rs.option.depth_units)]
        self._count_m = sensors[0].get_option(rs.option.depth_units) if sensors else 0.0

    def _lens(self, i: Any) -> Lens:
        return Lens.checked(self.path, Pinhole(i.width, i.height, i.fx, i.fy, i.ppx, i.ppy), i.model.name, i.coeffs)

    def _images(self, colour: Any, depth: Any) -> tuple[Picture, Depth]:
        count_m = depth.get_units() or self._count_m
        if not 0 < count_m <= 0.01:
            raise InputError(f"{self.path}: the recording does not say what one count of depth is")
        rows = np.asarray(colour.get_data()).view(np.uint8).reshape(colour.height, -1)
        picture = rgb(self.path, rows, colour.width, colour.profile.format().name)
        return picture, metres(np.asarray(depth.get_data()), round(count_m, 9))


def _time_ns(frame: Any) -> int:
    return round(frame.timestamp * 1e6)


class Playback(_Streams):
    """`counts` are of its colour and its depth images.

    Each stream is played on its own. Played together, the SDK pairs them by when its threads happen to deliver them,
    and repeats frames.
    """

    def __init__(self, path: Path, counts: tuple[int, int]) -> None:
        self.path, self._counts, self.count = path, counts, counts[1]
        with self._configured(sdk().stream.color, sdk().stream.depth) as (_, _, profile):
            self._describe(profile)

    @contextlib.contextmanager
    def _configured(self, *streams: Any) -> Iterator[tuple[Any, Any, Any]]:
        pipeline, config = sdk().pipeline(), sdk().config()
        try:
            config.enable_device_from_file(str(self.path), repeat_playback=False)
            for stream in streams:
                config.enable_stream(stream)
            yield pipeline, config, config.resolve(pipeline)
        except RuntimeError as error:
            raise InputError(
                f"{self.path}: cannot be played; it must be whole, and hold colour and depth. The SDK says: {error}"
            ) from None

    def _stream(self, stream: Any, count: int) -> Generator[Any, None, None]:
        with self._configured(stream) as (pipeline, config, profile):
            playback = profile.get_device().as_playback()
            playback.set_real_time(False)  # before it starts, or its first frames could be dropped
            pipeline.start(config)
            try:
                number = polls = 0
                while number < count:
                    arrived, frames = pipeline.try_wait_for_frames(POLL_MS)
                    number, polls = (number + 1, 0) if arrived else (number, polls + 1)
                    if arrived:
                        yield frames.get_depth_frame() if stream == sdk().stream.depth else frames.get_color_frame()
                    # The SDK also says that it has stopped before it has begun, and while frames are on their way.
                    elif number and polls > DRAIN_POLLS and playback.current_status() == sdk().playback_status.stopped:
                        return
                    elif polls > STALLED_POLLS:
                        raise InputError(f"{self.path}: playback stalled after {number} frames; the file is damaged")
            finally:
                pipeline.stop()

    def frames(self) -> Generator[Frame, None, None]:
        with (
            contextlib.closing(self._stream(sdk().stream.color, self._counts[0])) as colours,
            contextlib.closing(self._stream(sdk().stream.depth, self._counts[1])) as depths,
        ):
            for number, (colour, depth) in enumerate(paired(colours, depths, _time_ns)):
                yield Frame(str(number), _time_ns(depth), partial(self._images, colour, depth))


class Camera(_Streams):
    """`poll` reconnects by itself to the camera that was opened, and to no other. `trouble` says why it must."""

    def __init__(self, spec: CameraSpec) -> None:
        self._spec, self._pipeline, self._silent, self.trouble = spec, None, 0, ""
        self._context = sdk().context()
        try:
            self.serial = self._chosen(spec.serial)
            self.path = Path(f"RealSense {self.serial}")
            self._start()
        except RuntimeError as error:
            raise InputError(
                f"the RealSense cannot stream {spec.width} × {spec.height} at {spec.rate:g} Hz: {error}. "
                "It needs a USB 3 port and the SDK's udev rules, and no other program may be using it"
            ) from None

    def _chosen(self, wanted: str | None) -> str:
        info = sdk().camera_info
        names = {d.get_info(info.serial_number): d.get_info(info.name) for d in self._context.query_devices()}
        if not names:
            raise InputError(
                "no RealSense camera is connected. Plug it into a USB 3 port and install the SDK's udev rules, "
                "or give a recording to play"
            )
        fitting = [wanted] if wanted else [s for s, name in names.items() if "D405" in name] or list(names)
        if len(fitting) > 1 or fitting[0] not in names:
            listed = ", ".join(f"{serial} ({name})" for serial, name in names.items())
            raise InputError(f"give the `serial` of one of the cameras that are connected: {listed}")
        return fitting[0]

    def _start(self) -> None:
        rs, spec = sdk(), self._spec
        pipeline, config = rs.pipeline(self._context), rs.config()
        config.enable_device(self.serial)
        for stream, kind in ((rs.stream.depth, rs.format.z16), (rs.stream.color, rs.format.rgb8)):
            config.enable_stream(stream, spec.width, spec.height, kind, round(spec.rate))
        profile = pipeline.start(config)
        self._pipeline, self._silent = pipeline, 0
        self._describe(profile)

    def poll(self) -> Frame | None:
        """The next frame, if one comes soon. Its time is the wall clock's."""
        try:
            if self._pipeline is None:
                time.sleep(POLL_MS / 1000)
                self._start()
            assert self._pipeline is not None
            arrived, frames = self._pipeline.try_wait_for_frames(POLL_MS)
            self._silent = 0 if arrived else self._silent + 1
            if self._silent >= SILENT_POLLS:
                raise RuntimeError("it sends no frames")
        except RuntimeError as error:
            self.trouble = self.trouble or f"{self.path} is lost ({error}); waiting for it to be plugged in again"
            self.close()
            return None
        if not (arrived and frames.get_color_frame() and (depth := frames.get_depth_frame())):
            return None
        self.trouble, own_clock = "", depth.frame_timestamp_domain == sdk().timestamp_domain.hardware_clock
        time_ns = time.time_ns() if own_clock else _time_ns(depth)
        return Frame(str(depth.frame_number), time_ns, partial(self._images, frames.get_color_frame(), depth))

    def close(self) -> None:
        pipeline, self._pipeline = self._pipeline, None
        if pipeline is not None:
            with contextlib.suppress(RuntimeError):  # it may be gone
                pipeline.stop()
