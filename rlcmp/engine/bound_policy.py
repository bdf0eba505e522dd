"""A policy that knows which task it was made for, and refuses to answer for another."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlcmp.engine.policy import as_action
from rlcmp.errors import InputError
from rlcmp.tasks.base import Task

NO_ACTION = -1
"""The answer to an unknown observation in compiled code, which cannot raise an error."""


def bound_to(task: Task, policy: Any) -> Any:
    return (BoundWithMemory if hasattr(policy, "step") else BoundFunction)(task, policy)


class BoundPolicy:
    def __init__(self, task: Task, policy: Any) -> None:
        self._actions, self._space, self._policy = task.actions, task.observations, policy

    def check_suits(self, task: Task) -> None:
        if task.actions != self._actions:
            raise InputError(
                f"this policy was made for a task with {self._actions} actions, and this one has "
                f"{task.actions}. Use it on the task that it was made for."
            )

    def _checked(self, observation: Any) -> Array:
        """`observation`, as users type it, as an array."""
        observation = jnp.asarray(observation)
        if observation.shape != self._space.shape:
            raise InputError(
                f"this policy takes observations of the shape {list(self._space.shape)}, "
                f"not {list(observation.shape)}."
            )
        admitted = self._space.admits(observation)
        if not isinstance(admitted, jax.core.Tracer) and not admitted:
            low, high = (
                np.array2string(x, threshold=12) for x in (self._space.low, self._space.high)
            )
            raise InputError(
                f"this policy's task never gives the observation {observation}. Its observations "
                f"lie between {low} and {high}, in the task's own units."
            )
        return observation

    def _vouched(self, observation: Array, action: Array) -> Array:
        return jnp.where(self._space.admits(observation), as_action(action), NO_ACTION)


class BoundFunction(BoundPolicy):
    def __call__(self, observation: Any) -> Array:
        observation = self._checked(observation)
        return self._vouched(observation, self._policy(observation))


class BoundWithMemory(BoundPolicy):
    def init(self) -> Any:
        return self._policy.init()

    def step(self, memory: Any, observation: Any) -> tuple[Any, Array]:
        observation = self._checked(observation)
        memory, action = self._policy.step(memory, observation)
        return memory, self._vouched(observation, action)
