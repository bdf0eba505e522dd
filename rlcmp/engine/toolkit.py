"""The rollout, in the usual array layout, for methods that users write."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rlcmp.engine import rollout
from rlcmp.engine.policy import Agent, agent_of
from rlcmp.numerics import noise
from rlcmp.tasks.base import Task


def start_workers(task: Task, key: Array, count: int) -> rollout.Worker:
    """`count` copies of `task`, to keep in a method's state and to pass to `collect`."""
    return rollout.start_workers(task, agent_of(None)._replace(is_trusted=False), key, count)


def collect(
    task: Task,
    workers: rollout.Worker,
    act: Callable[[Array, Array], Array],
    key: Array,
    steps: int,
) -> tuple[rollout.Worker, rollout.Experience]:
    """Step each worker `steps` times by `act(observation, key)`, starting new episodes as needed.

    Returns:
        The workers afterwards, and their experience as arrays [steps, workers, ...].
    """

    def decide(memory: Any, observation: Array, cue: noise.Words) -> tuple[Any, Array, Any]:
        return memory, act(observation, noise.as_key(cue)), ()

    lanes = jnp.arange(jax.tree.leaves(workers)[0].shape[-1])
    cues = rollout.stream(key, rollout.Purpose.CUE, lanes, jnp.arange(steps)[:, None])
    workers, seen = rollout.collect(task, Agent(decide), workers, cues, key)
    return workers, jax.tree.map(lambda x: jnp.moveaxis(x, (-2, -1), (0, 1)), seen)
