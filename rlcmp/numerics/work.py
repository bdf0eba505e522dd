"""Count what a traced function computes, as a guide to its time on any device."""

import math
from typing import Any, NamedTuple

from rlcmp.numerics.tracing import inner_jaxprs

GUESSED_PASSES = 16
"""For a loop of unknown length."""
_VIEWS = frozenset(
    "broadcast_in_dim convert_element_type dynamic_update_slice iota optimization_barrier "  # noqa: SIM905
    "reshape slice split squeeze transpose unstack".split()
)


class Work(NamedTuple):
    operations: float = 0
    """On whole arrays, one after another."""
    elements: float = 0
    """That those give or sum up."""
    products: float = 0
    """The multiplications in matrix products."""

    def plus(self, other: "Work", times: float = 1) -> "Work":
        return Work(*(a + times * b for a, b in zip(self, other, strict=True)))


def work_of(jaxpr: Any, outer_passes: float = GUESSED_PASSES) -> Work:
    """`outer_passes` is the length of each outermost loop that does not tell its own."""
    total = Work()
    for equation in jaxpr.eqns:
        name, inner = equation.primitive.name, list(inner_jaxprs(equation))
        passes = outer_passes if name == "while" else equation.params.get("length", 1)
        for part in inner:
            total = total.plus(
                work_of(part, GUESSED_PASSES if name == "while" else outer_passes), passes
            )
        if not inner and name not in _VIEWS:
            total = total.plus(_own_work(equation))
    return total


def _own_work(equation: Any) -> Work:
    name, operands = equation.primitive.name, [atom.aval for atom in equation.invars]
    size = sum(var.aval.size for var in equation.outvars)
    if name == "dot_general":
        summed = equation.params["dimension_numbers"][0][0]
        return Work(1, size, size * math.prod(operands[0].shape[axis] for axis in summed))
    if name == "conv_general_dilated":
        channels = operands[1].shape[equation.params["dimension_numbers"].rhs_spec[0]]
        return Work(1, size, size * operands[1].size / channels)
    if name.startswith("scatter"):
        return Work(1, operands[2].size)
    return Work(1, operands[0].size if name.startswith(("reduce_", "arg")) else size)
