"""Distributions over the actions for one observation."""

import math
from typing import Any, NamedTuple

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


class SquashedGaussian(NamedTuple):
    """A normal variable through tanh, and then stretched over a box."""

    mean: Array
    log_std: Array
    """Both before the tanh."""
    centre: Any
    radius: Any

    def at(self, normal: Array) -> tuple[Array, Array]:
        """The action of a standard `normal` draw, and its log-density were the box [-1, 1]."""
        drawn = self.mean + jnp.exp(self.log_std) * normal
        # This is log(1 - tanh²), in a form that does not round to -inf.
        log_slope = 2 * (math.log(2) - drawn - jax.nn.softplus(-2 * drawn))
        log_prob = -0.5 * normal**2 - self.log_std - _LOG_SQRT_TAU - log_slope
        return self.centre + self.radius * jnp.tanh(drawn), log_prob.sum()

    def sample(self, key: Array) -> Array:
        return self.at(noise.normals(key, self.mean.shape))[0]

    def mode(self) -> Array:
        """The action of the mean."""
        return self.centre + self.radius * jnp.tanh(self.mean)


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
