"""Tasks for the learning suite, written as a user would: in their own units."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize

import rlcmp


@dataclass(frozen=True)
class Machine(rlcmp.Task):
    """Run (0), overhaul (1) or replace (2) a machine that wears. A failure costs 8,000."""

    actions = 3
    observations = rlcmp.Box(low=[0, 600], high=[19, 1500])
    prices = (600.0, 900.0, 1500.0)

    def reset(self, key):
        return jnp.int32(0), jnp.int32(1)

    def observe(self, state):
        wear, market = state
        return jnp.array([wear, jnp.array(self.prices)[market]], jnp.float32)

    def step(self, state, action, key):
        wear, market = state
        breaks, wears, moves, new_market = jax.random.uniform(key, (4,))
        service = jnp.array([0, 350, jnp.array(self.prices)[market]])[action]
        wear = jnp.array([wear, jnp.maximum(wear - 4, 0), 0])[action]
        fails = breaks < 0.0002 * wear**2
        cost = service + 100 + 5 * wear + 8000 * fails
        wear = jnp.where(fails, 0, jnp.minimum(wear + (wears < 0.6), 19))
        market = jnp.where(moves < 0.2, (3 * new_market).astype(jnp.int32), market)
        return rlcmp.Step((wear, market), -cost)


class House(rlcmp.Task):
    """Refuse (0) or take (1) each of ten offers for a house. The last must be taken."""

    actions, horizon = 2, 10
    observations = rlcmp.Box(-np.inf, np.inf, (2,))
    low, high = 200_000, 300_000

    def offer(self, key):
        return jax.random.uniform(key, (), jnp.float32, self.low, self.high)

    def reset(self, key):
        return jnp.array([self.offer(key), self.horizon - 1])

    def observe(self, state):
        return state

    def step(self, state, action, key):
        offer, left = state
        sold = (action == 1) | (left == 0)
        return rlcmp.Step(jnp.array([self.offer(key), left - 1]), offer * sold, terminated=sold)

    @classmethod
    def optimum(cls):
        quantile = 0
        for _ in range(cls.horizon):
            quantile = (1 + quantile**2) / 2  # The mean of max(a uniform draw, quantile).
        return cls.low + quantile * (cls.high - cls.low)


class Insurance(rlcmp.Task):
    """Ship a parcel as it is (0), or insure it (1). Its chance of being lost is on the label."""

    actions = 2
    observations = rlcmp.Box(0, 1, (1,))
    risks, premium, loss = (0.0005, 0.001, 0.008, 0.016), 1e-6, 3e-4

    def reset(self, key):
        return jax.random.choice(key, jnp.array(self.risks), (1,))

    def observe(self, risk):
        return risk

    def step(self, risk, action, key):
        luck, following = jax.random.split(key)
        cost = jnp.where(action == 1, self.premium, self.loss * jax.random.bernoulli(luck, risk[0]))
        return rlcmp.Step(self.reset(following), -cost)

    @classmethod
    def optimum(cls):
        return -np.minimum(np.multiply(cls.risks, cls.loss), cls.premium).mean()


class Taxi(rlcmp.Task):
    """Refuse (0) or take (1) a ride of known fare and seconds. The next offer comes 120 s later."""

    actions, wait = 2, 120
    observations = rlcmp.Box([5, 300], [50, 3600])

    def reset(self, key):
        space = self.observations
        return space.low + jax.random.uniform(key, (2,)) * (space.high - space.low)

    def observe(self, offer):
        return offer

    def step(self, offer, action, key):
        fare, seconds = action * offer
        return rlcmp.Step(self.reset(key), fare, duration=seconds + self.wait)

    @classmethod
    def optimum(cls):
        """The rate at which what the better rides pay beyond it just covers the waiting."""
        space, middles = cls.observations, (np.arange(1000)[:, None] + 0.5) / 1000
        fares, seconds = (space.low + middles * (space.high - space.low)).T

        def surplus(rate):
            return np.maximum(fares[:, None] - rate * seconds, 0).mean() - rate * cls.wait

        return optimize.brentq(surplus, 0, 1)
