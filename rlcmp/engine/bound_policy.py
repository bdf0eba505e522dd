"""A policy that knows which task it was made for, and refuses to answer for another."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rlcmp.engine.policy import agent_of, has_memory
from rlcmp.errors import InputError
from rlcmp.tasks.spec import Observation, TaskSpec


def bound_to(task: TaskSpec, policy: Any) -> Any:
    return (BoundWithMemory if has_memory(policy) else BoundFunction)(task, policy)


class BoundPolicy:
    """In compiled code, which cannot raise an error, it answers -1 or NaN where it would refuse."""

    def __init__(self, task: TaskSpec, policy: Any) -> None:
        self._task, self._agent = task, agent_of(task, policy)

    def check_suits(self, task: TaskSpec) -> None:
        ours, theirs = (_describe_actions(x) for x in (self._task, task))
        if ours != theirs:
            raise InputError(
                f"this policy was made for a task with {ours}, and this one has {theirs}. "
                "Use it on the task that it was made for."
            )

    def _decide(self, memory: Any, observation: Any, legal_actions: Any) -> tuple[Any, Array]:
        task, space = self._task, self._task.observations
        observation = space.as_arrays(observation)
        if fault := space.misfit(observation):
            raise InputError(f"this policy cannot take that observation: {fault}.")
        admitted = space.admits(observation)
        if not isinstance(admitted, jax.core.Tracer) and not admitted:
            raise InputError(
                f"this policy's task never gives the observation {observation}. Its observations "
                f"are {space.describe()}, in the task's own units."
            )
        seen = Observation(observation, self._checked_mask(legal_actions), memory)
        decision = self._agent.decide(seen, jax.random.key(0))
        action = task.as_action(decision.action)
        if task.is_continuous:
            action = jnp.clip(action, task.actions.low, task.actions.high)
        return decision.memory, jnp.where(admitted, action, jnp.nan if task.is_continuous else -1)

    def _checked_mask(self, legal_actions: Any) -> Array | None:
        if legal_actions is None and not self._task.has_mask:
            return None
        mask = jnp.asarray(() if legal_actions is None else legal_actions, bool)
        if mask.shape != (self._task.actions,) or not (
            isinstance(mask, jax.core.Tracer) or mask.any()
        ):
            raise InputError(
                f"give this policy legal_actions after the observation: {self._task.actions} "
                "booleans, at least one of them true."
            )
        return mask


class BoundFunction(BoundPolicy):
    def __call__(self, observation: Any, legal_actions: Any = None) -> Array:
        return self._decide((), observation, legal_actions)[1]


class BoundWithMemory(BoundPolicy):
    def init(self) -> Any:
        return self._agent.initial_memory

    def step(self, memory: Any, observation: Any, legal_actions: Any = None) -> tuple[Any, Array]:
        return self._decide(memory, observation, legal_actions)


def _describe_actions(task: TaskSpec) -> str:
    return f"actions {task.actions.describe()}" if task.is_continuous else f"{task.actions} actions"
