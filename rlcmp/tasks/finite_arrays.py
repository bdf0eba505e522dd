"""Check and read the arrays of a finite task, whether dense or sparse."""

import math
from typing import Any

import numpy as np
import scipy

from rlcmp.errors import InputError
from rlcmp.numerics.chains import DENSE_CELLS, Sparse

ROUNDING = 0.01
"""How far from 1 a distribution may sum, to be scaled to 1 and not refused."""
CHUNK_CELLS = 1_000_000

type Table = np.ndarray | Sparse


def as_table(values: Any) -> Table:
    """A float array. A sparse one becomes COO, sorted and with no zeros or repeated cells."""
    if not scipy.sparse.issparse(values):
        return np.asarray(values, float)
    table = scipy.sparse.coo_array(values, dtype=float, copy=True)
    table.sum_duplicates()
    table.eliminate_zeros()
    return table


def as_rows(table: Table) -> Sparse:
    """A CSR array [all axes but the last, last axis]."""
    return scipy.sparse.csr_array(table.reshape(-1, table.shape[-1]))


def row_sums(table: Table) -> np.ndarray:
    """The sums along the last axis."""
    if isinstance(table, np.ndarray):
        return table.sum(-1)
    rows, step = as_rows(table), math.ceil(CHUNK_CELLS / table.shape[-1])
    if math.prod(table.shape) > DENSE_CELLS:
        return rows.sum(1).reshape(table.shape[:-1])
    # Zeros change the order in which NumPy adds. With them, a table has the same bits in either
    # form, and a row that sums to 0.99 has the same fate.
    sums = [rows[row : row + step].toarray().sum(1) for row in range(0, rows.shape[0], step)]
    return np.concatenate(sums).reshape(table.shape[:-1])


def values_at(table: Table, cells: tuple[np.ndarray, ...]) -> np.ndarray:
    """The values in `cells`. Axes of length 1 stand for all indices, and the last need none."""
    keys = np.ravel_multi_index(cells, table.shape[: len(cells)], mode="clip")
    if isinstance(table, np.ndarray):
        return table.ravel()[keys]
    stored = np.append(np.ravel_multi_index(table.coords, table.shape), math.prod(table.shape))
    place = np.searchsorted(stored, keys)
    return np.where(stored[place] == keys, np.append(table.data, 0)[place], 0)


def outcomes(
    moves: Sparse, emissions: Sparse | None, part: slice = slice(None)
) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The steps that can happen, as (action, state, next state, observation), and their chances.

    Args:
        moves: COO [actions × states, next states].
        emissions: CSR [actions × next states, observations]. None leaves the observation out.
        part: which of the entries of `moves` to follow.
    """
    states = moves.shape[1]
    cells, chances = (*np.divmod(moves.row[part], states), moves.col[part]), moves.data[part]
    if emissions is None:
        return cells, chances
    seen = emissions[cells[0] * states + cells[2]].tocoo()
    return (*(index[seen.row] for index in cells), seen.col), chances[seen.row] * seen.data


def distributions(name: str, values: Any, shape: tuple[int | None, ...]) -> Table:
    """`values`, scaled to sum to 1 along the last axis. None in `shape` allows any length."""
    table = as_table(values)
    fits = table.ndim == len(shape) and all(
        x in (None, y) for x, y in zip(shape, table.shape, strict=True)
    )
    if not fits or not all(table.shape):
        wanted = ", ".join("any" if side is None else str(side) for side in shape)
        raise InputError(f"{name} has the shape {list(table.shape)}, and must have [{wanted}].")
    totals = row_sums(table)
    negative = np.diff((as_rows(table) < 0).indptr).reshape(totals.shape) > 0
    if (bad := ~(np.abs(totals - 1) <= ROUNDING) | negative).any():
        row = np.argwhere(bad)[0].tolist()
        raise InputError(
            f"{name}{row or ''} is no distribution: it must sum to 1, with no part below 0."
        )
    if isinstance(table, np.ndarray):
        return table / totals[..., None]
    table.data /= totals[table.coords[:-1]]
    return table


def reward_array(values: Any, shape: tuple[int, ...]) -> Table:
    """`values` with four axes, each of length 1 or as in `shape`."""
    table = as_table(values)
    if not 2 <= table.ndim <= 4 or any(
        x not in (1, y) for x, y in zip(table.shape, shape, strict=False)
    ):
        raise InputError(
            f"rewards has the shape {list(table.shape)}, and must have the first 2, 3 or 4 of "
            f"{list(shape)}."
        )
    if not (np.abs(table if isinstance(table, np.ndarray) else table.data) < 1e30).all():
        raise InputError("rewards must be finite, and below 1e30 in size.")
    return table.reshape(*table.shape, *[1] * (4 - table.ndim))


def for_each_action(table: Table, actions: int) -> Table:
    """[actions, states, columns] from [states, columns]."""
    shape = (actions, *table.shape)
    if isinstance(table, np.ndarray):
        return np.broadcast_to(table, shape)
    return as_rows(table)[np.tile(np.arange(shape[1]), actions)].tocoo().reshape(shape)
