"""Code of a user's own, as rlcmp 0.1.0 trained it."""

import flax.linen as nn
import jax
import jax.numpy as jnp

import rlcmp


class Coin(rlcmp.Task):
    actions = 2
    observations = rlcmp.Discrete(2)
    horizon = 5

    def reset(self, key):
        return jax.random.randint(key, (), 0, 2)

    def observe(self, side):
        return side

    def step(self, side, action, key):
        return rlcmp.Step(self.reset(key), 3 * (action == side))


class Shifted(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, features):
        shift = self.variable("constants", "shift", jnp.ones, (2,))
        return nn.Dense(self.actions)(features + shift.value)
