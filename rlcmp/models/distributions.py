"""Distributions over the actions for one observation."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlcmp.numerics import noise

_LOG_SQRT_TAU = 0.5 * math.log(math.tau)


class Categorical(NamedTuple):
    """Over discrete actions. An illegal one has the logit -inf.

    >>> policy = Categorical(jnp.log(jnp.array([0.5, 0.0, 0.5])))
    >>> round(float(policy.entropy()), 3)
    0.693
    """

    logits: Array
    """[actions]"""

    @property
    def log_probs(self) -> Array:
        return jax.nn.log_softmax(self.logits)

    def sample(self, key: Array) -> Array:
        """`key` must be the one that `act` was given, or be split from another."""
        # Inverting the distribution takes one draw, where the Gumbel trick takes one an action.
        places, probs = jnp.arange(len(self.logits)), jnp.exp(self.log_probs)
        below = jnp.where(places[:, None] <= places[:-1], probs[:, None], 0).sum(0)
        drawn = (noise.uniform(noise.bits(key)[0]) >= below).sum()
        # Rounding can leave the total short of 1, which must not fall to an impossible action.
        return jnp.minimum(drawn, jnp.where(probs > 0, places, 0).max())

    def log_prob(self, action: Array) -> Array:
        return self.log_probs[action]

    def entropy(self) -> Array:
        log_probs = self.log_probs
        return -(jnp.exp(log_probs) * jnp.where(log_probs == -jnp.inf, 0, log_probs)).sum()

    def mode(self) -> Array:
        return self.logits.argmax()


class Gaussian(NamedTuple):
    """Over real-valued actions, with independent elements, in the task's own units."""

    mean: Array
    log_std: Array

    def sample(self, key: Array) -> Array:
        standard = jax.scipy.special.ndtri(noise.uniforms(key, self.mean.shape))
        return self.mean + jnp.exp(self.log_std) * standard

    def log_prob(self, action: Array) -> Array:
        standard = (action - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * standard**2 - self.log_std - _LOG_SQRT_TAU).sum()

    def entropy(self) -> Array:
        return (self.log_std + 0.5 + _LOG_SQRT_TAU).sum()

    def mode(self) -> Array:
        return self.mean
