"""Observations from ROS messages, whether they come live or from a bag."""

from typing import Any

import numpy as np

from keyhole.errors import InputError
from keyhole.learning.checkpoint import resized
from keyhole.learning.contract import CATHETER, Array, Observation
from keyhole.spec import camera
from keyhole.spec.cell_file import CellSpec

CHANNELS = {"mono8": [0, 0, 0], "rgb8": [0, 1, 2], "bgr8": [2, 1, 0]}


def colour_topic(cell: CellSpec) -> str:
    """Of the first camera."""
    return f"camera/{next(iter(cell.cameras), 'camera')}/{camera.COLOUR}"


def squared(image: Array, pixels: int) -> Array:
    """The square in the middle, at this size."""
    side = min(image.shape[:2])
    top, left = ((length - side) // 2 for length in image.shape[:2])
    return resized(image[top : top + side, left : left + side], pixels)


def picture(message: Any, pixels: int, where: object) -> Array:
    """A `sensor_msgs/Image` as a policy sees it."""
    if message.encoding not in CHANNELS:
        raise InputError(f"{where}: an image must be {', '.join(CHANNELS)}; got {message.encoding[:20]!r}")
    grey, data = message.encoding == "mono8", np.frombuffer(message.data, np.uint8)
    row = message.width * (1 if grey else 3)
    if not (0 < row <= message.step and 0 < len(data) == message.height * message.step):
        raise InputError(f"{where}: an image's data does not match its width, height and step")
    image = data.reshape(message.height, -1)[:, :row]
    small = squared(image if grey else image.reshape(message.height, -1, 3), pixels)
    return np.ascontiguousarray(np.atleast_3d(small)[..., CHANNELS[message.encoding]])


def catheter(state: Any, where: object) -> Observation:
    """From a `keyhole_msgs/CatheterState`."""
    if len(state.cues) != len(CATHETER.groups["guidance"]) or len(state.joints) not in (0, 7):
        raise InputError(f"{where}: its cues or joints are not those of this Keyhole's catheter")
    tip = [getattr(vector, axis) for vector in (state.tip, state.tip_direction) for axis in "xyz"]
    found = {"state": [*state.state, *tip], "guidance": state.cues} | (
        {"arm": state.joints} if len(state.joints) else {}
    )
    return {key: np.array(values, np.float32) for key, values in found.items()}
