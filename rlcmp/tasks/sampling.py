"""Draw from common distributions with a fixed amount of work, and no rejection loop."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rlcmp.numerics import noise
from rlcmp.numerics.chains import Sparse

_THIRD = 21


def uniforms(key: Array, counter: ArrayLike, count: int) -> list[Array]:
    """`count` uniform draws in (0, 1), cut three at a time from 64 random bits."""
    draws = []
    for block in range(math.ceil(count / 3)):
        first, second = noise.words(key, counter, block)
        rest = (first << _THIRD) | (second << _THIRD >> 11)
        draws += [word >> (32 - _THIRD) for word in (first, second, rest)]
    return [(x.astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-_THIRD for x in draws[:count]]


def erlang(draws: list[Array]) -> Array:
    """A gamma variate of scale 1, whose shape is the number of uniform `draws`."""
    # The floor keeps the product inside float32, and cuts off less than 1e-26 at shape 8.
    return -jnp.log(jnp.maximum(math.prod(draws), 1e-37))


class AliasTable:
    """Walker's alias method, for several distributions over the integers below `outcomes`."""

    def __init__(self, probabilities: np.ndarray) -> None:
        """`probabilities` is [distributions, outcomes], with a power of two of outcomes."""
        self._outcomes = probabilities.shape[1]
        self._bits = self._outcomes.bit_length() - 1
        self._slots = np.concatenate([self._pack(row) for row in probabilities])

    def draw(self, distribution: Array, word: Array) -> Array:
        """The word's low bits pick a slot, and the others choose between it and its alias."""
        own = (word & (self._outcomes - 1)).astype(jnp.int32)
        place = distribution * self._outcomes + own
        slot = jnp.asarray(self._slots).at[place].get(mode="promise_in_bounds")
        alias = (slot & (self._outcomes - 1)).astype(jnp.int32)
        return jnp.where(word >> self._bits < slot >> self._bits, own, alias)

    def _pack(self, probabilities: np.ndarray) -> np.ndarray:
        """For each slot, the chance to keep it in the high bits and its alias in the low."""
        shares, aliases = probabilities / probabilities.mean(), np.arange(self._outcomes)
        open_slots = set(range(self._outcomes))
        while len(open_slots) > 1:
            poorest, richest = (pick(open_slots, key=shares.__getitem__) for pick in (min, max))
            open_slots.remove(poorest)
            if poorest != richest:
                aliases[poorest] = richest
                shares[richest] -= 1 - shares[poorest]
        levels = 2 ** (32 - self._bits)
        kept = np.clip(np.round(shares * levels), 0, levels - 1).astype(np.uint32)
        return kept << np.uint32(self._bits) | aliases.astype(np.uint32)


class Categorical:
    """Distributions over any number of outcomes, at a cost for those that can happen."""

    def __init__(self, probabilities: Sparse) -> None:
        """`probabilities` is a CSR array [distributions, outcomes], sorted and with no zeros."""
        bounds, widths = probabilities.indptr, np.diff(probabilities.indptr)
        self._bounds, self._depth = bounds.astype(np.int32), int(widths.max() - 1).bit_length()
        self._outcomes = probabilities.indices.astype(np.int32)
        self._limits = np.empty(probabilities.nnz, np.uint32)
        # One running sum over all rows would lose the low bits of the later ones.
        for width in np.unique(widths):
            entries = bounds[:-1][widths == width, None] + np.arange(width)
            self._limits[entries] = np.round(probabilities.data[entries].cumsum(1) * 2**31)

    def draw(self, row: Array, word: Array) -> Array:
        return self.outcome(self.entry(row, word))

    def entry(self, row: Array, word: Array) -> Array:
        """Where among the array's stored entries the draw falls, by binary search."""
        if not self._depth:
            return row
        entry, last = _take(self._bounds, row), _take(self._bounds[1:] - 1, row)
        for level in reversed(range(self._depth)):
            probe = jnp.minimum(entry + (2**level - 1), last)
            entry = jnp.where(word >> 1 >= _take(self._limits, probe), probe + 1, entry)
        return entry

    def outcome(self, entry: Array) -> Array:
        return _take(self._outcomes, entry)


def _take(table: np.ndarray, index: Array) -> Array:
    return jnp.asarray(table).at[index].get(mode="clip", wrap_negative_indices=False)
