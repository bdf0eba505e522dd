"""`lanewise`: a `vmap` that keeps the mapped axis last in every intermediate array.

`jax.vmap` moves the mapped axis to the front, which leaves a CPU's vector units working along
the short feature axes. With that axis last, each instruction serves 8 or 16 lanes. Tasks,
models and policies are thus written for one example, and all get the fast layout.

The function is traced once, and its operations are mapped one by one.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from rlcmp.cpu import switch
from rlcmp.numerics.tracing import equations

_LARGE_MATRIX = 256 * 256


def lanewise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Map `function` over the last axis of all its arguments, and put it last in the results.

    Values that all lanes share go in by closure.

    >>> lanewise(jnp.sum)(jnp.arange(6).reshape(2, 3))
    Array([3, 5, 7], dtype=int32)
    """

    def mapped(*arguments: Any) -> Any:
        plain = jax.vmap(function, in_axes=-1, out_axes=-1)
        if not switch.has_lanes():
            return plain(*arguments)
        # Not at the top: under a JAX that has changed, these may not even import.
        from rlcmp.cpu.lane_interpreter import Value, evaluate

        arrays = jax.tree.leaves(arguments)
        lanes = arrays[0].shape[-1]
        # A single lane is not mapped at all, so its branches and loops stay real ones.
        inputs = [Value(x, True) if lanes > 1 else Value(x[..., 0], False) for x in arrays]
        one_lane = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), arguments)
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*one_lane)
        # No rule follows an effect, such as a write to a mutable array.
        if traced.effects or _is_large(traced):
            return plain(*arguments)
        outputs = evaluate(traced, inputs, lanes)
        return jax.tree.unflatten(jax.tree.structure(shapes), [x.spread(lanes) for x in outputs])

    return mapped


def vmap(function: Callable[..., Any], leading_axes: int = 1) -> Callable[..., Any]:
    """As `jax.vmap` over that many leading axes of all arguments, but faster for small models.

    >>> vmap(jnp.sum, leading_axes=2)(jnp.ones((2, 3, 5))).shape
    (2, 3)
    """

    axes = leading_axes

    def mapped(*arguments: Any) -> Any:
        if not switch.has_lanes():
            return functools.reduce(lambda inner, _: jax.vmap(inner), range(axes), function)(
                *arguments
            )
        batch, first, last = (
            jax.tree.leaves(arguments)[0].shape[:axes],
            range(axes),
            range(-axes, 0),
        )

        def to_lanes(x: Any) -> Any:
            if x.shape[:axes] != batch:
                raise ValueError(f"vmap got the leading axes {batch} and {x.shape[:axes]}.")
            return jnp.moveaxis(x, first, last).reshape(*x.shape[axes:], math.prod(batch))

        # Between two such calls the axes move there and back, which XLA cancels.
        results = lanewise(function)(*jax.tree.map(to_lanes, arguments))
        return jax.tree.map(
            lambda x: jnp.moveaxis(x.reshape(*x.shape[:-1], *batch), last, first), results
        )

    return mapped


def _is_large(jaxpr: Any) -> bool:
    """Whether matrix products take nearly all the time, so that lanes have nothing to gain."""
    products = (
        x for x in equations(jaxpr) if x.primitive.name in ("dot_general", "conv_general_dilated")
    )
    return any(atom.aval.size >= _LARGE_MATRIX for x in products for atom in x.invars)
