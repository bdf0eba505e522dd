"""Observation spaces: their bounds, the features that networks see and the rows that tables use."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

Observability = Literal["full", "high", "medium", "low"]
"""All of a task, or one of the three tabular views of Descause (2019), chapter 5."""

# Libraries write "unbounded" as the largest float; dividing by that would erase the feature.
_UNBOUNDED = 1e30
_ROUNDING = 1e-5


class Space:
    """Arrays with elements between `low` and `high`, which broadcast to `shape`.

    Networks see each element moved so that the value nearest to zero is 0, and divided by
    `scale`: by default the distance to the farther bound, or 1 if that is infinite.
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
        self._factor = 1 / np.asarray(scale, np.float32)

    def features(self, observation: Array) -> Array:
        """The observation as a network's input: float32, and within [-1, 1] where bounded."""
        shifted = observation - self._origin if self._origin.any() else observation
        return shifted.astype(jnp.float32) * self._factor

    def index(self, observation: Array) -> Array:
        """The observation's row in a table: an int32 below `size`."""
        raise NotImplementedError("These observations cannot be numbered.")

    def admits(self, observation: Array) -> Array:
        """Whether a model reads `observation` rightly. Only a table is hurt by passing a bound."""
        if self.size is None:
            return jnp.isfinite(observation).all()
        slack = _ROUNDING * np.maximum(np.abs(self.low), np.abs(self.high))
        return ((observation >= self.low - slack) & (observation <= self.high + slack)).all()


class Box(Space):
    """Real-valued observations. A table cannot hold them."""


class Discrete(Space):
    """One integer below `size`, which networks see one-hot."""

    size: int

    def __init__(self, size: int) -> None:
        super().__init__(0, size - 1)
        self.size = int(size)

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
