"""What a method is."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from rlcmp.engine.policy import Policy
from rlcmp.tasks.base import Task


class Clock(NamedTuple):
    """Where a run stands when an iteration begins."""

    iteration: Array
    """How many iterations are done, as uint32."""
    progress: Array
    """The fraction of the budget that is spent, for schedules."""

    @classmethod
    def at_start(cls) -> "Clock":
        zeros: Any = np.uint32(0), np.float32(0)
        return cls(*zeros)


Metrics = dict[str, Any]
"""Numbers to log, by name. An array is logged as its mean."""


class Logged(NamedTuple):
    """What `Method.iterate` returns in place of the bare state, if it has metrics."""

    state: Any
    metrics: Metrics

    @classmethod
    def of(cls, result: Any) -> "Logged":
        return result if isinstance(result, cls) else cls(result, {})


class Method(ABC):
    """Pure functions of one run, whose state is any pytree of arrays.

    This is the general form, in which the method steps the task itself. Most are a `Learner`.

    The constructor's parameters are the method's options. Those that hold a float arrive as
    traced scalars, so that one compiled program serves all their values.
    """

    version: Any = 1
    """Raise it when the method's behaviour changes. Runs of different versions are never mixed."""

    @abstractmethod
    def steps_per_iteration(self, task: Task) -> int:
        """The environment steps that `iterate` takes; the most that it can, if that varies.

        It is called before any training, so it is also the place to refuse an unsuitable task
        with an `InputError`.
        """

    @abstractmethod
    def init(self, task: Task, key: Array) -> Any:
        """The state before any learning."""

    @abstractmethod
    def iterate(self, task: Task, state: Any, key: Array, clock: Clock) -> Any:
        """The state after one more iteration, bare or `Logged` with metrics."""

    @abstractmethod
    def snapshot(self, state: Any) -> Any:
        """The arrays that `policy` needs. They are stored at each evaluation."""

    @abstractmethod
    def policy(self, task: Task, snapshot: Any) -> Policy:
        """The greedy policy: a function from observation to action, or one with memory."""

    def steps_in_init(self, task: Task) -> int:
        """The environment steps that `init` takes. They count against the budget."""
        return 0

    def steps_used(self, state: Any) -> Array | None:
        """The steps that the last iteration really took; None if it always takes the most."""
        return None
