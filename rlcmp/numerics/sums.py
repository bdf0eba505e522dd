"""Sums of float32 numbers that stay within a relative error of 1e-6, however many there are."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class RunningSum(NamedTuple):
    """Kahan's compensated sum, elementwise. Past ten million terms, add up sums of blocks."""

    total: Array
    excess: Array
    """What rounding has added to `total`."""

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...]) -> "RunningSum":
        return cls(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))

    def plus(self, terms: Array) -> "RunningSum":
        corrected = terms - self.excess
        total = self.total + corrected
        return RunningSum(total, (total - self.total) - corrected)


def pairwise_sum(terms: Array) -> Array:
    """The sum of a vector, whose error grows only with the logarithm of its length."""
    while len(terms) > 8:
        terms = jnp.pad(terms, (0, len(terms) % 2)).reshape(2, -1).sum(0)
    return terms.sum()
