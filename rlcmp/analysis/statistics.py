"""Statistics that describe, and decide nothing: each sample is an array [pairs, seeds]."""

import itertools

import numpy as np
from scipy import stats

from rlcmp.analysis.ledger import ALPHA
from rlcmp.analysis.permutation import smallest_p

POWER = 0.8


def probability_of_improvement(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The chance that a run of `a` beats a run of `b`, a tie counting half."""
    wins = stats.mannwhitneyu(a, b, axis=-1, method="asymptotic").statistic
    return wins / (a.shape[-1] * b.shape[-1])


def seeds_needed(a: np.ndarray, b: np.ndarray, margin: np.ndarray, level: float) -> np.ndarray:
    """Seeds for each method that would decide at `level` 4 times in 5, if the truth is as observed.

    This is the normal approximation, with a correction for the score test. It is infinite where the
    spread is unknown, or the means are equal and there is no margin.
    """
    if min(a.shape[-1], b.shape[-1]) < 2:
        return np.full(len(a), np.inf)
    critical = stats.norm.isf(level / 2)
    variance, gap = a.var(-1, ddof=1) + b.var(-1, ddof=1), np.abs(a.mean(-1) - b.mean(-1))
    room = np.fmax(gap, margin - gap)
    with np.errstate(all="ignore"):
        seeds = (critical + stats.norm.ppf(POWER)) ** 2 * variance / room**2 + critical**2 / 2
    fewest = next(n for n in itertools.count(2) if smallest_p(n, n) <= level)
    return np.where(room == 0, np.inf, np.maximum(np.ceil(seeds), fewest))


def mean_interval(mean: np.ndarray, deviation: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The ends [2, ...] of Student's 95% interval for a mean; unbounded for a single value."""
    half = stats.t.isf(ALPHA / 2, np.maximum(count - 1, 1)) * deviation / np.sqrt(count)
    half = np.where(count > 1, half, np.inf)
    return np.stack([mean - half, mean + half])
