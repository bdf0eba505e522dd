"""Standardise observations by running statistics, so that their units and origin do not matter."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlcmp.numerics.scale import RunningScale, mean_to

_LIMIT, _HUGE = 10.0, 1e30


class Normaliser(NamedTuple):
    """The statistics of one array of the observation.

    >>> seen = Normaliser.blank((2,)).plus(jnp.array([[1000.0, 7.0], [1004.0, 7.0]]))
    >>> seen(jnp.array([1003.0, 7.0])).tolist()
    [0.5, 0.0]
    """

    mean: Array
    deviation: RunningScale
    factor: Array
    limit: Array
    """These two follow from `deviation`, and are stored to spare each step the work."""

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> "Normaliser":
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(zeros, RunningScale.zeros(shape), zeros, zeros)

    def plus(self, batch: Array) -> "Normaliser":
        """`batch` has any leading axes, and then the shape of the statistics."""
        batch, shape = batch.astype(jnp.float32), self.mean.shape
        # Measured from a real value, a constant has a deviation of exactly 0, and not of rounding.
        first = batch[(0,) * (batch.ndim - len(shape))]
        origin = jnp.where(self.deviation.batches > 0, self.mean, first)
        mean = origin + self.deviation.next_weight * mean_to(shape, batch - origin)
        deviation = self.deviation.plus(batch - mean)
        # An element that has never varied gives only the sign of its change.
        factor = jnp.where(deviation.is_known, 1 / deviation.value, _HUGE)
        return Normaliser(
            mean, deviation, factor, jnp.where(deviation.is_known, _LIMIT, jnp.float32(1))
        )

    def __call__(self, value: Array) -> Array:
        standard = (value.astype(jnp.float32) - self.mean) * self.factor
        # Faster than `jnp.clip`, whose care for NaNs costs several instructions.
        standard = jnp.where(standard < -self.limit, -self.limit, standard)
        return jnp.where(standard > self.limit, self.limit, standard)


def unclipped(params: Any) -> Any:
    """`params`, whose normalisers pass on values of any size, for the elements that have varied."""

    def lifted(node: Any) -> Any:
        if not isinstance(node, Normaliser):
            return node
        return node._replace(limit=jnp.where(node.deviation.is_known, _HUGE, node.limit))

    return jax.tree.map(lifted, params, is_leaf=lambda node: isinstance(node, Normaliser))
