"""Every-visit Monte Carlo control (Sutton and Barto 2018, chapter 5).

A rollout is as long as the horizon, so an episode that it leaves unfinished ends in the next one.
Each update learns from the steps, of this rollout and the last, whose episodes have just ended.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from rlcmp.accelerator.loops import scan
from rlcmp.cpu.lanes import vmap
from rlcmp.engine.learner import Learner
from rlcmp.engine.method import Metrics
from rlcmp.engine.policy import Policy
from rlcmp.engine.rollout import Transition
from rlcmp.errors import InputError
from rlcmp.methods.parts.criteria import value_unit
from rlcmp.methods.parts.exploration import EpsilonGreedy, epsilon_greedy
from rlcmp.methods.parts.losses import squared_error
from rlcmp.methods.parts.optimizers import adam, gradient_norm
from rlcmp.methods.parts.tabular import average_into_table
from rlcmp.models.architecture import Architecture
from rlcmp.models.heads import ActionValues
from rlcmp.models.network import Network
from rlcmp.numerics.noise import fold_in
from rlcmp.numerics.scale import RunningScale
from rlcmp.options.declaration import AllBut, Depends, option, part
from rlcmp.options.search import log_uniform
from rlcmp.tasks.spec import Observation


class PartialReturns(NamedTuple):
    """What has followed each step so far, as arrays [steps, workers]."""

    so_far: Array
    """The discounted reward from this step to the end of its episode, or of its rollout."""
    discount: Array
    """On whatever comes after the rollout."""
    unfinished: Array


class MonteCarloState(NamedTuple):
    params: Any
    opt_state: Any
    """For a table, the count of visits to each cell."""
    return_scale: RunningScale | None
    """A network learns returns divided by it."""
    final_epsilons: Array
    last_rollout: tuple[Observation, Array, PartialReturns]
    """Its observations, actions and returns."""


def partial_returns(rewards: Array, discounts: Array, ended: Array) -> PartialReturns:
    """From arrays [steps, workers]."""
    chex.assert_equal_shape([rewards, discounts, ended])

    def back(later: PartialReturns, step: Any) -> tuple[PartialReturns, PartialReturns]:
        reward, discount, ended = step
        discount = jnp.where(ended, 0, discount)
        so_far = reward + discount * later.so_far
        return (PartialReturns(so_far, discount * later.discount, later.unfinished & ~ended),) * 2

    last = jnp.zeros_like(rewards[0]), jnp.ones_like(rewards[0]), jnp.ones_like(ended[0])
    return scan(back, PartialReturns(*last), (rewards, discounts, ended), reverse=True)[1]


@dataclass(frozen=True, kw_only=True)
class MonteCarlo(Learner):
    """Every-visit Monte Carlo: a table averages whole returns, and a network regresses on them."""

    version = 2

    architecture: Architecture = part(Architecture)
    exploration: EpsilonGreedy = part(EpsilonGreedy)
    gamma: float = option(1.0, "Discount for one unit of time.", at_least=0, at_most=1)
    learning_rate: float = option(
        Depends("model", {"linear": log_uniform(3e-3, 1.0)}, log_uniform(3e-4, 1e-2)),
        "Step size of Adam, lowered linearly to 0 over the budget.",
        when={"model": AllBut(["table"])},
        at_least=0,
    )
    workers: int = option(1, "Copies of the task that share the model.", at_least=1, at_most=2**20)

    @property
    def rollout(self) -> int:  # type: ignore[override]
        return self.task.horizon or 0

    @cached_property
    def network(self) -> Network:
        return self.architecture.network(ActionValues(self.task))

    def init(self, key: Array, first: Observation) -> MonteCarloState:
        params = self.network.observing(self.network.init(fold_in(key, 0)), first)
        counts = jax.tree.map(lambda x: jnp.zeros(x.shape, jnp.uint32), params)
        zeros = jnp.zeros((self.rollout, self.workers), jnp.float32)
        return MonteCarloState(
            params=params,
            opt_state=counts if self.network.is_table else adam(0.0).init(params),
            return_scale=None if self.network.is_table else RunningScale.zeros(),
            final_epsilons=self.exploration.final_epsilons(fold_in(key, 2), self.workers),
            last_rollout=(  # None of its steps is unfinished, so none is learned from.
                jax.tree.map(lambda x: jnp.broadcast_to(x, (self.rollout, *x.shape)), first),
                zeros.astype(jnp.int32),
                PartialReturns(zeros, zeros, zeros.astype(bool)),
            ),
        )

    def act(self, state: MonteCarloState, observation: Observation, key: Array) -> Array:
        greedy_action = self.network(state.params, observation).argmax()
        epsilon = self.exploration.epsilon_now(state.final_epsilons, observation.worker, self.clock)
        return epsilon_greedy(self.task, greedy_action, epsilon, observation, key)

    def learn(
        self, state: MonteCarloState, transitions: Transition, key: Array
    ) -> tuple[MonteCarloState, Metrics]:
        new = partial_returns(
            transitions.reward, self.gamma**transitions.duration, transitions.ended
        )
        *old_steps, old = state.last_rollout
        new_steps = [transitions.observation, transitions.action]
        observations, actions = jax.tree.map(lambda *x: jnp.concatenate(x), old_steps, new_steps)
        returns = jnp.concatenate([old.so_far + old.discount * new.so_far[0], new.so_far])
        complete = jnp.concatenate([old.unfinished, ~new.unfinished])
        state = state._replace(last_rollout=(transitions.observation, transitions.action, new))
        if not self.network.is_table:
            return self._regress(state, observations, actions, returns, complete)
        params, counts = average_into_table(
            self.task, state.params, state.opt_state, observations, actions, returns, complete
        )
        return state._replace(params=params, opt_state=counts), {}

    def _regress(
        self, state: Any, observations: Observation, actions: Array, returns: Array, complete: Array
    ) -> tuple[MonteCarloState, Metrics]:
        scale = state.return_scale.plus(jnp.where(complete, returns, 0))
        targets = returns / value_unit(scale)

        def mean_loss(params: Any) -> Array:
            value = vmap(lambda seen, action: self.network(params, seen)[action], leading_axes=2)
            values = jnp.where(complete, value(observations, actions), targets)
            # Half of the samples are complete, on average.
            return 2 * squared_error(values, targets).mean()

        loss, gradient = jax.value_and_grad(mean_loss, allow_int=True)(state.params)
        optimizer = adam(self.learning_rate * (1 - self.clock.progress))
        params, opt_state = optimizer.step(state.params, state.opt_state, gradient)
        params = self.network.observing(params, state.last_rollout[0])
        state = state._replace(params=params, opt_state=opt_state, return_scale=scale)
        return state, {"loss": loss, "gradient_norm": gradient_norm(gradient)}

    def policy(self, snapshot: Any) -> Policy:
        return self.network.greedy_policy(snapshot)

    def check(self) -> None:
        self.network.require_feedforward()
        if self.task.horizon is None:
            raise InputError(
                "monte_carlo learns from whole episodes, and this task never ends. "
                "Use q_learning or sarsa, or list this method's tasks."
            )
