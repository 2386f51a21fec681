"""The C-arm's images and camera info."""

from collections.abc import Iterator

from rclpy.node import Node
from rclpy.qos import QoSProfile
from sensor_msgs.msg import CameraInfo, Image

from keyhole.endovascular.navigation import Navigation
from keyhole.endovascular.view import View
from keyhole.geometry.poses import Floats, pose
from keyhole.geometry.raster import Pinhole
from keyhole.loop import catheter_topics as names
from keyhole_ros import messages
from keyhole_ros.camera_topics import camera_info, image

IMAGES = QoSProfile(depth=8)


def optical_in_patient(view: View) -> Floats:
    """At the source, with z along the beam and y down the image. x is to the image's left: a cath lab shows the
    patient as from the detector, so the camera info's fx is negative."""
    placed = pose(view.source)
    placed[:3, :3] = view.axes.T * (-1, 1, 1)
    return placed


def frames(episode: Navigation) -> Iterator[tuple[str, str, Floats]]:
    for plane in range(episode.carm.planes):
        yield names.PATIENT_FRAME, names.optical_frame(plane), optical_in_patient(episode.carm.view(plane))


class CarmTopics:
    """One plane's. An image that nobody subscribes to is not made."""

    def __init__(self, node: Node, plane: int) -> None:
        self._plane, prefix = plane, names.PLANES[plane]
        self.images = {
            name: node.create_publisher(Image, f"{prefix}/{name}", IMAGES)
            for name in (names.IMAGE, names.ATTENUATION, names.GUIDANCE)
        }
        self.info = node.create_publisher(CameraInfo, f"{prefix}/{names.CAMERA_INFO}", IMAGES)

    def publish(self, time_ns: int, episode: Navigation) -> None:
        view, frame_id = episode.carm.view(self._plane), names.optical_frame(self._plane)
        middle = (view.size - 1) / 2
        camera = Pinhole(width=view.size, height=view.size, fx=-view.focal_px, fy=view.focal_px, cx=middle, cy=middle)
        self.info.publish(messages.stamped(camera_info(camera), time_ns, frame_id))
        wanted = {name for name, publisher in self.images.items() if publisher.get_subscription_count()}
        if not episode.carm.look.guidance:
            wanted.discard(names.GUIDANCE)
        if not wanted:
            return
        frame = episode.frame(self._plane)
        if names.IMAGE in wanted:
            self.images[names.IMAGE].publish(image(time_ns, frame_id, "mono8", frame.image))
        if names.ATTENUATION in wanted:
            self.images[names.ATTENUATION].publish(image(time_ns, frame_id, "32FC1", frame.attenuation))
        if names.GUIDANCE in wanted:
            pixels = frame.annotated(episode.route.points, episode.spec.arrival)
            self.images[names.GUIDANCE].publish(image(time_ns, frame_id, "rgb8", pixels))
