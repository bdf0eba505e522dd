"""How each JAX primitive acts on arrays with an extra last axis, the lanes.

`jax.vmap` gives the right answer for any primitive, but for many it moves the lanes to the front
and back again, and XLA then keeps that layout. Those have a rule of their own here.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlcmp.cpu.known_forms import ELEMENTWISE, is_known, is_wide_index

FEW_CHOICES = 64
"""Up to this many, trying every index in all lanes at once beats going lane by lane."""


class Value(NamedTuple):
    """An array of the traced function, with the lane axis if it is `mapped`."""

    array: Any
    mapped: bool
    key_data: "Value | None" = None
    """For a random key, the words that it was made of."""

    def spread(self, lanes: int) -> Array:
        """The array with the lane axis, whether or not it differs between lanes."""
        if self.mapped:
            return self.array
        array = jnp.asarray(self.array)
        return lax.broadcast_in_dim(array, (*array.shape, lanes), tuple(range(array.ndim)))


def apply_primitive(equation: Any, operands: Sequence[Value], lanes: int) -> list[Value]:
    """The results of one equation of a jaxpr."""
    primitive, params = equation.primitive, equation.params
    if primitive.name == "random_unwrap" and operands[0].key_data is not None:
        return [operands[0].key_data]

    def bind(*arrays: Any) -> list[Array]:
        results = primitive.bind(*arrays, **primitive.get_bind_params(params))
        return results if primitive.multiple_results else [results]

    arrays = [operand.array for operand in operands]
    if not any(operand.mapped for operand in operands):
        return [Value(x, False) for x in bind(*arrays)]
    shape = (*equation.outvars[0].aval.shape, lanes) if equation.outvars else ()
    if _is_elementwise(equation):
        results = bind(*(_widen(operand, shape) for operand in operands))
    elif (result := _by_own_rule(equation, operands, shape)) is not None:
        results = [result]
    else:
        axes = tuple(-1 if operand.mapped else None for operand in operands)
        results = jax.vmap(bind, axes, out_axes=-1)(*arrays)
    key_data = operands[0] if primitive.name == "random_wrap" else None
    return [Value(x, True, key_data) for x in results]


def _by_own_rule(equation: Any, operands: Sequence[Value], shape: tuple[int, ...]) -> Array | None:
    """The result, of `shape` with the lanes last; None if only `jax.vmap` can give it."""
    if not is_known(equation):
        return None
    name, params, lanes = equation.primitive.name, equation.params, shape[-1]
    if name in _SHAPE_RULES:
        return _SHAPE_RULES[name]([operand.spread(lanes) for operand in operands], shape, params)
    if name == "dot_general" and operands[0].mapped != operands[1].mapped:
        return _shared_product(operands, params)
    # JAX has wrapped negative indices already. Any that are left get clamped, not wrapped again.
    if name == "dynamic_slice" and (at := _shared_starts(operands[1:])):
        return lax.dynamic_slice(operands[0].array, at, shape, allow_negative_indices=False)
    if name == "dynamic_update_slice":
        (target, update), starts = (x.spread(lanes) for x in operands[:2]), operands[2:]
        if at := _shared_starts(starts):
            return lax.dynamic_update_slice(target, update, at, allow_negative_indices=False)
        if writes_lane_by_lane(target.size, update.size) and is_wide_index(
            equation.invars[-1].aval.dtype
        ):
            return _write_lanes(target, update, *(start.spread(lanes) for start in starts))
    return None


def _shared_starts(starts: Sequence[Value]) -> list[Array]:
    """The start of a slice, the lane axis included, if it is the same in all lanes."""
    if not starts or any(start.mapped for start in starts):
        return []
    return [*(start.array for start in starts), jnp.zeros_like(starts[0].array)]


def writes_lane_by_lane(target_size: int, update_size: int) -> bool:
    """Whether a loop over the lanes writes a slice faster than a masked pass over the target."""
    return target_size > FEW_CHOICES * update_size > 0


def _write_lanes(target: Array, update: Array, *starts: Array) -> Array:
    def write(lane: Array, target: Array) -> Array:
        *own, new = (lax.dynamic_slice_in_dim(x, lane, 1, x.ndim - 1) for x in (*starts, update))
        at = [*(x[0] for x in own), lane.astype(own[0].dtype)]
        return lax.dynamic_update_slice(target, new, at, allow_negative_indices=False)

    return lax.fori_loop(0, target.shape[-1], write, target)


def _is_elementwise(equation: Any) -> bool:
    if equation.primitive.name == "bitcast_convert_type":
        return equation.invars[0].aval.shape == equation.outvars[0].aval.shape
    return equation.primitive.name in ELEMENTWISE


def _widen(operand: Value, shape: tuple[int, ...]) -> Array:
    """Broadcast an operand of an elementwise primitive: a scalar, or of the result's rank."""
    rank = jnp.ndim(operand.array)
    if jnp.shape(operand.array) == shape and operand.mapped:
        return operand.array
    axes = (*range(rank - 1), len(shape) - 1) if operand.mapped else tuple(range(rank))
    return lax.broadcast_in_dim(operand.array, shape, axes)


def _shared_product(operands: Sequence[Value], params: dict[str, Any]) -> Array:
    """One matrix product for all lanes. They come out last if their operand is on the right."""
    (left, right), (contracted, _) = operands, params["dimension_numbers"]
    keywords = {key: params[key] for key in ("precision", "preferred_element_type")}
    if right.mapped:
        return lax.dot_general(left.array, right.array, (contracted, ((), ())), **keywords)
    swapped = lax.dot_general(right.array, left.array, (contracted[::-1], ((), ())), **keywords)
    shared_axes = jnp.ndim(right.array) - len(contracted[1])
    lane_axis = swapped.ndim - 1
    return lax.transpose(swapped, (*range(shared_axes, lane_axis), *range(shared_axes), lane_axis))


def _reshape(arrays: list[Array], shape: tuple[int, ...], params: dict[str, Any]) -> Array:
    order = params["dimensions"]
    return lax.reshape(arrays[0], shape, order and (*order, len(order)))


_SHAPE_RULES: dict[str, Callable[[list[Array], tuple[int, ...], dict[str, Any]], Array]] = {
    "broadcast_in_dim": lambda arrays, shape, params: lax.broadcast_in_dim(
        arrays[0], shape, (*params["broadcast_dimensions"], len(shape) - 1)
    ),
    "concatenate": lambda arrays, _, params: lax.concatenate(arrays, params["dimension"]),
    "reshape": _reshape,
    "squeeze": lambda arrays, _, params: lax.squeeze(arrays[0], params["dimensions"]),
    "stack": lambda arrays, _, params: jnp.stack(arrays, params["axis"]),
    "transpose": lambda arrays, shape, params: lax.transpose(
        arrays[0], (*params["permutation"], len(shape) - 1)
    ),
}
