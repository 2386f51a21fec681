"""A D405 on ROS, real or simulated, under realsense-ros's names, encodings, units and frames."""

import math
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rclpy.node import Node
from rclpy.qos import QoSProfile
from sensor_msgs.msg import CameraInfo, Image
from tf2_msgs.msg import TFMessage

from keyhole.geometry.poses import Floats, pose
from keyhole.geometry.raster import Pinhole
from keyhole.spec import camera as names
from keyhole_ros import messages
from keyhole_ros.runtime import LATCHED

IMAGES = QoSProfile(depth=5)  # reliable, as the driver's are
OPTICAL_IN_BODY = pose(rpy=(-math.pi / 2, 0, -math.pi / 2))


def image(time_ns: int, frame: str, encoding: str, pixels: NDArray[Any]) -> Image:
    message = Image(height=pixels.shape[0], width=pixels.shape[1], encoding=encoding, step=pixels[0].nbytes)
    message.data = array("B", pixels.tobytes())
    return messages.stamped(message, time_ns, frame)


def camera_info(camera: Pinhole, distortion: Sequence[float] = (0.0,) * 5) -> CameraInfo:
    k = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]], np.float64)
    info = CameraInfo(width=int(camera.width), height=int(camera.height), distortion_model="plumb_bob")
    info.d, info.k, info.r = array("d", distortion), k.ravel(), np.eye(3).ravel()
    info.p = np.column_stack([k, np.zeros(3)]).ravel()
    return info


def millimetres(depth_m: NDArray[Any]) -> NDArray[np.uint16]:
    """Truncated, as by the driver. The small addition keeps a whole millimetre in float32 whole."""
    scaled = depth_m * 1000 + 1e-3
    return np.where((scaled > 0) & (scaled < 65536), scaled, 0).astype(np.uint16)


class CameraTopics:
    """Publishes under `camera/<name>/`. An image that nobody subscribes to is not converted or sent.

    A frame can have one parent only. Where a cell has `placed` `<name>_color_optical_frame`, the camera's other
    frames hang from that one; otherwise they hang from `<name>_link`, as the driver's do. `depth_camera` and
    `depth_in_colour` describe the depth imager, if it differs from the colour one.
    """

    def __init__(
        self,
        node: Node,
        name: str,
        camera: Pinhole,
        *,
        placed: bool = True,
        masks: bool = False,
        distortion: Sequence[float] = (0.0,) * 5,
        depth_camera: Pinhole | None = None,
        depth_in_colour: Floats | None = None,
    ) -> None:
        self._colour_frame, self._depth_frame = f"{name}_color_optical_frame", f"{name}_depth_optical_frame"
        topics = [names.COLOUR, names.COLOUR_RECT, names.ALIGNED, names.ALIGNED_METRES, names.DEPTH]
        self._images = {
            topic: node.create_publisher(Image, f"camera/{name}/{topic}", IMAGES)
            for topic in topics + [names.MASK] * masks
        }
        self._infos = [
            (node.create_publisher(CameraInfo, f"camera/{name}/{names.info_of(topic)}", IMAGES), info, frame)
            for topic, info, frame in (
                (names.COLOUR, camera_info(camera, distortion), self._colour_frame),
                (names.ALIGNED, camera_info(camera, distortion), self._colour_frame),
                (names.DEPTH, camera_info(depth_camera or camera), self._depth_frame),
            )
        ]
        colour_in_depth = np.linalg.inv(np.eye(4) if depth_in_colour is None else depth_in_colour)
        to_colour = [
            (f"{name}_link", f"{name}_color_frame", OPTICAL_IN_BODY @ colour_in_depth @ OPTICAL_IN_BODY.T),
            (f"{name}_color_frame", self._colour_frame, OPTICAL_IN_BODY),
        ]
        edges = [(child, parent, np.linalg.inv(m)) for parent, child, m in to_colour] if placed else to_colour
        edges += [
            (f"{name}_link", f"{name}_depth_frame", np.eye(4)),
            (f"{name}_depth_frame", self._depth_frame, OPTICAL_IN_BODY),
        ]
        node.create_publisher(TFMessage, "/tf_static", LATCHED).publish(messages.transforms(0, edges))

    @property
    def watched(self) -> bool:
        """Whether anyone subscribes to an image, so that one is worth making."""
        return any(publisher.get_subscription_count() for publisher in self._images.values())

    def publish(
        self,
        time_ns: int,
        colour: NDArray[np.uint8],
        depth_m: NDArray[np.float32],
        mask: NDArray[np.uint8] | None = None,
        unaligned_m: NDArray[np.float32] | None = None,
    ) -> None:
        """`colour` is RGB. `depth_m` is aligned to it, and is 0 where there is none."""
        made: dict[str, tuple[str, Callable[[], Any]]] = {
            names.COLOUR: ("rgb8", lambda: colour),
            names.COLOUR_RECT: ("rgb8", lambda: colour),
            names.ALIGNED: ("16UC1", lambda: millimetres(depth_m)),
            names.ALIGNED_METRES: ("32FC1", lambda: np.where(depth_m > 0, depth_m, np.nan).astype(np.float32)),
            names.DEPTH: ("16UC1", lambda: millimetres(depth_m if unaligned_m is None else unaligned_m)),
            names.MASK: ("mono8", lambda: mask),
        }
        for topic, publisher in self._images.items():
            encoding, make = made[topic]
            if publisher.get_subscription_count() and (pixels := make()) is not None:
                frame = self._depth_frame if topic == names.DEPTH else self._colour_frame
                publisher.publish(image(time_ns, frame, encoding, pixels))
        self.publish_info(time_ns)

    def publish_info(self, time_ns: int) -> None:
        """`publish` includes this."""
        for publisher, info, frame in self._infos:
            publisher.publish(messages.stamped(info, time_ns, frame))
