"""What a method may know of a task: its spaces, and what the agent sees and does at one step."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlcmp.errors import InputError
from rlcmp.numerics import noise
from rlcmp.tasks.base import Task
from rlcmp.tasks.spaces import Box, Space, as_space


class Observation(NamedTuple):
    """All that an agent has to go on at one step. Networks take it whole."""

    value: Any
    """What `Task.observe` gave: an array, or a dict of them."""
    legal_actions: Array | None = None
    """A boolean for each action, or None in a task where all are always legal."""
    memory: Any = ()
    """What a recurrent network has carried over from the last step."""
    worker: Array | None = None
    """Which copy of the task this is, from 0."""
    committed: tuple[Array, Array] | None = None
    """Where a learner `needs_next_action`: an action, and whether the worker is held to it now."""

    def honouring_commitment(self, action: Array) -> Array:
        """`action`, unless the worker is held to another."""
        if self.committed is None:
            return action
        return jnp.where(self.committed[1], self.committed[0], action)


class Decision(NamedTuple):
    """An action, with what else came of choosing it."""

    action: Array
    memory: Any = ()
    """For the next step. It is cleared when an episode ends."""
    extras: Any = ()
    """Any arrays to record with the step, such as the action's log-probability."""


@dataclass(frozen=True, eq=False)
class TaskSpec:
    """A task's interface, without its dynamics.

    >>> import rlcmp
    >>> spec = TaskSpec.of(rlcmp.make_task("queue"))
    >>> spec.actions, spec.observations.shape, spec.horizon
    (2, (11,), None)
    """

    observations: Space
    actions: Any
    """A count, or a `Box`."""
    horizon: int | None
    has_mask: bool
    """Whether some actions can be illegal."""
    simulator: Task
    """For the rare method that plays the task itself."""

    @classmethod
    def of(cls, task: Task) -> "TaskSpec":
        has_mask = type(task).legal_actions is not Task.legal_actions and (
            jax.eval_shape(lambda: task.legal_actions(task.reset(jax.random.key(0)))) is not None
        )
        return cls(as_space(task.observations), task.actions, task.horizon, has_mask, task)

    @property
    def is_continuous(self) -> bool:
        """Whether actions are real-valued. (A task without episodes is *continuing*.)"""
        return isinstance(self.actions, Box)

    def random_action(self, bits: Array, legal_actions: Array | None = None) -> Array:
        """A uniformly random legal action, from a uint32 of random `bits`.

        Along an axis of a `Box` with an infinite bound, the draw is normal instead.
        """
        if self.is_continuous:
            return _random_point(self.actions, noise.as_key((bits, jnp.uint32(0))))
        if legal_actions is None:
            return noise.below(bits, self.actions)
        rank = noise.below(bits, legal_actions.sum(dtype=jnp.int32))
        return (jnp.cumsum(legal_actions) > rank).argmax().astype(jnp.int32)

    def as_action(self, action: Any) -> Array:
        """`action` as an int32, or as float32 in the shape of the `Box`. Else an `InputError`."""
        action = jnp.asarray(action)
        gave = f"and the policy gave {action.dtype}{list(action.shape)}"
        if self.is_continuous:
            if action.shape != self.actions.shape:
                raise InputError(
                    f"an action must have the shape {list(self.actions.shape)}, {gave}."
                )
            return action.astype(jnp.float32)
        if action.shape or jnp.issubdtype(action.dtype, jnp.inexact):
            raise InputError(
                f"an action must be one whole number, {gave}. Use jnp.argmax, or .astype(int)."
            )
        return action.astype(jnp.int32)

    def blank_action(self) -> Array:
        """Zero, in the shape and type of an action."""
        return jnp.zeros(self.actions.shape, jnp.float32) if self.is_continuous else jnp.int32(0)


def _random_point(box: Box, key: Array) -> Array:
    quantiles = noise.uniforms(key, box.shape)
    normal = jax.scipy.special.ndtri(quantiles)
    has_low, has_high = box.finite_bounds()
    low, high = np.where(has_low, box.low, 0), np.where(has_high, box.high, 0)
    one_sided = jnp.where(
        has_low, low + abs(normal), jnp.where(has_high, high - abs(normal), normal)
    )
    return jnp.where(has_low & has_high, low + quantiles * (high - low), one_sided)
