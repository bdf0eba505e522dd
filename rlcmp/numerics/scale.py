"""The typical size of a stream of numbers, to divide them by."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class RunningScale(NamedTuple):
    """The mean of x² over the mean of |x|, elementwise. All batches so far count alike.

    For a normal variable that is 1.25 deviations. For one that is mostly 0 it is the size of the
    rest, however rare they are. Dividing by a deviation would blow those up, until they had to be
    clipped.

    >>> float(RunningScale.zeros().plus(jnp.array([0.0, 0.0, 0.0, -8.0])).value)
    8.0
    """

    absolute: Array
    squared: Array
    batches: Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...] = ()) -> "RunningScale":
        return cls(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32), jnp.float32(0))

    @property
    def is_known(self) -> Array:
        return self.squared > 0

    @property
    def value(self) -> Array:
        """1 while all numbers have been 0."""
        return jnp.where(self.is_known, self.squared / self.absolute, 1)

    @property
    def next_weight(self) -> Array:
        return 1 / (self.batches + 1)

    def plus(self, batch: Array) -> "RunningScale":
        """`batch` has any leading axes, and then the shape of the scale."""
        batch, shape, weight = batch.astype(jnp.float32), self.absolute.shape, self.next_weight
        return RunningScale(
            self.absolute + weight * (mean_to(shape, abs(batch)) - self.absolute),
            self.squared + weight * (mean_to(shape, batch**2) - self.squared),
            self.batches + 1,
        )


def mean_to(shape: tuple[int, ...], batch: Array) -> Array:
    """The mean over leading axes, one at a time, so that each sum is short enough to vectorise."""
    total = batch
    while total.ndim > len(shape):
        total = total.sum(0)
    return total / (batch.size // total.size)
