"""Change single cells of a large array in place.

For one table these are loops, which a CPU compiles into the surrounding kernel; a scatter would
split that kernel up. Under `vmap` they are the scatters that an accelerator wants.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlcmp.accelerator.target import is_accelerator
from rlcmp.cpu import switch
from rlcmp.cpu.fusion import materialise

_SMALL_TABLE = 512
"""An accelerator rewrites so many cells within another kernel, where a scatter needs its own."""


def _cell_updater(*, add: bool) -> Callable[[Array, Array, Array, Array], Array]:
    def scatter(table: Array, rows: Array, columns: Array, values: Array) -> Array:
        cells = table.at[rows, columns]
        return cells.add(values) if add else cells.set(values)

    @jax.custom_batching.custom_vmap
    def loop(table: Array, rows: Array, columns: Array, values: Array) -> Array:
        def change(index: Array, table: Array) -> Array:
            value, where = values[index].reshape(1, 1), (rows[index], columns[index])
            if add:
                value += lax.dynamic_slice(table, where, (1, 1), allow_negative_indices=False)
            return lax.dynamic_update_slice(table, value, where, allow_negative_indices=False)

        return lax.fori_loop(0, len(values), change, table, unroll=len(values) == 1)

    @loop.def_vmap
    def _(size: int, mapped: list[bool], *arrays: Array) -> tuple[Any, bool]:
        return jax.vmap(scatter, [0 if flag else None for flag in mapped])(*arrays), True

    def update(table: Array, rows: Array, columns: Array, values: Array) -> Array:
        if switch.is_on():
            return loop(table, *materialise((rows, columns, values)))
        if is_accelerator() and len(values) == 1 and table.size <= _SMALL_TABLE:
            hit = (jnp.arange(len(table))[:, None] == rows) & (
                jnp.arange(table.shape[1]) == columns
            )
            return jnp.where(hit, values + table if add else values, table)
        return scatter(table, rows, columns, values)

    return update


write_cells = _cell_updater(add=False)
"""`table.at[rows, columns].set(values)`, where a repeated cell must repeat its value."""
add_to_cells = _cell_updater(add=True)
"""`table.at[rows, columns].add(values)`."""


def sum_by_cell(cells: Array, values: Array) -> Array:
    """For each sample, the sum of `values` over all samples that have its number in `cells`."""
    # Each sum gets its own copy of `cells`, or XLA would store the comparison that they share.
    cells, values = materialise((cells, values))
    return materialise(jnp.where(cells[:, None] == cells, values, 0).sum(1))
