"""The difference between two mean scores, for many pairs at once: samples are [pairs, seeds].

Scores in RL are few, skewed and often two-valued, and Welch's test alone is then far too bold. So a
difference is ruled out only if each of three tests rules it out:

- Welch's, with its interval lengthened on the side of the skew (Johnson 1978);
- the score test, which takes the spread as it would be if that difference were the true one;
- for a difference of 0, the permutation test, which is exact if the methods are the same.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from rlcmp.analysis.permutation import permutation_p, smallest_p

ROUNDING = 1e-6
"""Scores are sums in float32, and a smaller relative difference between them means nothing."""


class Difference(NamedTuple):
    """The first mean less the second. Its interval leaves out 0 just where `p_value` <= level."""

    difference: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray


class Spread(NamedTuple):
    """How the difference of two sample means varies."""

    error: np.ndarray
    freedom: np.ndarray
    """Welch's degrees of freedom."""
    skew: np.ndarray
    seeds: int
    """Of both samples."""

    @classmethod
    def of(cls, a: np.ndarray, b: np.ndarray) -> "Spread":
        m, n = a.shape[-1], b.shape[-1]
        a, b = a - a.mean(-1, keepdims=True), b - b.mean(-1, keepdims=True)
        size = np.maximum(np.abs(a).max(-1), np.abs(b).max(-1))
        a, b = a / size[:, None], b / size[:, None]  # Or their powers could overflow.
        first, second = a.var(-1, ddof=1) / m, b.var(-1, ddof=1) / n
        variance = first + second
        freedom = variance**2 / (first**2 / (m - 1) + second**2 / (n - 1))
        third_moment = (a * a * a).mean(-1) / m**2 - (b * b * b).mean(-1) / n**2
        return cls(size * np.sqrt(variance), freedom, third_moment / variance**1.5, m + n)

    def reach(self, level: np.ndarray, side: int) -> np.ndarray:
        """How far the interval reaches above (`side` 1) or below (-1) the observed difference."""
        t, z = stats.t.isf(level / 2, self.freedom), stats.norm.isf(level / 2)
        welch = t + np.maximum(side * self.skew, 0) * (2 * t**2 + 1) / 6
        score = z * np.sqrt((self.seeds - 2) / np.maximum(self.seeds - 1 - z**2, 0))
        return self.error * np.maximum(welch, score)

    def p_value(self, difference: np.ndarray) -> np.ndarray:
        """The level at which `reach` just gets from `difference` to 0."""
        observed = np.abs(difference) / self.error
        skew = np.maximum(-np.sign(difference) * self.skew, 0)
        rest = np.maximum(observed - skew / 6, 0)
        t = 2 * rest / (1 + np.sqrt(1 + 4 * skew * rest / 3))
        z = np.sqrt((self.seeds - 1) / (1 + (self.seeds - 2) / observed**2))
        return 2 * np.maximum(stats.t.sf(t, self.freedom), stats.norm.sf(z))


def compare_means(
    a: np.ndarray,
    b: np.ndarray,
    level: np.ndarray | float,
    random_play: np.ndarray | float = math.nan,
    p_permutation: np.ndarray | None = None,
) -> Difference:
    """The difference, with an interval that should miss the truth with a chance of `level` at most.

    Args:
        random_play: what a run that fails is taken to score, where no run has varied at all.
        p_permutation: if left out, it is worked out only where it could change a decision.
    """
    sizes, level = (a.shape[-1], b.shape[-1]), np.broadcast_to(level, len(a))
    pooled = np.concatenate([a, b], axis=-1)
    rounding = ROUNDING * np.abs(pooled).max(-1)
    difference = np.where(np.ptp(pooled, axis=-1) <= rounding, 0, a.mean(-1) - b.mean(-1))
    if min(sizes) < 2:
        unbounded = np.full(len(a), np.inf)
        return Difference(difference, -unbounded, unbounded, np.ones(len(a)))

    with np.errstate(all="ignore"):
        spread = Spread.of(a, b)
        varies = np.maximum(np.ptp(a, axis=-1), np.ptp(b, axis=-1)) > rounding
        fall = np.maximum(*(np.abs(x.mean(-1) - random_play) for x in (a, b)))
        below, above = _unseen_reach(difference, fall, unseen_share(min(sizes), level / 2))
        low = difference - np.where(varies, spread.reach(level, -1), below)
        high = difference + np.where(varies, spread.reach(level, 1), above)
        p_value = np.where(varies, spread.p_value(difference), difference == 0)

    if p_permutation is None:
        p_permutation, at_stake = np.zeros(len(a)), p_value <= level
        p_permutation[at_stake] = permutation_p(a[at_stake], b[at_stake])
    # Random splits cannot show a p-value below one in their number.
    is_resolved = p_permutation > smallest_p(*sizes, sampled=True)
    p_value = np.maximum(p_value, np.where(is_resolved, p_permutation, smallest_p(*sizes)))
    too_few, holds_zero = smallest_p(*sizes) > level, p_value > level
    low = np.where(too_few, -np.inf, np.where(holds_zero, np.minimum(low, 0), low))
    high = np.where(too_few, np.inf, np.where(holds_zero, np.maximum(high, 0), high))
    return Difference(difference, low, high, p_value)


def unseen_share(seeds: int, chance: np.ndarray | float) -> np.ndarray | float:
    """The share of runs with some outcome, at which all `seeds` miss it with that `chance`.

    >>> round(unseen_share(59, 0.05), 3)
    0.05
    """
    return 1 - chance ** (1 / seeds)


def _unseen_reach(
    difference: np.ndarray, fall: np.ndarray, share: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """The reach below and above, where all runs of each method scored alike.

    That is how success-or-failure scores look until the first failure, so a `share` of the runs may
    yet `fall` to random play. Towards 0, they are taken to fall to the rival's score.
    """
    gap = np.abs(difference)
    far = share * np.maximum(np.where(np.isnan(fall), np.inf, fall), gap)
    return np.where(difference > 0, share * gap, far), np.where(difference < 0, share * gap, far)
