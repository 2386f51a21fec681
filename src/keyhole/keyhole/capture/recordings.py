"""Tells the kinds of recording apart."""

import re
from pathlib import Path

from keyhole.capture import folders
from keyhole.capture.frames import Recording
from keyhole.errors import InputError, require_file

MAX_BYTES = 2_000_000_000_000
SDK_TOPIC = "/file_version"


def open_recording(path: Path, camera: str | None = None) -> Recording:
    if not path.exists():
        raise InputError(f"{path}: no such recording")
    folder = path.parent if path.name.lower() == folders.CAMERA else path
    if folders.parts_of(folder):
        return folders.Folder(folder)
    from keyhole.capture import realsense, ros_bags

    files = ros_bags.files_of(path)
    if not files or (files[0].is_file() and files[0].suffix.lower() not in ros_bags.SUFFIXES):
        raise InputError(
            f"{path}: not a recording: expected a .bag, .db3 or .mcap file, a ROS 2 bag, "
            f"or a folder with {folders.COLOUR}/, {folders.DEPTH}/ and {folders.CAMERA}"
        )
    if files[0].is_file():
        require_file(files[0], MAX_BYTES)
    # The SDK's recordings are ROS bags too, with topics of its own.
    if SDK_TOPIC not in (topics := ros_bags.topics_in(path)):
        return ros_bags.RosBag(path, topics, camera)
    if len(files) > 1:
        raise InputError(f"{path}: holds {len(files)} recordings; name one")
    colours, depths = (
        sum(count for name, (_, count) in topics.items() if re.search(rf"/{stream}_\d+/image/data", name))
        for stream in ("Color", "Depth")
    )
    file = files[0] if files[0].is_file() else next(files[0].glob("*.db3"), files[0])
    return realsense.Playback(file, (colours, depths))
