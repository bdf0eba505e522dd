"""What a task is."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from jax import Array
from jax.typing import ArrayLike

from rlcmp.numerics import noise


class Step(NamedTuple):
    """The outcome of one action. All but `state` are scalars."""

    state: Any
    reward: ArrayLike
    duration: ArrayLike = 1.0
    """How far the task's clock moved."""
    terminated: ArrayLike = False
    """The episode is over and nothing more can be earned."""
    truncated: ArrayLike = False
    """The episode is cut short, and learners bootstrap from the observation of `state`."""


class Task(ABC):
    """Pure functions of one environment, whose state is any pytree of arrays.

    A task never resets itself: the rollout does, once a step ends the episode or the episode
    has lasted `horizon` steps.
    """

    version: Any = 1
    """Raise it when the task's behaviour changes. Runs of different versions are never mixed."""
    _suite: str | None = None
    """The outside package that a built-in adapter plays."""

    @property
    @abstractmethod
    def actions(self) -> Any:
        """How many there are, an action being an integer below that; or a `Box` of real ones."""

    @property
    @abstractmethod
    def observations(self) -> Any:
        """What `observe` can return: a space, or a dict of spaces."""

    @property
    def horizon(self) -> int | None:
        """The longest that an episode lasts, in steps. None makes the task continuing."""
        return None

    @abstractmethod
    def reset(self, key: Array) -> Any:
        """A first state."""

    @abstractmethod
    def observe(self, state: Any) -> Any:
        """What the agent sees, in the task's own units."""

    @abstractmethod
    def step(self, state: Any, action: Array, key: Array) -> Step:
        """Take `action`, which is always legal, and within the bounds of a `Box`."""

    def legal_actions(self, state: Any) -> Array | None:
        """A boolean for each action; None if all are always legal."""
        return None

    @property
    def unit(self) -> str:
        """What a score measures, for figures and tables."""
        return "reward per step" if self.horizon is None else "mean return"

    def score(self, reward: Any, clock: Any) -> Any:
        """The score for a total `reward` over `clock` units of time, or over `clock` episodes."""
        return reward / clock

    def _check_options(self) -> None:  # noqa: B027
        """Refuse options that would mislead. A stored experiment opens whatever they are."""


def is_built_in(task: Task) -> bool:
    """A user's subclass of a built-in task is not."""
    return type(task).__module__.startswith(f"{__package__}.")


class EnumerableTask(Task):
    """An episodic task whose only randomness is the choice among a few equally likely starts.

    It is scored exactly, by playing every start once. Training deals the starts in shuffled
    rounds, as from a deck of cards.
    """

    @property
    @abstractmethod
    def starts(self) -> int:
        """How many first states there are."""

    @abstractmethod
    def start(self, index: Array) -> Any:
        """The first state number `index`."""

    def reset(self, key: Array) -> Any:
        return self.start(noise.below(noise.words(key)[0], self.starts))
