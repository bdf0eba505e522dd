"""`jax.random`'s primitives as plain arithmetic, with the same bits, for tasks that users write.

On a CPU, JAX computes Threefry in a rolled loop with the lanes in front, which is several times
slower than all else in a small task.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlcmp.cpu import switch
from rlcmp.cpu.fusion import materialise
from rlcmp.cpu.known_forms import is_known
from rlcmp.numerics import noise

_JAX_ROUNDS = 20
_HASHES_COUNTERS = "jax_threefry_partitionable"


def rewrite_keys(equation: Any) -> Any | None:
    """A jaxpr to run in place of `equation`, if that takes JAX's default kind of key."""
    rule = _RULES.get(equation.primitive.name)
    if rule is None or not switch.is_on():
        return None
    if not is_known(equation) or not jax.config.values.get(_HASHES_COUNTERS):
        return None
    operands = [jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in equation.invars]
    if str(operands[0].dtype) != "key<fry>":
        return None
    if equation.primitive.name.startswith("random") and any(x.shape for x in operands):
        return None
    return jax.make_jaxpr(
        lambda key, *rest: rule(jax.random.key_data(key), *rest, **equation.params)
    )(*operands)


def _hash(data: Array, counters: Array) -> noise.Words:
    first, second, zeros, counters = jnp.broadcast_arrays(data[0], data[1], jnp.uint32(0), counters)
    return noise.threefry_block(first, second, zeros, counters, rounds=_JAX_ROUNDS)


def _counters(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _keys(data: Array) -> Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def _new_keys(data: Array, counters: Array) -> Array:
    return _keys(jnp.stack(materialise(_hash(data, counters)), axis=-1))


def _slice(data: Array, *, start_indices: Any, limit_indices: Any, strides: Any) -> Array:
    return _keys(
        lax.slice(data, (*start_indices, 0), (*limit_indices, 2), strides and (*strides, 1))
    )


_RULES: dict[str, Callable[..., Any]] = {
    "random_bits": lambda data, *, shape, **_: materialise(
        jnp.bitwise_xor(*_hash(data, _counters(shape)))
    ),
    "random_split": lambda data, *, shape, **_: _new_keys(data, _counters(shape)),
    "random_fold_in": lambda data, word, **_: _new_keys(data, word.astype(jnp.uint32)),
    "slice": _slice,
    "squeeze": lambda data, *, dimensions: _keys(lax.squeeze(data, dimensions)),
    "unstack": lambda data, *, axis: [
        _keys(lax.index_in_dim(data, i, axis, keepdims=False)) for i in range(data.shape[axis])
    ],
}
