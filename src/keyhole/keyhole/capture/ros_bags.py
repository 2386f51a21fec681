"""A camera's topics in a ROS 1 or ROS 2 bag, as realsense-ros or Keyhole published them."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from keyhole.capture.frames import NO_EXTRINSICS, Frame, Recording, decoded, metres, paired, rgb
from keyhole.capture.lens import Depth, DepthImager, Lens, Picture
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats, pose_from_quaternion
from keyhole.geometry.raster import Pinhole
from keyhole.spec.camera import info_of

SUFFIXES = (".bag", ".db3", ".mcap")
# The driver truncates a D405's tenths of a millimetre, of which there are 4.5 on average.
TRUNCATED_M = 0.00045
_TRANSPORT = re.compile(r"/compressed(Depth)?$")
_DEPTH_HEADER_BYTES = 12
_types = cache(get_typestore)


def files_of(path: Path) -> list[Path]:
    """What to open: a rosbag2 folder, or the files themselves where its index is missing."""
    folder = path.parent if path.name == "metadata.yaml" else path / "bag" if (path / "bag").is_dir() else path
    if not folder.is_dir() or (folder / "metadata.yaml").exists():
        return [folder]
    return sorted(file for file in folder.iterdir() if file.suffix.lower() in SUFFIXES and file.name[0] != ".")


@contextmanager
def _opened(path: Path) -> Iterator[AnyReader]:
    try:
        with AnyReader(files_of(path), default_typestore=_types(Stores.ROS2_JAZZY)) as reader:
            yield reader
    except InputError:
        raise
    except Exception as error:  # from the reader, a decompressor or the decoder
        cause = str(error) or type(error).__name__
        raise InputError(f"{path}: not a readable bag; it may be truncated or damaged: {cause[:300]}") from None


def topics_in(path: Path) -> dict[str, tuple[str, int]]:
    """Each topic that has messages: its type, and how many."""
    with _opened(path) as reader:
        return {name: (topic.msgtype or "", topic.msgcount) for name, topic in reader.topics.items() if topic.msgcount}


def messages(path: Path, topic: str) -> Generator[Any, None, None]:
    """One at a time, so that a bag's length costs no memory."""
    with _opened(path) as reader:
        wanted = [connection for connection in reader.connections if connection.topic == topic]
        for connection, _, data in reader.messages(wanted) if wanted else ():
            yield reader.deserialize(data, connection.msgtype)


def stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec) * 1_000_000_000 + int(message.header.stamp.nanosec)


