"""Go through a rollout several times, in shuffled minibatches."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlcmp.engine.method import Metrics
from rlcmp.errors import InputError
from rlcmp.numerics import noise
from rlcmp.options.declaration import option


@dataclass(frozen=True, kw_only=True)
class Minibatches:
    """A part that cuts a rollout up. A recurrent network gets each worker's steps whole."""

    epochs: int = option(2, "Passes over each batch.", at_least=1, at_most=1000)
    minibatches: int = option(4, "Updates in each pass.", at_least=1)

    def check(self, workers: int, rollout: int, *, whole_workers: bool) -> None:
        what, count = (
            ("workers", workers) if whole_workers else ("workers x rollout", workers * rollout)
        )
        if count % self.minibatches:
            raise InputError(
                f"minibatches is {self.minibatches}, and must divide {what}, which is {count}."
            )

    def fit(
        self,
        update: Callable[[Any, Any], tuple[Any, Metrics]],
        state: Any,
        samples: Any,
        key: Array,
        *,
        whole_workers: bool,
    ) -> tuple[Any, Metrics]:
        """Call `state, metrics = update(state, minibatch)` for each minibatch of each epoch.

        Args:
            samples: arrays [steps, workers, ...].
            whole_workers: if so, a minibatch is [steps, some workers, ...]; else [1, some, ...].
        """
        if not whole_workers:
            samples = jax.tree.map(lambda x: x.reshape(1, -1, *x.shape[2:]), samples)
        rows = jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), samples)
        orders = permutations(key, self.epochs, len(jax.tree.leaves(rows)[0]))

        def update_on(state: Any, chosen: Array) -> tuple[Any, Metrics]:
            return update(state, jax.tree.map(lambda x: jnp.swapaxes(x[chosen], 0, 1), rows))

        return lax.scan(update_on, state, orders.reshape(self.epochs * self.minibatches, -1))


def permutations(key: Array, count: int, size: int) -> Array:
    """`count` random orders [count, size]."""
    draws = noise.words(key, jnp.arange(count)[:, None], jnp.arange(size))[0]
    return jnp.argsort(draws, stable=False)
