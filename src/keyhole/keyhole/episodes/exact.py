"""Clearances from measured joints and exact geometry. Mesh distances are libigl's, which the guard never uses."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import igl
import numpy as np
from numpy.typing import NDArray

from keyhole.fixtures.rules import Apart, Cone, Custom, Shaft, Shape, Wall
from keyhole.geometry.poses import Floats
from keyhole.geometry.shapes import Capsule, Mesh, Plane
from keyhole.robots.arm import Arm

PRECISION_M = 1e-6
FAR_PRECISION = 1e-3  # of the distance, beyond NEAR_M
NEAR_M = 0.02
BATCH = 20_000
DEPTH_SAMPLES = 200
FIRST_STRIDE = 64


def in_batches(function: Callable[[Any], NDArray[Any]], rows: NDArray[Any], size: int = BATCH) -> NDArray[Any]:
    """`function(rows)`, a part at a time, so that an hour's recording fits in memory."""
    return np.concatenate([function(rows[k : k + size]) for k in range(0, len(rows), size)])


def _dot(a: Floats, b: Floats) -> Floats:
    return np.einsum("...i,...i", a, b)


@lru_cache(maxsize=128)
def _squared_distance_to(mesh: Mesh) -> Callable[[Floats], Floats]:
    vertices, faces, tree = np.ascontiguousarray(mesh.vertices), np.ascontiguousarray(mesh.faces), igl.AABB()
    tree.init(vertices, faces)
    return lambda points: tree.squared_distance(vertices, faces, np.ascontiguousarray(points))[0]


def least_along(squared_distance: Callable[[Floats], Floats], a: Floats, b: Floats) -> Floats:
    """The distance from each segment to a set, by branch and bound on the distances of points.

    Along a line, the squared distance to any set, less t², is concave. So between two samples it stays
    above their chord less (t - t₀)(t₁ - t), and the next sample goes where that bound is lowest.
    """
    owner: NDArray[Any]
    length = np.linalg.norm(b - a, axis=1)
    direction = (b - a) / np.maximum(length, 1e-300)[:, None]
    owner, t0, t1, d0, d1 = np.arange(len(a)), np.zeros(len(a)), length, squared_distance(a), squared_distance(b)
    best = np.minimum(d0, d1)
    while True:
        width = t1 - t0
        step = np.clip(0.5 * (width - (d1 - d0) / np.maximum(width, 1e-300)), 0, width)
        bound = np.maximum(d0 + (d1 - d0) * step / np.maximum(width, 1e-300) - step * (width - step), 0)
        least = np.sqrt(best[owner])
        undecided = np.sqrt(bound) < least - PRECISION_M - FAR_PRECISION * np.maximum(least - NEAR_M, 0)
        if not undecided.any():
            return np.sqrt(best)
        t = (t0 + np.clip(step, 0.01 * width, 0.99 * width))[undecided]
        owner, (t0, t1, d0, d1) = owner[undecided], (x[undecided] for x in (t0, t1, d0, d1))
        d = squared_distance(a[owner] + t[:, None] * direction[owner])
        np.minimum.at(best, owner, d)
        owner = np.concatenate([owner, owner])
        t0, t1, d0, d1 = map(np.concatenate, ((t0, t), (t, t1), (d0, d), (d, d1)))


def _to_point(a: Floats, b: Floats, point: Floats) -> Floats:
    u = np.clip(_dot(point - a, b - a) / np.maximum(_dot(b - a, b - a), 1e-300), 0, 1)
    return np.sqrt(_dot(*[a + u[..., None] * (b - a) - point] * 2))


def _to_segment(a: Floats, b: Floats, c: Floats, d: Floats) -> Floats:
    """The least of each end against the other segment, and of the foot of their common normal."""
    normal = np.cross(b - a, d - c)
    u = np.clip(_dot(np.cross(c - a, d - c), normal) / np.maximum(_dot(normal, normal), 1e-300), 0, 1)
    ends = [_to_point(c, d, point) for point in (a, b, a + u[..., None] * (b - a))]
    return np.minimum.reduce([*ends, _to_point(a, b, c), _to_point(a, b, d)])


