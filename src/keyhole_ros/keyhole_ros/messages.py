"""Every message is filled here. rclpy silently corrupts a field of the wrong type, so each is converted."""

import math
import struct
import sys
from array import array
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from builtin_interfaces.msg import Time
from crtk_msgs.msg import OperatingState, StringStamped
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import PointStamped, PoseStamped, TransformStamped, TwistStamped, WrenchStamped
from keyhole_msgs.msg import GuardStatus, ServoWithStop
from rclpy.serialization import deserialize_message, serialize_message
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState, Joy, JoyFeedback
from std_msgs.msg import Bool, String
from tf2_msgs.msg import TFMessage
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from keyhole.geometry.poses import Floats, pose_from_quaternion, quaternion
from keyhole.loop.topics import WORLD, joint_layout
from keyhole.robots.stopping import StopPlan

if TYPE_CHECKING:
    from keyhole.loop.controller import Status

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
_STAMP, _AFTER_STAMP = struct.Struct("=iI"), 12
_LITTLE_ENDIAN_CDR, _NO_FRAME = b"\0\1\0\0", b"\1\0\0\0"


def nanoseconds(stamp: Time) -> int:
    return stamp.sec * 1_000_000_000 + stamp.nanosec


def seconds(message: Any) -> float:
    return nanoseconds(message.header.stamp) * 1e-9


def stamped(message: Any, time_ns: int, frame: str = WORLD) -> Any:
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(int(time_ns), 1_000_000_000)
    message.header.frame_id = str(frame)
    return message


def set_xyz(field: Any, values: Iterable[float]) -> None:
    field.x, field.y, field.z = map(float, values)


def xyz(field: Any) -> Floats:
    return np.array((field.x, field.y, field.z))


def xyzw(field: Any) -> tuple[float, float, float, float]:
    return field.x, field.y, field.z, field.w


def set_pose(position: Any, orientation: Any, pose: Floats) -> None:
    set_xyz(position, pose[:3, 3])
    orientation.x, orientation.y, orientation.z, orientation.w = map(float, quaternion(pose))


def matrix(position: Any, orientation: Any) -> Floats:
    return pose_from_quaternion(xyz(position), xyzw(orientation))


class JointStates:
    """Serialised JointStates, from one template. Converting a message takes longer than the guard's step."""

    def __init__(self, names: Sequence[str], velocities: bool = False) -> None:
        marks = np.full((2, len(names)), [[math.pi], [math.e]])
        message = JointState(name=[str(name) for name in names], position=marks[0].tolist())
        message.velocity = marks[1].tolist() if velocities else []
        data = serialize_message(message)
        offsets = [data.index(mark.tobytes()) for mark in marks[: 1 + velocities]]
        # rclpy may leave spare bytes after the counts of the last, empty arrays, and strict readers refuse them.
        self._data = bytearray(data[: offsets[-1] + marks[0].nbytes + (4 if velocities else 8)])
        self._fields = [np.frombuffer(self._data, np.float64, len(names), offset) for offset in offsets]

    def __call__(self, time_ns: int, position: Floats, velocity: Floats | None = None) -> bytes:
        _STAMP.pack_into(self._data, 4, *divmod(int(time_ns), 1_000_000_000))
        self._fields[0][:] = position
        if velocity is not None:
            self._fields[1][:] = velocity
        return bytes(self._data)


class JointReader:
    """Reads serialised JointStates. One that is laid out like the last is not converted again."""

    def __init__(self) -> None:
        self._layout, self._names = b"?", list[str]()

    def __call__(self, data: bytes) -> tuple[int, list[str], Floats]:
        """The stamp [ns], names and positions."""
        if data.startswith(self._layout, _AFTER_STAMP):
            whole_s, rest_ns = _STAMP.unpack_from(data, 4)
            return whole_s * 1_000_000_000 + rest_ns, self._names, self._array(data, 0)
        message = deserialize_message(data, JointState)
        if data[1] == (sys.byteorder == "little") and len(message.position) == len(message.name) > 0:
            self._names = list(message.name)
            self._layout = data[_AFTER_STAMP : joint_layout(message.header.frame_id, self._names)[-1] + 1]
        return nanoseconds(message.header.stamp), list(message.name), np.array(message.position)

    def velocities(self, data: bytes) -> Floats:
        """Of the message that was just read, which must have them."""
        return self._array(data, 1)

    def _array(self, data: bytes, index: int) -> Floats:
        at = _AFTER_STAMP + len(self._layout)
        at += (4 - at) % 8  # CDR aligns from the end of its four-byte header
        return np.frombuffer(data, np.float64, len(self._names), at + index * 8 * (len(self._names) + 1))


def clock(time_ns: int) -> Clock:
    whole_s, rest_ns = divmod(int(time_ns), 1_000_000_000)
    return Clock(clock=Time(sec=whole_s, nanosec=rest_ns))


def point(time_ns: int, position: Iterable[float]) -> PointStamped:
    message = stamped(PointStamped(), time_ns)
    set_xyz(message.point, position)
    return message


def pose(time_ns: int, placed: Floats, frame: str = WORLD) -> PoseStamped:
    message = stamped(PoseStamped(), time_ns, frame)
    set_pose(message.pose.position, message.pose.orientation, placed)
    return message


def wrench(time_ns: int, force_n: Iterable[float], frame: str = WORLD) -> WrenchStamped:
    message = stamped(WrenchStamped(), time_ns, frame)
    set_xyz(message.wrench.force, force_n)
    return message


