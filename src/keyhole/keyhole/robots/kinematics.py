"""Poses, velocities and Jacobians of a tree of joints, compiled.

There is a frame for each moving joint, which turns about or slides along that frame's z. Frame 0 is the
world, and a parent comes before its children. A joint's position is `multiplier * q[variable] + offset`,
which covers mimic joints.
"""

import math

import numpy as np

from keyhole.compiled import INDEX, Array, Record, inner, kernel, record, small
from keyhole.geometry.vectors import ZERO, Vec, add, along, cross, dot, put, put_row, rotate, row, scale, sub, vec

# `axes` (rows: x, y, z) and `origin` place the frame in its parent, at a joint position of zero.
FRAME = record(parent=INDEX, variable=INDEX, slides=bool, multiplier=float, offset=float, axes=(3, 3), origin=3)
# Of everything that is fixed in a frame. The rows of `axes` are the principal axes.
INERTIA = record(mass=float, centre=3, axes=(3, 3), moments=3)
# In world. The accelerations are those at constant joint velocity.
POSE = record(axes=(3, 3), origin=3, spin=3, velocity=3, spin_rate=3, acceleration=3)


def new_poses(count: int) -> Array:
    poses = np.zeros(count, POSE)
    poses["axes"] = np.eye(3)
    return poses


@small
def in_world(pose: Record, point: Vec) -> Vec:
    return add(vec(pose.origin), rotate(pose.axes, point))


@inner
def place(frames: Array, first: int, end: int, q: Array, poses: Array) -> None:
    """Forward kinematics of the frames from `first` to before `end`."""
    for i in range(first, end):
        frame, pose = frames[i], poses[i]
        parent = poses[frame.parent]
        x, y = rotate(parent.axes, row(frame.axes, 0)), rotate(parent.axes, row(frame.axes, 1))
        z, origin = cross(x, y), in_world(parent, vec(frame.origin))
        position = frame.multiplier * q[frame.variable] + frame.offset
        if frame.slides:
            origin = along(origin, z, position)
        else:
            c, s = math.cos(position), math.sin(position)
            x, y = along(scale(x, c), y, s), along(scale(y, c), x, -s)
        put_row(pose.axes, 0, x)
        put_row(pose.axes, 1, y)
        put_row(pose.axes, 2, z)
        put(pose.origin, origin)


@small
def velocity_at(pose: Record, point: Vec) -> Vec:
    """The velocity of the frame's point that is now at `point` in world."""
    return add(vec(pose.velocity), cross(vec(pose.spin), sub(point, vec(pose.origin))))


@small
def acceleration_at(pose: Record, point: Vec) -> Vec:
    arm, spin = sub(point, vec(pose.origin)), vec(pose.spin)
    return add(add(vec(pose.acceleration), cross(vec(pose.spin_rate), arm)), cross(spin, cross(spin, arm)))


@inner
def move(frames: Array, first: int, end: int, v: Array, poses: Array) -> None:
    """Fill in the motion of placed frames at the constant joint velocity `v`."""
    for i in range(first, end):
        frame, pose = frames[i], poses[i]
        parent, origin = poses[frame.parent], vec(pose.origin)
        own = scale(row(pose.axes, 2), frame.multiplier * v[frame.variable])
        spin, spin_rate = vec(parent.spin), vec(parent.spin_rate)
        velocity, acceleration = velocity_at(parent, origin), acceleration_at(parent, origin)
        if frame.slides:
            velocity, acceleration = add(velocity, own), along(acceleration, cross(spin, own), 2.0)
        else:
            spin, spin_rate = add(spin, own), add(spin_rate, cross(spin, own))
        put(pose.spin, spin)
        put(pose.spin_rate, spin_rate)
        put(pose.velocity, velocity)
        put(pose.acceleration, acceleration)


@small
def column(frame: Record, pose: Record, point: Vec) -> tuple[Vec, Vec]:
    """The velocity of `point`, and the spin, that a unit speed of this joint's variable gives."""
    axis = scale(row(pose.axes, 2), frame.multiplier)
    if frame.slides:
        return axis, ZERO
    return cross(axis, sub(point, vec(pose.origin))), axis


@inner
def add_row(frames: Array, poses: Array, index: int, point: Vec, linear: Vec, angular: Vec, out: Array) -> None:
    """Add to `out` the gradient by joint speeds of `linear · velocity + angular · spin` at a frame's point."""
    while index:
        frame = frames[index]
        velocity, spin = column(frame, poses[index], point)
        out[frame.variable] += dot(linear, velocity) + dot(angular, spin)
        index = frame.parent


@kernel
def frame_poses(frames: Array, poses: Array, index: int, q: Array, out: Array) -> None:
    """Write one frame's 4 × 4 pose for each row of `q`."""
    for k in range(len(q)):
        place(frames, 1, len(frames), q[k], poses)
        for i in range(3):
            out[k, i, 3] = poses[index].origin[i]
            for j in range(3):
                out[k, i, j] = poses[index].axes[j, i]


@kernel
def frame_jacobian(frames: Array, poses: Array, index: int, point: Array, q: Array, out: Array) -> None:
    """Write the 6 × n Jacobian, velocity above spin, of the frame's point that is at `point` in world."""
    place(frames, 1, len(frames), q, poses)
    for i in range(3):
        axis = row(poses[0].axes, i)
        add_row(frames, poses, index, vec(point), axis, ZERO, out[i])
        add_row(frames, poses, index, vec(point), ZERO, axis, out[3 + i])
