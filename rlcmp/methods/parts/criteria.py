"""What a learner maximises: discounted return, or reward for each unit of the task's clock.

Every criterion has the same target, `reward - gain * elapsed + discount * next value`, where the
gain is an estimate of the reward rate. They differ in the time, the discount and that estimate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax

from rlcmp.cpu.lanes import vmap
from rlcmp.engine.method import Metrics
from rlcmp.engine.rollout import Transition
from rlcmp.options.declaration import option
from rlcmp.options.search import log_uniform, one_minus_log_uniform
from rlcmp.tasks.spec import Observation, TaskSpec


class Terms(NamedTuple):
    """The parts of a target, for each transition."""

    reward: Array
    """The reward minus the gain times `elapsed`."""
    elapsed: Array
    """The time for which the gain is charged."""
    discount: Array


class Gain(NamedTuple):
    """A learner's estimate of the reward rate. Plain discounting leaves it at 0."""

    value: Array
    reference: Observation | None
    """For "rvi": the observations [workers, ...] whose mean value is the estimate."""


@dataclass(frozen=True, kw_only=True)
class Criterion:
    """A part that turns transitions into the terms of their targets, and keeps the `Gain`."""

    criterion: Literal["discounted", "average", "centered", "rvi"] = option(
        "discounted",
        "average: reward less a learned rate. centered: the same, discounted. rvi: reward less "
        "the mean value of the workers' first observations.",
    )
    gamma: float = option(
        one_minus_log_uniform(1e-3, 0.5),
        "Discount for one unit of time.",
        when={"criterion": ("discounted", "centered")},
        at_least=0,
        at_most=1,
    )
    beta: float = option(
        log_uniform(1e-3, 1.0),
        "Step size of the learned reward rate, for each update.",
        when={"criterion": ("average", "centered")},
        at_least=0,
    )

    def initial_gain(self, first: Observation) -> Gain:
        return Gain(jnp.float32(0), first if self.criterion == "rvi" else None)

    def refresh_gain(self, gain: Gain, state_value: Callable[[Observation], Array]) -> Gain:
        """Before an update: "rvi" reads its gain off the value function. Others keep theirs."""
        if gain.reference is None:
            return gain
        return gain._replace(value=vmap(state_value)(gain.reference).mean())

    def terms(self, task: TaskSpec, transitions: Transition, gain: Gain) -> Terms:
        reward, duration, ended = transitions.reward, transitions.duration, transitions.ended
        if self.criterion in ("average", "rvi"):
            # An episodic task is scored by the episode, so there time passes as one ends.
            elapsed = duration if task.horizon is None else ended.astype(jnp.float32)
            return Terms(reward - gain.value * elapsed, elapsed, jnp.where(ended, 0.0, 1.0))
        gamma = jnp.asarray(self.gamma, jnp.float32)
        discount = jnp.where(transitions.terminated, 0, gamma**duration)
        if self.criterion == "discounted":
            return Terms(reward, jnp.zeros_like(discount), discount)
        # This lowers every value by gain / (1 - gamma) exactly, and so changes no policy, whatever
        # the durations and terminations. For a plain step, `elapsed` is 1 (Naik et al. 2024).
        elapsed = jnp.where(gamma < 1, (1 - discount) / (1 - gamma), duration)
        return Terms(reward - gain.value * elapsed, elapsed, discount)

    def update_gain(
        self, gain: Gain, terms: Terms, td_errors: Array, *, in_turn: bool = False
    ) -> Gain:
        """After an update: "average" and "centered" move it by `beta` times the mean TD error.

        Args:
            td_errors: [steps, workers].
            in_turn: move it once for each worker. A worker's errors are then corrected for the
                moves before its turn, or all would mend the same gap, and together overshoot it.
        """
        if self.criterion not in ("average", "centered"):
            return gain
        if not in_turn:
            return gain._replace(value=gain.value + self.beta * td_errors.mean(0).mean())

        def turn(moved: Array, means: tuple[Array, Array]) -> tuple[Array, None]:
            td_error, elapsed = means
            return moved + self.beta * (td_error - moved * elapsed), None

        means = td_errors.mean(0), terms.elapsed.mean(0)
        return gain._replace(
            value=gain.value + lax.scan(turn, jnp.zeros_like(gain.value), means)[0]
        )

    def metrics(self, gain: Gain) -> Metrics:
        return {} if self.criterion == "discounted" else {"gain": gain.value}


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
    return lax.scan(back, bootstrap_values[-1], steps, reverse=True)[1]
