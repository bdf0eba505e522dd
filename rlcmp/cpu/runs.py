"""How a CPU core goes through its runs.

It takes one run at a time, with the workers in its vector lanes, so that the run stays in cache and
spare rows cost nothing. Small runs that cannot fill the lanes go in the lanes themselves.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlcmp.cpu import switch
from rlcmp.cpu.kernel import Marker
from rlcmp.cpu.lanes import lanewise
from rlcmp.cpu.traced import Traced
from rlcmp.numerics.tracing import equations, size_in_bytes

_FEW_WORKERS = range(1, 8)
_SMALL_LEARNER_BYTES = 2048
_SMALL_POLICY_BYTES = 64 * 1024
_SMALL_EVALUATION_BYTES = 2**20


def trains_in_lanes(policy_shapes: Any, workers: int | None) -> bool:
    is_small = size_in_bytes(policy_shapes) <= _SMALL_LEARNER_BYTES
    return switch.is_on() and is_small and workers in _FEW_WORKERS


def evaluates_in_lanes(policy_shapes: Any, evaluation: Traced) -> bool:
    """Its few repeats cannot fill the lanes, but a matrix library takes runs one by one anyway."""
    return (
        switch.is_on()
        and size_in_bytes(policy_shapes) <= _SMALL_POLICY_BYTES
        and evaluation.working_bytes <= _SMALL_EVALUATION_BYTES
        and not any(x.primitive.name == "dot_general" for x in equations(evaluation.jaxpr))
    )


def in_lanes(function: Callable[..., Any], mark: Marker, *rows: Any) -> Any:
    """`function` of each of `rows` [runs, ...], all at once."""
    results = mark(lanewise(function))(*jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), rows))
    return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), results)


def one_by_one(function: Callable[..., Any], rows: Any, inputs: Any, live: Array) -> Any:
    """Replace each of the first `live[0]` rows by `function(row, *its inputs)`."""

    def update(index: Array, rows: Any) -> Any:
        row, own = jax.tree.map(lambda x: x[index], (rows, inputs))
        put = partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
        return jax.tree.map(put, rows, function(row, *own))

    return lax.fori_loop(0, live[0], update, rows)
