"""Deep Q-learning (Mnih et al. 2015), with double (van Hasselt et al. 2016) and n-step targets."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
from jax import Array

from rlcmp.cpu.lanes import vmap
from rlcmp.engine.learner import Learner
from rlcmp.engine.method import Metrics
from rlcmp.engine.policy import Policy
from rlcmp.engine.rollout import Transition
from rlcmp.methods.parts.criteria import Criterion, CriterionState, td_targets
from rlcmp.methods.parts.exploration import EpsilonGreedy, epsilon_greedy
from rlcmp.methods.parts.losses import squared_error
from rlcmp.methods.parts.optimizers import LearningRate, Optimizer, adam, gradient_norm
from rlcmp.methods.parts.replay import Batch, Replay
from rlcmp.methods.parts.targets import TargetNetwork
from rlcmp.models.architecture import Architecture
from rlcmp.models.heads import ActionValues
from rlcmp.models.network import Network
from rlcmp.numerics.noise import fold_in
from rlcmp.options.declaration import option, part
from rlcmp.options.search import log_uniform
from rlcmp.tasks.spec import Decision, Observation


class DqnState(NamedTuple):
    params: Any
    target: Any
    opt_state: Any
    criterion: CriterionState
    final_epsilons: Array
    buffer: Transition


@dataclass(frozen=True, kw_only=True)
class Dqn(Learner):
    """DQN: Q-learning from a replay buffer, with double and n-step targets."""

    # The options of each part, such as model, gamma and learning_rate, are the learner's own.
    architecture: Architecture = part(Architecture)
    objective: Criterion = part(Criterion, beta=log_uniform(1e-3, 0.1))
    step_size: LearningRate = part(LearningRate)
    workers: int = option(8, "Copies of the task that share the model.", at_least=1, at_most=2**20)
    rollout: int = option(4, "Steps of each worker between updates.", at_least=1, at_most=2**20)
    replay: Replay = part(Replay, n_steps=3)
    target: TargetNetwork = part(TargetNetwork)
    double: bool = option(True, "The target network values the action that the other one picks.")
    exploration: EpsilonGreedy = part(
        EpsilonGreedy, epsilon=0.05, epsilon_start=1.0, epsilon_fraction=0.5
    )

    @cached_property
    def network(self) -> Network:
        """`network(params, observation)` is Q(s, ·), with -inf for illegal actions."""
        return self.architecture.network(ActionValues(self.task))

    def init(self, key: Array, first: Observation) -> DqnState:
        params = self.network.observing(self.network.init(fold_in(key, 0)), first)
        return DqnState(
            params=params,
            target=self.target.init(params),
            opt_state=self.optimizer().init(params),
            criterion=self.objective.init(first),
            final_epsilons=self.exploration.final_epsilons(fold_in(key, 2), self.workers),
            buffer=self.replay.init(self.task, first, self.rollout),
        )

    def act(self, state: DqnState, observation: Observation, key: Array) -> Decision:
        greedy_action = self.network(state.params, observation).argmax()
        epsilon = self.exploration.epsilon_now(state.final_epsilons, observation.worker, self.clock)
        action = epsilon_greedy(self.task, greedy_action, epsilon, observation, key)
        # An n-step target stops short of a random action, or it would be the value of exploring.
        return Decision(action, extras={"was_greedy": action == greedy_action})

    def bootstrap_value(self, state: DqnState, observation: Observation) -> Array:
        """What one observation is worth, by the target network."""
        q_values = self.network(self.target.params(state.target, state.params), observation)
        chooser = self.network(state.params, observation) if self.double else q_values
        return q_values[chooser.argmax()]

    def loss(self, value: Array, target: Array) -> Array:
        """Of Q(s, a) against its target, elementwise."""
        return squared_error(value, target)

    def learn(
        self, state: DqnState, transitions: Transition, key: Array
    ) -> tuple[DqnState, Metrics]:
        state = state._replace(
            params=self.network.observing(state.params, transitions.observation),
            criterion=self.objective.observing(self.task, state.criterion, transitions),
        )
        return self.replay.fit(self.update, state, transitions, self.clock, key)

    def update(self, state: DqnState, batch: Batch, key: Array) -> tuple[DqnState, Metrics]:
        value_of = partial(self.bootstrap_value, state)
        criterion, terms = self.objective.replayed(self.task, state.criterion, batch, value_of)
        targets = td_targets(terms, vmap(value_of)(batch.next_observation))

        def mean_loss(params: Any) -> tuple[Array, Array]:
            taken = vmap(lambda observation, action: self.network(params, observation)[action])
            values = taken(batch.observation, batch.action)
            return self.loss(values, targets).mean(), values

        differentiated = jax.value_and_grad(mean_loss, has_aux=True, allow_int=True)
        (loss, values), gradient = differentiated(state.params)
        params, opt_state = self.optimizer().step(state.params, state.opt_state, gradient)
        state = state._replace(
            params=params,
            target=self.target.follow(state.target, params),
            opt_state=opt_state,
            criterion=self.objective.update_gain(self.task, criterion, terms, targets - values),
        )
        metrics = {"loss": loss, "gradient_norm": gradient_norm(gradient)}
        return state, metrics | self.objective.metrics(state.criterion, values.mean())

    def optimizer(self) -> Optimizer:
        return adam(self.step_size.now(self.clock))

    def policy(self, snapshot: Any) -> Policy:
        return self.network.greedy_policy(snapshot)

    def check(self) -> None:
        self.network.require_feedforward()
        self.replay.check(self.workers, self.rollout)
