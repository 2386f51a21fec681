"""A z-buffer renderer for triangle meshes, which needs no GPU or display."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keyhole.compiled import INDEX, Array, kernel, small
from keyhole.geometry.poses import Floats
from keyhole.geometry.shapes import Mesh

NEAR_M = 0.001
MAX_MESHES = 255
AMBIENT, DIFFUSE = 0.3, 0.7
_SEAM_PX = 1e-6  # triangles overlap by this much, so that rounding leaves no crack between them


@dataclass(frozen=True)
class Pinhole:
    """In its optical frame z is forward, x right and y down. Pixel (0, 0) is centred on u = v = 0."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    @classmethod
    def of(cls, camera: Any) -> "Pinhole":
        """From anything with these six attributes, such as a cell's camera."""
        return cls(int(camera.width), int(camera.height), *map(float, (camera.fx, camera.fy, camera.cx, camera.cy)))

    def points(self, u: ArrayLike, v: ArrayLike, depth_m: ArrayLike) -> Floats:
        """Points in the optical frame, shape (..., 3)."""
        x, y, z = np.broadcast_arrays((np.asarray(u) - self.cx) / self.fx, (np.asarray(v) - self.cy) / self.fy, depth_m)
        return np.stack([x * z, y * z, z], axis=-1)

    def pixels(self, points: Floats) -> Floats:
        """The (u, v) of points in the optical frame."""
        return points[..., :2] / points[..., 2:] * (self.fx, self.fy) + (self.cx, self.cy)


class View(NamedTuple):
    colour: NDArray[np.uint8]  # (height, width, 3), RGB, lit from the camera
    depth_m: NDArray[np.float32]  # along z; 0 where nothing is seen
    ids: NDArray[np.uint8]  # 1 for the first mesh, and so on; 0 where nothing is seen


def render(
    camera: Pinhole,
    meshes: Sequence[Mesh],
    colours: ArrayLike = (0.8, 0.8, 0.8),
    camera_pose: Floats | None = None,
    background: Sequence[float] = (0.0, 0.0, 0.0),
    closed: bool = False,
) -> View:
    """Both sides of every triangle, sampled at the pixels' centres.

    `colours` is one RGB in [0, 1], or one for each mesh. `camera_pose` is the optical frame in the meshes' frame.
    If all are `closed` and wound outwards, their far sides are skipped.
    """
    if len(meshes) > MAX_MESHES:
        raise ValueError(f"{len(meshes)} meshes is over the limit of {MAX_MESHES}")
    shape = (camera.height, camera.width)
    nearness, light, ids = np.zeros(shape, np.float32), np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
    into_camera = np.ascontiguousarray(np.linalg.inv(np.eye(4) if camera_pose is None else camera_pose))
    lens = np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float64)
    for number, mesh in enumerate(meshes, 1):
        vertices, faces = np.ascontiguousarray(mesh.vertices, np.float64), np.ascontiguousarray(mesh.faces, np.int64)
        if len(faces) and not 0 <= faces.min() <= faces.max() < len(vertices):  # the kernel checks no bounds
            raise ValueError("a face names a vertex that is missing")
        projected = np.zeros((len(vertices), 7))
        _project(vertices, faces, into_camera, lens, projected)
        _draw(projected, faces, number, closed, nearness, light, ids)
    palette = np.vstack([background, np.broadcast_to(np.asarray(colours).reshape(-1, 3), (len(meshes), 3))])
    colour = np.empty((*shape, 3), np.uint8)
    _shade(nearness, light, ids, lens, (palette.clip(0, 1) * 255).astype(np.float32), colour)
    return View(colour, nearness, ids)


@kernel
def _project(vertices: Array, faces: Array, m: Array, lens: Array, out: Array) -> None:
    """Each row of `out` becomes u z, v z, z, the tangent plane's distance from the camera, u, v and an area."""
    for i in range(len(vertices)):
        for k in range(3):
            out[i, k] = m[k, 0] * vertices[i, 0] + m[k, 1] * vertices[i, 1] + m[k, 2] * vertices[i, 2] + m[k, 3]
    for f in range(len(faces)):
        a, b, c = INDEX(faces[f, 0]), INDEX(faces[f, 1]), INDEX(faces[f, 2])
        px, py, pz = out[b, 0] - out[a, 0], out[b, 1] - out[a, 1], out[b, 2] - out[a, 2]
        qx, qy, qz = out[c, 0] - out[a, 0], out[c, 1] - out[a, 1], out[c, 2] - out[a, 2]
        nx, ny, nz = py * qz - pz * qy, pz * qx - px * qz, px * qy - py * qx
        # The plane's distance is averaged, not its normal, so that winding does not matter.
        facing, area = abs(nx * out[a, 0] + ny * out[a, 1] + nz * out[a, 2]), math.sqrt(nx * nx + ny * ny + nz * nz)
        for corner in (a, b, c):
            out[corner, 3] += facing
            out[corner, 6] += area
    for i in range(len(vertices)):
        x, y, z = out[i, 0], out[i, 1], out[i, 2]
        out[i, 3] /= out[i, 6] + 1e-30
        out[i, 0], out[i, 1] = lens[0] * x + lens[2] * z, lens[1] * y + lens[3] * z
        out[i, 4], out[i, 5] = out[i, 0] / z, out[i, 1] / z


