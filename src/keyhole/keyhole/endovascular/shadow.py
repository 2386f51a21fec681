"""The catheter in the beam: exact chords through a cylinder for each span, and its marker band."""

import math

import numpy as np

from keyhole.compiled import Array, kernel, small
from keyhole.endovascular.centreline import arc_lengths, resampled
from keyhole.endovascular.projector import Image
from keyhole.endovascular.view import View
from keyhole.geometry.poses import Floats
from keyhole.geometry.vectors import Vec, along, dot, norm, row, scale, sub, unit
from keyhole.spec.catheter import CatheterSpec

RAY_SPACING_M = 0.00031  # at the isocentre. A wider pixel averages several rays, or a thin rod would flicker.


class Shadow:
    """Draws one catheter into images of one detector."""

    def __init__(self, spec: CatheterSpec, view: View) -> None:
        self._spec, self._rays = spec, math.ceil(view.field_m / view.size / RAY_SPACING_M)
        self._work = np.zeros((view.size**2, self._rays**2), np.float32), np.empty(view.size**2, np.int32)

    def add(self, integrals: Image, view: View, nodes_in_patient: Floats) -> None:
        """Add its ∫μ ds to the image."""
        spec, nodes = self._spec, (nodes_in_patient - view.source) @ view.axes.T
        arcs = arc_lengths(nodes)
        band_m = max(arcs[-1] - spec.marker_length, 0.0)
        first = int(np.searchsorted(arcs, band_m))
        nodes = np.concatenate([nodes[:first], resampled(nodes, arcs, np.array([band_m])), nodes[first:]])
        mu = np.where(np.arange(len(nodes) - 1) < first, spec.shaft_mu, spec.marker_mu)
        _add_spans(integrals, nodes, mu, spec.radius, view.focal_px, self._rays, *self._work)


@small
def chord(ray: Vec, start: Vec, axis: Vec, length: float, radius: float) -> float:
    """The length, within a flat-ended cylinder, of the ray from the origin. `ray` need not be a unit vector."""
    ray_along, start_along = dot(ray, axis), dot(start, axis)
    ray_across, start_across = along(ray, axis, -ray_along), along(start, axis, -start_along)
    square = max(dot(ray_across, ray_across), 1e-24)
    middle = dot(ray_across, start_across) / square
    miss = along(start_across, ray_across, -middle)
    inside = radius * radius - dot(miss, miss)
    if inside <= 0.0:
        return 0.0
    half, rate = math.sqrt(inside / square), 1.0 / (ray_along if abs(ray_along) > 1e-12 else 1e-12)
    a, b = start_along * rate, (start_along + length) * rate
    return max(min(middle + half, max(a, b)) - max(middle - half, min(a, b)), 0.0) * norm(ray)


@small
def _covered(a: float, b: float, reach: float, size: int) -> tuple[int, int]:
    """The pixels that a shadow from a to b, measured from the image's centre, can touch."""
    return max(int(min(a, b) - reach + size / 2), 0), min(int(max(a, b) + reach + size / 2 + 1), size)


@kernel
def _add_spans(
    image: Array, nodes: Array, mu: Array, radius: float, focal: float, rays: int, sums: Array, touched: Array
) -> None:
    """`nodes` are on the view's axes, from the source. A pixel passes the mean transmission of its `rays`² rays.

    `sums[pixel, ray]` is zero before and after.
    """
    size, count = len(image), 0
    for i in range(len(mu)):
        a, b = row(nodes, i), row(nodes, i + 1)
        axis, length = unit(sub(b, a))
        if length < 1e-9 or min(a[2], b[2]) < 0.05:
            continue
        p, q = scale(a, focal / a[2]), scale(b, focal / b[2])
        reach = radius * max(norm(p) / a[2], norm(q) / b[2]) * 1.01
        (left, right), (top, bottom) = _covered(p[0], q[0], reach, size), _covered(p[1], q[1], reach, size)
        nx, ny, _ = unit((p[1] - q[1], q[0] - p[0], 0.0))[0]
        for v in range(top, bottom):
            for u in range(left, right):
                x, y, pixel = u - size / 2, v - size / 2, v * size + u
                if abs((x + 0.5 - p[0]) * nx + (y + 0.5 - p[1]) * ny) > reach + 0.71 * (1 - 1 / rays):
                    continue
                if sums[pixel, 0] == 0.0:
                    touched[count], sums[pixel, 0] = pixel, 1e-30  # so that it is listed once
                    count += 1
                for j in range(rays):
                    for k in range(rays):
                        ray = (x + (k + 0.5) / rays, y + (j + 0.5) / rays, focal)
                        sums[pixel, j * rays + k] += mu[i] * chord(ray, a, axis, length, radius)
    for n in range(count):
        pixel, passed = touched[n], 0.0
        for k in range(rays * rays):
            passed += math.exp(-np.float64(sums[pixel, k])) if sums[pixel, k] > 0.0 else 1.0
            sums[pixel, k] = 0.0
        image[pixel // size, pixel % size] -= math.log(max(passed, 1e-300) / (rays * rays))
