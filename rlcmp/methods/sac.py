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
from rlcmp.engine.learner import Learner
from rlcmp.engine.method import Metrics
from rlcmp.engine.policy import Policy
from rlcmp.engine.rollout import Transition
from rlcmp.methods.parts.criteria import Criterion, CriterionState, td_targets
from rlcmp.methods.parts.critics import TwinCritics
from rlcmp.methods.parts.exploration import WarmUp
from rlcmp.methods.parts.optimizers import LearningRate, Optimizer, adam
from rlcmp.methods.parts.replay import Batch, Replay
from rlcmp.methods.parts.targets import TargetNetwork
from rlcmp.models.architecture import Architecture
from rlcmp.models.heads import ActionValue, SquashedPolicy
from rlcmp.models.network import Network, Pair
from rlcmp.numerics.noise import fold_in, normals
from rlcmp.options.declaration import option, part
from rlcmp.options.search import log_uniform, one_minus_log_uniform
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
class Sac(Learner):
    """SAC: a stochastic policy for bounded real-valued actions, learned from a replay buffer."""

    # The options of each part, such as model, gamma and learning_rate, are the learner's own.
    architecture: Architecture = part(Architecture)
    objective: Criterion = part(
        Criterion, gamma=one_minus_log_uniform(5e-3, 0.07), beta=log_uniform(1e-3, 0.1)
    )
    step_size: LearningRate = part(LearningRate, learning_rate=log_uniform(1.5e-3, 1e-2))
    workers: int = option(8, "Copies of the task that share the model.", at_least=1, at_most=2**20)
    rollout: int = option(4, "Steps of each worker between updates.", at_least=1, at_most=2**20)
    replay: Replay = part(Replay)
    target: TargetNetwork = part(TargetNetwork)
    exploration: WarmUp = part(WarmUp)
    target_entropy: float = option(
        -1.0, "For each element of an action, with the box scaled to [-1, 1].", at_most=0.69
    )
    temperature: float = option(0.02, "The first weight of the entropy.", above=0)
    temperature_rate: float = option(
        3e-3, "Step size of its logarithm. 0 keeps the temperature fixed.", at_least=0
    )

    @cached_property
    def actor(self) -> Network:
        """`actor(params, observation)` is a `SquashedGaussian`."""
        return self.architecture.network(SquashedPolicy(self.task))

    @cached_property
    def critics(self) -> TwinCritics:
        return TwinCritics(self.architecture.network(ActionValue(self.task)))

    def init(self, key: Array, first: Observation) -> SacState:
        params = Pair(self.actor.init(fold_in(key, 0)), self.critics.init(fold_in(key, 2)))
        params = self._observing(params, first)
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

    def learn(
        self, state: SacState, transitions: Transition, key: Array
    ) -> tuple[SacState, Metrics]:
        state = state._replace(
            params=self._observing(state.params, transitions.observation),
            criterion=self.objective.observing(self.task, state.criterion, transitions),
        )
        return self.replay.fit(self.update, state, transitions, self.clock, key)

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

    def optimizer(self) -> Optimizer:
        return adam(self.step_size.now(self.clock))

    def snapshot(self, state: SacState) -> Any:
        return state.params.actor

    def policy(self, snapshot: Any) -> Policy:
        return self.actor.greedy_policy(snapshot)

    def check(self) -> None:
        self.critics.network.require_feedforward()
        self.actor.require_feedforward()
        self.replay.check(self.workers, self.rollout)

    def _observing(self, params: Pair, observations: Observation) -> Pair:
        return Pair(
            self.actor.observing(params.actor, observations),
            self.critics.observing(params.critic, observations),
        )
