"""Build T, O and R from a `.pomdp` file's entries, at a cost for the cells that are not 0."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from rlcmp.numerics.chains import Sparse
from rlcmp.tasks.finite_arrays import ROUNDING, as_rows, outcomes, row_sums
from rlcmp.tasks.pomdp.entries import (
    ALL,
    MAX_ENTRIES,
    Axis,
    Entry,
    by_wildcards,
    covered,
    last_covering,
)
from rlcmp.tasks.pomdp.tokens import Statement

_SMALL_CELLS = 100_000
"""Rewards of this size are kept whole, since that is the quickest to look up."""


class _Rows(NamedTuple):
    """The non-zero cells of one row, or of a row for each state. A CSR array is slow to make."""

    widths: list[int]
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "_Rows":
        """From [columns] or [states, columns]."""
        cells = values.nonzero()
        widths = [len(cells[0])] if values.ndim == 1 else np.count_nonzero(values, 1).tolist()
        return cls(widths, cells[-1], values[cells])


_EMPTY = _Rows.of(np.zeros(1))


def probability_table(
    letter: str,
    entries: list[Entry],
    axes: list[Axis],
    declared: Statement,
    start: np.ndarray | None,
) -> Sparse:
    """T or O [actions, states, columns], whose rows are checked to sum to 1."""
    shape, where = tuple(axis.size for axis in axes), covered(entries, 3)
    rows, chances = _probabilities(entries, shape, start)
    cells, values, writers = _nonzero_cells(letter, entries, where, shape, rows, chances)
    table = scipy.sparse.coo_array((values, cells), shape)
    last = last_covering(where[:, :2], shape[:2], np.indices(shape[:2], sparse=True))
    if ((totals := row_sums(table)) > 1 + ROUNDING).any():
        # A named state's entry of 1 replaces the row that earlier lines gave to every state.
        # Published files count on that, as in `O: go : * : near 1` and then `O: * : end : none 1`.
        certain = (where[:, 1] != ALL) & (chances == 1)
        table.data[(where[writers, 1] == ALL) & certain[last[cells[:2]]]] = 0
        table.eliminate_zeros()
        totals = row_sums(table)
    if (bad := np.abs(totals - 1) > ROUNDING).any():
        action, state = divmod(int(bad.argmax()), shape[1])
        row = f"{letter}: {axes[0].name(action)} : {axes[1].name(state)}"
        if last[action, state] < 0:
            raise declared.error(f"no line gives the row `{row}`. Add one.")
        statement, indices, first = entries[last[action, state]]
        is_matrix = len(indices) == 1 and len(statement.words) - first == shape[1] * shape[2]
        raise statement.error(
            f"the row `{row}` sums to {totals[action, state]:g}, and must sum to 1.",
            first + state * shape[2] if is_matrix else None,
        )
    return table


def reward_table(
    entries: list[Entry], axes: list[Axis], transitions: Sparse, emissions: Sparse | None
) -> np.ndarray | Sparse:
    """R, with length 1 on an axis that every line leaves to a wildcard.

    Where that is large, it is sparse instead, and holds the rewards of possible steps alone.
    """
    full, where = [axis.size for axis in axes], covered(entries, len(axes))
    given = np.array([len(entry.where) for entry in entries], int)
    varies = (where != ALL) | (np.arange(len(axes)) >= given[:, None])
    shapes = np.where(np.logical_or.accumulate(varies), full, 1)  # After each line.
    shape = shapes.max(0, initial=1).tolist()

    moves, shown, steps = as_rows(transitions).tocoo(), None, np.full(len(entries), transitions.nnz)
    if emissions is not None and shape[3] > 1:
        shown = as_rows(emissions)
        widths = np.diff(shown.indptr).reshape(full[:2])
        steps[shapes[:, 3] > 1] = widths[moves.row // full[1], moves.col].sum()
    _check_entries("R", entries, np.minimum(shapes.prod(1), steps))

    sizes = np.array([math.prod(full[axis:]) for axis in range(len(axes) + 1)])[given]
    numbers = [
        number
        for (statement, _, first), size in zip(entries, sizes.tolist(), strict=True)
        for number in statement.numbers(first, size)
    ]

    def rewards_at(cells: tuple[np.ndarray, ...]) -> np.ndarray:
        # The 0 at the end stands for no entry, whose number is -1.
        last = last_covering(where, shape, cells)
        within = np.ravel_multi_index(cells, shape, mode="clip") % np.append(sizes, 1)[last]
        return np.array([*numbers, 0.0])[np.append(0, sizes.cumsum())[last] + within]

    if math.prod(shape) <= min(steps.max(initial=_SMALL_CELLS), MAX_ENTRIES):
        return rewards_at(np.indices(shape, sparse=True))
    cells = outcomes(moves, shown)[0]
    rewards = rewards_at((*cells, np.zeros(1, int))[: len(axes)])
    table = scipy.sparse.coo_array((rewards, cells), tuple(full[: len(cells)]))
    table.eliminate_zeros()
    return table


def _probabilities(
    entries: list[Entry], shape: tuple[int, ...], start: np.ndarray | None
) -> tuple[dict[int, _Rows], np.ndarray]:
    """By entry: the rows of those that give whole rows, and the value of those for one column."""
    width, columns = shape[2], np.arange(shape[2])

    def filled(value: float) -> _Rows:
        return _Rows([width], columns, np.broadcast_to(value, width)) if value else _EMPTY

    for_rows = {"uniform": filled(1 / width)} | (
        {} if start is None else {"reset": _Rows.of(start)}
    )
    identity = (
        {"identity": _Rows([1] * width, columns, np.ones(width))} if shape[1] == width else {}
    )
    keywords = {1: for_rows | identity, 2: for_rows, 3: {}}  # By the number of indices.
    rows, chances = {}, np.zeros(len(entries))
    for number, (statement, where, first) in enumerate(entries):
        words, rest = statement.words, shape[len(where) :]
        if len(words) == first + 1 and words[first].lower() in keywords[len(where)]:
            rows[number] = keywords[len(where)][words[first].lower()]
            continue
        values = statement.numbers(first, math.prod(rest))
        for place, value in enumerate(values, first):
            if not 0 <= value <= 1 + ROUNDING:
                raise statement.error(f"{words[place]} is no probability.", place)
        if rest:
            rows[number] = _Rows.of(np.array(values).reshape(rest))
        elif where[2] == ALL:
            rows[number] = filled(values[0])
        else:
            chances[number] = values[0]
    return rows, chances


def _nonzero_cells(
    letter: str,
    entries: list[Entry],
    where: np.ndarray,
    shape: tuple[int, ...],
    rows: dict[int, _Rows],
    chances: np.ndarray,
) -> tuple[tuple[np.ndarray, ...], np.ndarray, np.ndarray]:
    """The cells that are not 0 after the last entry, their values, and the entry that set each."""
    # Only the last entry to give a whole row is written out there, and only the last of equals.
    whole = np.array([*rows, -1])
    every_row = np.indices(shape[:2], sparse=True)
    owners = whole[last_covering(where[whole[:-1], :2], shape[:2], every_row)].ravel()
    used, which = np.unique(owners, return_inverse=True)
    blocks = [rows.get(number, _EMPTY) for number in used.tolist()]
    heights = np.array([len(block.widths) for block in blocks])
    widths = np.array([width for block in blocks for width in block.widths])
    sources = (heights.cumsum() - heights)[which] + np.arange(len(owners)) % heights[which]
    singles = np.array(list({entry.where: n for n, entry in enumerate(entries)}.values()), int)
    singles = singles[chances[singles] > 0]

    counts = np.bincount(owners + 1, widths[sources], len(entries) + 1)[1:].astype(np.int64)
    counts[singles] = np.where(where[singles] == ALL, shape, 1).prod(1)
    _check_entries(letter, entries, np.minimum(counts.cumsum(), math.prod(shape)))

    columns, values = (np.concatenate([block[part] for block in blocks]) for part in (1, 2))
    stacked = scipy.sparse.csr_array(
        (values, columns, np.append(0, widths.cumsum())), (len(widths), shape[2])
    )
    given = stacked[sources].tocoo()
    parts = [(*np.divmod(given.row, shape[1]), given.col, owners[given.row], given.data)]
    for group, named in by_wildcards(where[singles]):
        numbers = singles[group]
        place, *spread = np.indices((len(numbers), *np.where(named, 1, shape))).reshape(4, -1)
        indices = [where[numbers[place], x] if named[x] else spread[x] for x in range(3)]
        parts.append((*indices, numbers[place], chances[numbers[place]]))
    *cells, writers, values = map(np.concatenate, zip(*parts, strict=True))
    kept = last_covering(where, shape, cells) == writers
    return tuple(index[kept].astype(np.int32) for index in cells), values[kept], writers[kept]


def _check_entries(letter: str, entries: list[Entry], totals: np.ndarray) -> None:
    """`totals` [entries] is how many cells the table needs for the lines up to each."""
    if (over := totals > MAX_ENTRIES).any():
        what, cure = (
            ("rewards", "Write * for the observation, in every line of R.")
            if letter == "R"
            else (f"rows of {letter}", "Give each row fewer entries that are not 0.")
        )
        raise entries[over.argmax()].statement.error(
            f"the {what} would take {totals[over.argmax()]:,} cells, and the limit is "
            f"{MAX_ENTRIES:,}. {cure}"
        )
