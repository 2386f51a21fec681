"""Estimates of the patient's dose, from an assumed exposure rate. They are not measurements, nor skin dose."""

import math
from dataclasses import dataclass

from keyhole.spec.catheter import CarmSpec

REFERENCE_THICKNESS_M = 0.2
DOUBLING_M = 0.035  # exposure control doubles the output for each such layer of tissue
MAX_RATE_GY_PER_S = 0.088 / 60
REFERENCE_POINT_M = 0.15  # from the isocentre towards the source
SUBTRACTION_COST = 100 * 3 / 15  # three frames a second, each of 100 fluoroscopy frames


def kerma_rate(spec: CarmSpec, body_m: tuple[float, float], orbit_rad: float, tilt_rad: float) -> float:
    """Air kerma [Gy/s] at the reference point, for a trunk that is an elliptical cylinder of water."""
    width_m, depth_m = body_m
    thickness_m = 1 / math.hypot(math.sin(orbit_rad) / width_m, math.cos(orbit_rad) / depth_m) / math.cos(tilt_rad)
    return min(spec.kerma_rate * 2 ** ((thickness_m - REFERENCE_THICKNESS_M) / DOUBLING_M), MAX_RATE_GY_PER_S)


@dataclass
class Dose:
    """The three totals of a dose report, summed over the planes."""

    kerma_gy: float = 0.0
    area_product_gy_m2: float = 0.0
    time_s: float = 0.0

    def add(self, spec: CarmSpec, rate_gy_per_s: float, duration_s: float) -> None:
        side_m = spec.detector * (spec.source_to_isocentre - REFERENCE_POINT_M) / spec.source_to_detector
        self.kerma_gy += rate_gy_per_s * duration_s
        self.area_product_gy_m2 += rate_gy_per_s * duration_s * side_m**2
        self.time_s += duration_s
