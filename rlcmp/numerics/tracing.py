"""Look into a traced function."""

import math
from collections.abc import Iterator
from typing import Any

import jax


def equations(jaxpr: Any) -> Iterator[Any]:
    """All equations of `jaxpr`, at any depth."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in inner_jaxprs(equation):
            yield from equations(inner)


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    for value in equation.params.values():
        for inner in value if type(value) is tuple else [value]:
            if hasattr(inner, "eqns"):  # The classes change between versions of JAX.
                yield inner


def size_in_bytes(shapes: Any) -> int:
    arrays = (x for x in jax.tree.leaves(shapes) if hasattr(x, "dtype"))
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays)
