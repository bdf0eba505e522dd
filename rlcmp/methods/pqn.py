"""Parallelised Q-learning (Gallici et al. 2025).

`learn` works out each step's lambda-return. `update` then takes an Adam step on the mean `loss` of
one minibatch, for every minibatch of every epoch.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
from jax import Array

from rlcmp.cpu.lanes import vmap
from rlcmp.engine.learner import Learner
from rlcmp.engine.method import Metrics
from rlcmp.engine.policy import Policy
from rlcmp.engine.rollout import Transition
from rlcmp.methods.parts.criteria import Criterion, CriterionState, lambda_returns, td_targets
from rlcmp.methods.parts.exploration import EpsilonGreedy, epsilon_greedy
from rlcmp.methods.parts.losses import squared_error
from rlcmp.methods.parts.minibatches import Minibatches
from rlcmp.methods.parts.optimizers import LearningRate, Optimizer, adam, gradient_norm
from rlcmp.models.architecture import Architecture
from rlcmp.models.heads import ActionValues
from rlcmp.models.network import Network
from rlcmp.numerics.noise import fold_in
from rlcmp.options.declaration import option, part
from rlcmp.options.search import one_minus_log_uniform
from rlcmp.tasks.spec import Decision, Observation


class PqnState(NamedTuple):
    params: Any
    opt_state: Any
    criterion: CriterionState
    final_epsilons: Array


@dataclass(frozen=True, kw_only=True)
class Pqn(Learner):
    """PQN: Q(lambda) with layer normalisation, and with no replay buffer or target network."""

    version = 2

    # The options of each part, such as model, gamma and learning_rate, are the learner's own.
    architecture: Architecture = part(Architecture)
    objective: Criterion = part(Criterion)
    step_size: LearningRate = part(LearningRate)
    workers: int = option(16, "Copies of the task that share the model.", at_least=1, at_most=2**20)
    rollout: int = option(32, "Steps of each worker in one batch.", at_least=1, at_most=2**20)
    batching: Minibatches = part(Minibatches)
    lambda_: float = option(
        one_minus_log_uniform(0.01, 0.3),
        "How far returns look past one step.",
        at_least=0,
        at_most=1,
    )
    max_gradient_norm: float | None = option(
        None, "Longer gradients are cut to this, rare large costs too.", above=0
    )
    exploration: EpsilonGreedy = part(
        EpsilonGreedy, epsilon=0.05, epsilon_start=1.0, epsilon_fraction=0.7
    )

    @cached_property
    def network(self) -> Network:
        """`network(params, observation)` is Q(s, ·), with -inf for illegal actions."""
        return self.architecture.network(ActionValues(self.task))

    def init(self, key: Array, first: Observation) -> PqnState:
        params = self.network.observing(self.network.init(fold_in(key, 0)), first)
        return PqnState(
            params=params,
            opt_state=self.optimizer().init(params),
            criterion=self.objective.init(first),
            final_epsilons=self.exploration.final_epsilons(fold_in(key, 2), self.workers),
        )

    def act(self, state: PqnState, observation: Observation, key: Array) -> Decision:
        q_values, memory = self.network.step(state.params, observation)
        epsilon = self.exploration.epsilon_now(state.final_epsilons, observation.worker, self.clock)
        action = epsilon_greedy(self.task, q_values.argmax(), epsilon, observation, key)
        return Decision(action, memory, extras={"value": q_values[action]})

    def loss(self, value: Array, target: Array) -> Array:
        """Of Q(s, a) against its lambda-return, elementwise."""
        return squared_error(value, target)

    def learn(
        self, state: PqnState, transitions: Transition, key: Array
    ) -> tuple[PqnState, Metrics]:
        def best_value(observation: Observation) -> Array:
            return self.network(state.params, observation).max()

        values = transitions.extras["value"]
        bootstrap_values = vmap(best_value, leading_axes=2)(transitions.next_observation)
        # A target is reward - gain * elapsed + discount * bootstrap value. The gain estimates the
        # reward rate, for the average-reward criteria, and stays 0 under plain discounting.
        criterion, terms = self.objective.terms(self.task, state.criterion, transitions, best_value)
        returns = lambda_returns(terms, bootstrap_values, transitions.ended, self.lambda_)

        samples = transitions.observation, transitions.action, transitions.ended, returns
        learned, metrics = self.batching.fit(
            self.update, state, samples, key, whole_workers=self.network.is_recurrent
        )
        td_errors = td_targets(terms, bootstrap_values) - values
        learned = learned._replace(
            params=self.network.observing(learned.params, transitions.observation),
            criterion=self.objective.update_gain(self.task, criterion, terms, td_errors),
        )
        return learned, metrics | self.objective.metrics(learned.criterion, values)

    def update(self, state: PqnState, minibatch: Any) -> tuple[PqnState, Metrics]:
        observations, actions, ended, returns = minibatch

        def mean_loss(params: Any) -> Array:
            q_values = self.network.unroll(params, observations, ended)
            values = vmap(lambda q, action: q[action], leading_axes=2)(q_values, actions)
            return self.loss(values, returns).mean()

        loss, gradient = jax.value_and_grad(mean_loss, allow_int=True)(state.params)
        params, opt_state = self.optimizer().step(state.params, state.opt_state, gradient)
        metrics = {"loss": loss, "gradient_norm": gradient_norm(gradient)}
        return state._replace(params=params, opt_state=opt_state), metrics

    def optimizer(self) -> Optimizer:
        return adam(self.step_size.now(self.clock), self.max_gradient_norm)

    def policy(self, snapshot: Any) -> Policy:
        return self.network.greedy_policy(snapshot)

    def initial_memory(self) -> Any:
        return self.network.initial_memory

    def check(self) -> None:
        self.batching.check(self.workers, self.rollout, whole_workers=self.network.is_recurrent)
