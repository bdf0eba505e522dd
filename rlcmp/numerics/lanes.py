"""`lanewise`: a `vmap` that keeps the mapped axis last in every intermediate array.

`jax.vmap` moves the mapped axis to the front, which leaves a CPU's vector units working along
the short feature axes. With that axis last, each instruction serves 8 or 16 lanes. Tasks,
models and policies are thus written for one example, and all get the fast layout.

The function is traced once, and its operations are mapped one by one.
"""

from collections.abc import Callable
from typing import Any

import jax

from rlcmp.cpu import switch


def lanewise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Map `function` over the last axis of all its arguments, and put it last in the results.

    Values that all lanes share go in by closure.

    >>> import jax.numpy as jnp
    >>> lanewise(jnp.sum)(jnp.arange(6).reshape(2, 3))
    Array([3, 5, 7], dtype=int32)
    """

    def mapped(*arguments: Any) -> Any:
        plain = jax.vmap(function, in_axes=-1, out_axes=-1)
        if not switch.is_on():
            return plain(*arguments)
        # Not at the top: under a JAX that has changed, these may not even import.
        from rlcmp.numerics.lane_interpreter import Value, evaluate

        arrays = jax.tree.leaves(arguments)
        lanes = arrays[0].shape[-1]
        # A single lane is not mapped at all, so its branches and loops stay real ones.
        inputs = [Value(x, True) if lanes > 1 else Value(x[..., 0], False) for x in arrays]
        one_lane = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), arguments)
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*one_lane)
        if traced.effects:  # Such as writes to a mutable array, which no rule follows.
            return plain(*arguments)
        outputs = evaluate(traced, inputs, lanes)
        return jax.tree.unflatten(jax.tree.structure(shapes), [x.spread(lanes) for x in outputs])

    return mapped


def stepwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `lanewise`, over the last two axes: [..., steps, workers]."""

    def mapped(*arguments: Any) -> Any:
        both = jax.tree.leaves(arguments)[0].shape[-2:]
        merged = jax.tree.map(lambda x: x.reshape(*x.shape[:-2], both[0] * both[1]), arguments)
        return jax.tree.map(lambda x: x.reshape(*x.shape[:-1], *both), lanewise(function)(*merged))

    return mapped
