"""Change single cells of a large array in place.

For one table these are loops, which a CPU compiles into the surrounding kernel; a scatter would
split that kernel up. Under `vmap` they are the scatters that an accelerator wants.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlcmp.cpu import switch
from rlcmp.cpu.fusion import materialise


def _cell_updater(*, add: bool) -> Callable[[Array, Array, Array, Array], Array]:
    def scatter(table: Array, rows: Array, columns: Array, values: Array) -> Array:
        cells = table.at[rows, columns]
        return cells.add(values) if add else cells.set(values)

    @jax.custom_batching.custom_vmap
    def loop(table: Array, rows: Array, columns: Array, values: Array) -> Array:
        def update(index: Array, table: Array) -> Array:
            value, where = values[index].reshape(1, 1), (rows[index], columns[index])
            if add:
                value += lax.dynamic_slice(table, where, (1, 1), allow_negative_indices=False)
            return lax.dynamic_update_slice(table, value, where, allow_negative_indices=False)

        return lax.fori_loop(0, len(values), update, table, unroll=len(values) == 1)

    @loop.def_vmap
    def _(size: int, mapped: list[bool], *arrays: Array) -> tuple[Any, bool]:
        return jax.vmap(scatter, [0 if flag else None for flag in mapped])(*arrays), True

    return lambda *arrays: (
        loop(arrays[0], *materialise(arrays[1:])) if switch.is_on() else scatter(*arrays)
    )


write_cells = _cell_updater(add=False)
"""`table.at[rows, columns].set(values)`, where a repeated cell must repeat its value."""
add_to_cells = _cell_updater(add=True)
"""`table.at[rows, columns].add(values)`."""


def sum_by_cell(cells: Array, values: Array) -> Array:
    """For each sample, the sum of `values` over all samples that have its number in `cells`."""
    # Each sum gets its own copy of `cells`, or XLA would store the comparison that they share.
    cells, values = materialise((cells, values))
    return materialise(jnp.where(cells[:, None] == cells, values, 0).sum(1))
