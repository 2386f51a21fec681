"""Intervals and a paired test, all at 95%. SciPy has them too, and tests them here, but is slow to import."""

import math
from collections.abc import Sequence

import numpy as np

Z = 1.959963984540054
RESAMPLES, BLOCK = 2000, 50


def wilson(successes: int, episodes: int) -> tuple[float, float]:
    """The score interval of a rate. Unlike the normal one it holds at 0 and at 100%."""
    centre = (successes + Z**2 / 2) / (episodes + Z**2)
    half = Z * math.sqrt(successes * (episodes - successes) / episodes + Z**2 / 4) / (episodes + Z**2)
    return 0.0 if successes == 0 else centre - half, 1.0 if successes == episodes else centre + half


def mean_interval(values: Sequence[float]) -> tuple[float, float]:
    """By a seeded percentile bootstrap."""
    random, sample = np.random.default_rng(0), np.asarray(values, float)
    shape = (BLOCK, len(sample))
    means = [sample[random.integers(len(sample), size=shape)].mean(axis=1) for _ in range(RESAMPLES // BLOCK)]
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided p-value that two policies do equally well, from the episodes that just one of them won."""
    count, term, tail = only_first + only_second, 1, 0
    for k in range(min(only_first, only_second) + 1):
        tail, term = tail + term, term * (count - k) // (k + 1)
    return min(1.0, 2 * tail / 2**count)
