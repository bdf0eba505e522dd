"""The rollout, for a `Method` that steps the task itself. A `Learner` needs none of this."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from rlcmp.engine import rollout
from rlcmp.engine.policy import Agent, random_agent, with_mask
from rlcmp.tasks.base import Task
from rlcmp.tasks.spec import Decision, Observation, TaskSpec


class Experience(NamedTuple):
    """Arrays [steps, workers, ...], as in a `Transition` but with bare observations."""

    observation: Any
    action: Array
    reward: Array
    duration: Array
    terminated: Array
    ended: Array
    next_observation: Any
    legal_actions: Array | None
    next_legal_actions: Array | None


def start_workers(task: Task, key: Array, count: int) -> rollout.Worker:
    """`count` copies of `task`, to keep in a method's state and to pass to `collect`."""
    spec = TaskSpec.of(task)
    return rollout.start_workers(spec, random_agent(spec)._replace(is_trusted=False), key, count)


def collect(
    task: Task, workers: rollout.Worker, act: Callable[..., Any], key: Array, steps: int
) -> tuple[rollout.Worker, Experience]:
    """Step each worker `steps` times, starting new episodes as needed.

    Args:
        act: `act(observation, key)`, or `act(observation, key, legal_actions)`, gives an action.

    Returns:
        The workers afterwards, and what happened.
    """
    spec = TaskSpec.of(task)

    def decide(seen: Observation, key: Array) -> Decision:
        return Decision(with_mask(spec, act, seen, seen.value, key))

    workers, steps_taken = rollout.collect(spec, Agent(decide), workers, key, steps)
    before, *outcome, after = steps_taken[:7]
    masks = before.legal_actions, after.legal_actions
    return workers, Experience._make((before.value, *outcome, after.value, *masks))
