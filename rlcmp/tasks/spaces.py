"""Observation spaces: their bounds, the features that networks see and the rows that tables use."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rlcmp.errors import InputError

Observability = Literal["full", "high", "medium", "low"]
"""All of a task, or one of the three tabular views of Descause (2019), chapter 5."""

# Libraries write "unbounded" as the largest float; dividing by that would erase the feature.
_UNBOUNDED = 1e30
_ROUNDING = 1e-5


class Space:
    """Arrays with elements between `low` and `high`, which broadcast to `shape`.

    Networks that do not normalise observations see each element moved so that the value nearest
    to zero is 0, and divided by `scale`: by default the distance to the farther bound, or 1 if
    that is infinite.
    """

    size: int | None = None
    """How many observations there are, if they can be numbered by `index`."""

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        shape: Sequence[int] | None = None,
        scale: ArrayLike | None = None,
    ) -> None:
        if shape is None:
            shape = np.broadcast_shapes(np.shape(low), np.shape(high))
        self.shape = tuple(shape)
        self.low = np.broadcast_to(np.asarray(low, np.float32), self.shape)
        self.high = np.broadcast_to(np.asarray(high, np.float32), self.shape)
        self._origin = np.clip(0, self.low, self.high).astype(np.float32)
        if scale is None:
            reach = np.maximum(self.high - self._origin, self._origin - self.low)
            scale = np.where((reach > 0) & (reach < _UNBOUNDED), reach, 1)
        self.scale = np.asarray(scale, np.float32)
        self._factor = 1 / self.scale

    def features(self, observation: Array) -> Array:
        """The observation as a network's input: float32, and within [-1, 1] where bounded."""
        shifted = observation - self._origin if self._origin.any() else observation
        return shifted.astype(jnp.float32) * self._factor

    def index(self, observation: Array) -> Array:
        """The observation's row in a table: an int32 below `size`."""
        raise NotImplementedError("These observations cannot be numbered.")

    def as_arrays(self, observation: Any) -> Any:
        return observation if isinstance(observation, Mapping) else jnp.asarray(observation)

    def misfit(self, observation: Any) -> str | None:
        """How the shape of `observation` differs from the declared one, if it does."""
        if (shape := getattr(observation, "shape", None)) == self.shape:
            return None
        found = (
            f"is a {type(observation).__name__}"
            if shape is None
            else f"has the shape {list(shape)}"
        )
        return f"it {found}, and observations declares the shape {list(self.shape)}"

    def map(self, function: Callable[..., Any], *observations: Any) -> Any:
        """`function(space, *arrays)` for each array of `observations`, in their structure."""
        return function(self, *observations)

    def example(self) -> Any:
        """Some observation, to initialise a network with."""
        return jnp.asarray(self._origin)

    def feature_shapes(self) -> Any:
        return jax.eval_shape(lambda: self.features(self.example()))

    def finite_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Which elements have a lower bound, and which an upper one."""
        return self.low > -_UNBOUNDED, self.high < _UNBOUNDED

    def describe(self) -> str:
        low, high = (np.array2string(x, threshold=12) for x in (self.low, self.high))
        return f"from {low} to {high}"

    def leaves(self, observation: Any) -> list[tuple[str, "Space", Any]]:
        """Each array of `observation`, after its keys in brackets and its own space."""
        return [("", self, observation)]

    def admits(self, observation: Array) -> Array:
        """Whether a model reads `observation` rightly. Only a table is hurt by passing a bound."""
        if self.size is None:
            return jnp.isfinite(observation).all()
        slack = _ROUNDING * np.maximum(np.abs(self.low), np.abs(self.high))
        return ((observation >= self.low - slack) & (observation <= self.high + slack)).all()


class Box(Space):
    """Real-valued observations, which a table cannot hold, or real-valued actions."""


class Discrete(Space):
    """One integer below `size`, which networks see one-hot."""

    size: int

    def __init__(self, size: int) -> None:
        super().__init__(0, size - 1)
        self.size = int(size)

    def example(self) -> Array:
        return jnp.int32(0)

    def features(self, observation: Array) -> Array:
        return jax.nn.one_hot(observation, self.size)

    def index(self, observation: Array) -> Array:
        return observation.astype(jnp.int32)

    def admits(self, observation: Array) -> Array:
        row = self.index(observation)
        return (row >= 0) & (row < self.size) & (row == observation)


class Levels(Space):
    """A vector whose element `i` is one of the values `levels[i]`.

    >>> space = Levels([[1, 2, 4, 8], range(3)])
    >>> space.size, int(space.index(jnp.array([4, 1])))
    (12, 7)
    """

    size: int

    def __init__(self, levels: Sequence[Sequence[float]]) -> None:
        self.levels = [sorted(values) for values in levels]
        super().__init__([v[0] for v in self.levels], [v[-1] for v in self.levels])
        self.size = math.prod(map(len, self.levels))

    def index(self, observation: Array) -> Array:
        row = jnp.int32(0)
        for place, values in enumerate(self.levels):
            element, gaps = observation[place], np.diff(values)
            if len(set(gaps)) == 1:
                digit = ((element - values[0]) / gaps[0] + 0.5).astype(jnp.int32)
            else:
                middles = np.add(values[:-1], gaps / 2)
                digit = sum(((element > x).astype(jnp.int32) for x in middles), jnp.int32(0))
            row = row * len(values) + digit
        return row

    def admits(self, observation: Array) -> Array:
        admitted = super().admits(observation)
        for place, values in enumerate(self.levels):
            element, gaps = observation[place].astype(jnp.float32), np.diff(values)
            nearby: Any = np.asarray(values, np.float32)
            if len(set(gaps)) == 1:  # There may be many, and only the nearest can match.
                nearby = values[0] + jnp.round((element - values[0]) / gaps[0]) * gaps[0]
            admitted &= (abs(element - nearby) <= _ROUNDING * np.abs(values).max()).any()
        return admitted


class Dict(Space):
    """Observations that are a dict, with a space for each key. Tasks declare it as a plain dict."""

    def __init__(self, spaces: Mapping[str, Any]) -> None:
        self.spaces = {name: as_space(spaces[name]) for name in sorted(spaces)}
        sizes = [space.size for space in self.spaces.values()]
        self.size = None if None in sizes else math.prod(size or 0 for size in sizes)

    def features(self, observation: Any) -> Any:
        return {name: space.features(observation[name]) for name, space in self.spaces.items()}

    def index(self, observation: Any) -> Array:
        row = jnp.int32(0)
        for name, space in self.spaces.items():
            row = row * (space.size or 0) + space.index(observation[name])
        return row

    def as_arrays(self, observation: Any) -> Any:
        if not self._has_keys(observation):
            return observation
        return {name: space.as_arrays(observation[name]) for name, space in self.spaces.items()}

    def misfit(self, observation: Any) -> str | None:
        if not self._has_keys(observation):
            found = (
                f"has the keys {list(observation)}"
                if isinstance(observation, Mapping)
                else "is no dict"
            )
            return f"it {found}, and observations declares the keys {list(self.spaces)}"
        faults = ((name, space.misfit(observation[name])) for name, space in self.spaces.items())
        return next((f"at {name!r} {fault}" for name, fault in faults if fault), None)

    def map(self, function: Callable[..., Any], *observations: Any) -> Any:
        return {
            name: space.map(function, *(x[name] for x in observations))
            for name, space in self.spaces.items()
        }

    def example(self) -> Any:
        return {name: space.example() for name, space in self.spaces.items()}

    def describe(self) -> str:
        return "; ".join(f"{name} {space.describe()}" for name, space in self.spaces.items())

    def leaves(self, observation: Any) -> list[tuple[str, Space, Any]]:
        return [
            (f"[{name!r}]{keys}", *leaf)  # type: ignore[misc]
            for name, space in self.spaces.items()
            for keys, *leaf in space.leaves(observation[name])
        ]

    def admits(self, observation: Any) -> Array:
        return jnp.stack([space.admits(x) for _, space, x in self.leaves(observation)]).all()

    def _has_keys(self, observation: Any) -> bool:
        return isinstance(observation, Mapping) and set(observation) == set(self.spaces)


def as_space(declared: Any) -> Space:
    """The space that a task's `observations` stands for."""
    if isinstance(declared, Space):
        return declared
    if isinstance(declared, Mapping) and declared and all(isinstance(x, str) for x in declared):
        return Dict(declared)
    raise InputError(
        "observations must be an rlcmp.Box, rlcmp.Discrete or rlcmp.Levels, or a dict of those "
        "with strings as its keys."
    )