def twist(time_ns: int, velocity: Floats) -> TwistStamped:
    message = stamped(TwistStamped(), time_ns)
    set_xyz(message.twist.linear, velocity[:3])
    set_xyz(message.twist.angular, velocity[3:])
    return message


def joy(axes: Sequence[float], buttons: Sequence[int]) -> Joy:
    return Joy(axes=array("f", axes), buttons=array("i", buttons))


def rumble(level: float) -> JoyFeedback:
    return JoyFeedback(type=JoyFeedback.TYPE_RUMBLE, intensity=float(level))


def flag(value: bool) -> Bool:
    return Bool(data=bool(value))


class StopPlans:
    """Serialised ServoWithStops for one arm, which name no frame."""

    def __init__(self, joints: int) -> None:
        self._joints, self._fields = joints, struct.Struct("<4siI8s" + 3 * f"I4x{joints}d" + "2d")

    def write(self, time_ns: int, plan: StopPlan) -> bytes:
        n, stamp = self._joints, divmod(int(time_ns), 1_000_000_000)
        arrays = n, *plan.q.tolist(), n, *plan.v.tolist(), n, *plan.bend.tolist()
        return self._fields.pack(_LITTLE_ENDIAN_CDR, *stamp, _NO_FRAME, *arrays, plan.speed, plan.drop)

    def read(self, data: bytes) -> tuple[int, StopPlan] | None:
        """The stamp [ns] and the plan. None if it is not a sound one for this many joints."""
        n = self._joints
        if len(data) != self._fields.size or not data.startswith(_NO_FRAME, _AFTER_STAMP):
            message = deserialize_message(data, ServoWithStop)
            arrays = [np.array(values) for values in (message.position, message.velocity, message.bend)]
            plan = StopPlan._make((*arrays, message.speed, message.drop))
            fits = all(len(values) == n for values in arrays)
            return self.read(self.write(nanoseconds(message.header.stamp), plan)) if fits else None
        _, whole_s, rest_ns, _, *values, speed, drop = self._fields.unpack(data)
        if not (values[:: n + 1] == [n] * 3 and math.isfinite(sum(values)) and 0 <= speed <= 1 and 1e-5 <= drop <= 1):
            return None
        q, v, bend = np.array(values).reshape(3, -1)[:, 1:]
        return whole_s * 1_000_000_000 + rest_ns, StopPlan(q, v, bend, speed, drop)


def trajectory(start_ns: int, names: Sequence[str], t_s: Floats, q: Floats, v: Floats) -> JointTrajectory:
    message = stamped(JointTrajectory(joint_names=[str(name) for name in names]), start_ns, "")
    for at_s, positions, velocities in zip(t_s.tolist(), q.tolist(), v.tolist(), strict=True):
        knot = JointTrajectoryPoint(positions=array("d", positions), velocities=array("d", velocities))
        knot.time_from_start.sec, knot.time_from_start.nanosec = divmod(round(at_s * 1e9), 1_000_000_000)
        message.points.append(knot)
    return message


def text(data: str) -> String:
    return String(data=str(data))


def state_command(time_ns: int, command: str) -> StringStamped:
    return stamped(StringStamped(string=str(command)), time_ns, "")


def operating_state(time_ns: int, state: str, homed: bool = True, busy: bool = False) -> OperatingState:
    return stamped(OperatingState(state=str(state), is_homed=bool(homed), is_busy=bool(busy)), time_ns, "")


def transforms(time_ns: int, edges: Iterable[tuple[str, str, Floats]]) -> TFMessage:
    message = TFMessage()
    for parent, child, placed in edges:
        edge = stamped(TransformStamped(child_frame_id=str(child)), time_ns, parent)
        set_pose(edge.transform.translation, edge.transform.rotation, placed)
        message.transforms.append(edge)
    return message


def diagnostics(time_ns: int, entries: Iterable[tuple[str, bytes, str, dict[str, object]]]) -> DiagnosticArray:
    """Each entry is a name, a level, a message and values."""
    message = stamped(DiagnosticArray(), time_ns, "")
    for name, level, words, values in entries:
        pairs = [KeyValue(key=str(key), value=str(value)) for key, value in values.items()]
        message.status.append(
            DiagnosticStatus(level=level, name=f"keyhole: {name}", message=str(words), hardware_id=name, values=pairs)
        )
    return message


def guard_status(
    message: GuardStatus, time_ns: int, status: "Status", step_times_s: Sequence[float], latencies_s: Sequence[float]
) -> GuardStatus:
    """Refill `message`."""
    feedback = status.feedback
    for name in ("state", "reason", "mode", "source", "fixture_set"):
        setattr(message, name, str(getattr(status, name)))
    message.nearest, message.warning = str(feedback.nearest), float(feedback.warning)
    message.clearance, message.margin = float(feedback.clearance_m), float(feedback.margin_m)
    message.port_error, message.tracking_error = float(feedback.port_error_m), float(feedback.tracking_error_m)
    set_xyz(message.nearest_point, feedback.point.tolist())
    set_xyz(message.nearest_normal, feedback.normal.tolist())
    set_xyz(message.target, status.target.tolist())
    set_xyz(message.rejected_rotation, status.rejected.tolist())
    message.slack_steps, message.rejected_steps = int(status.slack_steps), int(status.rejected_steps)
    message.joints, message.requests = array("d", status.joints), array("d", status.requests)
    message.step_times, message.latencies = array("f", step_times_s), array("f", latencies_s)
    return stamped(message, time_ns)
