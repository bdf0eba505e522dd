"""Catching falling squares: task 3 of Descause (2019)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rlcmp.errors import InputError
from rlcmp.numerics import noise
from rlcmp.options.declaration import Depends, option
from rlcmp.tasks.base import Step, Task
from rlcmp.tasks.spaces import Observability, Space

SQUARE, AGENT = 255.0, 178.5
_DIAGONAL = ((0, 0), (1, 1), (2, 2))
_BLIND_PIXELS = {"medium": _DIAGONAL, "low": (*_DIAGONAL, (0, 3), (1, 2), (2, 1))}


class RainState(NamedTuple):
    squares: Array
    """The column of each row's square, top row first; `size` or more in an empty row."""
    column: Array


class Screens(Space):
    """The screens that can occur: at most one square in a row, and the agent in the last."""

    size: int

    def __init__(self, visible: np.ndarray) -> None:
        super().__init__(0, SQUARE, visible.shape)
        self._visible = visible
        self._choices = [int(count) + 1 for count in visible[:-1].sum(1)]
        # In the last row a square is absent or hidden by the agent, or in one of the other columns.
        self.size = math.prod(self._choices) * len(visible) ** 2

    def index(self, observation: Array) -> Array:
        side, squares = len(self._visible), observation > (SQUARE + AGENT) / 2
        place_values = np.cumprod([side**2, *self._choices[:-1]])[:, None]
        above = jnp.where(squares[:-1], self._visible[:-1].cumsum(1) * place_values, 0)
        columns = jnp.arange(side)
        agent = jnp.where((observation[-1] > 0) & ~squares[-1], columns, 0).sum()
        beside = jnp.where(squares[-1], columns + (columns < agent), 0).sum()
        return above.sum(1).sum() + agent * side + beside


@dataclass(frozen=True)
class Rain(Task):
    """Move left (0), stay (1) or move right (2) along the bottom row to catch falling squares.

    The observation is the screen, row 0 on top: 0 is empty, 255 a square and 178.5 the agent.
    Half of all rows have a square.
    """

    observability: Observability = option(
        "full", "high: a screen of 4 by 4; medium: with 3 pixels always dark; low: with 6."
    )
    size: int = option(
        Depends("observability", {"full": 10}, 4), "Rows and columns.", at_least=2, at_most=256
    )

    actions = 3

    def __post_init__(self) -> None:
        if self.observability in _BLIND_PIXELS and self.size < 4:
            raise InputError(f'observability "{self.observability}" needs a size of 4 or more.')

    @cached_property
    def visible(self) -> np.ndarray:
        visible = np.ones((self.size, self.size), bool)
        for pixel in _BLIND_PIXELS.get(self.observability, ()):
            visible[pixel] = False
        return visible

    @cached_property
    def observations(self) -> Screens:
        return Screens(self.visible)

    def reset(self, key: Array) -> RainState:
        squares = noise.below(noise.words(key, jnp.arange(self.size))[0], 2 * self.size)
        return RainState(squares, jnp.int32(self.size // 2))

    def observe(self, state: RainState) -> Array:
        columns = jnp.arange(self.size)
        screen = jnp.where(state.squares[:, None] == columns, SQUARE, 0.0)
        if not self.visible.all():
            screen *= self.visible
        at_agent = (columns[:, None] == self.size - 1) & (columns == state.column)
        return jnp.where(at_agent, AGENT, screen)

    def step(self, state: RainState, action: Array, key: Array) -> Step:
        arrival = noise.below(noise.words(key)[0], 2 * self.size)
        squares = jnp.concatenate([arrival[None], state.squares[:-1]])
        column = jnp.clip(state.column + action - 1, 0, self.size - 1)
        return Step(RainState(squares, column), state.squares[self.size - 2] == column)
