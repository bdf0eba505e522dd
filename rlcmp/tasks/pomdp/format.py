"""Read Cassandra's `.pomdp` format into arrays."""

from typing import NamedTuple

import numpy as np

from rlcmp.errors import InputError
from rlcmp.numerics.chains import Sparse
from rlcmp.tasks.finite_arrays import ROUNDING
from rlcmp.tasks.pomdp.entries import ALL, MAX_ENTRIES, Axis, split_entry
from rlcmp.tasks.pomdp.tables import probability_table, reward_table
from rlcmp.tasks.pomdp.tokens import Statement, is_number, statements

_AXES = {
    "t": ("actions", "states", "states"),
    "o": ("actions", "states", "observations"),
    "r": ("actions", "states", "states", "observations"),
}


class PomdpArrays(NamedTuple):
    """The first arguments of `FiniteTask`."""

    transitions: Sparse
    rewards: np.ndarray | Sparse
    emissions: Sparse | None
    start: np.ndarray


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
    _check_size(axes, header)
    if "discount" in header:
        header["discount"].numbers(0, 1)
    entries = {
        key: [split_entry(x, along[key]) for x in parsed if x.keyword == key] for key in _AXES
    }
    if is_mdp and entries["o"]:
        raise entries["o"][0].statement.error("O needs a line `observations:`. Add one.")

    start = _start(header.get("start"), axes["states"])
    transitions = probability_table("T", entries["t"], along["t"], header["states"], start)
    emissions = (
        None
        if is_mdp
        else probability_table("O", entries["o"], along["o"], header["observations"], None)
    )
    rewards = reward_table(entries["r"], along["r"], transitions, emissions)
    return PomdpArrays(transitions, _sign(header.get("values")) * rewards, emissions, start)


def _axis(kind: str, header: dict[str, Statement]) -> Axis:
    if kind not in header:
        raise InputError(f"line 1: the file has no line `{kind}:`. Add one, with a count or names.")
    statement, words = header[kind], header[kind].words
    if len(words) == 1 and is_number(words[0]):
        if not words[0].isdecimal() or len(words[0]) > 12 or int(words[0]) < 1:
            raise statement.error(f"the number of {kind} must be whole, from 1 to {MAX_ENTRIES:,}.")
        return Axis(kind, int(words[0]), {})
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
    return Axis(kind, len(names), names)


def _check_size(axes: dict[str, Axis], header: dict[str, Statement]) -> None:
    """Every row needs an entry, so too many are refused before any is read."""
    if (rows := axes["actions"].size * axes["states"].size) > MAX_ENTRIES:
        raise header["states"].error(
            f"the transitions would take {rows:,} rows, and the limit is {MAX_ENTRIES:,}. "
            "Use fewer states or actions."
        )
    # A cell of R is known by its number, which must fit in 64 bits.
    most = min(MAX_ENTRIES, 2**62 // (rows * axes["states"].size))
    if "observations" in axes and axes["observations"].size > most:
        raise header["observations"].error(f"the limit is {most:,} observations. Use fewer.")


def _sign(statement: Statement | None) -> int:
    if statement is None:
        return 1
    word = " ".join(statement.words).lower().removesuffix("s")
    if word not in ("reward", "cost"):
        raise statement.error("values takes reward or cost.")
    return 1 if word == "reward" else -1


def _start(statement: Statement | None, states: Axis) -> np.ndarray:
    if statement is None or [word.lower() for word in statement.words] == ["uniform"]:
        return np.full(states.size, 1 / states.size)
    words = statement.words
    is_vector = all(map(is_number, words)) and (len(words) != 1 or not words[0].isdecimal())
    if statement.keyword == "start" and (is_vector or (states.size == 1 and words == ["1"])):
        start = np.array(statement.numbers(0, states.size))
        if abs(start.sum() - 1) > ROUNDING or start.min() < 0:
            raise statement.error(
                f"start sums to {start.sum():g}, and must sum to 1 with no part below 0."
            )
        return start / start.sum()
    chosen = np.zeros(states.size, bool)
    for state in {states.find(statement, place) for place in range(len(words))}:
        chosen[slice(None) if state == ALL else state] = True
    chosen ^= statement.keyword == "start exclude"
    if not chosen.any():
        raise statement.error("this leaves no state to start in.")
    return chosen / chosen.sum()
