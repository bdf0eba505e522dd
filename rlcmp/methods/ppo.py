"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantage estimates.

`learn` works out each step's return and advantage. `update` then takes an Adam step on the mean
`loss` of one minibatch, for every minibatch of every epoch.
"""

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
from rlcmp.methods.parts.criteria import Criterion, CriterionState, lambda_returns, td_targets
from rlcmp.methods.parts.losses import clipped_objective, squared_error
from rlcmp.methods.parts.minibatches import Minibatches
from rlcmp.methods.parts.optimizers import LearningRate, Optimizer, adam, gradient_norm, partway
from rlcmp.models.architecture import Architecture
from rlcmp.models.heads import StateValue, StochasticPolicy
from rlcmp.models.network import ActorCritic
from rlcmp.numerics.noise import fold_in
from rlcmp.numerics.scale import RunningScale
from rlcmp.options.declaration import Auto, option, part
from rlcmp.options.search import log_uniform
from rlcmp.tasks.spaces import Box
from rlcmp.tasks.spec import Decision, Observation

_EARLY = 0.25


class PpoState(NamedTuple):
    params: Any
    """`.actor` and `.critic`"""
    opt_state: Any
    criterion: CriterionState
    advantage_scale: RunningScale


class Sample(NamedTuple):
    """One step to learn from."""

    observation: Observation
    action: Array
    ended: Array
    log_prob: Array
    """Of the action, when it was taken."""
    advantage: Array
    value_target: Array


@dataclass(frozen=True, kw_only=True)
class Ppo(Learner):
    """PPO, with an actor and a critic of one shape. Greedy means the likeliest action."""

    version = 2

    # The options of each part, such as model, gamma and learning_rate, are the learner's own.
    architecture: Architecture = part(Architecture, activation="tanh")
    objective: Criterion = part(Criterion)
    step_size: LearningRate = part(LearningRate)
    workers: int = option(16, "Copies of the task that share the model.", at_least=1, at_most=2**20)
    rollout: int = option(32, "Steps of each worker in one batch.", at_least=1, at_most=2**20)
    batching: Minibatches = part(Minibatches)
    lambda_: float = option(0.95, "How far returns look past one step.", at_least=0, at_most=1)
    max_gradient_norm: float | None = option(
        None, "Longer gradients are cut to this, rare large costs too.", above=0
    )
    clip: float = option(0.2, "How far the ratio of new to old probability may help.", above=0)
    entropy: float = option(
        log_uniform(3e-3, 0.2),
        "Weight of the entropy bonus. With anneal it fades to 0.",
        at_least=0,
    )
    early_entropy: float = option(
        Auto(
            lambda budget, _: 0.0 if isinstance(budget.task.actions, Box) else 5.0,
            "5, or 0 on a Box",
        ),
        "A further weight, which is gone after a quarter of the budget.",
        at_least=0,
    )

    @cached_property
    def network(self) -> ActorCritic:
        """`network(params, observation)` is a distribution over the legal actions, and V(s)."""
        return ActorCritic(
            actor=self.architecture.network(StochasticPolicy(self.task)),
            critic=self.architecture.network(StateValue(self.task)),
        )

    def init(self, key: Array, first: Observation) -> PpoState:
        params = self.network.observing(self.network.init(fold_in(key, 0)), first)
        return PpoState(
            params, self.optimizer().init(params), self.objective.init(first), RunningScale.zeros()
        )

    def act(self, state: PpoState, observation: Observation, key: Array) -> Decision:
        (distribution, _), memory = self.network.step(state.params, observation)
        action = distribution.sample(key)
        return Decision(action, memory, extras={"log_prob": distribution.log_prob(action)})

    def entropy_weight(self) -> Array:
        """High at first, or small sure rewards would fix the policy before it met a large one."""
        progress = self.clock.progress
        early = self.early_entropy * jnp.maximum(1 - progress / _EARLY, 0) ** 2
        return early + self.entropy * ((1 - progress) ** 2 if self.step_size.anneal else 1)

    def policy_loss(self, ratio: Array, advantage: Array) -> Array:
        """For one step. `ratio` is the action's probability now, over that when it was taken."""
        return -clipped_objective(ratio, advantage, self.clip)

    def loss(self, distribution: Any, value: Array, sample: Sample) -> tuple[Array, Metrics]:
        """For one step, from what the actor and the critic now give for it."""
        log_ratio = distribution.log_prob(sample.action) - sample.log_prob
        ratio, entropy = jnp.exp(log_ratio), distribution.entropy()
        policy_loss = self.policy_loss(ratio, sample.advantage)
        value_loss = squared_error(value, sample.value_target)
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        metrics["approx_kl"] = ratio - 1 - log_ratio
        # The value loss needs no coefficient, since the two networks share nothing.
        return policy_loss + value_loss - self.entropy_weight() * entropy, metrics

    def learn(
        self, state: PpoState, transitions: Transition, key: Array
    ) -> tuple[PpoState, Metrics]:
        def state_value(observation: Observation) -> Array:
            return self.network(state.params, observation).critic

        values = vmap(state_value, leading_axes=2)(transitions.observation)
        bootstrap_values = vmap(state_value, leading_axes=2)(transitions.next_observation)
        # A target is reward - gain * elapsed + discount * bootstrap value. The gain estimates the
        # reward rate, for the average-reward criteria, and stays 0 under plain discounting.
        criterion, terms = self.objective.terms(
            self.task, state.criterion, transitions, state_value
        )
        returns = lambda_returns(terms, bootstrap_values, transitions.ended, self.lambda_)

        advantages = returns - values  # This is GAE(lambda).
        advantages -= advantages.mean()
        # Scaled by its own spread, a batch with a disaster would weigh no more than one without.
        state = state._replace(advantage_scale=state.advantage_scale.plus(advantages))

        samples = Sample(
            observation=transitions.observation,
            action=transitions.action,
            ended=transitions.ended,
            log_prob=transitions.extras["log_prob"],
            advantage=advantages / state.advantage_scale.value,
            value_target=returns,
        )
        learned, metrics = self.batching.fit(
            self.update, state, samples, key, whole_workers=self.network.is_recurrent
        )
        td_errors = td_targets(terms, bootstrap_values) - values
        learned = learned._replace(
            params=self.network.observing(learned.params, transitions.observation),
            criterion=self.objective.update_gain(self.task, criterion, terms, td_errors),
        )
        return learned, metrics | self.objective.metrics(learned.criterion, values)

    def update(self, state: PpoState, minibatch: Sample) -> tuple[PpoState, Metrics]:
        """One step, on arrays [1, samples, ...] or, if recurrent, [rollout, some workers, ...]."""

        def mean_loss(params: Any) -> tuple[Array, Any]:
            distributions, values = self.network.unroll(
                params, minibatch.observation, minibatch.ended
            )
            losses, metrics = vmap(self.loss, leading_axes=2)(distributions, values, minibatch)
            return losses.mean(), (jax.tree.map(jnp.mean, metrics), distributions)

        differentiated = jax.grad(mean_loss, has_aux=True, allow_int=True)
        gradient, (metrics, distributions) = differentiated(state.params)
        params, opt_state = self.optimizer().step(state.params, state.opt_state, gradient)
        if self.task.is_continuous:
            # A step that suits a wide Gaussian throws a narrow one far outside the clip.
            share = StochasticPolicy(self.task).narrowing(distributions)
            params = params._replace(actor=partway(state.params.actor, params.actor, share))
        metrics["actor_gradient_norm"] = gradient_norm(gradient.actor)
        return state._replace(params=params, opt_state=opt_state), metrics

    def optimizer(self) -> Optimizer:
        """Each network is clipped alone, or the critic's gradient would drown the actor's."""
        each = adam(self.step_size.now(self.clock), self.max_gradient_norm)
        return each.separately_for_actor_and_critic()

    def snapshot(self, state: PpoState) -> Any:
        return state.params.actor

    def policy(self, snapshot: Any) -> Policy:
        return self.network.actor.greedy_policy(snapshot)

    def initial_memory(self) -> Any:
        return self.network.initial_memory

    def check(self) -> None:
        self.batching.check(self.workers, self.rollout, whole_workers=self.network.is_recurrent)
