"""Procedural anatomy, in metres, centred near the origin with z up."""

from collections.abc import Callable

import numpy as np

from keyhole.geometry.shapes import Mesh, grid_mesh, unit_sphere


def liver(faces: int = 30_000, seed: int = 0) -> Mesh:
    """A closed wedge of two lobes with a groove between them, about 160 × 110 × 60 mm."""
    direction = unit_sphere(max(4, round(np.sqrt(faces / 4) + 0.5)))[..., [2, 0, 1]]  # poles at the two ends
    x, y, z = np.moveaxis(direction, -1, 0)
    random = np.random.default_rng(seed)
    waves = np.sin(direction @ random.normal(0, 3, (3, 6)) + random.uniform(0, 6.3, 6)).mean(axis=-1)
    groove = np.exp(-(((x - 0.25 - 0.15 * y) / 0.13) ** 2)) * np.clip(z + 0.4, 0, 1)
    points = direction * (1 + 0.12 * waves - 0.22 * groove)[..., None] * (0.08, 0.055, 0.032)
    points[..., 1:] *= (1 - 0.3 * x)[..., None]
    return grid_mesh(points, wrap=True)


def vessel(seed: int = 0) -> Mesh:
    """A winding tube, 3 mm across and 160 mm long, with open ends."""
    phase = np.random.default_rng(seed).uniform(0, 6.3)
    x, around = np.meshgrid(np.linspace(-0.08, 0.08, 160), np.arange(12) * np.pi / 6, indexing="ij")
    y = 0.012 * np.sin(45 * x + phase) + 0.0015 * np.cos(around)
    z = 0.006 * np.cos(30 * x + phase) + 0.0015 * np.sin(around)
    return grid_mesh(np.stack([x, y, z], axis=-1), wrap=True)


def membrane(seed: int = 0) -> Mesh:
    """A rippled sheet of no thickness, 120 mm square."""
    phase = np.random.default_rng(seed).uniform(0, 6.3)
    x, y = np.meshgrid(*[np.linspace(-0.06, 0.06, 60)] * 2, indexing="ij")
    z = 0.006 * np.sin(70 * x + phase) * np.cos(55 * y + phase)
    return grid_mesh(np.stack([x, y, z], axis=-1), wrap=False)


PHANTOMS: dict[str, Callable[..., Mesh]] = {"liver": liver, "vessel": vessel, "membrane": membrane}
