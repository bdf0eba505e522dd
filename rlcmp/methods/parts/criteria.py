"""What a learner maximises: discounted return, or reward for each unit of the task's clock.

Every criterion has the same target, `reward - gain * elapsed + discount * next value`, where the
gain is an estimate of the reward rate. They differ in the time, the discount and that estimate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from rlcmp.accelerator.loops import scan
from rlcmp.cpu.lanes import vmap
from rlcmp.engine.method import Metrics
from rlcmp.engine.rollout import Transition
from rlcmp.numerics.scale import RunningScale
from rlcmp.options.declaration import IfRange, option
from rlcmp.options.search import log_uniform, one_minus_log_uniform
from rlcmp.tasks.spec import Observation, TaskSpec

_TYPICAL_VALUE = 5.0
"""The size that normalised returns have: enough to stand out from a fresh network's outputs."""
_DIFFERENTIAL_MEMORY = 0.9
"""Less the gain, values no longer grow with the horizon. Their size is judged at this discount."""


class Terms(NamedTuple):
    """The parts of a target, for each transition."""

    reward: Array
    """The reward minus the gain times `elapsed`, in the unit that values have."""
    elapsed: Array
    """The time for which the gain is charged."""
    discount: Array


class CriterionState(NamedTuple):
    gain: Array
    """The estimated reward rate, in the task's units. Plain discounting leaves it at 0."""
    reference: Observation | None
    """For "rvi": the observations [workers, ...] whose mean value is the estimate."""
    returns: Array | None
    """The discounted sum of each worker's past rewards, if rewards are normalised."""
    return_scale: RunningScale | None
    durations: RunningScale | None
    """If time is counted in steps."""

    @property
    def reward_unit(self) -> Any:
        """What a value of 1 is in the task's units."""
        return 1.0 if self.return_scale is None else value_unit(self.return_scale)

    @property
    def time_unit(self) -> Any:
        return 1.0 if self.durations is None else self.durations.value


