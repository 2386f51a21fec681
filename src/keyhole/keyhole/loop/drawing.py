"""What a cell looks like, apart from its arms. RViz and the console both show these."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from keyhole.cell import Cell
from keyhole.fixtures import port
from keyhole.fixtures.rules import Cone, Guide, Wall
from keyhole.geometry.poses import Floats, moved, z_along
from keyhole.geometry.shapes import Mesh, Plane, grid_mesh
from keyhole.loop.topics import WORLD
from keyhole.robots.arm import Arm

MAX_FACES = 12_000  # of all anatomy together
ORGANS = ((0.76, 0.42, 0.37), (0.6, 0.7, 0.38), (0.48, 0.56, 0.82), (0.87, 0.72, 0.36), (0.7, 0.52, 0.76))
FIXTURE = (0.1, 0.6, 0.3)
_CIRCLE = np.array([[np.cos(a), np.sin(a), 0] for a in np.linspace(0, 2 * np.pi, 32, endpoint=False)])


@dataclass(frozen=True)
class Drawing:
    """A surface, or without `faces` a line."""

    group: str
    name: str
    frame: str
    points: Floats
    faces: NDArray[np.int64] | None
    rgba: tuple[float, ...]


def frame_of(structure: str) -> str:
    return f"anatomy_{structure}"


def warning_colour(level: float) -> tuple[float, ...]:
    """Green at 0, amber at a half, red at 1."""
    return tuple(
        float(np.interp(level, (0, 0.5, 1), c)) for c in ((0.1, 0.95, 0.85), (0.65, 0.65, 0.15), (0.3, 0.1, 0.2))
    )


def ghost(arm: Arm, target: Floats) -> Floats | None:
    """The two ends of the shaft inside the patient, were it to go straight to its target."""
    if not (np.abs(target) < 10).all():
        return None
    return np.array([arm.port.xyz if arm.port else target - 0.1 * arm.start_direction, target])


def closest_points(arm: Arm, on_axis: Floats, normal: Floats, clearance_m: float) -> Floats:
    return np.array([on_axis, on_axis - (clearance_m + arm.robot.shaft.capsule.radius) * normal])


def _inflated(mesh: Mesh, by_m: float) -> Floats:
    corners, normals = mesh.vertices[mesh.faces], np.zeros_like(mesh.vertices)
    areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    np.add.at(normals, mesh.faces, areas[:, None])
    outward = np.sign(np.sum(areas * (corners[:, 0] - mesh.vertices.mean(axis=0)))) or 1.0
    return mesh.vertices + outward * by_m * normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)


def soft_drawing(cell: Cell, name: str, surface: Mesh) -> Drawing:
    mesh = surface.coarsened(MAX_FACES // 2)
    return Drawing(f"tissue {name}", name, WORLD, mesh.vertices, mesh.faces, (*cell.tissue[name].colour, 1.0))


def drawings(cell: Cell) -> Iterator[Drawing]:
    budget = max(1000, MAX_FACES // max(1, len(cell.anatomy)))
    for k, (name, structure) in enumerate(cell.anatomy.items()):
        mesh, colour = structure.shape.surface.coarsened(budget).welded, ORGANS[k % len(ORGANS)]
        yield Drawing("anatomy", name, frame_of(name), mesh.vertices, mesh.faces, (*colour, 1.0))
        mesh = mesh.coarsened(budget // 3)
        yield Drawing(
            "margins", name, frame_of(name), _inflated(mesh, structure.spec.margin), mesh.faces, (1.0, 0.8, 0.3, 0.2)
        )
    for name, arm in cell.arms.items():
        if arm.port is not None:
            inner_m = (arm.port.diameter or 2 * arm.robot.shaft.capsule.radius + 0.002) / 2
            section = [
                (inner_m, -0.003),
                (inner_m + 0.005, -0.003),
                (inner_m + 0.005, 0.003),
                (inner_m, 0.003),
                (inner_m, -0.003),
            ]
            ring = np.array([_CIRCLE * radius_m + [0, 0, z_m] for radius_m, z_m in reversed(section)])
            mesh = grid_mesh(moved(z_along(port.axis(arm)), ring) + arm.port.xyz, wrap=True)
            yield Drawing("ports", name, WORLD, mesh.vertices, mesh.faces, (0.04, 0.42, 0.8, 1.0))
    arms = list(cell.arms.values())
    for name in cell.spec.fixtures:
        for k, rule in enumerate(cell.rules[name]):
            if isinstance(rule, Guide):
                yield Drawing(
                    "paths",
                    f"{name}_{k}",
                    WORLD,
                    np.vstack([rule.points, rule.points[-1] + 1e-4]),
                    None,
                    (*FIXTURE, 1.0),
                )
            elif isinstance(rule, Wall):
                mesh = rule.shape.surface.placed(rule.pose)
                yield Drawing(
                    "regions",
                    f"{name}_{k}",
                    WORLD,
                    mesh.vertices,
                    mesh.faces,
                    (*FIXTURE, 0.05 if isinstance(rule.shape, Plane) else 0.12),
                )
            elif isinstance(rule, Cone) and (apex := arms[rule.arm].port):
                rim = 0.08 * (_CIRCLE * np.sin(rule.half_angle_rad) + [0, 0, np.cos(rule.half_angle_rad)])
                mesh = grid_mesh(moved(z_along(rule.axis), np.array([0 * rim, rim])) + apex.xyz, wrap=True)
                yield Drawing("regions", f"{name}_{k}", WORLD, mesh.vertices, mesh.faces, (*FIXTURE, 0.12))
