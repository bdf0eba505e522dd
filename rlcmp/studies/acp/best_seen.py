"""Learners that report the best policy that they had after any episode, as evolution does.

Like evolution, they thus choose among 5,000 exactly scored policies. That scoring is not charged.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlcmp.engine.evaluation import Play, evaluate
from rlcmp.engine.method import Metrics
from rlcmp.engine.rollout import Transition
from rlcmp.methods.monte_carlo import MonteCarlo
from rlcmp.methods.q_learning import QLearning
from rlcmp.methods.sarsa import Sarsa
from rlcmp.studies.acp.paper import EPISODE_STEPS
from rlcmp.tasks.spec import Observation


class Watched(NamedTuple):
    learner: Any
    best: Any
    best_reward: Array


def reporting_best(learner: Any) -> type:
    """The subclass of the method `learner` that learns alike, and reports its best."""

    @dataclass(frozen=True, kw_only=True)
    class ReportsBest(learner):
        def init(self, key: Array, first: Observation) -> Watched:
            state = super().init(key, first)
            return Watched(state, state.params, jnp.float32(-jnp.inf))

        def act(self, state: Watched, observation: Observation, key: Array) -> Array:
            return super().act(state.learner, observation, key)

        def learn(
            self, state: Watched, transitions: Transition, key: Array
        ) -> tuple[Watched, Metrics]:
            learned, metrics = super().learn(state.learner, transitions, key)
            current, record = learned.params, (state.best, state.best_reward)

            def challenge() -> Any:
                reward = evaluate(self.task, self.policy(current), key, 0, Play()).tally.reward
                better = reward > state.best_reward
                return jax.tree.map(lambda *x: jnp.where(better, *x), (current, reward), record)

            period = max(EPISODE_STEPS // (self.workers * self.rollout), 1)
            due = (self.clock.iteration + 1) % period == 0
            return Watched(learned, *lax.cond(due, challenge, lambda: record)), metrics

        def snapshot(self, state: Watched) -> Any:
            return state.best

    return ReportsBest


BestMonteCarlo, BestQLearning, BestSarsa = map(reporting_best, (MonteCarlo, QLearning, Sarsa))
