"""Move a network's action values along their errors, with one optimiser shared by all workers."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from rlcmp.methods.exploration import value_of
from rlcmp.models.variables import filled_in, trainable, trainable_gradient
from rlcmp.numerics.lanes import lanewise, stepwise

MAX_GRADIENT_NORM = 40.0


def optimizer(rate: Any) -> optax.GradientTransformation:
    """RMSProp as in Mnih et al. (2016): decay 0.99, and 0.1 added inside the root."""
    return optax.chain(
        optax.clip_by_global_norm(MAX_GRADIENT_NORM),
        optax.rmsprop(rate, decay=0.99, eps=0.1, eps_in_sqrt=True),
    )


@dataclass(frozen=True)
class NetworkUpdate:
    """Semi-gradient descent on half the mean squared error.

    The workers' gradients are averaged into one step or, `in_turn`, applied one after another.
    Either way they are taken at the weights that the workers acted with.
    """

    network: nn.Module
    rate: Any
    in_turn: bool

    def init(self, params: Any) -> Any:
        return optimizer(self.rate).init(trainable(params))

    def gradient(self, params: Any, observation: Array, action: Array) -> Any:
        """The gradient of one action value."""
        return trainable_gradient(self._value)(params, observation, action)

    def apply(
        self, params: Any, memory: Any, observations: Array, actions: Array, errors: Array
    ) -> tuple[Any, Any]:
        """The parameters and optimiser memory after learning from [..., steps, workers]."""

        def weighted_values(params: Any, observations: Array, actions: Array, errors: Array) -> Any:
            values = stepwise(lambda *sample: self._value(params, *sample))(observations, actions)
            return (errors * values).mean()

        ascent = trainable_gradient(weighted_values)
        if not self.in_turn:
            return self._step(params, memory, ascent(params, observations, actions, errors))

        def own_ascent(*own: Array) -> Any:
            return ascent(params, *(steps[..., None] for steps in own))

        return self._steps(params, memory, lanewise(own_ascent)(observations, actions, errors))

    def apply_traced(self, params: Any, memory: Any, credit: Any, steps: int) -> tuple[Any, Any]:
        """As `apply`, from the `traces.Credit` of a rollout of `steps` steps."""
        ascents = jax.tree.map(lambda total: total / steps, credit.errors)
        if self.in_turn:
            return self._steps(params, memory, ascents)
        return self._step(params, memory, jax.tree.map(lambda x: x.mean(-1), ascents))

    def _value(self, params: Any, observation: Array, action: Array) -> Array:
        return value_of(jnp.asarray(self.network.apply(params, observation)), action)

    def _step(self, params: Any, memory: Any, ascent: Any) -> tuple[Any, Any]:
        changes, memory = optimizer(self.rate).update(jax.tree.map(jnp.negative, ascent), memory)
        return filled_in(optax.apply_updates(trainable(params), changes), params), memory

    def _steps(self, params: Any, memory: Any, ascents: Any) -> tuple[Any, Any]:
        by_worker = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), ascents)
        return lax.scan(lambda now, x: (self._step(*now, x), None), (params, memory), by_worker)[0]
