"""Read Cassandra's `.pomdp` format into arrays."""

import math
from typing import Any, NamedTuple

import numpy as np

from rlcmp.errors import InputError, match_name
from rlcmp.tasks.finite import ROUNDING
from rlcmp.tasks.pomdp_tokens import Statement, is_number, statements

MAX_CELLS = 20_000_000
MAX_WRITES = 50 * MAX_CELLS
"""Cells written by all lines together. A wildcard can write a whole array with one short line."""
_AXES = {
    "t": ("actions", "states", "states"),
    "o": ("actions", "states", "observations"),
    "r": ("actions", "states", "states", "observations"),
}


class PomdpArrays(NamedTuple):
    """The first arguments of `FiniteTask`."""

    transitions: np.ndarray
    rewards: np.ndarray
    emissions: np.ndarray | None
    start: np.ndarray


class _Axis(NamedTuple):
    kind: str
    size: int
    names: dict[str, int]

    def find(self, statement: Statement, place: int) -> int | slice:
        word = statement.words[place]
        if word == "*":
            return slice(None)
        if word in self.names:
            return self.names[word]
        if word.isdecimal():
            if len(word) < 10 and int(word) < self.size:
                return int(word)
            raise statement.error(
                f"{self.kind} go from 0 to {self.size - 1}, not to {word[:40]}.", place
            )
        try:
            return self.names[match_name(word[:80], self.names, self.kind[:-1])]
        except InputError as error:
            raise statement.error(str(error)[:400], place) from None

    def name(self, index: int) -> str:
        return next((name for name, at in self.names.items() if at == index), str(index))


class _Entry(NamedTuple):
    statement: Statement
    where: tuple[int | slice, ...]
    first_value: int


def parse_pomdp(text: str) -> PomdpArrays:
    """The arrays that `text` describes, or an `InputError` that names the line at fault."""
    parsed = statements(text)
    header: dict[str, Statement] = {}
    for statement in (x for x in parsed if x.keyword not in _AXES):
        if header.setdefault(key := statement.keyword.split()[0], statement) is not statement:
            raise statement.error(f"{key} is given twice. Remove one.")
    axes = {kind: _axis(kind, header) for kind in ("actions", "states")}
    is_mdp = "observations" not in header
    if not is_mdp:
        axes["observations"] = _axis("observations", header)
    along = {key: [axes[kind] for kind in kinds if kind in axes] for key, kinds in _AXES.items()}
    _check_size([axis.size for axis in along["t"]], header["states"], "transitions")
    _check_size(
        [axis.size for axis in along["o"]],
        header.get("observations", header["states"]),
        "observations",
    )
    if "discount" in header:
        header["discount"].numbers(0, 1)
    entries = {key: [_entry(x, along[key]) for x in parsed if x.keyword == key] for key in _AXES}
    if is_mdp and entries["o"]:
        raise entries["o"][0].statement.error("O needs a line `observations:`. Add one.")

    start = _start(header.get("start"), axes["states"])
    transitions = _probabilities("T", entries["t"], along["t"], header["states"], start)
    emissions = (
        None
        if is_mdp
        else _probabilities("O", entries["o"], along["o"], header["observations"], None)
    )
    rewards = _rewards(entries["r"], along["r"])
    return PomdpArrays(transitions, _sign(header.get("values")) * rewards, emissions, start)


def _axis(kind: str, header: dict[str, Statement]) -> _Axis:
    if kind not in header:
        raise InputError(f"line 1: the file has no line `{kind}:`. Add one, with a count or names.")
    statement, words = header[kind], header[kind].words
    if len(words) == 1 and is_number(words[0]):
        if not words[0].isdecimal() or len(words[0]) > 12 or int(words[0]) < 1:
            raise statement.error(f"the number of {kind} must be whole, from 1 to {MAX_CELLS:,}.")
        return _Axis(kind, int(words[0]), {})
    names: dict[str, int] = {}
    for place, word in enumerate(words):
        if word == ":":
            raise statement.error(
                f"{words[place - 1][:40]!r} is no keyword. Check its spelling.", place
            )
        if word == "*" or names.setdefault(word, place) != place:
            raise statement.error(
                f"{word[:40]!r} cannot be a name, or is one twice. Rename it.", place
            )
    if not names:
        raise statement.error(f"expected a count of {kind}, or their names.")
    return _Axis(kind, len(names), names)


def _check_size(shape: list[int], statement: Statement, what: str) -> None:
    if (cells := math.prod(shape)) > MAX_CELLS:
        raise statement.error(
            f"the {what} would take {cells:,} cells, and the limit is {MAX_CELLS:,}."
        )


def _sign(statement: Statement | None) -> int:
    if statement is None:
        return 1
    word = " ".join(statement.words).lower().removesuffix("s")
    if word not in ("reward", "cost"):
        raise statement.error("values takes reward or cost.")
    return 1 if word == "reward" else -1


