"""Joseph's method on a GPU, with a thread for each ray."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keyhole.endovascular.projector import Image, without_air
from keyhole.endovascular.view import View
from keyhole.endovascular.volume import Volume
from keyhole.portable import warp, warp_device

wp = warp()
_Voxels: Any = wp.array(dtype=wp.float32)
_Views: Any = wp.array2d(dtype=wp.vec3)
_Images: Any = wp.array3d(dtype=wp.float32)
_Vec: Any = wp.vec3
_Counts: Any = wp.vec3i


@wp.func
def _within(start: float, slope: float, count: int) -> _Vec:
    """The first and last slice at which `start + slope * slice` is inside `count` voxels, short of their border."""
    rate = 1.0 / wp.where(wp.abs(slope) < 1e-9, 1e-9, slope)
    a, b = (0.01 - start) * rate, (float(count) - 1.01 - start) * rate
    return _Vec(wp.clamp(wp.min(a, b), 0.0, 1e5), wp.clamp(wp.max(a, b), -1.0, 1e5), 0.0)


@wp.kernel(enable_backward=False)
def _project(voxels: _Voxels, counts: _Counts, strides: _Counts, spacing: _Vec, views: _Views, images: _Images) -> None:
    # Neighbouring threads take neighbouring rows of the image, which read neighbouring voxels along z.
    n, column, row = wp.tid()
    source, ray = views[n, 0], views[n, 1] + float(column) * views[n, 2] + float(row) * views[n, 3]
    a = wp.int32(wp.argmax(wp.abs(ray)))
    b, c = (a + 1) % 3, (a + 2) % 3
    slope_b, slope_c = ray[b] / ray[a], ray[c] / ray[a]
    start_b, start_c = source[b] - slope_b * source[a], source[c] - slope_c * source[a]
    in_b, in_c = _within(start_b, slope_b, counts[b]), _within(start_c, slope_c, counts[c])
    first, last = wp.max(in_b[0], in_c[0]), wp.min(wp.min(in_b[1], in_c[1]), float(counts[a] - 1))
    if ray[a] > 0.0:
        first = wp.max(first, source[a] + 1.0)
    else:
        last = wp.min(last, source[a] - 1.0)
    stride_a, stride_b, stride_c = strides[a], strides[b], strides[c]
    total, depth = wp.float32(0.0), wp.ceil(first)
    for k in range(int(depth), int(wp.floor(last)) + 1):
        p, q = start_b + slope_b * depth, start_c + slope_c * depth
        i, j = int(p), int(q)
        at, s, t = k * stride_a + i * stride_b + j * stride_c, p - float(i), q - float(j)
        near = wp.lerp(voxels[at], voxels[at + stride_b], s)
        total += wp.lerp(near, wp.lerp(voxels[at + stride_c], voxels[at + stride_c + stride_b], s), t)
        depth += 1.0
    images[n, row, column] = total * wp.length(wp.cw_mul(ray, spacing)) / wp.abs(ray[a])


class WarpProjector:
    def __init__(self, volume: Volume, device: str) -> None:
        self._device, volume = warp_device(device), without_air(volume)
        self._origin, self._spacing = volume.origin - volume.spacing, volume.spacing
        padded = np.ascontiguousarray(np.pad(volume.values, 1).transpose(1, 2, 0), dtype=np.float32)
        y, x, z = padded.shape
        voxels = wp.array(padded.ravel(), device=self._device)
        self._arguments = [voxels, _Counts(x, y, z), _Counts(z, x * z, 1), _Vec(*(volume.spacing * 1000))]
        self._views: Any = None
        self._images: Any = None

    def on_device(self, views: Sequence[View]) -> Any:
        """The images as a Warp array, which the next call overwrites. `wp.to_torch` shares it with no copy."""
        shape = (len(views), views[0].size, views[0].size)
        if self._images is None or self._images.shape != shape:
            self._images = wp.empty(shape, dtype=wp.float32, device=self._device)
            self._views = wp.empty((len(views), 4), dtype=_Vec, device=self._device)
        rows = np.empty((len(views), 4, 3))
        rows[:, 0], rows[:, 1:] = [view.source - self._origin for view in views], [view.rays for view in views]
        self._views.assign((rows / self._spacing).astype(np.float32))
        wp.launch(_project, shape, [*self._arguments, self._views, self._images], device=self._device)
        return self._images

    def __call__(self, views: Sequence[View]) -> Image:
        images = self.on_device(views).numpy()
        return images if self._device.is_cuda else images.copy()
