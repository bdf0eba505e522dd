"""Q-learning, with workers that share one model (Mnih et al. 2016, in lockstep).

`learn` works out a target for each transition, and from `loss` an error δ. The update is then
θ += α δ ∇Q(s, a): in `_descend` for a network, or by the rules for tables and for traces.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import jax
from jax import Array

from rlcmp.accelerator.loops import cond
from rlcmp.cpu.lanes import vmap
from rlcmp.engine.learner import Learner
from rlcmp.engine.method import Metrics
from rlcmp.engine.policy import Policy
from rlcmp.engine.rollout import Transition
from rlcmp.methods.parts.criteria import Criterion, CriterionState, td_targets
from rlcmp.methods.parts.exploration import EpsilonGreedy, epsilon_greedy
from rlcmp.methods.parts.losses import squared_error
from rlcmp.methods.parts.optimizers import (
    LearningRate,
    Optimizer,
    adam,
    by_worker,
    gradient_norm,
    rmsprop,
)
from rlcmp.methods.parts.tabular import check_table_batch, update_table
from rlcmp.methods.parts.traces import Traces
from rlcmp.models.architecture import Architecture
from rlcmp.models.heads import ActionValues
from rlcmp.models.network import Network
from rlcmp.numerics.noise import fold_in
from rlcmp.options.declaration import AllBut, Auto, Depends, option, part
from rlcmp.options.search import log_uniform, one_minus_log_uniform
from rlcmp.tasks.spec import Decision, Observation


class QState(NamedTuple):
    params: Any
    target_params: Any
    """An older copy, to bootstrap on. With no target network: `params` in `learn`, else None."""
    opt_state: Any
    criterion: CriterionState
    final_epsilons: Array
    traces: Traces | None


@dataclass(frozen=True, kw_only=True)
class QLearning(Learner):
    """Q-learning: learns the values of the greedy policy, whatever the workers do."""

    version = 2

    # The options of each part, such as model, gamma and learning_rate, are the learner's own.
    architecture: Architecture = part(Architecture)
    objective: Criterion = part(
        Criterion,
        gamma=one_minus_log_uniform(2e-3, 0.2),
        normalise_rewards=Depends("model", {"table": False}, otherwise=True),
    )
    exploration: EpsilonGreedy = part(EpsilonGreedy)
    step_size: LearningRate = part(
        LearningRate,
        learning_rate=Depends(
            "model",
            {"table": log_uniform(1e-3, 1.0), "linear": log_uniform(3e-3, 5.0)},
            otherwise=log_uniform(4e-4, 1e-2),
        ),
    )
    workers: int = option(16, "Copies of the task that share the model.", at_least=1, at_most=2**20)
    rollout: int = option(5, "Steps of each worker in one update.", at_least=1, at_most=2**20)
    updates: Literal["averaged", "sequential"] = option(
        "averaged", "Average the workers' updates into one, or apply them in turn."
    )
    target_period: int = option(
        Depends(
            "model",
            {"table": 0},
            otherwise=Auto(lambda budget, _: max(budget.steps // 4000, 1), "steps / 4,000"),
        ),
        "Steps between copies to the target network. 0: no target network.",
        at_least=0,
    )
    lambda_: float | None = option(
        None, "Decay of accumulating eligibility traces. Unset: no traces.", at_least=0, at_most=1
    )
    optimizer_: Literal["adam", "rmsprop"] = option(
        "adam",
        "rmsprop: as in Mnih et al. (2016), on clipped gradients.",
        when={"model": AllBut(["table"])},
    )

    @cached_property
    def network(self) -> Network:
        """`network(params, observation)` is Q(s, ·), with -inf for illegal actions."""
        return self.architecture.network(ActionValues(self.task))

    def init(self, key: Array, first: Observation) -> QState:
        params = self.network.observing(self.network.init(fold_in(key, 0)), first)
        return QState(
            params=params,
            target_params=params if self.target_period else None,
            opt_state=None if self.network.is_table else self.optimizer().init(params),
            criterion=self.objective.init(first),
            final_epsilons=self.exploration.final_epsilons(fold_in(key, 2), self.workers),
            traces=None if self.lambda_ is None else Traces.zeros(params, self.workers),
        )

    def act(self, state: QState, observation: Observation, key: Array) -> Decision:
        q_values = self.network(state.params, observation)
        # In SARSA the worker may have been committed to an action, by the last update's target.
        action = observation.honouring_commitment(self.explore(state, q_values, observation, key))
        return Decision(action, extras=_record(q_values, action))

    def explore(
        self, state: QState, q_values: Array, observation: Observation, key: Array
    ) -> Array:
        """The action to take in training."""
        epsilon = self.epsilon_at(state, observation)
        return epsilon_greedy(self.task, q_values.argmax(), epsilon, observation, key)

    def epsilon_at(self, state: QState, observation: Observation) -> Array:
        return self.exploration.epsilon_now(state.final_epsilons, observation.worker, self.clock)

    def bootstrap_value(self, state: QState, transition: Transition) -> Array:
        """What one transition's next observation is worth: max Q(s', ·)."""
        return self.network(state.target_params, transition.next_observation).max()

    def loss(self, value: Array, target: Array) -> Array:
        """Of Q(s, a) against its target, elementwise."""
        return squared_error(value, target)

    def optimizer(self) -> Optimizer:
        """For a network. A table takes plain steps."""
        rule = adam if self.optimizer_ == "adam" else rmsprop
        return rule(self.step_size.now(self.clock))

    def keeps_trace(self, transitions: Transition) -> Array:
        """Watkins's Q(lambda) forgets the past at an action that is not greedy."""
        return transitions.extras["was_greedy"]

    def learn(self, state: QState, transitions: Transition, key: Array) -> tuple[QState, Metrics]:
        """One update, from `transitions` [rollout, workers, ...]."""
        if not self.target_period:
            state = state._replace(target_params=state.params)
        # A target is reward - gain * elapsed + discount * bootstrap value. The gain estimates the
        # reward rate, for the average-reward criteria, and stays 0 under plain discounting.
        criterion, terms = self.objective.terms(
            self.task,
            state.criterion,
            transitions,
            lambda x: self.network(state.target_params, x).max(),
        )
        bootstrap_values = vmap(partial(self.bootstrap_value, state), leading_axes=2)(transitions)
        targets = td_targets(terms, bootstrap_values)

        # Q(s, a) is on record from acting, and the parameters have not moved since.
        transitions = self._with_records(state, transitions)
        values = transitions.extras["value"]
        # δ = -∂loss/∂Q, which for the squared error is `targets - values`. Tables and traces need δ
        # itself, so the chain rule is split here, and finished in `_descend`.
        errors = -jax.grad(lambda values: self.loss(values, targets).sum())(values)

        metrics = {"loss": self.loss(values, targets)}
        if self.lambda_ is not None:
            state = self._follow_traces(state, transitions, errors, self.lambda_ * terms.discount)
        elif self.network.is_table:
            state = self._move_cells(state, transitions, errors)
        else:
            state, metrics["gradient_norm"] = self._descend(state, transitions, errors)

        criterion = self.objective.update_gain(
            self.task, criterion, terms, targets - values, in_turn=self._in_turn
        )
        state = state._replace(
            params=self.network.observing(state.params, transitions.observation, key)
        )
        state = state._replace(criterion=criterion, target_params=self._next_target_params(state))
        return state, metrics | self.objective.metrics(criterion, values)

    def _descend(
        self, state: QState, transitions: Transition, errors: Array
    ) -> tuple[QState, Array]:
        """A step down the gradient of the mean loss, which is the mean of -δ ∇Q(s, a)."""

        def gradient_of(transitions: Transition, errors: Array) -> Any:
            def weighted_values(params: Any) -> Array:
                def q_taken(transition: Transition) -> Array:
                    return self.network(params, transition.observation)[transition.action]

                return (-errors * vmap(q_taken, leading_axes=errors.ndim)(transitions)).mean()

            # A user's model may hold integer constants, hence `allow_int`.
            return jax.grad(weighted_values, allow_int=True)(state.params)

        if self._in_turn:  # A gradient for each worker, all at the parameters that they acted with.
            gradients = vmap(gradient_of)(*by_worker((transitions, errors)))
            return self._step_in_turn(state, gradients), vmap(gradient_norm)(gradients)
        gradient = gradient_of(transitions, errors)
        return self._step(state, gradient), gradient_norm(gradient)

    def policy(self, snapshot: Any) -> Policy:
        return self.network.greedy_policy(snapshot)

    def check(self) -> None:
        self.network.require_feedforward()
        if self.network.is_table:
            check_table_batch(self.workers * self.rollout)

    def _with_records(self, state: QState, transitions: Transition) -> Transition:
        """A subclass's own `act` may have recorded nothing, or another action's value."""
        if type(self).act is QLearning.act:
            return transitions
        record = vmap(
            lambda x: _record(self.network(state.params, x.observation), x.action), leading_axes=2
        )
        return transitions._replace(extras=record(transitions))

    def _step(self, state: QState, gradient: Any) -> QState:
        params, opt_state = self.optimizer().step(state.params, state.opt_state, gradient)
        return state._replace(params=params, opt_state=opt_state)

    def _step_in_turn(self, state: QState, gradients: Any) -> QState:
        params, opt_state = self.optimizer().steps(state.params, state.opt_state, gradients)
        return state._replace(params=params, opt_state=opt_state)

    def _move_cells(self, state: QState, transitions: Transition, errors: Array) -> QState:
        samples = transitions.observation, transitions.action, transitions.extras["value"], errors
        rate = self.step_size.now(self.clock)
        params = update_table(self.task, state.params, *samples, rate, in_turn=self._in_turn)
        return state._replace(params=params)

    def _follow_traces(
        self, state: Any, transitions: Transition, errors: Array, decays: Array
    ) -> QState:
        traces, credit = state.traces.assign_credit(
            self.network, state.params, transitions, errors, decays, self.keeps_trace(transitions)
        )
        state = state._replace(traces=traces)
        if self.network.is_table:
            rate = self.step_size.now(self.clock)
            return state._replace(params=credit.applied_to_table(state.params, rate))
        if self._in_turn:
            return self._step_in_turn(state, credit.gradients())
        return self._step(state, jax.tree.map(lambda x: x.mean(0), credit.gradients()))

    def _next_target_params(self, state: QState) -> Any:
        if not self.target_period:
            return None
        period = min(max(self.target_period // (self.workers * self.rollout), 1), 2**31 - 1)
        is_due = (self.clock.iteration + 1) % period == 0
        return cond(is_due, lambda: state.params, lambda: state.target_params)

    @property
    def _in_turn(self) -> bool:
        return self.updates == "sequential"


def _record(q_values: Array, action: Array) -> dict[str, Array]:
    return {"value": q_values[action], "was_greedy": q_values[action] >= q_values.max()}