@small
def _edge(du: float, dv: float, dw: float) -> tuple[float, float, float]:
    """Where `du u + dv v + dw ≥ 0` in row v: from `slope v + first` to `slope v + last`."""
    per_du = -1.0 / (du if du != 0 else 1e-30)
    at = (dw + _SEAM_PX * (abs(du) + abs(dv))) * per_du
    return dv * per_du, at if per_du < 0 else -np.inf, np.inf if per_du < 0 else at


@kernel
def _draw(p: Array, faces: Array, number: int, closed: bool, nearness: Array, light: Array, ids: Array) -> None:
    """Edge functions in homogeneous coordinates, with which a triangle that passes the camera needs no clipping."""
    height, width = nearness.shape
    for f in range(len(faces)):
        a, b, c = INDEX(faces[f, 0]), INDEX(faces[f, 1]), INDEX(faces[f, 2])
        left, right, top, bottom = 0.0, width - 1.0, 0.0, height - 1.0
        if min(p[a, 2], p[b, 2], p[c, 2]) > NEAR_M:
            left = max(left, np.ceil(min(p[a, 4], p[b, 4], p[c, 4]) - _SEAM_PX))
            right = min(right, np.floor(max(p[a, 4], p[b, 4], p[c, 4]) + _SEAM_PX))
            top = max(top, np.ceil(min(p[a, 5], p[b, 5], p[c, 5]) - _SEAM_PX))
            bottom = min(bottom, np.floor(max(p[a, 5], p[b, 5], p[c, 5]) + _SEAM_PX))
        if not (left <= right and top <= bottom and max(p[a, 2], p[b, 2], p[c, 2]) > NEAR_M):
            continue
        ax, ay, az, bx, by, bz = p[a, 0], p[a, 1], p[a, 2], p[b, 0], p[b, 1], p[b, 2]
        cx, cy, cz = p[c, 0], p[c, 1], p[c, 2]
        au, av, aw = by * cz - bz * cy, bz * cx - bx * cz, bx * cy - by * cx
        bu, bv, bw = cy * az - cz * ay, cz * ax - cx * az, cx * ay - cy * ax
        cu, cv, cw = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
        volume = ax * au + ay * av + az * aw
        if not 1e-14 < (-volume if closed else abs(volume)) < np.inf:  # also if seen edge on, or not finite
            continue
        s = 1.0 / volume
        e, g, h = _edge(au * s, av * s, aw * s), _edge(bu * s, bv * s, bw * s), _edge(cu * s, cv * s, cw * s)
        near_u, near_v, near_w = (au + bu + cu) * s, (av + bv + cv) * s, (aw + bw + cw) * s
        la, lb, lc = p[a, 3] * s, p[b, 3] * s, p[c, 3] * s
        lit_u, lit_v, lit_w = au * la + bu * lb + cu * lc, av * la + bv * lb + cv * lc, aw * la + bw * lb + cw * lc
        for v in range(INDEX(top), INDEX(bottom + 1)):
            first = max(max(left, e[0] * v + e[1]), max(g[0] * v + g[1], h[0] * v + h[1]))
            last = min(min(right, e[0] * v + e[2]), min(g[0] * v + g[2], h[0] * v + h[2]))
            if not first <= last:
                continue
            near_0, lit_0 = near_v * v + near_w, lit_v * v + lit_w
            for u in range(INDEX(np.ceil(first)), INDEX(last + 1)):
                near = near_u * u + near_0
                if nearness[v, u] < near < 1 / NEAR_M:
                    nearness[v, u], light[v, u], ids[v, u] = near, lit_u * u + lit_0, number


@kernel
def _shade(nearness: Array, light: Array, ids: Array, lens: Array, palette: Array, colour: Array) -> None:
    """Also turns `nearness` into depth."""
    zero, one, per_fx, cx = np.float32(0), np.float32(1), np.float32(1 / lens[0]), np.float32(lens[2])
    for v in range(ids.shape[0]):
        rest = np.float32(1 + ((v - lens[3]) / lens[1]) ** 2)
        for u in range(ids.shape[1]):
            x, seen = (np.float32(np.int32(u)) - cx) * per_fx, nearness[v, u] > 0
            cosine = min(light[v, u] / np.sqrt(x * x + rest), one)
            nearness[v, u] = one / nearness[v, u] if seen else zero
            light[v, u] = np.float32(AMBIENT) + np.float32(DIFFUSE) * cosine if seen else one
        for u in range(ids.shape[1]):
            number, lit = ids[v, u], light[v, u]
            red, green, blue = palette[number, 0] * lit, palette[number, 1] * lit, palette[number, 2] * lit
            colour[v, u, 0], colour[v, u, 1], colour[v, u, 2] = np.int32(red), np.int32(green), np.int32(blue)
