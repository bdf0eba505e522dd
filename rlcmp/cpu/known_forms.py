"""The forms of JAX's primitives that `lanewise` has rules for. All others go to `jax.vmap`.

A rule was written for certain parameters and dtypes. One that JAX adds later, or a value that
changes what the primitive means, must make the rule decline rather than be ignored.
"""

from collections.abc import Callable
from typing import Any

from jax import lax

ELEMENTWISE = frozenset(
    "abs acos acosh add add_any and asin asinh atan atan2 atanh bitcast_convert_type cbrt ceil "  # noqa: SIM905
    "clamp clz convert_element_type copy cos cosh div eq eq_to erf erf_inv erfc exp exp2 expm1 "
    "floor fma fmuladd ge gt integer_pow is_finite le le_to lgamma log log1p log2 logistic lt "
    "lt_to max min mul mulhi ne neg nextafter not one_minus_square or population_count pow rem "
    "round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt "
    "square stop_gradient sub tan tanh xor".split()
)
"""Their parameters are passed on as they are, so any will do."""
_DTYPES = frozenset(
    {"bool", "bfloat16", "float16", "float32", "float64", "key<fry>"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
_Mode = lax.GatherScatterMode
Check = Callable[[Any], bool]


def is_known(equation: Any) -> bool:
    """Whether the rules understand all parameters and dtypes of `equation`."""
    checks = _PARAMETERS.get(equation.primitive.name)
    return (
        checks is not None
        and all(name in checks and checks[name](x) for name, x in equation.params.items())
        and all(str(x.aval.dtype) in _DTYPES for x in (*equation.invars, *equation.outvars))
    )


def is_wide_index(dtype: Any) -> bool:
    """Whether an index of this type can count all lanes and places. An int8 would wrap around."""
    return dtype.itemsize >= 4


def _form(*handled: str, **checks: Check) -> dict[str, Check]:
    """The rule deals with any value of the parameters `handled`, and with some of the others."""
    shardings = dict.fromkeys(("sharding", "out_sharding"), lambda x: x is None or not any(x.spec))
    return dict.fromkeys(handled, lambda _: True) | shardings | checks


def _is_none(value: Any) -> bool:
    return value is None


def _is_precision(value: Any) -> bool:
    """A CPU ignores these. It does not ignore an algorithm, which can take their place."""
    return value is None or (
        isinstance(value, tuple) and all(isinstance(x, lax.Precision) for x in value)
    )


_INDEX_HINTS = ("indices_are_sorted", "unique_indices")
_SCATTER = _form(
    *_INDEX_HINTS,
    dimension_numbers=lambda x: not x.operand_batching_dims,
    mode=lambda x: x in (_Mode.FILL_OR_DROP, _Mode.PROMISE_IN_BOUNDS),
    update_consts=lambda x: not x,
)
_PARAMETERS: dict[str, dict[str, Check]] = {
    "argmax": _form("axes", "index_dtype"),
    "argmin": _form("axes", "index_dtype"),
    "broadcast_in_dim": _form("shape", "broadcast_dimensions"),
    "concatenate": _form("dimension"),
    "cond": _form("branches", branches_platforms=_is_none),
    "dot_general": _form(
        "preferred_element_type", dimension_numbers=lambda x: not x[1][0], precision=_is_precision
    ),
    "dynamic_slice": _form("slice_sizes"),
    "dynamic_update_slice": _form(),
    "gather": _form(
        *_INDEX_HINTS,
        "slice_sizes",
        "fill_value",
        dimension_numbers=lambda x: not x.operand_batching_dims,
        mode=lambda x: x in (_Mode.CLIP, _Mode.PROMISE_IN_BOUNDS),
    ),
    "random_bits": _form("shape", bit_width=lambda x: x == 32, num_streams=lambda x: x == 1),
    "random_fold_in": _form(),
    "random_split": _form("shape"),
    "reshape": _form("new_sizes", "dimensions"),
    "scan": _form(
        "jaxpr", "length", "reverse", "unroll", "num_consts", "num_carry", "ft_in", "ft_out"
    ),
    # `.at[i].apply(f)` is a scatter too, with `f` as its `update_jaxpr`.
    "scatter": _SCATTER | _form(update_jaxpr=_is_none),
    "scatter-add": _SCATTER | _form("update_jaxpr"),
    "slice": _form("start_indices", "limit_indices", "strides"),
    "squeeze": _form("dimensions"),
    "stack": _form("axis"),
    "transpose": _form("permutation"),
    "unstack": _form("axis"),
    "while": _form("cond_jaxpr", "cond_nconsts", "body_jaxpr", "body_nconsts"),
}