@dataclass(frozen=True, kw_only=True)
class Criterion:
    """A part that turns transitions into the terms of their targets."""

    criterion: Literal["discounted", "average", "centered", "rvi"] = option(
        "discounted",
        "average: reward less a learned rate. centered: the same, discounted. rvi: reward less "
        "the mean value of the workers' first observations.",
    )
    gamma: float = option(
        one_minus_log_uniform(3e-3, 0.07),
        "Discount for one time_unit.",
        when={"criterion": ("discounted", "centered")},
        at_least=0,
        at_most=1,
    )
    beta: float = option(
        log_uniform(3e-3, 1.0),
        "Step size of the learned reward rate, for each update.",
        when={"criterion": ("average", "centered")},
        at_least=0,
    )
    time_unit: Literal["clock", "step"] = option(
        IfRange(("gamma", "beta"), "step", "clock"),
        "The time that gamma and beta are for: 1 on the task's clock, or a typical step.",
    )
    normalise_rewards: bool = option(
        True, "Divide rewards by the running size of the discounted return."
    )

    def init(self, first: Observation) -> CriterionState:
        workers, scales = len(jax.tree.leaves(first.value)[0]), self.normalise_rewards
        return CriterionState(
            gain=jnp.float32(0),
            reference=first if self.criterion == "rvi" else None,
            returns=jnp.zeros(workers, jnp.float32) if scales else None,
            return_scale=RunningScale.zeros() if scales else None,
            durations=RunningScale.zeros() if self.time_unit == "step" else None,
        )

    def terms(
        self,
        task: TaskSpec,
        state: CriterionState,
        transitions: Transition,
        state_value: Callable[[Observation], Array],
    ) -> tuple[CriterionState, Terms]:
        """The terms of `transitions` [steps, workers], and the state that has taken them in.

        Args:
            state_value: what an observation is worth. "rvi" reads its gain off it.
        """
        return self._terms(task, self.observing(task, state, transitions), transitions, state_value)

    def observing(
        self, task: TaskSpec, state: CriterionState, transitions: Transition
    ) -> CriterionState:
        """With the newest `transitions` [steps, workers] in the scales of time and of returns."""
        if state.durations is not None:
            state = state._replace(durations=state.durations.plus(transitions.duration))
        if state.returns is None or state.return_scale is None:
            return state
        _, discount = self._clocks(task, transitions, transitions.duration / state.time_unit)
        is_differential = task.horizon is None and self.criterion != "discounted"
        kept = jnp.minimum(discount, _DIFFERENTIAL_MEMORY) if is_differential else discount
        steps = transitions.reward, jnp.where(transitions.ended, 0, kept)
        carried, returns = scan(_add_to_return, state.returns, steps)
        return state._replace(returns=carried, return_scale=state.return_scale.plus(returns))

    def replayed(
        self,
        task: TaskSpec,
        state: CriterionState,
        batch: Any,
        state_value: Callable[[Observation], Array],
    ) -> tuple[CriterionState, Terms]:
        """As `terms`, for the samples of a replayed `Batch`, in today's scales and gain."""
        state, terms = self._terms(task, state, batch.steps, state_value)
        return state, batch.joined(terms)

    def update_gain(
        self,
        task: TaskSpec,
        state: CriterionState,
        terms: Terms,
        td_errors: Array,
        *,
        in_turn: bool = False,
    ) -> CriterionState:
        """After an update: "average" and "centered" move it by `beta` times the mean TD error.

        Args:
            td_errors: [steps, workers], or [samples].
            in_turn: move it once for each worker. A worker's errors are then corrected for the
                moves before its turn, or all would mend the same gap, and together overshoot it.
        """
        if self.criterion not in ("average", "centered"):
            return state

        def turn(moved: Array, means: tuple[Array, Array]) -> tuple[Array, None]:
            td_error, elapsed = means
            return moved + self.beta * (td_error - moved * elapsed), None

        means = td_errors.mean(0), terms.elapsed.mean(0)
        moved = scan(turn, jnp.float32(0), means)[0] if in_turn else self.beta * means[0].mean()
        if state.return_scale is not None:  # Before the first reward, errors have no unit.
            moved = jnp.where(state.return_scale.is_known, moved, 0)
        return state._replace(
            gain=state.gain + moved * state.reward_unit / self._gain_time(task, state)
        )

    def metrics(self, state: CriterionState, values: Array) -> Metrics:
        """In the task's units."""
        gain = {} if self.criterion == "discounted" else {"gain": state.gain}
        return {"value": values * state.reward_unit, **gain}

    def _terms(
        self,
        task: TaskSpec,
        state: CriterionState,
        transitions: Transition,
        state_value: Callable[[Observation], Array],
    ) -> tuple[CriterionState, Terms]:
        elapsed, discount = self._clocks(task, transitions, transitions.duration / state.time_unit)
        gain_time = self._gain_time(task, state)
        if state.reference is not None:
            value = vmap(state_value)(state.reference).mean()
            state = state._replace(gain=value * state.reward_unit / gain_time)
        reward = transitions.reward - state.gain * gain_time * elapsed
        return state, Terms(reward / state.reward_unit, elapsed, discount)

    def _clocks(
        self, task: TaskSpec, transitions: Transition, duration: Array
    ) -> tuple[Array, Array]:
        """The time for which the gain is charged, and the discount."""
        ended = transitions.ended
        if self.criterion in ("average", "rvi"):
            # An episodic task is scored by the episode, so there time passes as one ends.
            elapsed = duration if task.horizon is None else ended.astype(jnp.float32)
            return elapsed, jnp.where(ended, 0.0, 1.0)
        gamma = jnp.asarray(self.gamma, jnp.float32)
        discount = jnp.where(transitions.terminated, 0, gamma**duration)
        if self.criterion == "discounted":
            return jnp.zeros_like(discount), discount
        # This lowers every value by gain / (1 - gamma) exactly, and so changes no policy, whatever
        # the durations and terminations. For a plain step, `elapsed` is 1 (Naik et al. 2024).
        return jnp.where(gamma < 1, (1 - discount) / (1 - gamma), duration), discount

    def _gain_time(self, task: TaskSpec, state: CriterionState) -> Any:
        """One unit of `elapsed`, on the clock of the gain."""
        counts_episodes = task.horizon is not None and self.criterion in ("average", "rvi")
        return 1.0 if counts_episodes else state.time_unit


def value_unit(return_scale: RunningScale) -> Array:
    """What a network's value of 1 should stand for, where returns have this scale."""
    return return_scale.value / _TYPICAL_VALUE


def _add_to_return(carried: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
    reward, kept = step
    return kept * (carried + reward), carried + reward


def td_targets(terms: Terms, bootstrap_values: Array) -> Array:
    """The one-step targets (Sutton and Barto 2018, equations 6.5 and 10.10), elementwise.

    Args:
        bootstrap_values: what each next observation is worth.
    """
    chex.assert_equal_shape([*terms, bootstrap_values])
    return terms.reward + terms.discount * bootstrap_values


def lambda_returns(terms: Terms, bootstrap_values: Array, ended: Array, lambda_: float) -> Array:
    """The lambda-return of each step (Sutton and Barto 2018, equation 12.18), [steps, workers].

    It looks no further than the end of an episode, or of the rollout. Less the step's own value,
    it is the generalised advantage estimate.
    """
    chex.assert_equal_shape([*terms, bootstrap_values, ended])

    def back(next_return: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, discount, bootstrap_value, ended = step
        lookahead = jnp.where(ended, 0, lambda_ * (next_return - bootstrap_value))
        return (reward + discount * (bootstrap_value + lookahead),) * 2

    steps = terms.reward, terms.discount, bootstrap_values, ended
    return scan(back, bootstrap_values[-1], steps, reverse=True)[1]
