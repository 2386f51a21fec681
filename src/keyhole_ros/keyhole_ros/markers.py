"""A cell's shapes, and the guard's status, as RViz markers."""

from collections.abc import Iterator, Sequence

import numpy as np
from geometry_msgs.msg import Point
from keyhole_msgs.msg import GuardStatus
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import InteractiveMarker, InteractiveMarkerControl, Marker

from keyhole.geometry.poses import Floats, pose
from keyhole.loop.drawing import Drawing, closest_points, ghost, warning_colour
from keyhole.loop.topics import WORLD
from keyhole.robots.arm import Arm
from keyhole_ros import messages

GHOST = (0.82, 0.29, 0.36, 0.4)


def _marker(
    namespace: str, number: int, kind: int, frame: str, size_m: float, rgba: Sequence[float], points: Floats
) -> Marker:
    marker = messages.stamped(Marker(ns=namespace, id=int(number), type=kind, frame_locked=True), 0, frame)
    messages.set_xyz(marker.scale, [size_m] * 3)
    marker.color = ColorRGBA(**dict(zip("rgba", map(float, rgba), strict=True)))
    marker.points = [Point(x=x, y=y, z=z) for x, y, z in np.asarray(points, dtype=float).reshape(-1, 3).tolist()]
    return marker


def drawn(number: int, drawing: Drawing) -> Marker:
    if drawing.faces is None:
        return _marker(drawing.group, number, Marker.LINE_STRIP, drawing.frame, 0.001, drawing.rgba, drawing.points)
    return _marker(
        drawing.group, number, Marker.TRIANGLE_LIST, drawing.frame, 1, drawing.rgba, drawing.points[drawing.faces]
    )


def live(arm: Arm, status: GuardStatus) -> Iterator[Marker]:
    """The closest points in the warning's colour, and the shaft where it would be without the guard."""
    rgba = (*warning_colour(status.warning), 1.0)
    if status.nearest:
        ends = closest_points(
            arm, messages.xyz(status.nearest_point), messages.xyz(status.nearest_normal), status.clearance
        )
        yield _marker("closest points", 2 * arm.index, Marker.LINE_LIST, WORLD, 0.001, rgba, ends)
        yield _marker("closest points", 2 * arm.index + 1, Marker.SPHERE_LIST, WORLD, 0.007, rgba, ends)
    shaft = ghost(arm, messages.xyz(status.target))
    marker = _marker(
        "unguarded", arm.index, Marker.LINE_LIST, WORLD, 0.003, GHOST, np.empty(0) if shaft is None else shaft
    )
    marker.action = Marker.DELETE if shaft is None else Marker.ADD
    yield marker


def handle(name: str) -> InteractiveMarker:
    """A ball to drag in the view's plane or right-click for the menu, and an arrow along each axis."""
    ball = _marker("", 0, Marker.SPHERE, "", 0.012, (0.04, 0.42, 0.8, 0.6), np.empty(0))
    controls = [
        InteractiveMarkerControl(
            name="free", interaction_mode=InteractiveMarkerControl.MOVE_3D, always_visible=True, markers=[ball]
        )
    ]
    for axis, rpy in (("x", (0, 0, 0)), ("y", (0, 0, np.pi / 2)), ("z", (0, np.pi / 2, 0))):
        orientation = messages.pose(0, pose(rpy=rpy)).pose.orientation
        controls.append(
            InteractiveMarkerControl(
                name=axis, interaction_mode=InteractiveMarkerControl.MOVE_AXIS, orientation=orientation
            )
        )
    return messages.stamped(InteractiveMarker(name=name, scale=0.035, controls=controls), 0)