class RosBag(Recording):
    """`camera` is part of the topics' names, and chooses among several cameras."""

    def __init__(self, path: Path, topics: dict[str, tuple[str, int]], camera: str | None = None) -> None:
        self.path, self._topics = path, topics
        images = [name for name, (kind, _) in self._topics.items() if kind.endswith("Image")]
        cameras = {name: _TRANSPORT.sub("", name).rsplit("/", 2)[0] for name in images}
        named = [name for name in images if camera in cameras[name].split("/")[-1:]]
        mine = named or [name for name in images if camera in cameras[name].split("/")] or images
        depths = [name for name in mine if "depth" in name.removeprefix(cameras[name]).lower()]
        colours = [n for n in mine if n not in depths and re.search("colou?r|rgb", n.removeprefix(cameras[n]))]
        if not (depths and colours):
            raise InputError(f"{path}: needs a colour and a depth topic; its images are: {', '.join(images) or 'none'}")
        if len(several := sorted({cameras[name] for name in depths})) > 1:
            raise InputError(f"{path}: holds the cameras {', '.join(several)}; choose one with --camera")
        self._depth = min(depths, key=lambda name: ("metres" not in name, "aligned_depth_to_color" not in name, name))
        self._colour = min(colours, key=lambda name: (cameras[name] != several[0], "compressed" in name, name))
        self.count, aligned = self._topics[self._depth][1], re.search("aligned_depth_to_c|registered", self._depth)
        self.lens, colour_frame = self._lens(self._colour, *([self._depth] if aligned else []))
        if not aligned:
            depth_lens, depth_frame = self._lens(self._depth)
            self.depth_imager = DepthImager(depth_lens, self._placed(depth_frame, colour_frame))

    def _lens(self, *image_topics: str) -> tuple[Lens, str]:
        topics = [info_of(_TRANSPORT.sub("", topic)) for topic in image_topics]
        for topic in (topic for topic in topics if self._topics.get(topic, [""])[0].endswith("/CameraInfo")):
            with closing(messages(self.path, topic)) as infos:
                info = next(infos)
            k, d = (info.k, info.d) if hasattr(info, "k") else (info.K, info.D)
            pinhole = Pinhole(info.width, info.height, *map(float, k[[0, 4, 2, 5]]))
            model = info.distortion_model.replace("rational_polynomial", "plumb_bob")
            return Lens.checked(f"{self.path}: {topic}", pinhole, model, d), info.header.frame_id
        raise InputError(f"{self.path}: has no {topics[0]}, which gives the intrinsics; record it too")

    def _placed(self, frame: str, within: str) -> Floats:
        parents = {}
        for message in messages(self.path, "/tf_static"):
            for edge in message.transforms:
                t, q = edge.transform.translation, edge.transform.rotation
                placed = pose_from_quaternion((t.x, t.y, t.z), (q.x, q.y, q.z, q.w))
                parents[edge.child_frame_id] = edge.header.frame_id, placed

        def rooted(name: str) -> tuple[str, Floats]:
            placed = np.eye(4)
            for _ in parents:  # bounded, in case the frames form a loop
                name, step = parents.get(name, (name, np.eye(4)))
                placed = step @ placed
            return name, placed

        (root, of_frame), (other_root, of_within) = rooted(frame), rooted(within)
        if root == other_root:
            return np.linalg.inv(of_within) @ of_frame
        self.warnings = (NO_EXTRINSICS,)
        return np.eye(4)

    def frames(self) -> Generator[Frame, None, None]:
        with closing(messages(self.path, self._colour)) as colours, closing(messages(self.path, self._depth)) as depths:
            for number, (colour, depth) in enumerate(paired(colours, depths, stamp_ns)):
                yield Frame(str(number), stamp_ns(depth), partial(self._images, colour, depth))

    def _images(self, colour: Any, depth: Any) -> tuple[Picture, Depth]:
        try:
            return self._picture(colour), self._metres(depth)
        except InputError:
            raise
        except ValueError:
            raise InputError(f"{self.path}: an image's data does not match its width, height and step") from None

    def _picture(self, image: Any) -> Picture:
        source = f"{self.path}: {self._colour}"
        if hasattr(image, "format"):
            return decoded(source, image.data.tobytes(), colour=True)
        return rgb(source, image.data.reshape(image.height, image.step), image.width, image.encoding)

    def _metres(self, image: Any) -> Depth:
        source = f"{self.path}: {self._depth}"
        encoding = image.format.split(";")[0] if hasattr(image, "format") else image.encoding
        if hasattr(image, "format") and encoding in ("16UC1", "mono16"):
            data = image.data.tobytes()
            values = decoded(source, data if data[1:4] == b"PNG" else data[_DEPTH_HEADER_BYTES:])
        elif hasattr(image, "encoding") and encoding in ("16UC1", "mono16", "32FC1"):
            kind = np.dtype("<>"[bool(image.is_bigendian)] + ("f4" if encoding == "32FC1" else "u2"))
            values = image.data.reshape(image.height, image.step)[:, : image.width * kind.itemsize].copy().view(kind)
        else:
            raise InputError(f"{source}: depth must be 16UC1, raw or as PNG, or raw 32FC1; got {encoding}")
        if values.dtype.kind == "f":
            return np.where(np.isfinite(values) & (values > 0), values, 0).astype(np.float32)
        if values.dtype.itemsize != 2 or values.ndim != 2:
            raise InputError(f"{source}: its compression has left a picture of the depth; record compressedDepth")
        depth_m = metres(values, 0.001)
        depth_m[depth_m > 0] += TRUNCATED_M
        return depth_m
