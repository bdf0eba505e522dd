"""Random actions: epsilon-greedy, with a schedule for each worker, or only at the start."""

from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
from jax import Array

from rlcmp.engine.method import Clock
from rlcmp.numerics import noise
from rlcmp.options.declaration import Depends, option
from rlcmp.tasks.spec import Observation, TaskSpec


@dataclass(frozen=True, kw_only=True)
class EpsilonGreedy:
    """A part that says how often each worker acts at random."""

    epsilon: float | Literal["per_worker"] = option(
        "per_worker",
        "Final chance of a random action. per_worker: each worker draws 0.1, 0.01 or 0.5.",
        at_least=0,
        at_most=1,
    )
    epsilon_start: float | None = option(
        Depends("epsilon", {"per_worker": 1.0}, None),
        "The chance falls linearly from this to epsilon. Unset: it is constant.",
        at_least=0,
        at_most=1,
    )
    epsilon_fraction: float = option(
        0.8, "Fraction of the budget over which it falls from epsilon_start.", above=0, at_most=1
    )

    def final_epsilons(self, key: Array, workers: int) -> Array:
        """Each worker's last epsilon [workers]; the mixture is that of Mnih et al. (2016)."""
        if not isinstance(self.epsilon, str):
            return jnp.full(workers, self.epsilon, jnp.float32)
        draw = noise.uniforms(key, (workers,))
        return jnp.where(draw < 0.4, 0.1, jnp.where(draw < 0.7, 0.01, 0.5)).astype(jnp.float32)

    def epsilon_now(self, final_epsilons: Array, worker: Array | None, clock: Clock) -> Array:
        """The epsilon of one worker, at this point of the run."""
        final = final_epsilons[worker if isinstance(self.epsilon, str) else 0]
        if self.epsilon_start is None:
            return final
        remaining = jnp.maximum(1 - clock.progress / self.epsilon_fraction, 0)
        return final + remaining * (self.epsilon_start - final)


@dataclass(frozen=True, kw_only=True)
class WarmUp:
    """A part that fills a replay buffer with random play before the policy takes over."""

    warm_up: float = option(
        0.05, "Fraction of the budget in which all actions are random.", at_least=0, at_most=1
    )

    def action(self, task: TaskSpec, chosen: Array, clock: Clock, key: Array) -> Array:
        random_action = task.random_action(noise.bits(key)[0])
        return jnp.where(clock.progress < self.warm_up, random_action, chosen)


def epsilon_greedy(
    task: TaskSpec,
    greedy_action: Array,
    epsilon: Array | float,
    observation: Observation,
    key: Array,
) -> Array:
    """A random legal action with probability `epsilon`, and otherwise `greedy_action`.

    Args:
        key: the one that `act` was given, or one split from another.
    """
    coin, choice = noise.bits(key)
    random_action = task.random_action(choice, observation.legal_actions)
    return jnp.where(noise.uniform(coin) < epsilon, random_action, greedy_action)
