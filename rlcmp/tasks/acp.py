"""Active categorical perception (de Croon, van Dartel and Postma 2005)."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rlcmp.errors import InputError
from rlcmp.options.declaration import option
from rlcmp.tasks.base import EnumerableTask, Step
from rlcmp.tasks.spaces import Space

COLUMNS = 20
SENSORS = 4
MOVES = 9
LONGEST_MOVE = 10
DRIFT = 2
REACH = 4
"""An object whose centre is at most this many columns from the agent's is caught."""


class AcpState(NamedTuple):
    offset: Array
    """Columns from the agent's first sensor rightward to the object's left edge."""
    large: Array
    drift: Array
    moves: Array


class Readings(Space):
    """The sensor readings that can occur, numbered in their order as binary numbers."""

    size: int

    def __init__(self, readings: np.ndarray) -> None:
        super().__init__(0, 1, (SENSORS,))
        self.readings = np.unique(readings, axis=0)
        self.size = len(self.readings)

    def index(self, observation: Array) -> Array:
        places = 2 ** np.arange(SENSORS)[::-1]
        code = sum(observation[i].astype(jnp.int32) * int(x) for i, x in enumerate(places))
        # A lookup that vectorises: two words hold the row of each code, in four bits each.
        rows = np.searchsorted(self.readings @ places, range(16)).reshape(2, 8)
        low, high = (rows << 4 * np.arange(8)).sum(1).astype(np.uint32).view(np.int32)
        return jnp.where(code < 8, low, high) >> 4 * (code & 7) & 15

    def admits(self, observation: Array) -> Array:
        return (observation == self.readings).all(1).any()


@dataclass(frozen=True)
class Acp(EnumerableTask):
    """Catch small falling objects and avoid large ones, seeing only four columns.

    An episode is one epoch of the paper: nine moves, action `i` moving `i - 10` columns to the
    right. The last move pays 1 if the outcome is correct, and -1 if not.
    """

    sensors: str = option("oooo", "Four letters, from the left: o works and x is blind.")

    actions = 2 * LONGEST_MOVE + 1
    horizon = MOVES
    starts = 2 * 2 * COLUMNS
    unit = "% correct"

    def __post_init__(self) -> None:
        if not re.fullmatch("[ox]{4}", self.sensors.lower()):
            raise InputError(
                f'sensors takes four letters o or x, like "xoxo", not "{self.sensors}".'
            )

    @cached_property
    def readings(self) -> np.ndarray:
        """What the sensors read [size, offset, sensor], for a small and a large object."""
        covered = (np.arange(SENSORS) - np.arange(COLUMNS)[:, None]) % COLUMNS
        working = [letter == "o" for letter in self.sensors.lower()]
        return (np.stack([covered < 2, covered < 4]) & working).astype(int)

    @cached_property
    def observations(self) -> Readings:
        return Readings(self.readings.reshape(-1, SENSORS))

    def is_ambiguous(self, reading: np.ndarray) -> bool:
        """Whether objects of both sizes can cause `reading`."""
        return bool((self.readings == reading).all(-1).any(-1).all())

    @property
    def ambiguity(self) -> float:
        """The percentage of object positions whose reading is ambiguous."""
        readings = self.readings.reshape(-1, SENSORS)
        return 100 * sum(map(self.is_ambiguous, readings)) / len(readings)

    def start(self, index: Array) -> AcpState:
        large, rightward = index // (2 * COLUMNS), index // COLUMNS % 2
        return AcpState(index % COLUMNS, large, DRIFT * (2 * rightward - 1), jnp.int32(0))

    def observe(self, state: AcpState) -> Array:
        covered = jnp.where(state.large, 0b1111, 0b11) << state.offset
        working = sum(1 << i for i, letter in enumerate(self.sensors.lower()) if letter == "o")
        return ((covered | covered >> COLUMNS) & working) >> jnp.arange(SENSORS) & 1

    def step(self, state: AcpState, action: Array, key: Array) -> Step:
        offset = state.offset + state.drift - (action - LONGEST_MOVE)
        offset += jnp.where(offset < 0, COLUMNS, jnp.where(offset >= COLUMNS, -COLUMNS, 0))
        centres_apart = jnp.abs(offset + state.large - 1)
        caught = jnp.minimum(centres_apart, COLUMNS - centres_apart) <= REACH
        landed = state.moves + 1 == MOVES
        reward = jnp.where(landed, jnp.where(caught != (state.large == 1), 1.0, -1.0), 0.0)
        return Step(state._replace(offset=offset, moves=state.moves + 1), reward, terminated=landed)

    def score(self, reward: Any, clock: Any) -> Any:
        return 50 * (clock + reward) / clock