def _start(statement: Statement | None, states: _Axis) -> np.ndarray:
    if statement is None or [word.lower() for word in statement.words] == ["uniform"]:
        return np.full(states.size, 1 / states.size)
    words = statement.words
    is_vector = all(map(is_number, words)) and (len(words) != 1 or not words[0].isdecimal())
    if statement.keyword == "start" and (is_vector or (states.size == 1 and words == ["1"])):
        start = statement.numbers(0, states.size)
        if abs(start.sum() - 1) > ROUNDING or start.min() < 0:
            raise statement.error(
                f"start sums to {start.sum():g}, and must sum to 1 with no part below 0."
            )
        return start / start.sum()
    chosen = np.zeros(states.size, bool)
    for place in range(len(words)):
        chosen[states.find(statement, place)] = True
    chosen ^= statement.keyword == "start exclude"
    if not chosen.any():
        raise statement.error("this leaves no state to start in.")
    return chosen / chosen.sum()


def _entry(statement: Statement, axes: list[_Axis]) -> _Entry:
    """Split `a : s : ... values` into its indices and the place of its first value."""
    words = statement.words
    where: list[int | slice] = []
    while len(where) < len(axes) and (
        not where or words[2 * len(where) - 1 : 2 * len(where)] == [":"]
    ):
        if 2 * len(where) >= len(words):
            raise statement.error(f"expected one of the {axes[len(where)].kind}, or *.")
        where.append(axes[len(where)].find(statement, 2 * len(where)))
    if len(axes) - len(where) > 2:
        raise statement.error("R needs an action and a state, as in `R: a : s : * : * 1`.")
    first = 2 * len(where) - 1
    # Some writers also put a colon before the value.
    return _Entry(statement, tuple(where), first + (words[first : first + 1] == [":"]))


def _probabilities(
    letter: str,
    entries: list[_Entry],
    axes: list[_Axis],
    declared: Statement,
    start: np.ndarray | None,
) -> np.ndarray:
    array = np.zeros([axis.size for axis in axes])
    last_lines = np.zeros(array.shape[:2], int)
    _check_writes(entries, array)
    for statement, where, first in entries:
        array[where] = values = _probability_values(
            statement, first, array.shape[len(where) :], start
        )
        if np.min(values) < 0 or np.max(values) > 1 + ROUNDING:
            place = first + int(np.argmax((values < 0) | (values > 1 + ROUNDING)))
            raise statement.error(f"{statement.words[place]} is no probability.", place)
        is_matrix = len(where) == 1 and len(statement.words) - first == array[0].size
        last_lines[where[:2]] = (
            statement.lines[first :: array.shape[2]] if is_matrix else statement.line
        )
    if (array.sum(-1) > 1 + ROUNDING).any():
        _let_certainties_override(array, entries)
    totals = array.sum(-1)
    for action, state in np.argwhere(np.abs(totals - 1) > ROUNDING)[:1].tolist():
        row = f"{letter}: {axes[0].name(action)} : {axes[1].name(state)}"
        if not last_lines[action, state]:
            raise declared.error(f"no line gives the row `{row}`. Add one.")
        raise InputError(
            f"line {last_lines[action, state]}: the row `{row}` sums to {totals[action, state]:g}, "
            "and must sum to 1."
        )
    return array


def _let_certainties_override(array: np.ndarray, entries: list[_Entry]) -> None:
    """A named state's entry of 1 replaces the row that earlier lines gave to every state.

    Published files count on that, as in `O: go : * : near 1` and then `O: * : end : none 1`.
    """
    general = np.zeros(array.shape, bool)
    certain = np.zeros(array.shape[:2], bool)
    for statement, where, first in entries:
        general[where] = for_all = len(where) == 1 or isinstance(where[1], slice)
        is_cell = len(where) == 3 and not for_all and isinstance(where[2], int)
        certain[where[:2]] = is_cell and statement.numbers(first, 1)[0] == 1
    array[general & certain[..., None]] = 0


def _probability_values(
    statement: Statement, first: int, shape: tuple[int, ...], start: np.ndarray | None
) -> Any:
    words = [word.lower() for word in statement.words[first : first + 2]]
    if words == ["uniform"] and shape:
        return 1 / shape[-1]
    if words == ["identity"] and len(shape) == 2 and shape[0] == shape[1]:
        return np.eye(shape[0])
    if words == ["reset"] and shape and start is not None:
        return start
    return statement.numbers(first, math.prod(shape)).reshape(shape)


def _rewards(entries: list[_Entry], axes: list[_Axis]) -> np.ndarray:
    """An axis that every line leaves to a wildcard is kept at length 1."""
    shape = [1] * len(axes)
    for statement, where, _ in entries:
        for place, axis in enumerate(axes):
            if place >= len(where) or not isinstance(where[place], slice):
                shape[place] = axis.size
        _check_size(shape, statement, "rewards")
    array = np.zeros(shape)
    _check_writes(entries, array)
    for statement, where, first in entries:
        rest = shape[len(where) :]
        array[where] = statement.numbers(first, math.prod(rest)).reshape(rest)
    return array


def _check_writes(entries: list[_Entry], array: np.ndarray) -> None:
    written = 0
    for entry in entries:
        if (written := written + np.size(array[entry.where])) > MAX_WRITES:
            raise entry.statement.error(
                f"the lines so far write over {MAX_WRITES:,} cells, which is the limit."
            )
