"""95% intervals over seeds, which are the first axis. One seed gives none."""

from typing import NamedTuple

import numpy as np
from scipy import stats


class Estimate(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def mean(samples: np.ndarray) -> Estimate:
    """With Student's t interval."""
    value, count = samples.mean(0), len(samples)
    if count < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    margin = stats.t.ppf(0.975, count - 1) * samples.std(0, ddof=1) / count**0.5
    return Estimate(value, value - margin, value + margin)


def difference(a: np.ndarray, b: np.ndarray) -> Estimate:
    """With Welch's t interval."""
    value, counts = a.mean() - b.mean(), np.array([len(a), len(b)])
    if counts.min() < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    # scipy's own test warns, and gives NaN, where every seed has the same score.
    variances = np.array([a.var(ddof=1), b.var(ddof=1)]) / counts
    total = variances.sum()
    freedom = total**2 / (variances**2 / (counts - 1)).sum() if total else 1
    margin = stats.t.ppf(0.975, freedom) * total**0.5
    return Estimate(value, value - margin, value + margin)
