"""Soft actor-critic, with a learned temperature (Haarnoja et al. 2018).

`update` moves both critics toward one soft target, the actor toward high value and entropy, and
the temperature so that the entropy meets its target.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlcmp.cpu.lanes import vmap
from rlcmp.engine.method import Metrics
from rlcmp.engine.rollout import Transition
from rlcmp.methods.parts.criteria import CriterionState, td_targets
from rlcmp.methods.parts.replay import Batch
from rlcmp.methods.replay_actor_critic import ReplayActorCritic
from rlcmp.models.heads import SquashedPolicy
from rlcmp.models.network import Network, Pair
from rlcmp.numerics.noise import normals
from rlcmp.options.declaration import option
from rlcmp.tasks.spec import Observation


class SacState(NamedTuple):
    params: Pair
    """`.actor`, and both critics as `.critic`."""
    target: Any
    """Of the critics."""
    opt_state: Any
    log_temperature: Array
    criterion: CriterionState
    buffer: Transition


@dataclass(frozen=True, kw_only=True)
class Sac(ReplayActorCritic):
    """SAC: a stochastic policy for bounded real-valued actions, learned from a replay buffer."""

    target_entropy: float = option(
        -1.0, "For each element of an action, with the box scaled to [-1, 1].", at_most=0.68
    )
    temperature: float = option(0.02, "The first weight of the entropy.", above=0)
    temperature_rate: float = option(
        3e-3, "Step size of its logarithm. 0 keeps the temperature fixed.", at_least=0
    )

    @cached_property
    def actor(self) -> Network:
        """`actor(params, observation)` is a `SquashedGaussian`."""
        return self.architecture.network(SquashedPolicy(self.task))

    def init(self, key: Array, first: Observation) -> SacState:
        params = self.first_params(key, first)
        return SacState(
            params=params,
            target=self.target.init(params.critic),
            opt_state=self.optimizer().init(params),
            log_temperature=jnp.log(jnp.float32(self.temperature)),
            criterion=self.objective.init(first),
            buffer=self.replay.init(self.task, first, self.rollout),
        )

    def act(self, state: SacState, observation: Observation, key: Array) -> Array:
        action = self.actor(state.params.actor, observation).sample(key)
        return self.exploration.action(self.task, action, self.clock, key)

    def soft_value(
        self, params: Pair, temperature: Array, observation: Observation, normal: Any = 0
    ) -> tuple[Array, Array]:
        """min Q(s, a) - α log π(a | s), and log π(a | s), for the action of a `normal` draw."""
        action, log_prob = self.actor(params.actor, observation).at(normal)
        value = self.critics(params.critic, observation, action).min()
        return value - temperature * log_prob, log_prob

    def update(self, state: SacState, batch: Batch, key: Array) -> tuple[SacState, Metrics]:
        (actor, critics), temperature = state.params, jnp.exp(state.log_temperature)
        normal, next_normal = normals(key, (2, *batch.action.shape))

        def value_of(observation: Observation, normal: Any = 0) -> Array:
            params = Pair(actor, self.target.params(state.target, critics))
            return self.soft_value(params, temperature, observation, normal)[0]

        criterion, terms = self.objective.replayed(self.task, state.criterion, batch, value_of)
        targets = td_targets(terms, vmap(value_of)(batch.next_observation, next_normal))
        critics_gradient, values, metrics = self.critics.gradient(critics, batch, targets)

        def actor_loss(actor: Any) -> tuple[Array, Array]:
            each = vmap(lambda *x: self.soft_value(Pair(actor, critics), temperature, *x))
            soft_values, log_probs = each(batch.observation, normal)
            return -soft_values.mean(), -log_probs.mean()

        actor_gradient, entropy = jax.grad(actor_loss, has_aux=True, allow_int=True)(actor)
        gradient = Pair(actor_gradient, critics_gradient)
        params, opt_state = self.optimizer().step(state.params, state.opt_state, gradient)
        lacking = self.target_entropy - entropy / math.prod(self.task.actions.shape)
        state = state._replace(
            params=params,
            target=self.target.follow(state.target, params.critic),
            opt_state=opt_state,
            log_temperature=state.log_temperature
            + self.temperature_rate * jnp.clip(lacking, -1, 1),
            criterion=self.objective.update_gain(self.task, criterion, terms, targets - values),
        )
        metrics |= {"entropy": entropy, "temperature": temperature}
        return state, metrics | self.objective.metrics(state.criterion, values.mean())
