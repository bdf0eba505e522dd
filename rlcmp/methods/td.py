"""Q-learning and SARSA, with workers that share one model (Mnih et al. 2016, in lockstep)."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from rlcmp.engine.method import Clock, Method
from rlcmp.engine.policy import Policy
from rlcmp.engine.rollout import Experience, Worker, collect, observe_all, start_workers
from rlcmp.errors import InputError
from rlcmp.methods import criteria, traces
from rlcmp.methods.criteria import CriterionOptions
from rlcmp.methods.exploration import BE_GREEDY, ExplorationOptions, draw_cues, explorer, value_of
from rlcmp.methods.network_update import NetworkUpdate
from rlcmp.methods.table_update import MAX_SAMPLES, TableUpdate
from rlcmp.models.choice import ModelOptions
from rlcmp.models.table import Table
from rlcmp.models.variables import trainable
from rlcmp.numerics import noise
from rlcmp.numerics.lanes import lanewise, stepwise
from rlcmp.options import Depends, option
from rlcmp.search import log_uniform
from rlcmp.tasks.base import Task


class TDState(NamedTuple):
    params: Any
    target_params: Any
    """None without a target network."""
    optimizer: Any
    gain: Array
    """The estimated reward per unit of time."""
    reference: Array | None
    """The workers' first observations, for the criterion "rvi"."""
    traces: Any
    """Arrays [..., workers] like `params`, or None."""
    workers: Worker
    final_epsilons: Array
    promised: Array
    """The cue [workers] for the next step: SARSA must take the action that it bootstrapped on."""


