"""Policies as users write them, and agents, which is how a rollout sees whoever acts."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from rlcmp.numerics import noise
from rlcmp.tasks.spec import Decision, Observation, TaskSpec


class PolicyWithMemory(Protocol):
    def init(self) -> Any:
        """The memory at the start of an episode."""

    def step(self, memory: Any, observation: Any) -> tuple[Any, Array]:
        """The next memory, and the action."""


Policy = Callable[..., Any] | PolicyWithMemory
"""A function from observation to action, or an object with memory.

Either is also given the mask of legal actions, if it has a last parameter for it.
"""


class Agent(NamedTuple):
    decide: Callable[[Observation, Array], Decision]
    """From an observation and a random key."""
    initial_memory: Any = ()
    is_trusted: bool = True
    """Whether its actions are sure to be in range, as those of our own models are."""


def agent_of(task: TaskSpec, policy: Any) -> Agent:
    """The agent that follows `policy`."""
    if not has_memory(policy):
        return Agent(lambda seen, _: Decision(with_mask(task, policy, seen, seen.value)))

    def decide(seen: Observation, _: Array) -> Decision:
        memory, action = with_mask(task, policy.step, seen, seen.memory, seen.value)
        return Decision(action, memory)

    return Agent(decide, policy.init())


def random_agent(task: TaskSpec) -> Agent:
    """The agent that takes any legal action with the same probability."""
    return Agent(
        lambda seen, key: Decision(task.random_action(noise.bits(key)[0], seen.legal_actions))
    )


def has_memory(policy: Any) -> bool:
    return hasattr(policy, "init") and hasattr(policy, "step")


def with_mask(task: TaskSpec, function: Any, seen: Observation, *arguments: Any) -> Any:
    """`function(*arguments)`, with the legal actions after them if it asks for those."""
    try:
        further = [*inspect.signature(function).parameters.values()][len(arguments) :]
    except ValueError:  # A built-in function may have no signature.
        further = []
    if any(x.name == "legal_actions" and x.default is not x.empty for x in further):
        return function(*arguments, legal_actions=seen.legal_actions)
    if not any(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in further):
        return function(*arguments)
    if seen.legal_actions is None and not task.is_continuous:
        return function(*arguments, jnp.ones(task.actions, bool))
    return function(*arguments, seen.legal_actions)
