"""Least squares that refuses an answer which the samples do not determine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from scipy.optimize import approx_fprime, least_squares

from keyhole.errors import InputError
from keyhole.geometry.poses import Floats, pose, turned
from keyhole.robots.arm import Arm
from keyhole.spec.script import read_point
from keyhole.spec.table import read_rows

MAX_SAMPLES = 100_000
LEAST_NOISE_M = 0.0001  # is assumed even where the samples fit better, as a few always do
MAX_UNCERTAINTY_M, MAX_RESIDUAL_M, MAX_OUTLIER_M = 0.0003, 0.001, 0.003


@dataclass(frozen=True)
class Samples:
    path: Path
    lines: list[int]
    q: Floats
    points: Floats | None  # the x, y, z columns

    @classmethod
    def load(cls, path: Path, arm: Arm) -> "Samples":
        columns, chain = [f"q{j + 1}" for j in range(len(arm.robot.joint_names))], arm.robot.chain
        rows = list(islice(read_rows(path, columns, "xyz"), MAX_SAMPLES + 1))
        if not 3 <= len(rows) <= MAX_SAMPLES:
            raise InputError(f"{path}: needs from 3 to {MAX_SAMPLES:,} samples")
        q = chain.variables([[row.number(column) for column in columns] for row in rows])
        for row, outside in zip(rows, (q < chain.lower - 0.1) | (q > chain.upper + 0.1), strict=True):
            if outside.any():
                raise row.error(f"q{outside.argmax() + 1} is outside the joint's range; units are radians and metres")
        with_points = any(row.cells.get("x") for row in rows)
        return cls(
            path, [row.line for row in rows], q, np.array([read_point(row) for row in rows]) if with_points else None
        )

    def require_points(self, meaning: str) -> Floats:
        if self.points is None:
            raise InputError(f"{self.path}: needs the columns x, y, z: {meaning}")
        return self.points


@dataclass(frozen=True)
class Fit:
    x: Floats
    residual_m: float  # RMS over the samples
    uncertainty_m: float  # one standard deviation, where it is worst


def fit(
    samples: Samples,
    errors: Callable[[Floats], Floats],
    guesses: Sequence[Floats],
    places: Callable[[Floats], Floats],
    advice: str,
) -> Fit:
    """`errors` gives a row [m] for each sample, and `places` the points, shape (n, 3), that must come out right."""
    best = min(
        (least_squares(lambda x: 1e3 * errors(x).ravel(), guess, x_scale=1e-3) for guess in guesses),
        key=lambda r: r.cost,
    )
    distances_m = np.linalg.norm(errors(best.x).reshape(len(samples.q), -1), axis=1)
    residual_m, spare = float(np.sqrt(np.mean(distances_m**2))), len(best.fun) - len(best.x)
    noise_m = max(LEAST_NOISE_M, float(np.sqrt(np.sum(distances_m**2) / max(spare, 1))))
    _, singular, directions = np.linalg.svd(best.jac / 1e3, full_matrices=False)
    spread = approx_fprime(best.x, lambda x: places(x).ravel(), 1e-7) @ directions.T / np.maximum(singular, 1e-12)
    uncertainty_m = noise_m * float(np.sqrt((spread**2).reshape(-1, 3 * len(singular)).sum(axis=1).max()))
    if residual_m > MAX_RESIDUAL_M or distances_m.max() > MAX_OUTLIER_M:
        raise InputError(
            f"{samples.path}: the samples disagree by {residual_m * 1e3:.2f} mm RMS; the worst is "
            f"line {samples.lines[distances_m.argmax()]}, by {distances_m.max() * 1e3:.2f} mm"
        )
    if spare < 3 or not uncertainty_m <= MAX_UNCERTAINTY_M:
        how = f"only to ±{uncertainty_m * 1e3:.2f} mm" if spare >= 3 and uncertainty_m < 0.1 else "not at all"
        raise InputError(
            f"{samples.path}: these samples determine it {how}, and ±{MAX_UNCERTAINTY_M * 1e3:g} mm is needed; {advice}"
        )
    return Fit(best.x, residual_m, uncertainty_m)


def nudged(placed: Floats, x: Floats, about: Floats) -> Floats:
    """A pose, shifted by `x[:3]` and turned by `x[3:6]` about a point."""
    return pose(about + x[:3]) @ turned(x[3:6]) @ pose(-about) @ placed


def aligning(source: Floats, target: Floats) -> Floats:
    """The pose that takes some points nearest to others."""
    u, _, vt = np.linalg.svd((target - target.mean(axis=0)).T @ (source - source.mean(axis=0)))
    placed = np.eye(4)
    placed[:3, :3] = u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt
    placed[:3, 3] = target.mean(axis=0) - placed[:3, :3] @ source.mean(axis=0)
    return placed
