"""Poses as 4 × 4 matrices. Quaternions are (x, y, z, w), and `rpy` is as in URDF."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[Any]  # of float64, which NumPy's stubs lose track of in linear algebra


def pose(xyz: ArrayLike = (0, 0, 0), rpy: Sequence[float] = (0, 0, 0)) -> Floats:
    (cr, cp, cy), (sr, sp, sy) = np.cos(rpy), np.sin(rpy)
    matrix = np.eye(4)
    matrix[:3, :3] = [
        [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
        [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
        [-sp, cp * sr, cp * cr],
    ]
    matrix[:3, 3] = xyz
    return matrix


def pose_from_quaternion(xyz: ArrayLike, xyzw: Sequence[float]) -> Floats:
    """A zero quaternion gives NaN, which the guard treats as any other non-finite value."""
    length = math.hypot(*xyzw)
    x, y, z, w = (value / length if length > 1e-9 else math.nan for value in xyzw)
    matrix = np.eye(4)
    matrix[:3, :3] = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    ]
    matrix[:3, 3] = xyz
    return matrix


def quaternion(matrix: Floats) -> tuple[float, float, float, float]:
    """The rotation of a pose, with w ≥ 0. SciPy's is too slow to import and call in a control loop."""
    (a, b, c), (d, e, f), (g, h, i) = matrix[:3, :3].tolist()
    # Each row is the quaternion times four times one of its components: take the best conditioned.
    rows = (
        (1 + a - e - i, b + d, c + g, h - f),
        (b + d, 1 - a + e - i, f + h, c - g),
        (c + g, f + h, 1 - a - e + i, d - b),
        (h - f, c - g, d - b, 1 + a + e + i),
    )
    x, y, z, w = rows[max(range(4), key=lambda k: rows[k][k])]
    length = math.copysign(math.hypot(x, y, z, w), w)
    return x / length, y / length, z / length, w / length


def rotation_vector(matrix: Floats) -> Floats:
    """The rotation of a pose as its axis times its angle [rad]."""
    *axis, w = quaternion(matrix)
    sine = math.hypot(*axis)
    return np.array(axis) * (2 * math.atan2(sine, w) / sine if sine > 0 else 0.0)


def turned(rotation: ArrayLike) -> Floats:
    """The pose that turns by a rotation vector [rad]."""
    angle = float(np.linalg.norm(np.asarray(rotation)))
    axis = np.asarray(rotation) * 0.5 * np.sinc(angle / (2 * math.pi))
    return pose_from_quaternion((0, 0, 0), (*axis, math.cos(angle / 2)))


def z_along(direction: ArrayLike) -> Floats:
    """A pose at the origin whose z is `direction`: the identity, if that is z already."""
    x, y, z = np.asarray(direction) / np.linalg.norm(np.asarray(direction))
    return pose_from_quaternion((0, 0, 0), (-y, x, 0, 1 + z) if z > -1 + 1e-9 else (1, 0, 0, 0))


def moved(matrix: Floats, points: ArrayLike) -> Floats:
    """Points, shape (..., 3), from a pose's frame into its parent."""
    return np.asarray(points) @ matrix[:3, :3].T + matrix[:3, 3]