@dataclass(frozen=True, kw_only=True)
class TemporalDifference(ExplorationOptions, CriterionOptions, ModelOptions, Method):
    """All that Q-learning and SARSA share, which is all but the next value in the target."""

    on_policy: ClassVar[bool]

    learning_rate: float = option(
        Depends("model", {"linear": log_uniform(1e-2, 10.0)}, log_uniform(1e-3, 1.0)),
        "Step size: of RMSProp for a network, of the plain rule for a table.",
        at_least=0,
    )
    anneal: bool = option(True, "Lower the learning rate linearly to 0 over the budget.")
    workers: int = option(16, "Copies of the task that share the model.", at_least=1, at_most=2**20)
    rollout: int = option(5, "Steps of each worker in one update.", at_least=1, at_most=2**20)
    updates: Literal["averaged", "sequential"] = option(
        "averaged", "Average the workers' updates into one, or apply them in turn."
    )
    target_period: int = option(
        Depends("model", {"table": 0}, 40_000),
        "Steps between copies to the target network. 0: no target network.",
        at_least=0,
    )
    lambda_: float | None = option(
        None, "Decay of accumulating eligibility traces. Unset: no traces.", at_least=0, at_most=1
    )

    def steps_per_iteration(self, task: Task) -> int:
        samples = self.workers * self.rollout
        if isinstance(self.network(task), Table) and samples > MAX_SAMPLES:
            raise InputError(
                f"workers x rollout is {samples:,}, and a table takes at most {MAX_SAMPLES:,} "
                "samples in one update. Lower either."
            )
        return samples

    def init(self, task: Task, key: Array) -> TDState:
        params = self.initial_parameters(task, noise.derive(key, 0))
        agent = explorer(self.action_values(task, params))
        workers = start_workers(task, agent, noise.derive(key, 1), self.workers)
        return TDState(
            params=params,
            target_params=params if self.target_period else None,
            optimizer=self._update(task, 0.0).init(params),
            gain=jnp.float32(0),
            reference=observe_all(task, workers) if self.criterion == "rvi" else None,
            traces=None if self.lambda_ is None else traces.blank(trainable(params), self.workers),
            workers=workers,
            final_epsilons=self.final_epsilons(noise.derive(key, 2), self.workers),
            promised=jnp.full(self.workers, BE_GREEDY, jnp.int32),
        )

    def iterate(self, task: Task, state: TDState, key: Array, clock: Clock) -> TDState:
        state, seen, next_actions = self.act(task, state, key, clock)
        return self.learn(task, state, seen, next_actions, clock)

    def snapshot(self, state: TDState) -> Any:
        return state.params

    def policy(self, task: Task, snapshot: Any) -> Policy:
        return self.greedy_policy(task, snapshot)

    def learn(
        self, task: Task, state: TDState, seen: Experience, next_actions: Array, clock: Clock
    ) -> TDState:
        """One update from experience gathered under `state.params`."""
        target_params = state.target_params if self.target_period else state.params
        target_values = self.action_values(task, target_params)
        next_values = stepwise(lambda x, action: self._next_value(target_values(x), action))(
            seen.next_observation, next_actions
        )
        gain = state.gain
        if state.reference is not None:
            gain = lanewise(lambda x: target_values(x).max())(state.reference).mean()
        terms = self.terms(task, seen, gain)
        errors = criteria.td_error(seen.notes.value, terms, next_values)

        update = self._update(task, clock.progress)
        if self.lambda_ is None:
            learned = update.apply(
                state.params, state.optimizer, seen.observation, seen.action, errors
            )
        else:
            decays = jnp.where(seen.ended, 0, self.lambda_ * terms.discount)
            gradient = partial(update.gradient, state.params)
            eligible, credit = traces.assign_credit(
                state.traces, gradient, seen, errors, decays, cut=not self.on_policy
            )
            learned = update.apply_traced(state.params, state.optimizer, credit, self.rollout)
            state = state._replace(traces=eligible)
        params, optimizer = learned
        return state._replace(
            params=params,
            optimizer=optimizer,
            target_params=self._next_target(params, state.target_params, clock),
            gain=self._next_gain(gain, errors, terms.clock),
        )

    @abstractmethod
    def _next_value(self, values: Array, next_action: Array) -> Array:
        """What the next observation is worth, from its action `values`."""

    def act(
        self, task: Task, state: TDState, key: Array, clock: Clock
    ) -> tuple[TDState, Experience, Array]:
        """Roll the workers out. Also gives the action that follows each step, if `on_policy`."""
        agent = explorer(self.action_values(task, state.params))
        epsilons = self.epsilons(state.final_epsilons, clock.progress)
        cues = draw_cues(key, epsilons, task.actions, self.rollout + self.on_policy)
        if not self.on_policy:
            workers, seen = collect(task, agent, state.workers, cues, key)
            return state._replace(workers=workers), seen, seen.action

        first = jnp.where(state.promised == BE_GREEDY, cues[0], state.promised)
        own_cues = jnp.concatenate([first[None], cues[1:-1]])
        workers, seen = collect(task, agent, state.workers, own_cues, key)
        # The next step's action is known, except after the last step and where episodes end.
        known = self.rollout - 1 if task.horizon is None else 0
        choose = stepwise(lambda observation, cue: agent.decide((), observation, cue)[1])
        chosen = choose(seen.next_observation[..., known:, :], cues[known + 1 :])
        next_actions = jnp.concatenate([seen.action[1 : known + 1], chosen])
        promised = jnp.where(seen.ended[-1], BE_GREEDY, next_actions[-1])
        return state._replace(workers=workers, promised=promised), seen, next_actions

    def _update(self, task: Task, progress: Any) -> NetworkUpdate | TableUpdate:
        network, in_turn = self.network(task), self.updates == "sequential"
        rate = self.learning_rate * (1 - progress) if self.anneal else self.learning_rate
        if isinstance(network, Table):
            return TableUpdate(network, rate, in_turn)
        return NetworkUpdate(network, rate, in_turn)

    def _next_target(self, params: Any, target_params: Any, clock: Clock) -> Any:
        if not self.target_period:
            return None
        period = min(max(self.target_period // (self.workers * self.rollout), 1), 2**31 - 1)
        due = (clock.iteration + 1) % period == 0
        return lax.cond(due, lambda: params, lambda: target_params)

    def _next_gain(self, gain: Array, errors: Array, clocks: Array) -> Array:
        if not self.learns_gain:
            return gain
        if self.updates == "sequential":
            return criteria.gain_after_turns(gain, self.beta, errors, clocks)
        return criteria.gain_after_mean(gain, self.beta, errors)


@dataclass(frozen=True, kw_only=True)
class QLearning(TemporalDifference):
    """Q-learning: learns the values of the greedy policy, whatever the workers do."""

    on_policy = False

    def _next_value(self, values: Array, next_action: Array) -> Array:
        return values.max()


@dataclass(frozen=True, kw_only=True)
class Sarsa(TemporalDifference):
    """SARSA: learns the values of the policy that the workers follow, exploration included."""

    on_policy = True

    def _next_value(self, values: Array, next_action: Array) -> Array:
        return value_of(values, next_action)
