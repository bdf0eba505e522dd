"""Trace a function once, to look into it and to run it."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import jax
from jax.extend import core


class Traced:
    """`function` on arguments of the given `shapes`.

    Tracing is much of start-up, so the memory estimate and all programs share one trace.
    """

    def __init__(self, function: Callable[..., Any], *shapes: Any) -> None:
        self.jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*shapes)
        self._results = jax.tree.structure(results)

    def __call__(self, *arguments: Any) -> Any:
        results = core.jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(self._results, results)

    @cached_property
    def working_bytes(self) -> int:
        """An estimate: most arrays fuse away, and a few of the largest are alive at once."""
        results = ([var.aval for var in equation.outvars] for equation in equations(self.jaxpr))
        return 3 * max(map(size_in_bytes, results))


def equations(jaxpr: Any) -> Iterator[Any]:
    """All equations of `jaxpr`, at any depth."""
    yield from jaxpr.eqns
    for inner in core.subjaxprs(jaxpr):
        yield from equations(inner)


def size_in_bytes(shapes: Any) -> int:
    arrays = (x for x in jax.tree.leaves(shapes) if hasattr(x, "dtype"))
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays)
