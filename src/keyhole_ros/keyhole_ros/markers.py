"""A cell's shapes, and the guard's status, as RViz markers."""

from collections.abc import Iterator, Sequence

import numpy as np
from geometry_msgs.msg import Point
from keyhole_msgs.msg import GuardStatus
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker

from keyhole.geometry.poses import Floats
from keyhole.loop.drawing import Drawing, warning_colour
from keyhole.robots.arm import Arm
from keyhole_ros import messages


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
    rgba, on_axis = (*warning_colour(status.warning), 1.0), messages.xyz(status.nearest_point)
    if status.nearest:
        reach_m = status.clearance + arm.robot.shaft.capsule.radius
        ends = np.array([on_axis, on_axis - reach_m * messages.xyz(status.nearest_normal)])
        yield _marker("closest points", 2 * arm.index, Marker.LINE_LIST, status.header.frame_id, 0.001, rgba, ends)
        yield _marker(
            "closest points", 2 * arm.index + 1, Marker.SPHERE_LIST, status.header.frame_id, 0.007, rgba, ends
        )
    target = messages.xyz(status.target)
    shown = bool((np.abs(target) < 10).all())
    ends = np.array([arm.port.xyz if arm.port else target - 0.1 * arm.start_direction, target])
    ghost = _marker(
        "unguarded",
        arm.index,
        Marker.LINE_LIST,
        status.header.frame_id,
        0.003,
        (0.82, 0.29, 0.36, 0.4),
        ends[: 2 * shown],
    )
    ghost.action = Marker.ADD if shown else Marker.DELETE
    yield ghost
