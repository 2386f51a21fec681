"""Closest points between a segment and a point, a segment or a triangle. All may be degenerate."""

from keyhole.compiled import Array, inner, kernel, small
from keyhole.geometry.vectors import Vec, along, between, clip, cross, dot, norm, row, sub

_TINY = 1e-300


@small
def toward_point(a: Vec, ab: Vec, point: Vec) -> float:
    """The `u` in [0, 1] at which `a + u ab` is nearest to `point`."""
    return clip(dot(sub(point, a), ab) / max(dot(ab, ab), _TINY), 0.0, 1.0)


@small
def toward_segment(a: Vec, ab: Vec, c: Vec, cd: Vec) -> tuple[float, float]:
    """The `(u, v)` at which `a + u ab` and `c + v cd` are nearest."""
    # The cross product keeps its precision where the segments are almost parallel.
    normal = cross(ab, cd)
    u = clip(dot(cross(sub(c, a), cd), normal) / max(dot(normal, normal), _TINY), 0.0, 1.0)
    v = toward_point(c, cd, along(a, ab, u))
    return toward_point(a, ab, along(c, cd, v)), v


@small
def _toward_edge(a: Vec, ab: Vec, p: Vec, q: Vec, best: tuple[float, float, Vec]) -> tuple[float, float, Vec]:
    u, v = toward_segment(a, ab, p, sub(q, p))
    offset = sub(along(a, ab, u), between(p, q, v))
    squared = dot(offset, offset)
    return (squared, u, offset) if squared < best[0] else best


@inner
def toward_triangle(a: Vec, ab: Vec, p: Vec, q: Vec, r: Vec) -> tuple[float, Vec]:
    """The `u` at which `a + u ab` is nearest to the triangle, and the vector from the triangle to there."""
    normal = cross(sub(q, p), sub(r, p))
    area_squared = dot(normal, normal)
    if area_squared > 1e-32:
        # Where the segment is nearest to the triangle's plane. Over the face, that is the answer.
        height, rise = dot(normal, sub(a, p)), dot(normal, ab)
        u = clip(-height / rise, 0.0, 1.0) if rise != 0.0 else 1.0
        x = along(a, ab, u)
        xp, xq, xr = sub(p, x), sub(q, x), sub(r, x)
        if min(dot(cross(xp, xq), normal), dot(cross(xq, xr), normal), dot(cross(xr, xp), normal)) > 0.0:
            return u, along((0.0, 0.0, 0.0), normal, (height + u * rise) / area_squared)
    best = _toward_edge(a, ab, p, q, (1e300, 0.0, (0.0, 0.0, 0.0)))
    best = _toward_edge(a, ab, q, r, best)
    best = _toward_edge(a, ab, r, p, best)
    return best[1], best[2]


@kernel
def segment_distance(ends: Array) -> float:
    """The distance between two segments, whose four ends are the rows of `ends`."""
    a, b, c, d = row(ends, 0), row(ends, 1), row(ends, 2), row(ends, 3)
    u, v = toward_segment(a, sub(b, a), c, sub(d, c))
    return norm(sub(between(a, b, u), between(c, d, v)))
