"""The access-control queue: task 1 of Descause (2019), after Sutton and Barto (2018)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from rlcmp.numerics import noise
from rlcmp.options.declaration import Depends, option
from rlcmp.tasks.base import Step, Task
from rlcmp.tasks.spaces import Levels, Observability

SERVERS = 10
FREE_PROBABILITY = 0.06
PRIORITIES = (1, 2, 4, 8)


class QueueState(NamedTuple):
    line: Array
    """Two bits for each customer, the logarithm of their priority, with the head lowest."""
    busy: Array


@dataclass(frozen=True)
class Queue(Task):
    """Accept (1) or reject (0) customers of four priorities, with ten servers to give out.

    The observation is the priorities of the customers in sight, head first, then the number of
    free servers.
    """

    observability: Observability = option(
        "full",
        "high: 3 customers in sight; medium: also only whether a server is free; "
        "low: also only whether a priority is 4 or more.",
    )
    lookahead: int = option(
        Depends("observability", {"full": 10}, 3), "Customers in sight.", at_least=1, at_most=16
    )

    actions = 2

    @cached_property
    def observations(self) -> Levels:
        priorities = (0, 1) if self.observability == "low" else PRIORITIES
        free = range(SERVERS + 1 if self.observability in ("full", "high") else 2)
        return Levels([*[priorities] * self.lookahead, free])

    def reset(self, key: Array) -> QueueState:
        line = noise.words(key)[0] >> (32 - 2 * self.lookahead)
        return QueueState(line, jnp.float32(SERVERS // 2))

    def observe(self, state: QueueState) -> Array:
        places = jnp.arange(self.lookahead + 1, dtype=jnp.uint32)
        ranks = ((state.line >> (2 * places)) & 3).astype(jnp.int32)
        priorities = ranks >> 1 if self.observability == "low" else 1 << ranks
        free = SERVERS - state.busy
        if self.observability in ("medium", "low"):
            free = jnp.minimum(free, 1)
        return jnp.where(places < self.lookahead, priorities, free)

    def step(self, state: QueueState, action: Array, key: Array) -> Step:
        service_word, arrival_word = noise.words(key)
        busy = state.busy - freed_servers(state.busy, noise.uniform(service_word))
        accepted = action == 1
        served = accepted & (busy < SERVERS)
        priority = (1 << (state.line & 3).astype(jnp.int32)).astype(jnp.float32)
        reward = jnp.where(served, priority, jnp.where(accepted, -1.0, 0.0))
        line = (state.line >> 2) | ((arrival_word & 3) << (2 * self.lookahead - 2))
        return Step(QueueState(line, busy + served), reward)


def freed_servers(busy: Array, quantile: Array) -> Array:
    """Invert the binomial distribution, so that one draw serves all the servers."""
    odds = FREE_PROBABILITY / (1 - FREE_PROBABILITY)
    mass = total = jnp.exp(busy * math.log1p(-FREE_PROBABILITY))
    freed = jnp.float32(0)
    for count in range(SERVERS):
        freed += quantile >= total
        mass *= (busy - count) * (odds / (count + 1))
        total += mass
    return jnp.minimum(freed, busy)
