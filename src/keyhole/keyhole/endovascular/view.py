"""Where the C-arm's source and detector are, in the patient's frame."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from keyhole.geometry.poses import Floats
from keyhole.spec.catheter import CarmSpec

PRESETS_RAD = {"AP": 0.0, "LAO 45": math.pi / 4, "Lateral": math.pi / 2, "RAO 30": -math.pi / 6}


@dataclass(frozen=True)
class View:
    """DICOM's angles: a positive orbit takes the detector to the patient's left, and a positive tilt to the head.

    The image is as a cath lab shows it: from the front, the head is up and the patient's left is on the right.
    """

    orbit_rad: float
    tilt_rad: float
    isocentre: tuple[float, float, float]
    size: int
    detector_m: float
    source_to_detector_m: float
    source_to_isocentre_m: float

    @classmethod
    def of(cls, spec: CarmSpec, isocentre: ArrayLike, orbit_rad: float, tilt_rad: float = 0.0) -> Self:
        x, y, z = np.asarray(isocentre, dtype=float).tolist()
        lengths = (spec.detector, spec.source_to_detector, spec.source_to_isocentre)
        return cls(orbit_rad, tilt_rad, (x, y, z), spec.size, *lengths)

    @cached_property
    def axes(self) -> Floats:
        """Rows: the image's right, its down, and the beam. They are left-handed: it is seen from the detector."""
        ca, sa = math.cos(self.orbit_rad), math.sin(self.orbit_rad)
        cb, sb = math.cos(self.tilt_rad), math.sin(self.tilt_rad)
        return np.array([[ca, sa, 0.0], [sa * sb, -ca * sb, -cb], [sa * cb, -ca * cb, sb]])

    @cached_property
    def source(self) -> Floats:
        return self.isocentre - self.source_to_isocentre_m * self.axes[2]

    @property
    def focal_px(self) -> float:
        return self.source_to_detector_m * self.size / self.detector_m

    @property
    def field_m(self) -> float:
        """The image's side at the isocentre."""
        return self.detector_m * self.source_to_isocentre_m / self.source_to_detector_m

    @cached_property
    def rays(self) -> Floats:
        """Rows a, b, c: the ray of a pixel runs along `a + column b + row c`."""
        steps = self.axes[:2] / self.focal_px
        return np.vstack([self.axes[2] - (self.size - 1) / 2 * (steps[0] + steps[1]), steps])

    def pixels(self, points_in_patient: Floats) -> Floats:
        """The column and row of each point's shadow, shape (..., 2)."""
        local = (points_in_patient - self.source) @ self.axes.T
        return local[..., :2] / np.maximum(local[..., 2:], 1e-6) * self.focal_px + (self.size - 1) / 2
