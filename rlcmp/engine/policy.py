"""Policies, with and without memory, behind one interface."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from rlcmp.errors import InputError
from rlcmp.numerics import noise


class PolicyWithMemory(Protocol):
    def init(self) -> Any:
        """The memory at the start of an episode."""

    def step(self, memory: Any, observation: Array) -> tuple[Any, Array]:
        """The next memory, and the action."""


Policy = Callable[[Array], Array] | PolicyWithMemory


class Agent(NamedTuple):
    """What a rollout needs of whoever acts.

    `decide(memory, observation, cue)` gives the next memory, the action, and notes to record.
    The cue is that step's outside input, such as its exploration noise.
    """

    decide: Callable[[Any, Array, Any], tuple[Any, Array, Any]]
    blank_memory: Any = ()
    is_trusted: bool = True
    """Whether its actions are sure to be in range, as those of our own models are."""


def agent_of(policy: Any) -> Agent:
    """The agent that follows `policy`."""
    if hasattr(policy, "init") and hasattr(policy, "step"):

        def decide(memory: Any, seen: Array, _: Any) -> tuple[Any, Array, Any]:
            memory, action = policy.step(memory, seen)
            return memory, action, ()

        return Agent(decide, policy.init())
    return Agent(lambda memory, seen, _: (memory, policy(seen), ()))


def random_agent(actions: int) -> Agent:
    """The agent that acts uniformly at random. Its cue is a random word."""
    return Agent(lambda memory, _, word: (memory, noise.below(word, actions), ()))


def as_action(action: Any) -> Array:
    """`action` as an int32. Cutting 0.9 down to 0 would hide a mistake."""
    action = jnp.asarray(action)
    if action.shape or jnp.issubdtype(action.dtype, jnp.inexact):
        raise InputError(
            f"an action must be one whole number, and the policy gave {action.dtype}"
            f"{list(action.shape)}. Use jnp.argmax, or .astype(int)."
        )
    return action.astype(jnp.int32)


def greedy(values: Array) -> Array:
    """The first action of the highest value."""
    return jnp.argmax(values).astype(jnp.int32)
