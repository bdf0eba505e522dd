"""Steer how XLA fuses operations."""

from typing import TypeVar

from jax import lax

from rlcmp.cpu import switch

Tree = TypeVar("Tree")


def settle(arrays: Tree) -> Tree:
    """The same values, computed once and kept in memory.

    XLA repeats a chain of cheap operations inside each of its consumers. On a CPU that multiplies
    the work, and can stop a loop from vectorising. On an accelerator, fewer kernels matter more.
    """
    return lax.optimization_barrier(arrays) if switch.is_on() else arrays
