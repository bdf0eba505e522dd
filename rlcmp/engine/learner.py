"""What a learner is: a method that only acts and learns, and leaves the stepping to rlcmp."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from jax import Array

from rlcmp.engine.method import Clock, Metrics
from rlcmp.engine.policy import Policy
from rlcmp.engine.rollout import Transition
from rlcmp.tasks.spec import Decision, Observation, TaskSpec


class Learner(ABC):
    """Pure functions of one run, whose state is any pytree of arrays.

    rlcmp steps `workers` copies of the task `rollout` times with `act`, hands the transitions to
    `learn`, and repeats that until the budget is spent. The constructor's parameters are the
    learner's options. Those that hold a float arrive as traced scalars.
    """

    task: TaskSpec
    """Filled in by rlcmp."""
    clock: Clock
    """Filled in by rlcmp: how far the run has come, for schedules."""

    workers: int = 16
    rollout: int = 5
    version: Any = 1
    """Raise it when the learner's behaviour changes. Runs of different versions are never mixed."""
    needs_next_action: ClassVar[bool] = False
    """Whether transitions have a `next_action`, which the worker is then held to, as in SARSA."""

    @abstractmethod
    def init(self, key: Array, first: Observation) -> Any:
        """The state before any learning. `first` is what the workers see first, [workers, ...]."""

    @abstractmethod
    def act(self, state: Any, observation: Observation, key: Array) -> Array | Decision:
        """One worker's action in training, exploration included."""

    @abstractmethod
    def learn(self, state: Any, transitions: Transition, key: Array) -> tuple[Any, Metrics]:
        """The state after learning from `transitions` [rollout, workers, ...], and what to log."""

    @abstractmethod
    def policy(self, snapshot: Any) -> Policy:
        """The greedy policy, which is what is evaluated."""

    def snapshot(self, state: Any) -> Any:
        """The arrays that `policy` needs. They are stored at each evaluation."""
        return state.params

    def initial_memory(self) -> Any:
        """An observation's `memory` at the start of an episode."""
        return ()

    def check(self) -> None:  # noqa: B027
        """Raise an `InputError` if the options do not suit `self.task`."""

    def bound_to(self, task: TaskSpec, clock: Clock | None = None) -> Self:
        """A copy with `task` and `clock` filled in; by default, at the start of a run."""
        bound = copy.copy(self)
        vars(bound).update(task=task, clock=clock or Clock.at_start())
        return bound
