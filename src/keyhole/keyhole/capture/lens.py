"""A camera's intrinsics with its distortion, and depth moved from one imager to another."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keyhole.compiled import INDEX, Array, kernel, small
from keyhole.errors import InputError, unknown
from keyhole.geometry.poses import Floats
from keyhole.geometry.raster import Pinhole, View, render
from keyhole.geometry.shapes import Mesh

MIN_SIDE_PX, MAX_SIDE_PX = 16, 4096
# Whether each model feeds radially scaled coordinates to its tangential terms. The SDK applies all of them forwards.
MODELS = {"brown_conrady": False, "plumb_bob": False, "inverse_brown_conrady": True, "modified_brown_conrady": True}

Depth = NDArray[np.float32]  # [m] along z, and 0 where there is none
Mask = NDArray[np.bool_]
Picture = NDArray[np.uint8]  # RGB


def _distorted(x: Any, y: Any, k1: float, k2: float, p1: float, p2: float, k3: float, scaled: bool) -> Any:
    r2 = x * x + y * y
    radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
    a, b = (x * radial, y * radial) if scaled else (x, y)
    return x * radial + 2 * p1 * a * b + p2 * (r2 + 2 * a * a), y * radial + 2 * p2 * a * b + p1 * (r2 + 2 * b * b)


_distorted_compiled = small(_distorted)


@dataclass(frozen=True)
class Lens:
    pinhole: Pinhole
    model: str = "brown_conrady"
    coefficients: tuple[float, ...] = (0.0,) * 5  # k1, k2, p1, p2, k3

    @classmethod
    def checked(cls, source: object, pinhole: Pinhole, model: str, coefficients: Sequence[float]) -> "Lens":
        """From a recording, which `source` names."""
        p, model, values = pinhole, model.lower().replace(" ", "_"), [*map(float, coefficients), *[0.0] * 5]
        if not MIN_SIDE_PX <= min(p.width, p.height) <= max(p.width, p.height) <= MAX_SIDE_PX:
            raise InputError(f"{source}: {p.width} × {p.height}: a side must be {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels")
        if not (10 <= p.fx <= 20_000 and 10 <= p.fy <= 20_000 and abs(p.cx) < 1e4 and abs(p.cy) < 1e4):
            raise InputError(f"{source}: fx {p.fx:g}, fy {p.fy:g}, cx {p.cx:g}, cy {p.cy:g}: not a camera's, in pixels")
        if not any(values) and model not in ("equidistant", "kannala_brandt4", "ftheta"):
            return cls(pinhole)
        if model not in MODELS or any(values[5:]):
            raise InputError(f"{source}: {unknown('distortion model', model, MODELS)} (with up to five coefficients)")
        lens, (u, v) = cls(pinhole, model, tuple(values[:5])), np.meshgrid([0, p.width], [0, p.height])
        with np.errstate(all="ignore"):
            if not np.abs(lens.pixels(lens.points(u, v, 1.0)) - np.stack([u, v], axis=-1)).max() < 0.5:
                raise InputError(f"{source}: the distortion {values[:5]} folds the image; it is k1, k2, p1, p2, k3")
        return lens

    @property
    def shape(self) -> tuple[int, int]:
        return self.pinhole.height, self.pinhole.width

    @property
    def focal_px(self) -> float:
        return (self.pinhole.fx * self.pinhole.fy) ** 0.5

    @property
    def terms(self) -> tuple[Any, ...]:
        return *self.coefficients, MODELS[self.model]

    def points(self, u: ArrayLike, v: ArrayLike, depth_m: ArrayLike) -> Floats:
        """What is seen at these pixels, in the optical frame, shape (..., 3)."""
        seen_x, seen_y, one = np.moveaxis(self.pinhole.points(u, v, 1.0), -1, 0)
        x, y = seen_x, seen_y
        for _ in range(30 if any(self.coefficients) else 0):
            off_x, off_y = np.subtract(_distorted(x, y, *self.terms), (seen_x, seen_y))
            x, y = x - off_x, y - off_y
            if np.abs([off_x, off_y]).max(initial=0) < 1e-6:
                break
        return np.stack([x, y, one], axis=-1) * np.asarray(depth_m)[..., None]

    def pixels(self, points: Floats) -> Floats:
        x, y = _distorted(points[..., 0] / points[..., 2], points[..., 1] / points[..., 2], *self.terms)
        return self.pinhole.pixels(np.stack([x, y, np.ones_like(x)], axis=-1))

    @cached_property
    def corner_rays(self) -> NDArray[np.float32]:
        """x / z and y / z at the corners of the pixels, shape (height + 1, width + 1, 2)."""
        v, u = np.indices((self.shape[0] + 1, self.shape[1] + 1)) - 0.5
        return self.points(u, v, 1.0)[..., :2].astype(np.float32)

    def render(self, meshes: Sequence[Mesh], colours: ArrayLike = (0.8, 0.8, 0.8)) -> View:
        """Meshes in the optical frame, as this lens shows them. Triangles stay straight, so they must be small."""
        # The polynomial means nothing outside the image, so what lies there moves as the image's edge does.
        low, high = self.points([0, self.shape[1]], [0, self.shape[0]], 1.0)[:, :2]
        bent = []
        for mesh in meshes:
            z = np.maximum(mesh.vertices[:, 2], 1e-9)
            rays = (mesh.vertices[:, :2] / z[:, None]).clip(low, high).T
            shift = np.subtract(_distorted(rays[0], rays[1], *self.terms), rays) * z
            bent.append(Mesh(mesh.vertices + np.column_stack([*shift, 0 * z]), mesh.faces))
        return render(self.pinhole, bent, colours)


@dataclass(frozen=True, eq=False)
class DepthImager:
    """Where depth that is not aligned to colour was measured."""

    lens: Lens
    in_colour: Floats  # its optical frame, in that of the colour imager

    def aligned(self, depth_m: Depth, colour: Lens) -> Depth:
        """Each colour pixel takes the nearest of the depth pixels that cover its centre."""
        if depth_m.shape != self.lens.shape:  # the kernel checks no bounds
            raise ValueError(f"expected depth of the shape {self.lens.shape}, got {depth_m.shape}")
        if self.lens == colour and np.allclose(self.in_colour, np.eye(4), atol=1e-6):
            return depth_m
        p, out = colour.pinhole, np.zeros(colour.shape, np.float32)
        placed = np.ascontiguousarray(self.in_colour, np.float64)
        _align(depth_m, self.lens.corner_rays, placed, np.array([p.fx, p.fy, p.cx, p.cy], float), colour.terms, out)
        return out


@small
def _seen(x: float, y: float, z: float, m: Array, lens: Array, terms: Any) -> tuple[float, float, float]:
    depth = (m[2, 0] * x + m[2, 1] * y + m[2, 2]) * z + m[2, 3]
    per_depth = 1 / depth
    right = ((m[0, 0] * x + m[0, 1] * y + m[0, 2]) * z + m[0, 3]) * per_depth
    down = ((m[1, 0] * x + m[1, 1] * y + m[1, 2]) * z + m[1, 3]) * per_depth
    a, b = _distorted_compiled(right, down, terms[0], terms[1], terms[2], terms[3], terms[4], terms[5])
    folded = abs(a - right) + abs(b - down) > 0.25  # far outside the image, the polynomial can lead back in
    return lens[0] * a + lens[2], lens[1] * b + lens[3], 0.0 if folded else depth


@kernel
def _align(depth: Array, rays: Array, m: Array, lens: Array, terms: Any, out: Array) -> None:
    spare = 0.06  # [pixels] closes the cracks that noise opens between neighbours
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            if not depth[v, u] > 0:
                continue
            u0, v0, z0 = _seen(rays[v, u, 0], rays[v, u, 1], depth[v, u], m, lens, terms)
            u1, v1, z1 = _seen(rays[v + 1, u + 1, 0], rays[v + 1, u + 1, 1], depth[v, u], m, lens, terms)
            left, right = max(np.ceil(u0 - spare), 0.0), min(np.floor(u1 + spare), out.shape[1] - 1.0)
            top, bottom = max(np.ceil(v0 - spare), 0.0), min(np.floor(v1 + spare), out.shape[0] - 1.0)
            if z0 > 0 and z1 > 0 and left <= right and top <= bottom:
                for row in range(INDEX(top), INDEX(bottom + 1)):
                    for column in range(INDEX(left), INDEX(right + 1)):
                        if out[row, column] == 0 or (z0 + z1) / 2 < out[row, column]:
                            out[row, column] = (z0 + z1) / 2
