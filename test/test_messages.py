"""The messages that are serialised by hand, against rclpy's own serialiser."""

import numpy as np
import pytest

from keyhole.robots.stopping import StopPlan

pytest.importorskip("rclpy", reason="needs ROS 2; ./run test sets it up")

from keyhole_msgs.msg import ServoWithStop
from rclpy.serialization import deserialize_message, serialize_message

from keyhole_ros import messages


def servo(joints, frame="", **changes):
    position, velocity, bend = np.random.default_rng(joints).normal(size=(3, joints)).tolist()
    fields = {"position": position, "velocity": velocity, "bend": bend, "speed": 0.5, "drop": 0.01}
    return messages.stamped(ServoWithStop(**fields | changes), 1_800_000_000_123_456_789, frame)


@pytest.mark.parametrize("joints", [6, 7])
@pytest.mark.parametrize("frame", ["", "abc", "abcdefg", "a_long_frame"])
def test_a_stop_plan_is_what_rclpy_reads_and_writes(joints, frame):
    plans, message = messages.StopPlans(joints), servo(joints, frame)
    time_ns, plan = plans.read(serialize_message(message))
    assert isinstance(plan, StopPlan) and plan.v.tolist() == list(message.velocity)
    assert deserialize_message(plans.write(time_ns, plan), ServoWithStop) == servo(joints)


@pytest.mark.parametrize(
    "changes",
    [
        {"position": [0.0] * 6},
        {"position": [0.0] * 6, "bend": [0.0] * 8},
        {"velocity": [np.nan] * 7},
        {"bend": [np.inf] * 7},
        {"speed": 1.5},
        {"drop": 0.0},
    ],
)
def test_an_unsound_stop_plan_is_a_missing_one(changes):
    assert messages.StopPlans(7).read(serialize_message(servo(7, **changes))) is None
