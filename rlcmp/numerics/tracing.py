"""Look into a traced function."""

import math
from collections.abc import Iterator
from typing import Any

import jax
from jax.extend import core


def equations(jaxpr: Any) -> Iterator[Any]:
    """All equations of `jaxpr`, at any depth."""
    yield from jaxpr.eqns
    for inner in core.subjaxprs(jaxpr):
        yield from equations(inner)


def size_in_bytes(shapes: Any) -> int:
    arrays = (x for x in jax.tree.leaves(shapes) if hasattr(x, "dtype"))
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays)
