"""Run a jaxpr on arrays with lanes: equation by equation, and into calls, branches and loops."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.core import Tracer
from jax.extend import core

from rlcmp.numerics import cells, noise
from rlcmp.numerics.key_rewrites import rewrite_keys
from rlcmp.numerics.known_forms import is_known
from rlcmp.numerics.lane_rules import Value, apply_primitive
from rlcmp.numerics.rewrites import SMALL_ARRAY, rewrite

_HASH_PRIMITIVES = {"add", "or", "xor", "shift_left", "shift_right_logical"}


def evaluate(jaxpr: Any, inputs: Sequence[Value], lanes: int) -> list[Value]:
    """The outputs of `jaxpr`, which holds its constants."""
    constants = (Value(x, False) for x in jaxpr.consts)
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *inputs), strict=True))

    def read(atom: Any) -> Value:
        return Value(atom.val, False) if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        results = _apply(equation, [read(atom) for atom in equation.invars], lanes)
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _apply(equation: Any, operands: list[Value], lanes: int) -> list[Value]:
    name, params = equation.primitive.name, equation.params
    cheaper = rewrite(equation, _flags(operands)) or rewrite_keys(equation)
    if cheaper is not None:
        return evaluate(cheaper, operands, lanes)
    if name == "jit" and _is_our_hash(params["jaxpr"]):
        # Elementwise as a whole, and too long to go through each time that it is used.
        mapped = any(operand.mapped for operand in operands)
        rounds = sum(x.primitive.name == "shift_left" for x in params["jaxpr"].eqns)
        arrays = (operand.spread(lanes) if mapped else operand.array for operand in operands)
        return [Value(word, mapped) for word in noise.threefry_block(*arrays, rounds=rounds)]
    if name == "jit":
        return evaluate(params["jaxpr"], operands, lanes)
    if name == "custom_vmap_call" and _is_from(cells, params["call"]):
        if equation.outvars[0].aval.size <= SMALL_ARRAY:
            return evaluate(params["call"], operands, lanes)
    elif name in _CONTROL_FLOW and is_known(equation):
        return _CONTROL_FLOW[name](equation, operands, lanes)
    return apply_primitive(equation, operands, lanes)


def _is_from(module: ModuleType, jaxpr: Any) -> bool:
    return jaxpr.debug_info.func_filename == module.__file__


def _is_our_hash(jaxpr: Any) -> bool:
    """Whether it is `noise.threefry_block`, which no transformation has pruned or reshaped."""
    return (
        _is_from(noise, jaxpr)
        and (len(jaxpr.invars), len(jaxpr.outvars)) == (4, 2)
        and len({var.aval.shape for var in jaxpr.invars}) == 1
        and {x.primitive.name for x in jaxpr.eqns} == _HASH_PRIMITIVES
    )


def _branch(equation: Any, operands: list[Value], lanes: int) -> list[Value]:
    (index, *inputs), branches = operands, equation.params["branches"]
    flags = [_may_differ(branch, _flags(inputs)) for branch in branches]
    mapped = [index.mapped or any(each) for each in zip(*flags, strict=True)]

    def taking(branch: Any, inputs: list[Value] = inputs) -> Any:
        return lambda: _arrays(evaluate(branch, inputs, lanes), mapped, lanes)

    def taking_all() -> list[Array]:
        results = (
            taking(branch, [_differentiable_where(index.array == number, x) for x in inputs])()
            for number, branch in enumerate(branches)
        )
        cases = zip(*results, strict=True)
        return [lax.select_n(jnp.broadcast_to(index.array, x[0].shape), *x) for x in cases]

    if not index.mapped:
        return _values(lax.switch(index.array, [taking(branch) for branch in branches]), mapped)
    return _values(lax.cond(index.array.any(), taking_all, taking(branches[0])), mapped)


def _differentiable_where(taken: Array, value: Value) -> Value:
    """`value`, with no gradient in lanes that have not `taken` the branch, where it may be NaN."""
    if not isinstance(value.array, Tracer) or not jnp.issubdtype(value.array.dtype, jnp.inexact):
        return value
    array = value.spread(len(taken))
    return Value(jnp.where(taken, array, lax.stop_gradient(array)), True)


def _loop(equation: Any, operands: list[Value], lanes: int) -> list[Value]:
    """Loop until every lane is done; a lane that is done keeps its values."""
    params = equation.params
    test, body = params["cond_jaxpr"], params["body_jaxpr"]
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    test_constants, body_constants, start = (
        operands[:first],
        operands[first:second],
        operands[second:],
    )
    mapped = _settled_flags(body, body_constants, start, [])[: len(start)]
    [uneven] = _may_differ(test, _flags(test_constants) + mapped)
    mapped = [flag or uneven for flag in mapped]

    def going(arrays: list[Array]) -> Array:
        return evaluate(test, test_constants + _values(arrays, mapped), lanes)[0].array

    def advance(arrays: list[Array]) -> list[Array]:
        after = evaluate(body, body_constants + _values(arrays, mapped), lanes)
        new = _arrays(after, mapped, lanes)
        if not uneven:
            return new
        live = going(arrays)
        return [jnp.where(live, *pair) for pair in zip(new, arrays, strict=True)]

    ended = lax.while_loop(lambda x: jnp.any(going(x)), advance, _arrays(start, mapped, lanes))
    return _values(ended, mapped)


def _scan(equation: Any, operands: list[Value], lanes: int) -> list[Value]:
    params, body = equation.params, equation.params["jaxpr"]
    # Told by rank, since JAX versions describe the split differently.
    carried = sum(
        a.aval.ndim == b.ndim for a, b in zip(equation.outvars, body.out_avals, strict=True)
    )
    whole = sum(a.aval.ndim == b.ndim for a, b in zip(equation.invars, body.in_avals, strict=True))
    constants, start, inputs = (
        operands[: whole - carried],
        operands[whole - carried : whole],
        operands[whole:],
    )
    mapped = _settled_flags(body, constants, start, inputs)

    def step(carry: list[Array], slices: list[Array]) -> tuple[list[Array], list[Array]]:
        values = _values(carry, mapped[:carried]) + _values(slices, _flags(inputs))
        results = _arrays(evaluate(body, constants + values, lanes), mapped, lanes)
        return results[:carried], results[carried:]

    ended, stacked = lax.scan(
        step,
        _arrays(start, mapped[:carried], lanes),
        [value.array for value in inputs],
        **{key: params[key] for key in ("length", "reverse", "unroll")},
    )
    return _values(ended + stacked, mapped)


def _settled_flags(
    body: Any, constants: list[Value], carry: list[Value], inputs: list[Value]
) -> list[bool]:
    """Which outputs of a loop's `body`, carried ones first, can come to differ between lanes."""
    carried = _flags(carry)
    while True:
        outputs = _may_differ(body, _flags(constants) + carried + _flags(inputs))
        widened = [before or now for before, now in zip(carried, outputs, strict=False)]
        if widened == carried:
            return carried + outputs[len(carried) :]
        carried = widened


def _may_differ(jaxpr: Any, inputs: list[bool]) -> list[bool]:
    """Which outputs can differ between lanes, given the inputs that do."""
    differing = {var for var, flag in zip(jaxpr.invars, inputs, strict=True) if flag}

    def differs(atom: Any) -> bool:
        return not isinstance(atom, core.Literal) and atom in differing

    for equation in jaxpr.eqns:
        if any(map(differs, equation.invars)):
            differing.update(equation.outvars)
    return [differs(atom) for atom in jaxpr.outvars]


def _flags(values: Sequence[Value]) -> list[bool]:
    return [value.mapped for value in values]


def _values(arrays: Sequence[Array], mapped: Sequence[bool]) -> list[Value]:
    return [Value(*pair) for pair in zip(arrays, mapped, strict=True)]


def _arrays(values: Sequence[Value], mapped: Sequence[bool], lanes: int) -> list[Array]:
    return [x.spread(lanes) if flag else x.array for x, flag in zip(values, mapped, strict=True)]


_CONTROL_FLOW = {"cond": _branch, "while": _loop, "scan": _scan}
