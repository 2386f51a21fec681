"""Volumes on the patient's axes, and the curves from Hounsfield units to attenuation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyhole.geometry.poses import Floats

TISSUE_HU = -290  # and above

# Knots of (HU, attenuation [1/mm]). The first suppresses soft tissue, as a fluoroscope's processing does.
PRESETS = {
    "interventional": (
        (-1000, 0.0),
        (-300, 0.0),
        (100, 0.0008),
        (300, 0.0028),
        (500, 0.006),
        (900, 0.009),
        (1500, 0.012),
        (3000, 0.02),
        (8000, 0.044),
    ),
    "linear": ((-1000, 0.0), (3000, 0.02)),
}


@dataclass(frozen=True, eq=False)
class Volume:
    """`values[z, y, x]`, with x to the patient's left, y to the back and z to the head."""

    values: NDArray[Any]
    origin: Floats  # the first voxel's centre, (x, y, z) [m]
    spacing: Floats  # (x, y, z) [m]

    @property
    def counts(self) -> NDArray[np.int64]:
        """Along x, y and z."""
        return np.array(self.values.shape[::-1])

    @property
    def centre(self) -> Floats:
        return self.origin + self.spacing * (self.counts - 1) / 2

    def with_values(self, values: NDArray[Any]) -> "Volume":
        return Volume(values, self.origin, self.spacing)


def attenuation_per_mm(hounsfield: NDArray[Any], preset: str) -> NDArray[np.float32]:
    knots, mu = np.array(PRESETS[preset]).T, np.empty(hounsfield.shape, np.float32)
    for k, plane in enumerate(hounsfield):  # `interp` works in doubles
        mu[k] = np.interp(plane, *knots)
    return mu


def occupied_box(mask: NDArray[Any]) -> tuple[slice, ...]:
    """The smallest box that holds all that is not zero. It is empty if nothing is."""
    flat = np.asarray(mask.any(axis=0))
    spans = [np.flatnonzero(line) for line in (mask.any(axis=(1, 2)), flat.any(axis=1), flat.any(axis=0))]
    return tuple(slice(span[0], span[-1] + 1) if len(span) else slice(0, 0) for span in spans)


def trunk_m(volume: Volume, air: float) -> tuple[float, float]:
    """The most tissue, whose values are above `air`, that lies across and through a typical slice."""
    stride = np.maximum(np.round(0.006 / volume.spacing), 1).astype(int)
    body = volume.values[:: stride[2], :: stride[1], :: stride[0]] > air
    width, depth = (np.median(body.sum(axis=2 - k).max(axis=1)) * stride[k] * volume.spacing[k] for k in (0, 1))
    return max(float(width), 0.01), max(float(depth), 0.01)
