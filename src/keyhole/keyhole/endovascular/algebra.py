"""3 × 3 matrices, as tuples of rows, and quaternions (x, y, z, w) for compiled code."""

import math

from keyhole.compiled import Array, small
from keyhole.geometry.vectors import Vec, add, along, cross, dot, put_row, row, scale

Mat = tuple[Vec, Vec, Vec]
Quat = tuple[float, float, float, float]


@small
def mat(array: Array) -> Mat:
    return (row(array, 0), row(array, 1), row(array, 2))


@small
def put_mat(array: Array, a: Mat) -> None:
    put_row(array, 0, a[0])
    put_row(array, 1, a[1])
    put_row(array, 2, a[2])


@small
def diagonal(k: float) -> Mat:
    return ((k, 0.0, 0.0), (0.0, k, 0.0), (0.0, 0.0, k))


@small
def skew(a: Vec) -> Mat:
    """The matrix of `a ×`."""
    return ((0.0, -a[2], a[1]), (a[2], 0.0, -a[0]), (-a[1], a[0], 0.0))


@small
def plus(a: Mat, b: Mat, k: float) -> Mat:
    """`a + k b`."""
    return (along(a[0], b[0], k), along(a[1], b[1], k), along(a[2], b[2], k))


@small
def plus_outer(a: Mat, u: Vec, v: Vec, k: float) -> Mat:
    """`a + k u vᵀ`."""
    return (along(a[0], v, k * u[0]), along(a[1], v, k * u[1]), along(a[2], v, k * u[2]))


@small
def transposed(a: Mat) -> Mat:
    return ((a[0][0], a[1][0], a[2][0]), (a[0][1], a[1][1], a[2][1]), (a[0][2], a[1][2], a[2][2]))


@small
def mirrored(a: Mat) -> Mat:
    """The symmetric matrix with this upper triangle. The lower one is then never computed."""
    return (a[0], (a[0][1], a[1][1], a[1][2]), (a[0][2], a[1][2], a[2][2]))


@small
def apply(a: Mat, v: Vec) -> Vec:
    return (dot(a[0], v), dot(a[1], v), dot(a[2], v))


@small
def combine(v: Vec, a: Mat) -> Vec:
    """`vᵀ a`."""
    return along(along(scale(a[0], v[0]), a[1], v[1]), a[2], v[2])


@small
def product(a: Mat, b: Mat) -> Mat:
    return (combine(a[0], b), combine(a[1], b), combine(a[2], b))


@small
def crossed(e: Vec, a: Mat) -> Mat:
    """`a [e]×ᵀ`: each row becomes `e ×` itself."""
    return (cross(e, a[0]), cross(e, a[1]), cross(e, a[2]))


@small
def inverse(a: Mat) -> tuple[Mat, bool]:
    """Of a symmetric matrix, and whether it is positive definite."""
    x, y, z = cross(a[1], a[2]), cross(a[2], a[0]), cross(a[0], a[1])
    determinant = dot(a[0], x)
    k = 1.0 / determinant
    return mirrored((scale(x, k), scale(y, k), scale(z, k))), min(a[0][0], z[2]) > 0.0 and determinant > 0.0


@small
def quat(array: Array) -> Quat:
    return (array[0], array[1], array[2], array[3])


@small
def put_quat(array: Array, q: Quat) -> None:
    array[0], array[1], array[2], array[3] = q


@small
def normalised(q: Quat) -> Quat:
    k = 1.0 / math.sqrt(q[0] * q[0] + q[1] * q[1] + q[2] * q[2] + q[3] * q[3])
    return (q[0] * k, q[1] * k, q[2] * k, q[3] * k)


@small
def composed(a: Quat, b: Quat) -> Quat:
    u, v = (a[0], a[1], a[2]), (b[0], b[1], b[2])
    x, y, z = along(along(cross(u, v), v, a[3]), u, b[3])
    return (x, y, z, a[3] * b[3] - dot(u, v))


@small
def turned(q: Quat, rotation: Vec) -> Quat:
    """`q`, then a rotation vector of well under a radian."""
    x, y, z = scale(rotation, 0.5 + dot(rotation, rotation) / 24.0)
    return normalised(composed((x, y, z, 1.0), q))


@small
def rotated(q: Quat, a: Vec) -> Vec:
    u = (q[0], q[1], q[2])
    twice = scale(cross(u, a), 2.0)
    return add(along(a, twice, q[3]), cross(u, twice))


@small
def z_axis(q: Quat) -> Vec:
    x, y, z, w = q
    return (2.0 * (x * z + y * w), 2.0 * (y * z - x * w), 1.0 - 2.0 * (x * x + y * y))


@small
def relative(a: Quat, b: Quat) -> Vec:
    """The rotation vector from `a` to `b`, in the axes of either."""
    x, y, z, _ = composed((-a[0], -a[1], -a[2], a[3]), b)
    sine2 = x * x + y * y + z * z
    return scale((x, y, z), 2.0 + sine2 * (1.0 / 3.0 + sine2 * (0.15 + sine2 * 5.0 / 56.0)))
