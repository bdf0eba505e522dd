"""Step sizes, and optax's optimisers for a network's parameters."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from rlcmp.engine.method import Clock
from rlcmp.models.network import Pair
from rlcmp.models.variables import filled_in, trainable
from rlcmp.options.declaration import Depends, option
from rlcmp.options.search import log_uniform


@dataclass(frozen=True, kw_only=True)
class LearningRate:
    """A part that gives the step size. Its default range suits Adam."""

    learning_rate: float = option(
        Depends(
            "model",
            {"table": log_uniform(3e-3, 0.3), "linear": log_uniform(1e-3, 0.1)},
            log_uniform(5e-4, 1e-2),
        ),
        "Step size.",
        at_least=0,
    )
    anneal: bool = option(True, "Lower the learning rate linearly to 0 over the budget.")

    def now(self, clock: Clock) -> Any:
        return self.learning_rate * (1 - clock.progress) if self.anneal else self.learning_rate


class Optimizer(NamedTuple):
    """Any optax transformation, applied to all of a model but its constants.

    >>> sgd = Optimizer(optax.sgd(0.5))
    >>> float(sgd.step(jnp.float32(3), sgd.init(jnp.float32(3)), jnp.float32(2))[0])
    2.0
    """

    transformation: optax.GradientTransformation

    def init(self, params: Any) -> Any:
        return self.transformation.init(trainable(params))

    def step(self, params: Any, opt_state: Any, gradient: Any) -> tuple[Any, Any]:
        """The parameters and `opt_state` after one step down `gradient`."""
        trained = trainable(params)
        updates, opt_state = self.transformation.update(trainable(gradient), opt_state, trained)
        return filled_in(optax.apply_updates(trained, updates), params), opt_state

    def steps(self, params: Any, opt_state: Any, gradients: Any) -> tuple[Any, Any]:
        """A `step` for each of `gradients` [count, ...], in turn."""
        start, gradients = (params, opt_state), trainable(gradients)
        return lax.scan(lambda now, one: (self.step(*now, one), None), start, gradients)[0]

    def separately_for_actor_and_critic(self) -> "Optimizer":
        """For an `ActorCritic`: each network gets its own copy, and so is clipped alone."""
        each = dict.fromkeys(Pair._fields, self.transformation)
        return Optimizer(optax.partition(each, Pair(*Pair._fields)))


def adam(learning_rate: Any, max_gradient_norm: Any = None) -> Optimizer:
    """Adam with an epsilon of 1e-5, on gradients whose norm may be clipped.

    It remembers squared gradients for 10,000 steps. One that forgets a rare large gradient before
    the next gives it too little weight (Reddi et al. 2018).
    """
    rule = optax.adam(learning_rate, b2=0.9999, eps=1e-5)
    if max_gradient_norm is None:
        return Optimizer(rule)
    return Optimizer(optax.chain(optax.clip_by_global_norm(max_gradient_norm), rule))


def rmsprop(learning_rate: Any, max_gradient_norm: Any = 40.0, eps: Any = 0.1) -> Optimizer:
    """RMSProp as in Mnih et al. (2016), with a decay of 0.99 and `eps` inside the root."""
    rule = optax.rmsprop(learning_rate, decay=0.99, eps=eps, eps_in_sqrt=True)
    return Optimizer(optax.chain(optax.clip_by_global_norm(max_gradient_norm), rule))


def gradient_norm(gradient: Any) -> Array:
    return optax.tree.norm(trainable(gradient))


def partway(before: Any, after: Any, share: Any) -> Any:
    """The parameters that `share` of a step from `before` to `after` gives."""
    return filled_in(optax.incremental_update(trainable(after), trainable(before), share), after)


def by_worker(arrays: Any) -> Any:
    """Turn arrays [steps, workers, ...] into [workers, steps, ...], or back."""
    return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), arrays)
