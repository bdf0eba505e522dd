"""Move a table's cells toward their targets, when several workers may hit the same cell."""

from typing import Any

import chex
import jax.numpy as jnp
from jax import Array

from rlcmp.cpu.cells import add_to_cells, sum_by_cell, write_cells
from rlcmp.cpu.lanes import vmap
from rlcmp.errors import InputError
from rlcmp.models.table import Table
from rlcmp.tasks.spec import Observation, TaskSpec

# Samples of one update are compared in pairs, to find those that share a cell.
MAX_SAMPLES = 4096


def check_table_batch(samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise InputError(
            f"workers x rollout is {samples:,}, and a table takes at most {MAX_SAMPLES:,} "
            "samples in one update. Lower either."
        )


def update_table(
    task: TaskSpec,
    params: Any,
    observations: Observation,
    actions: Array,
    values: Array,
    errors: Array,
    rate: Any,
    *,
    in_turn: bool,
) -> Any:
    """The tabular rule, `value += rate * error`, for samples [steps, workers].

    Args:
        values: what each sample's cell holds now.
        errors: each target less that value.
        in_turn: apply the samples worker by worker. Otherwise `n` hits on a cell go as far as `n`
            steps toward their mean target.
    """
    samples = _rows(task, observations), actions, values, errors
    rows, columns, values, errors = ((x.T if in_turn else x).ravel() for x in samples)
    rule = sequential_changes if in_turn else averaged_changes
    changes = (
        rate * errors if len(errors) == 1 else rule(rows * task.actions + columns, errors, rate)
    )
    return Table.params(write_cells(Table.values(params), rows, columns, values + changes))


def average_into_table(
    task: TaskSpec,
    params: Any,
    counts: Any,
    observations: Observation,
    actions: Array,
    targets: Array,
    weights: Array,
) -> tuple[Any, Any]:
    """Keep each cell at the mean of all its targets so far, and `counts` at their number.

    Args:
        counts: shaped like `params`.
        weights: [steps, workers], as are the other samples: true for those that count.
    """
    values, samples = Table.values(params), (_rows(task, observations), actions, targets, weights)
    rows, columns, targets, weights = (x.ravel() for x in samples)
    counts = add_to_cells(Table.values(counts), rows, columns, weights.astype(jnp.uint32))
    changes = (targets - values[rows, columns]) / jnp.maximum(counts[rows, columns], 1)
    values = add_to_cells(values, rows, columns, jnp.where(weights, changes, 0))
    return Table.params(values), Table.params(counts)


def averaged_changes(cells: Array, errors: Array, rate: Any) -> Array:
    """The change in each sample's cell. `cells` [samples] numbers the cell that each one hits."""
    chex.assert_equal_shape([cells, errors])
    hits = sum_by_cell(cells, jnp.ones_like(errors))
    return compounded(rate, hits) * sum_by_cell(cells, errors) / hits


def sequential_changes(cells: Array, errors: Array, rate: Any) -> Array:
    """As `averaged_changes`, for the samples applied in order: later hits dilute earlier ones."""
    chex.assert_equal_shape([cells, errors])
    order = jnp.arange(len(cells))
    later_hits = jnp.where((cells[:, None] == cells) & (order[:, None] < order), 1.0, 0).sum(1)
    return rate * sum_by_cell(cells, (1 - compounded(rate, later_hits)) * errors)


def compounded(rate: Any, steps: Array) -> Array:
    """1 - (1 - rate) ** steps, accurate at tiny rates. Past a rate of 1, steps must be whole."""
    log_size = jnp.where(rate <= 1, jnp.log1p(-rate), jnp.log(rate - 1))
    shrink = jnp.expm1(steps * jnp.maximum(log_size, -100))
    return jnp.where((rate > 1) & (steps.astype(jnp.int32) % 2 == 1), 2 + shrink, -shrink)


def _rows(task: TaskSpec, observations: Observation) -> Array:
    return vmap(task.observations.index, leading_axes=2)(observations.value)
