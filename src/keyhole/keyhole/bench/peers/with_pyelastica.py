"""PyElastica's explicit Cosserat rod, clamped and loaded at its tip. It is spared the wall."""

import math
import time
from typing import Any

import elastica
import numpy as np

from keyhole.endovascular.rod import DENSITY_KG_PER_M3, TIME_STEP_S
from keyhole.spec.catheter import CatheterSpec

STEP_S = 4.4e-6  # it diverges at 4.7e-6
DAMPING_PER_S = 35.0  # as blood's drag on Keyhole's rod


class _Simulator(elastica.BaseSystemCollection, elastica.Constraints, elastica.Forcing, elastica.Damping):
    pass


def seconds_per_step(spec: CatheterSpec, length_m: float, segments: int, step_s: float = STEP_S) -> float:
    """To advance by Keyhole's time step."""
    second_moment = math.pi * spec.radius**4 / 4
    axes = np.zeros(3), np.array([0.0, 0.0, 1.0]), np.array([1.0, 0.0, 0.0])
    moduli: Any = {"youngs_modulus": spec.bending / second_moment, "shear_modulus": spec.torsion / (2 * second_moment)}
    rod = elastica.CosseratRod.straight_rod(segments, *axes, length_m, spec.radius, DENSITY_KG_PER_M3, **moduli)
    simulator, stepper, now_s = _Simulator(), elastica.PositionVerlet(), np.float64(0.0)
    simulator.append(rod)
    simulator.constrain(rod).using(elastica.OneEndFixedBC, constrained_position_idx=(0,), constrained_director_idx=(0,))
    simulator.add_forcing_to(rod).using(elastica.EndpointForces, np.zeros(3), np.array([1e-4, 0, 0]), 1e-3)
    simulator.dampen(rod).using(elastica.AnalyticalLinearDamper, damping_constant=DAMPING_PER_S, time_step=step_s)
    simulator.finalize()
    now_s, seconds = stepper.step(simulator, now_s, np.float64(step_s)), []
    for _ in range(3):
        began_s = time.perf_counter()
        for _ in range(round(TIME_STEP_S / step_s)):
            now_s = stepper.step(simulator, now_s, np.float64(step_s))
        seconds.append(time.perf_counter() - began_s)
    if not np.abs(rod.position_collection).max() < 2 * length_m:
        raise FloatingPointError("PyElastica diverged")
    return float(np.median(seconds))
