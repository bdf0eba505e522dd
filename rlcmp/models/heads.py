"""Heads: what a network's outputs mean. They leave out illegal actions, so no learner has to."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlcmp.errors import InputError
from rlcmp.models.distributions import Categorical, Gaussian, SquashedGaussian
from rlcmp.tasks.spaces import Box
from rlcmp.tasks.spec import TaskSpec

_LOG_STD_RANGE = -5.0, 2.0


class Head(ABC):
    initial_gain = 1.0
    """Multiplies the first weights of the last layer."""

    def __init__(self, task: TaskSpec) -> None:
        self.task = task

    @property
    def outputs(self) -> int:
        """How many numbers the network's last layer gives."""
        return math.prod(self.task.actions.shape) if self.task.is_continuous else self.task.actions

    @abstractmethod
    def __call__(self, module: nn.Module, outputs: Array, legal_actions: Array | None) -> Any:
        """What the network returns. Parameters of the head's own are added to the flax `module`."""

    def greedy(self, result: Any) -> Array:
        """The best action, from what the network returned."""
        raise InputError(f"a network with a {type(self).__name__} head has no policy.")


class StateValue(Head):
    """V(s): one number."""

    outputs = 1

    def __call__(self, module: nn.Module, outputs: Array, legal_actions: Array | None) -> Array:
        return outputs[0]


class ActionValues(Head):
    """Q(s, a) for each discrete action a. It is -inf where a is illegal, so `.max()` is safe."""

    def __init__(self, task: TaskSpec) -> None:
        if task.is_continuous:
            raise InputError(
                "this method gives each action a value, and the task's actions are a Box. "
                "Use sac, td3, ppo, evolution, genetic or random_search."
            )
        super().__init__(task)

    def __call__(self, module: nn.Module, outputs: Array, legal_actions: Array | None) -> Array:
        return _masked(outputs, legal_actions)

    def greedy(self, result: Array) -> Array:
        return result.argmax()


class ActionValue(StateValue):
    """Q(s, a) for one real-valued action, which the network takes after the observation."""

    def __init__(self, task: TaskSpec) -> None:
        _require_bounds(task)
        super().__init__(task)

    def features(self, action: Array) -> Array:
        centre, radius = _centre_and_radius(box := self.task.actions)
        return ((action - centre) * np.where(box.high > box.low, 1 / radius, 0)).ravel()


class StochasticPolicy(Head):
    """A `Categorical` or, on a `Box`, a `Gaussian` whose learned width is the same everywhere."""

    initial_gain = 0.01
    """So that it starts out the same everywhere, and tries all actions."""

    def __call__(self, module: nn.Module, outputs: Array, legal_actions: Array | None) -> Any:
        if not self.task.is_continuous:
            return Categorical(_masked(outputs, legal_actions))
        centre, radius = _centre_and_radius(box := self.task.actions)
        log_std = module.param("log_std", nn.initializers.zeros, box.shape, jnp.float32)
        # Clipped actions make any width free, and an entropy bonus would raise it without end.
        is_bounded = np.logical_and(*box.finite_bounds())
        log_std = jnp.where(is_bounded, math.log(2) + nn.log_sigmoid(2 * log_std), log_std)
        return Gaussian(centre + radius * outputs.reshape(box.shape), np.log(radius) + log_std)

    def narrowing(self, result: Gaussian) -> Array:
        """The typical width of a `Gaussian`, as a fraction of its first one, and at most 1."""
        first = np.log(_centre_and_radius(self.task.actions)[1])
        return jnp.minimum(jnp.exp((result.log_std - first).mean()), 1)

    def greedy(self, result: Categorical | Gaussian) -> Array:
        return result.mode()


class SquashedPolicy(StochasticPolicy):
    """A `SquashedGaussian` on a bounded `Box`, whose width depends on the observation."""

    def __init__(self, task: TaskSpec) -> None:
        _require_bounds(task)
        super().__init__(task)

    @property
    def outputs(self) -> int:
        return 2 * super().outputs

    def __call__(self, module: nn.Module, outputs: Array, legal_actions: Array | None) -> Any:
        mean, width = outputs.reshape(2, *self.task.actions.shape)
        lowest, highest = _LOG_STD_RANGE
        # It starts near 0.
        log_std = lowest + (highest - lowest) * nn.sigmoid(width + math.log(-lowest / highest))
        return SquashedGaussian(mean, log_std, *_centre_and_radius(self.task.actions))


class DeterministicPolicy(Head):
    """An action: the legal one with the highest output or, on a `Box`, the outputs through tanh."""

    def __call__(self, module: nn.Module, outputs: Array, legal_actions: Array | None) -> Array:
        if not self.task.is_continuous:
            return _masked(outputs, legal_actions).argmax()
        centre, radius = _centre_and_radius(box := self.task.actions)
        outputs, is_bounded = outputs.reshape(box.shape), np.logical_and(*box.finite_bounds())
        return centre + radius * jnp.where(is_bounded, jnp.tanh(outputs), outputs)

    def greedy(self, result: Array) -> Array:
        return result


class BoundedAction(NamedTuple):
    action: Array
    unsquashed: Array
    """The outputs, before tanh took them into the box."""


class BoundedPolicy(Head):
    """A `BoundedAction`, for a learner that follows the gradient through the action."""

    initial_gain = 0.01

    def __init__(self, task: TaskSpec) -> None:
        _require_bounds(task)
        super().__init__(task)

    def __call__(self, module: nn.Module, outputs: Array, legal_actions: Array | None) -> Any:
        return BoundedAction(DeterministicPolicy(self.task)(module, outputs, None), outputs)

    def greedy(self, result: BoundedAction) -> Array:
        return result.action


def _require_bounds(task: TaskSpec) -> None:
    if not task.is_continuous:
        raise InputError(
            "this method is for real-valued actions, and the task's are discrete. Use dqn, pqn, "
            "ppo, q_learning, sarsa or a search of policies."
        )
    if not np.all(task.actions.finite_bounds()):
        raise InputError(
            "this method needs finite bounds on all actions. Give the task's Box some, or use ppo, "
            "evolution, genetic or random_search."
        )


def _masked(outputs: Array, legal_actions: Array | None) -> Array:
    return outputs if legal_actions is None else jnp.where(legal_actions, outputs, -jnp.inf)


def _centre_and_radius(box: Box) -> tuple[np.ndarray, np.ndarray]:
    """Outputs from -1 to 1 span the box. Where it lacks a bound, it is taken to be 2 wide."""
    has_low, has_high = box.finite_bounds()
    low = np.where(has_low, box.low, np.where(has_high, box.high - 2, -1))
    high = np.where(has_high, box.high, low + 2)
    return (low + high) / 2, np.maximum((high - low) / 2, np.float32(1e-12))