def _to_mesh(mesh: Mesh, a: Floats, b: Floats) -> Floats:
    query = _squared_distance_to(mesh)
    distance = least_along(query, a, b)
    pierced = np.flatnonzero(distance <= 2 * PRECISION_M)
    if len(pierced):
        # How deep, by sampling: the verdict is already decided, and an open surface has no inside.
        pierced = pierced[:: -(-len(pierced) // 400)] if len(pierced) > 400 else pierced
        u = np.linspace(0, 1, DEPTH_SAMPLES)[:, None]
        points = (a[pierced, None] + u * (b - a)[pierced, None]).reshape(-1, 3)
        inside = np.abs(igl.fast_winding_number(mesh.vertices, mesh.faces, points)) > 0.75
        depth = np.zeros(len(points))
        if inside.any():
            depth[inside] = np.sqrt(query(points[inside]))
        every = np.flatnonzero(distance <= 2 * PRECISION_M)
        distance[every] = -np.interp(every, pierced, depth.reshape(len(pierced), -1).max(axis=1))
    return distance


def distances_m(shape: Shape, a: Floats, b: Floats) -> Floats:
    """From segments, each of shape (n, 3), to a shape in its own frame. Negative inside it."""
    if isinstance(shape, Plane):
        return np.minimum((a - shape.point) @ shape.normal, (b - shape.point) @ shape.normal)
    if isinstance(shape, Capsule):
        return _to_segment(a, b, shape.a, shape.b) - shape.radius
    return _to_mesh(shape.surface, a, b)


def into(poses: Floats, points: Floats) -> Floats:
    """Points from world into the frame of one pose, or of one pose each."""
    return np.einsum("...ji,...j->...i", poses[..., :3, :3], points - poses[..., :3, 3])


def parts_in_wall(arm: Arm, q: Floats, wall: Wall, poses: Floats | None) -> list[tuple[Floats, Floats, float]]:
    """The ends and radius of each capsule that a wall binds, in its frame. `poses` replace a moving wall's."""
    robot, placed = arm.robot, wall.pose if poses is None else poses
    if wall.part in ("tip", "shaft_end"):
        point = robot.tip_pose(q)[:, :3, 3] if wall.part == "tip" else robot.ends(robot.shaft, q)[1]
        parts = [(point, point, 0.0)]
    else:
        bodies = robot.instrument_bodies if wall.part == "instrument" else robot.link_bodies
        parts = [(*robot.ends(robot.bodies[i], q), robot.bodies[i].capsule.radius) for i in bodies]
    return [(into(placed, a), into(placed, b), radius_m) for a, b, radius_m in parts]


def clearances_m(arm: Arm, q: Floats, wall: Wall, poses: Floats | None = None) -> Floats:
    """For each row of `q`, from the wall to the part of the arm that it binds."""
    sign, parts = -1 if wall.inside else 1, parts_in_wall(arm, q, wall, poses)
    return np.minimum.reduce([sign * distances_m(wall.shape, a, b) - radius_m for a, b, radius_m in parts])


def least_over_time(
    distances: Callable[[NDArray[np.int64]], Floats], ends: NDArray[Any], precision_m: float
) -> tuple[NDArray[np.int64], Floats]:
    """Steps and their distances, among which is the least of all steps to within `precision_m`.

    `ends`, shape (steps, points, 3), are the ends of the axes. Between two known steps the same concavity
    holds along each point's chord, and its path leaves that chord by an amount that is measured.
    """
    known = np.full(len(ends), np.nan)
    edges = np.union1d(np.arange(0, len(ends), FIRST_STRIDE), [len(ends) - 1])
    known[edges] = distances(edges)
    first, last, stride = edges[:-1], edges[1:], FIRST_STRIDE
    while stride > 1 and len(first):

        def sag_m(spans: NDArray[np.int64], stride: int = stride) -> Floats:
            start, chord = ends[spans[:, :1]], ends[spans[:, 1:]] - ends[spans[:, :1]]
            offsets = ends[np.minimum(spans[:, :1] + np.arange(stride), spans[:, 1:])] - start
            # One share of the chord for all points, so that the axis between them is covered too.
            share = np.clip(_dot(offsets, chord).sum(-1) / (_dot(chord, chord).sum(-1) + 1e-30), 0, 1)
            offsets -= share[..., None, None] * chord
            return np.sqrt(_dot(offsets, offsets).max(axis=(1, 2)))

        squared = _dot(*[ends[last] - ends[first]] * 2).max(axis=1)
        lower = np.sqrt(np.maximum(np.maximum(np.minimum(known[first], known[last]), 0) ** 2 - squared / 4, 0))
        lower -= in_batches(sag_m, np.column_stack([first, last]), BATCH // 10)
        unsure = (lower < np.nanmin(known) - precision_m) & (last - first > 1)
        first, last, stride = first[unsure], last[unsure], stride // 2
        middle = (first + last) // 2
        known[middle] = distances(middle) if len(middle) else []
        first, last = np.concatenate([first, middle]), np.concatenate([middle, last])
    steps = np.flatnonzero(~np.isnan(known))
    return steps, known[steps]


def port_errors_m(arm: Arm, q: Floats) -> Floats:
    """From the port's centre to the shaft's axis. Zero without a port."""
    if arm.port is None:
        return np.zeros(len(q))
    return _to_point(*arm.robot.ends(arm.robot.shaft, q), np.array(arm.port.xyz))


def tilts_rad(arm: Arm, q: Floats, axis: Floats) -> Floats:
    a, b = arm.robot.ends(arm.robot.shaft, q)
    return np.arctan2(np.linalg.norm(np.cross(b - a, axis), axis=1), (b - a) @ axis)


def cone_gaps_m(arm: Arm, q: Floats, cone: Cone) -> Floats:
    """The angle left, as a distance at 0.1 m from the port, which is about where a tip works."""
    return 0.1 * (cone.half_angle_rad - tilts_rad(arm, q, cone.axis))


def apart_gaps_m(
    rule: Apart, arms: list[Arm], ends: Callable[[int, int], tuple[Floats, Floats]], known_m: float
) -> Floats:
    """The room beyond a rule's margin. `ends(arm, body)` gives a body's axis over time.

    Where the bodies' bounding spheres show that it is above `known_m`, that bound stands in for it.
    """
    bodies = ((rule.arm, rule.body), (rule.other_arm, rule.other_body))
    (a, b), (c, d) = (ends(*body) for body in bodies)
    keep_m = rule.margin_m + sum(arms[arm].robot.bodies[body].capsule.radius for arm, body in bodies)
    gaps_m = (
        np.sqrt(_dot(*[a + b - c - d] * 2)) - np.linalg.norm(b[0] - a[0]) - np.linalg.norm(d[0] - c[0])
    ) / 2 - keep_m
    near = gaps_m < known_m
    if near.any():
        gaps_m[near] = _to_segment(a[near], b[near], c[near], d[near]) - keep_m
    return gaps_m


def custom_gaps_m(arm: Arm, q: Floats, rule: Custom) -> Floats:
    shafts = (
        Shaft(a, b, arm.robot.shaft.capsule.radius) for a, b in zip(*arm.robot.ends(arm.robot.shaft, q), strict=True)
    )
    return np.array([min((barrier.gap_m for barrier in rule.barriers(shaft)), default=np.inf) for shaft in shafts])
