"""Trace a function once, to look into it and to run it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
from jax.extend import core

from rlcmp.accelerator.target import tracing_for
from rlcmp.cpu import switch
from rlcmp.cpu.fusion import with_barriers
from rlcmp.numerics.tracing import equations, size_in_bytes


class Traced:
    """`function` on arguments of the given `shapes`.

    Tracing is much of start-up, so the memory estimate and all programs for a CPU share one trace.
    """

    def __init__(self, function: Callable[..., Any], *shapes: Any) -> None:
        self._function = function
        with tracing_for("cpu"):
            self.jaxpr, self.results = jax.make_jaxpr(function, return_shape=True)(*shapes)

    def __call__(self, *arguments: Any) -> Any:
        if not switch.is_on():
            return self._function(*arguments)
        results = self._fast(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(self.results), results)

    @cached_property
    def _fast(self) -> Callable[..., Any]:
        return core.jaxpr_as_fun(with_barriers(self.jaxpr))

    @cached_property
    def working_bytes(self) -> int:
        """An estimate: most arrays fuse away, and a few of the largest are alive at once."""
        results = ([var.aval for var in equation.outvars] for equation in equations(self.jaxpr))
        return 3 * max(map(size_in_bytes, results), default=0)
