"""Two estimates of Q(s, a), whose minimum curbs overestimation (Fujimoto et al. 2018)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rlcmp.cpu.lanes import vmap
from rlcmp.engine.method import Metrics
from rlcmp.methods.parts.losses import squared_error
from rlcmp.methods.parts.replay import Batch
from rlcmp.models.network import Network
from rlcmp.numerics.noise import fold_in
from rlcmp.tasks.spec import Observation


class TwinCritics:
    """Two copies of a `network` with an `ActionValue` head. Their parameters are a pair."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def init(self, key: Array) -> tuple[Any, ...]:
        return tuple(self.network.init(fold_in(key, number)) for number in range(2))

    def observing(self, params: Any, observations: Observation) -> tuple[Any, ...]:
        return tuple(self.network.observing(own, observations) for own in params)

    def __call__(self, params: Any, observation: Observation, action: Array) -> Array:
        """Both values [2], of one observation and action."""
        return jnp.stack([self.network(own, observation, action) for own in params])

    def gradient(self, params: Any, batch: Batch, targets: Array) -> tuple[Any, Array, Metrics]:
        """That of both squared errors, the mean of both values [batch_size], and what to log."""

        def loss(params: Any) -> tuple[Array, Array]:
            values = vmap(lambda *x: self(params, *x))(batch.observation, batch.action)
            return squared_error(values, targets[:, None]).mean(0).sum(), values.mean(1)

        (total, values), gradient = jax.value_and_grad(loss, has_aux=True)(params)
        return gradient, values, {"loss": total / 2}
