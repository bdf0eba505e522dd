"""The permutation test of two means, for many pairs at once: samples are [pairs, seeds]."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

_RESAMPLES = 9_999
_RESAMPLED_CELLS = 5 * 10**7


def permutation_p(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The two-sided p-value of the difference in means, exact if there are few enough splits.

    All pairs share their random splits, which makes this one matrix product. A call of scipy's
    test for each pair takes a minute on a large experiment.
    """
    if not len(a):
        return np.empty(0)
    pooled = np.concatenate([a, b], axis=-1)
    pooled = pooled - pooled.mean(-1, keepdims=True)
    rounding = 1e-10 * np.abs(pooled).sum(-1)
    observed = np.abs(pooled[:, : a.shape[-1]].sum(-1)) - rounding
    hits, splits = np.zeros(len(pooled)), 0
    for members in _splits(a.shape[-1], pooled.shape[-1], len(pooled)):
        hits += (np.abs(members @ pooled.T) >= observed).sum(0)
        splits += len(members)
    return hits / splits


def smallest_p(first: int, second: int, *, sampled: bool = False) -> float:
    """The least p-value of samples of these sizes: in the exact test, or from `sampled` splits.

    >>> smallest_p(3, 3)
    0.1
    """
    if sampled and (count := _resamples(first, first + second)):
        return 1 / (count + 1)
    # With that many seeds on the smaller side, it is 0 anyway.
    return (1 + (first == second)) / math.comb(first + second, min(first, second, 1000))


def _resamples(size: int, total: int) -> int | None:
    """How many random splits to draw; None if there are no more than that in all."""
    count = int(np.clip(_RESAMPLED_CELLS // total, 999, _RESAMPLES))
    return None if total <= count and math.comb(total, size) <= count + 1 else count


def _splits(size: int, total: int, pairs: int) -> Iterator[np.ndarray]:
    """Blocks [splits, total] that mark `size` members in each row, the real ones first."""
    count, block = _resamples(size, total), max(10**7 // max(total, pairs), 1)
    if count is None:
        chosen = np.array(list(itertools.combinations(range(total), size)))
        members = np.zeros((len(chosen), total))
        np.put_along_axis(members, chosen, 1, axis=1)
        yield from np.split(members, range(block, len(members), block))
        return
    real, random = (np.arange(total) < size).astype(float), np.random.default_rng(0)
    yield real[None]
    for first in range(0, count, block):
        yield random.permuted(np.tile(real, (min(block, count - first), 1)), axis=1)
