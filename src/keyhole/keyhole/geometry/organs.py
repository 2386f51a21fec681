"""Procedural soft organs of a rabbit's size, in metres. Each is closed, and rests on the plane z = 0."""

from collections.abc import Callable

import numpy as np

from keyhole.geometry import phantoms
from keyhole.geometry.poses import Floats
from keyhole.geometry.shapes import Mesh, grid_mesh, unit_sphere


def _resting(points: Floats, flat_m: float) -> Floats:
    """Flatten the lowest `flat_m` of a shape, as lying on a table does."""
    points[..., 2] = np.maximum(points[..., 2] - points[..., 2].min() - flat_m, 0)
    return points


def _tube(length_m: float, radius_m: Callable[[Floats], Floats], bend_m: float, rows: int, flat_m: float) -> Mesh:
    """Along x from 0, with round ends. `radius_m` is given the share of the length."""
    share = 0.5 - 0.5 * np.sin(np.pi / 2 * np.linspace(1, -1, rows))[:, None]
    to_end = np.minimum(np.minimum(share, 1 - share) * length_m / radius_m(share), 1)
    radius, around = (radius_m(share) * np.sqrt(to_end * (2 - to_end))).round(12), np.arange(20) * np.pi / 10
    y, z = bend_m * np.sin(np.pi * share) ** 2 + radius * np.sin(around), radius * np.cos(around)
    return grid_mesh(_resting(np.stack(np.broadcast_arrays(share * length_m, y, z), axis=-1), flat_m), wrap=True)


def appendix() -> Mesh:
    """56 mm long and 6.6 mm across."""
    return _tube(0.056, lambda share: 0.0035 - 0.0004 * share, 0.0, 60, 0.0004)


def caecum() -> Mesh:
    """A pouched tube, 56 mm long and 20 mm across."""
    return _tube(0.056, lambda share: 0.0095 + 0.0009 * np.cos(10 * np.pi * share), 0.003, 70, 0.0035)


def bowel() -> Mesh:
    """A curved loop, 70 mm long and 9 mm across."""
    return _tube(0.07, lambda share: 0.0045 + 0.0003 * np.sin(7 * np.pi * share), -0.009, 70, 0.001)


def liver() -> Mesh:
    """Two lobes, 60 × 45 × 16 mm."""
    whole = phantoms.liver(5000)
    return Mesh(_resting(whole.vertices * 0.36, 0.008), whole.faces)


def gallbladder() -> Mesh:
    """A pear, 30 mm long."""
    points = unit_sphere(24)[..., [2, 0, 1]] * (0.015, 0.007, 0.007)
    points[..., 1:] *= 1 + 20 * points[..., :1]
    return grid_mesh(_resting(points, 0.002), wrap=True)


ORGANS = {organ.__name__: organ for organ in (appendix, caecum, bowel, liver, gallbladder)}
