"""Average a method's metrics over stretches of a run, on the device, with no call to the host."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from rlcmp.numerics.scale import mean_to
from rlcmp.numerics.sums import RunningSum

STRETCHES = 20
"""A run's budget is cut into this many, and each gives one point of each metric."""


class Stretch(NamedTuple):
    """The sums over one stretch or, with a first axis, over each."""

    sums: RunningSum
    """[metrics]"""
    iterations: Array
    last_tick: Array
    """Of the budget, when the latest of those iterations ended."""

    @classmethod
    def blank_log(cls, metrics: int) -> "Stretch":
        counters = jnp.zeros(STRETCHES, jnp.uint32)
        return cls(RunningSum.zeros((STRETCHES, metrics)), counters, counters)


def mean_of(metric: Any) -> Array:
    return mean_to((), jnp.asarray(metric, jnp.float32))
