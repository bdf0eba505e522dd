"""Cheaper forms of operations on small arrays, made of arithmetic that fuses and vectorises.

A matrix library costs more to call than a small product takes. A gather or scatter goes lane by
lane, whereas comparing against every index and selecting serves all lanes at once.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rlcmp.accelerator.target import is_accelerator
from rlcmp.cpu.fusion import materialise
from rlcmp.cpu.known_forms import is_known, is_wide_index
from rlcmp.cpu.lane_rules import FEW_CHOICES, writes_lane_by_lane

SMALL_PRODUCT = 512
"""Multiplications for one lane."""
SHORT_AXIS = 16
SMALL_ARRAY = 512
_FEW_SLICES = 4
"""An accelerator may launch a kernel for each."""

Rewritten = Callable[..., Array] | None
_SUMMED_AS_THEY_ARE = [{jnp.dtype(name)} for name in ("float32", "float64", "int32", "int64")]


def rewrite(equation: Any, mapped: Sequence[bool]) -> Any | None:
    """A jaxpr to run in place of `equation`, or None. `mapped` flags operands that have lanes."""
    rule = _RULES.get(equation.primitive.name)
    if rule is None or not is_known(equation):
        return None
    operands = [jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in equation.invars]
    if any(not x.size or jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended) for x in operands):
        return None
    function = rule(operands, mapped, **equation.params)
    if function is None:
        return None
    result = equation.outvars[0].aval
    return jax.make_jaxpr(lambda *x: function(*x).astype(result.dtype).reshape(result.shape))(
        *operands
    )


def _small_product(
    operands: Sequence[Any],
    mapped: Sequence[bool],
    *,
    dimension_numbers: Any,
    preferred_element_type: Any,
    **_: Any,
) -> Rewritten:
    (left_axes, right_axes), (left, right) = dimension_numbers[0], operands
    # A product of narrower types is summed in a wider one.
    if {left.dtype, right.dtype, preferred_element_type or left.dtype} not in _SUMMED_AS_THEY_ARE:
        return None
    inner, summed = math.prod(left.shape[axis] for axis in left_axes), range(len(left_axes))
    few_weights = inner <= SHORT_AXIS and min(left.size, right.size) <= SMALL_PRODUCT // 2
    is_convolution = few_weights and min(left.ndim, right.ndim) > len(left_axes)
    # With other weights in each lane, as in a population, a library has no matrix to work on.
    is_unshared = all(mapped) and inner in (left.size, right.size) and inner <= SMALL_ARRAY
    is_small = left.size * right.size <= SMALL_PRODUCT * inner
    if not (is_small or is_convolution or is_unshared):
        return None

    def product(left: Array, right: Array) -> Array:
        left, right = jnp.moveaxis(left, left_axes, summed), jnp.moveaxis(right, right_axes, summed)
        wide_left = left.reshape(*left.shape, *[1] * (right.ndim - len(summed)))
        wide_right = jnp.expand_dims(right, range(len(summed), left.ndim))
        terms = wide_left * wide_right
        for axis in reversed(summed):
            terms = _sum_in_pieces(terms, axis)
        return terms

    return product


def _sum_in_pieces(terms: Array, axis: int) -> Array:
    """A sum vectorises over the lanes only if it is short enough for the compiler to unroll.

    A barrier after each piece holds its cotangent too, without which the gradient is scalar code.
    """
    pieces = jnp.array_split(terms, -(-terms.shape[axis] // SHORT_AXIS), axis)
    return functools.reduce(jnp.add, [materialise(piece.sum(axis)) for piece in pieces])


def _first_extreme(
    extreme: Callable[..., Array], operands: Sequence[Any], mapped: Sequence[bool], **params: Any
) -> Rewritten:
    """argmax or argmin as two plain reductions. As in JAX, the first NaN wins."""
    [axis] = params["axes"]

    def first(values: Array) -> Array:
        places = lax.broadcasted_iota(jnp.int32, values.shape, axis)
        is_best = (values == extreme(values, axis, keepdims=True)) | (values != values)
        return jnp.where(is_best, places, values.shape[axis] - 1).min(axis)

    return first


def _slice_lookup(
    operands: Sequence[Any], mapped: Sequence[bool], *, slice_sizes: tuple[int, ...]
) -> Rewritten:
    source, *starts = operands
    axes = _indexed_axes(source.shape, slice_sizes)
    if axes is None or not any(mapped[1:]) or not is_wide_index(starts[0].dtype):
        return None
    if not _worth_selecting(source, axes, mapped[0]):
        return None
    return lambda source, *starts: _pick(source, {axis: starts[axis] for axis in axes})


def _single_gather(
    operands: Sequence[Any], mapped: Sequence[bool], *, dimension_numbers: Any, **params: Any
) -> Rewritten:
    source, indices = operands
    axes = _indexed_axes(source.shape, params["slice_sizes"])
    indexed = dimension_numbers.start_index_map
    if axes is None or not mapped[1] or indices.size != len(indexed) or set(axes) - set(indexed):
        return None
    if not is_wide_index(indices.dtype) or not _worth_selecting(source, axes, mapped[0]):
        return None
    return lambda source, at: _pick(source, {x: at.ravel()[indexed.index(x)] for x in axes})


def _slice_update(operands: Sequence[Any], mapped: Sequence[bool]) -> Rewritten:
    target, update, *starts = operands
    axes = _indexed_axes(target.shape, update.shape)
    if axes is None or not any(mapped[2:]) or target.size > SMALL_ARRAY:
        return None
    if not is_wide_index(starts[0].dtype) or writes_lane_by_lane(target.size, update.size):
        return None

    def put(target: Array, update: Array, *starts: Array) -> Array:
        inside = {axis: jnp.clip(starts[axis], 0, target.shape[axis] - 1) for axis in axes}
        return jnp.where(_mask(target.shape, inside), update, target)

    return put


def _single_scatter(
    combine: Callable[[Array, Array], Array],
    operands: Sequence[Any],
    mapped: Sequence[bool],
    *,
    dimension_numbers: Any,
    **_: Any,
) -> Rewritten:
    """Like the scatter, it ignores an index that is out of bounds."""
    target, indices, update = operands
    axes = dimension_numbers.scatter_dims_to_operand_dims
    window = [1 if axis in axes else side for axis, side in enumerate(target.shape)]
    if indices.size != len(axes) or update.size != math.prod(window) or target.size > SMALL_ARRAY:
        return None
    if not is_wide_index(indices.dtype) or set(axes) != set(dimension_numbers.inserted_window_dims):
        return None

    def put(target: Array, indices: Array, update: Array) -> Array:
        hit = _mask(target.shape, {axis: indices.ravel()[i] for i, axis in enumerate(axes)})
        return jnp.where(hit, combine(target, update.reshape(window)), target)

    return put


def _indexed_axes(shape: Sequence[int], window: Sequence[int]) -> list[int] | None:
    """The axes of which `window` takes one element, if it takes the whole of all others."""
    axes = [axis for axis, side in enumerate(shape) if window[axis] != side]
    return axes if all(window[axis] == 1 for axis in axes) else None


def _worth_selecting(source: Any, axes: Sequence[int], has_lanes: bool) -> bool:
    choices = math.prod(source.shape[axis] for axis in axes)
    return source.size <= SMALL_ARRAY and choices <= (FEW_CHOICES if has_lanes else SHORT_AXIS)


def _pick(source: Array, indices: dict[int, Array]) -> Array:
    """`source` at the given index of some axes, clamped into bounds."""
    for axis, index in indices.items():
        source = select(axis, source, index)
        source = materialise(source) if source.size > 1 else source
    return source


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def select(axis: int, source: Array, index: Array) -> Array:
    """One candidate after another. A masked sum would turn -0.0 into 0.0."""
    if is_accelerator() and source.shape[axis] > _FEW_SLICES:
        window = [1 if x == axis else side for x, side in enumerate(source.shape)]
        return jnp.take_along_axis(
            source, jnp.broadcast_to(index, window), axis, mode="clip", wrap_negative_indices=False
        )
    found = lax.slice_in_dim(source, 0, 1, axis=axis)
    for place in range(1, source.shape[axis]):
        candidate = lax.slice_in_dim(source, place, place + 1, axis=axis)
        found = jnp.where(index >= place, candidate, found)
    return found


@select.defjvp
def _(axis: int, primals: Any, tangents: Any) -> tuple[Array, Any]:
    """Here a masked sum it is: the gradient of slices would be pads, which do not vectorise."""
    source, index = primals
    if tangents[0].dtype == jax.dtypes.float0:
        return (found := select(axis, source, index)), np.zeros(found.shape, jax.dtypes.float0)
    hit = _mask(source.shape, {axis: jnp.clip(index, 0, source.shape[axis] - 1)})
    return select(axis, source, index), jnp.where(hit, tangents[0], 0).sum(axis, keepdims=True)


def _mask(shape: Sequence[int], indices: dict[int, Array]) -> Array:
    hits = (lax.broadcasted_iota(x.dtype, shape, axis) == x for axis, x in indices.items())
    return functools.reduce(jnp.logical_and, hits, jnp.bool_(True))


_RULES: dict[str, Callable[..., Rewritten]] = {
    "dot_general": _small_product,
    "argmax": functools.partial(_first_extreme, jnp.max),
    "argmin": functools.partial(_first_extreme, jnp.min),
    "dynamic_slice": _slice_lookup,
    "gather": _single_gather,
    "dynamic_update_slice": _slice_update,
    "scatter": functools.partial(_single_scatter, lambda _, new: new),
    "scatter-add": functools.partial(_single_scatter, jnp.add),
}
