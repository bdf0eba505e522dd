"""The T, O and R lines of a `.pomdp` file: which cells each covers, and which line wins a cell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rlcmp.errors import InputError, match_name
from rlcmp.tasks.pomdp.tokens import Statement

MAX_ENTRIES = 20_000_000
"""For each of T, O and R. A wildcard can ask for more with one short line."""
ALL = -1
"""The index that stands for `*`."""


@dataclass
class Axis:
    kind: str
    size: int
    names: dict[str, int]

    def find(self, statement: Statement, place: int) -> int:
        word = statement.words[place]
        if word == "*":
            return ALL
        if word in self.names:
            return self.names[word]
        if word.isdecimal():
            if len(word) < 10 and (index := int(word)) < self.size:
                return index
            raise statement.error(
                f"{self.kind} go from 0 to {self.size - 1}, not to {word[:40]}.", place
            )
        if word.lower() in self._lower_case:
            return self._lower_case[word.lower()]
        try:
            return self.names[match_name(word[:80], self.names, self.kind[:-1])]
        except InputError as error:
            raise statement.error(str(error)[:400], place) from None

    def name(self, index: int) -> str:
        return next((name for name, at in self.names.items() if at == index), str(index))

    @cached_property
    def _lower_case(self) -> dict[str, int]:
        """`match_name` goes through all names, which is too slow for every word of a file."""
        return {name.lower(): index for name, index in self.names.items()}


class Entry(NamedTuple):
    statement: Statement
    where: tuple[int, ...]
    """Indices for the first axes. The values run along the others."""
    first_value: int


def split_entry(statement: Statement, axes: list[Axis]) -> Entry:
    """Split `a : s : ... values` into its indices and the place of its first value."""
    words, where, place = statement.words, [], 0
    for axis in axes:
        if place >= len(words):
            raise statement.error(f"expected one of the {axis.kind}, or *.")
        where.append(axis.find(statement, place))
        place += 1
        if place == len(words) or words[place] != ":":
            break
        place += 1  # Some writers also put a colon before the value.
    if len(axes) - len(where) > 2:
        raise statement.error("R needs an action and a state, as in `R: a : s : * : * 1`.")
    return Entry(statement, tuple(where), place)


def covered(entries: list[Entry], axes: int) -> np.ndarray:
    """[entries, axes]: the index that each entry covers on each axis, or `ALL`."""
    padded = [entry.where + (ALL,) * (axes - len(entry.where)) for entry in entries]
    return np.array(padded, np.int64).reshape(-1, axes)


def last_covering(
    where: np.ndarray, shape: Sequence[int], cells: Sequence[np.ndarray]
) -> np.ndarray:
    """For each cell, the last entry that covers it, or -1. No wildcard is written out.

    Args:
        where: [entries, axes], from `covered`.
        shape: of the table.
        cells: for each axis, indices that broadcast together.
    """
    last = np.full(np.broadcast_shapes(*(index.shape for index in cells)), -1, np.int32)
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
    for entries, named in by_wildcards(where):
        keys = where[entries] @ (strides * named)
        order = np.argsort(keys, kind="stable")
        keys, entries = keys[order], entries[order]
        wanted = sum(cells[axis] * strides[axis] for axis in np.flatnonzero(named).tolist())
        place = np.searchsorted(keys, wanted, side="right") - 1
        np.maximum(last, entries[place], out=last, where=keys[place] == wanted)
    return last


def by_wildcards(where: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Groups of entries with `*` in the same places, each with a mask [axes] of the others."""
    named = where != ALL
    patterns = named @ 2 ** np.arange(where.shape[1])
    groups = [np.flatnonzero(patterns == pattern) for pattern in np.unique(patterns)]
    return [(entries, named[entries[0]]) for entries in groups]
