"""From line integrals to what the monitor shows. Nothing here touches the attenuation channel."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from keyhole.compiled import INDEX, Array, kernel
from keyhole.endovascular.projector import Image
from keyhole.spec.catheter import CarmSpec

MIN_WINDOW = 0.05  # an empty first frame must not turn noise into the picture
BLUR_PX, BLOOM_PX, BLOOM_SHARE, PERSISTENCE, GRAIN, CINEMA_GAMMA = 0.9, 2.2, 0.15, 0.24, 0.012, 1.06
VIGNETTE = 0.3  # the darkening in the corners


@dataclass
class Look:
    """What an operator can change while it runs. The keys are those of the cell's `carm`."""

    view: str
    polarity: str
    level: float
    width: float
    gamma: float
    cinematic: bool
    guidance: bool

    @classmethod
    def of(cls, spec: CarmSpec) -> Self:
        return cls(**{key: getattr(spec, key) for key in cls.__dataclass_fields__})


@cache
def _normals(count: int) -> Image:
    """Drawing a megapixel of these takes longer than the X-ray: each frame takes a random stretch of one pool."""
    return np.random.default_rng(0).standard_normal(count + 2**20, np.float32)


@cache
def _vignette(size: int) -> Image:
    squares = np.linspace(-1, 1, size, dtype=np.float32) ** 2
    return 1 - np.float32(VIGNETTE / 2) * (squares + squares[:, None])


@cache
def _taps(sigma_px: float) -> Image:
    weights = np.exp(-0.5 * (np.arange(-round(2.5 * sigma_px), round(2.5 * sigma_px) + 1) / sigma_px) ** 2)
    return (weights / weights.sum()).astype(np.float32)


def blurred(image: Image, sigma_px: float) -> Image:
    taps, out = _taps(sigma_px), np.zeros_like(image)
    _blur(image, taps, np.empty(len(image) + len(taps), np.float32), out)
    return out


@kernel
def _blur(image: Array, taps: Array, line: Array, out: Array) -> None:
    size, reach = len(image), len(taps) // 2
    for v in range(size):
        for u in range(len(line)):
            line[u] = 0.0
        for k in range(len(taps)):
            source, tap = image[min(max(v + k - reach, 0), size - 1)], taps[k]
            for u in range(INDEX(size)):
                line[u + INDEX(reach)] += tap * source[u]
        for u in range(reach):
            line[u], line[size + reach + u] = line[reach], line[size + reach - 1]
        for k in range(len(taps)):
            source, target, tap = line[k:], out[v], taps[k]
            for u in range(INDEX(size)):
                target[u] += tap * source[u]


class Monitor:
    """One plane's display. Its window is fitted to the first frame, and then held."""

    def __init__(self, spec: CarmSpec, seed: int) -> None:
        self._photons, self._seed = spec.photons * (spec.detector / spec.size) ** 2, seed
        self._windows: dict[bool, tuple[float, float]] = {}
        self._last: Image | None = None

    def recalibrate(self) -> None:
        self._windows.clear()

    def _noise(self, like: Image, *key: int) -> Image:
        start = hash((self._seed, *key)) % 2**20
        return _normals(like.size)[start : start + like.size].reshape(like.shape)

    def _window(self, integrals: Image, look: Look) -> tuple[float, float]:
        """Its low end and its width. A subtraction is nearly all empty, so it has a window of its own."""
        subtracted = look.view == "subtraction"
        if subtracted not in self._windows:
            stride = max(len(integrals) // 256, 1)
            low, high = np.percentile(integrals[::stride, ::stride], [1, 99]).tolist()
            low = max(low, 0.0)
            self._windows[subtracted] = low, max(high - low, MIN_WINDOW)
        low, fitted = self._windows[subtracted]
        width = fitted * look.width
        return max(low + fitted * (0.5 + look.level) - width / 2, 0.0), width

    def show(self, integrals: Image, look: Look, number: int) -> NDArray[np.uint8]:
        """`number` names the frame: the same one has the same noise."""
        low, width = self._window(integrals, look)
        if self._photons:
            # A count's logarithm has a variance of 1 / count.
            grey = np.minimum(integrals, np.float32(np.log(max(self._photons, 1.0))))
            grey *= 0.5
            np.exp(grey, out=grey)
            grey *= self._noise(grey, number)
            grey *= self._photons**-0.5
            grey += integrals
        else:
            grey = integrals.copy()
        dark = look.polarity == "fluoro"
        grey -= low + width * dark
        grey *= (-1 if dark else 1) / width
        np.clip(grey, 0, 1, out=grey)
        if look.gamma != 1:
            np.power(grey, 1 / look.gamma, out=grey)
        if look.cinematic:
            grey = self._cinematic(grey, number)
        else:
            self._last = None
        grey *= 255
        grey += 0.5
        return grey.astype(np.uint8)

    def _cinematic(self, grey: Image, number: int) -> Image:
        grey = blurred(grey, BLUR_PX)
        grey += BLOOM_SHARE * (blurred(grey, BLOOM_PX) - grey)
        if self._last is not None:
            grey += PERSISTENCE * (self._last - grey)
        self._last = grey
        grey = (grey + GRAIN * self._noise(grey, number, 1)) * _vignette(len(grey))
        return np.clip(grey, 1e-6, 1) ** np.float32(CINEMA_GAMMA)
