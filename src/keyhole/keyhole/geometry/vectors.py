"""Three-vectors for compiled code. They are tuples, so they live in registers."""

import math

from keyhole.compiled import Array, small

Vec = tuple[float, float, float]
ZERO = (0.0, 0.0, 0.0)


@small
def vec(array: Array) -> Vec:
    return (array[0], array[1], array[2])


@small
def put(array: Array, a: Vec) -> None:
    array[0], array[1], array[2] = a


@small
def row(matrix: Array, i: int) -> Vec:
    return (matrix[i, 0], matrix[i, 1], matrix[i, 2])


@small
def put_row(matrix: Array, i: int, a: Vec) -> None:
    matrix[i, 0], matrix[i, 1], matrix[i, 2] = a


@small
def add(a: Vec, b: Vec) -> Vec:
    return (a[0] + b[0], a[1] + b[1], a[2] + b[2])


@small
def sub(a: Vec, b: Vec) -> Vec:
    return (a[0] - b[0], a[1] - b[1], a[2] - b[2])


@small
def scale(a: Vec, k: float) -> Vec:
    return (a[0] * k, a[1] * k, a[2] * k)


@small
def along(a: Vec, b: Vec, k: float) -> Vec:
    """`a + k b`."""
    return (a[0] + k * b[0], a[1] + k * b[1], a[2] + k * b[2])


@small
def between(a: Vec, b: Vec, u: float) -> Vec:
    return along(a, sub(b, a), u)


@small
def dot(a: Vec, b: Vec) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@small
def cross(a: Vec, b: Vec) -> Vec:
    return (a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])


@small
def norm(a: Vec) -> float:
    return math.sqrt(dot(a, a))


@small
def unit(a: Vec) -> tuple[Vec, float]:
    """The direction and the length. A zero vector has a zero direction."""
    length = norm(a)
    return scale(a, 1.0 / max(length, 1e-150)), length


@small
def clip(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)


@small
def rotate(axes: Array, a: Vec) -> Vec:
    """From a frame into its parent. The rows of `axes` are the frame's x, y and z in the parent."""
    return along(along(scale(row(axes, 0), a[0]), row(axes, 1), a[1]), row(axes, 2), a[2])


@small
def unrotate(axes: Array, a: Vec) -> Vec:
    return (dot(row(axes, 0), a), dot(row(axes, 1), a), dot(row(axes, 2), a))
