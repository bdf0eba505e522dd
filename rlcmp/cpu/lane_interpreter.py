"""Run a jaxpr on arrays with lanes: equation by equation, and into calls, branches and loops."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from types import ModuleType
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.core import Tracer
from jax.extend import core

from rlcmp.accelerator import loops
from rlcmp.accelerator.target import is_accelerator
from rlcmp.cpu import cells, rewrites
from rlcmp.cpu.key_rewrites import rewrite_keys
from rlcmp.cpu.known_forms import is_known
from rlcmp.cpu.lane_rules import Value, apply_primitive
from rlcmp.cpu.rewrites import SMALL_ARRAY, rewrite
from rlcmp.numerics import noise

_HASH_PRIMITIVES = {"add", "or", "xor", "shift_left", "shift_right_logical"}
_PASSES = 4
"""Of an uneven loop on an accelerator, between tests. More are slow to compile."""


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
    if name == "custom_jvp_call" and _is_from(rewrites, params["call_jaxpr"]):
        return [_selected(equation, operands, lanes)]
    if _asks_all_lanes(equation):
        return [Value(loops.anywhere(operands[0].array), False)]
    if name == "custom_vmap_call" and _is_from(cells, params["call"]):
        if equation.outvars[0].aval.size <= SMALL_ARRAY:
            return evaluate(params["call"], operands, lanes)
    elif name in _CONTROL_FLOW and is_known(equation):
        return _CONTROL_FLOW[name](equation, operands, lanes)
    return apply_primitive(equation, operands, lanes)


def _is_from(module: ModuleType, jaxpr: Any) -> bool:
    return jaxpr.debug_info.func_filename == module.__file__


def _asks_all_lanes(equation: Any) -> bool:
    is_custom = equation.primitive.name == "custom_vmap_call"
    return is_custom and _is_from(loops, equation.params["call"])


def _is_our_hash(jaxpr: Any) -> bool:
    """Whether it is `noise.threefry_block`, which no transformation has pruned or reshaped."""
    return (
        _is_from(noise, jaxpr)
        and (len(jaxpr.invars), len(jaxpr.outvars)) == (4, 2)
        and len({var.aval.shape for var in jaxpr.invars}) == 1
        and {x.primitive.name for x in jaxpr.eqns} == _HASH_PRIMITIVES
    )


def _selected(equation: Any, operands: list[Value], lanes: int) -> Value:
    """`rewrites.select` as one call on all lanes, so that it keeps its own gradient."""
    (source, index), before = operands, equation.invars[0].aval.shape
    axis = [a != b for a, b in zip(before, equation.outvars[0].aval.shape, strict=True)].index(True)
    if not (source.mapped or index.mapped):
        return Value(rewrites.select(axis, source.array, index.array), False)
    # The index has axes of its own only for the lanes of an inner `lanewise`, which come last.
    return Value(rewrites.select(axis, source.spread(lanes), index.spread(lanes)), True)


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
    if is_accelerator():
        return _values(taking_all(), mapped)
    return _values(lax.cond(index.array.any(), taking_all, taking(branches[0])), mapped)


def _differentiable_where(taken: Array, value: Value) -> Value:
    """`value`, with no gradient in lanes that have not `taken` the branch, where it may be NaN."""
    if not isinstance(value.array, Tracer) or not jnp.issubdtype(value.array.dtype, jnp.inexact):
        return value
    array = value.spread(len(taken))
    return Value(jnp.where(taken, array, lax.stop_gradient(array)), True)


def _loop(equation: Any, operands: list[Value], lanes: int) -> list[Value]:
    """Loop until every lane is done; a lane that is done keeps its values."""
    test, body = equation.params["cond_jaxpr"], equation.params["body_jaxpr"]
    test_constants, body_constants, start = _loop_operands(equation, operands)
    mapped, uneven = _loop_flags(equation, _flags(operands))

    def going(arrays: list[Array]) -> Array:
        return evaluate(test, test_constants + _values(arrays, mapped), lanes)[0].array

    def advance(arrays: list[Array]) -> list[Array]:
        after = evaluate(body, body_constants + _values(arrays, mapped), lanes)
        new = _arrays(after, mapped, lanes)
        if not uneven:
            return new
        live = going(arrays)
        return [jnp.where(live, *pair) for pair in zip(new, arrays, strict=True)]

    passes = loops.copies_of(body, _PASSES) if is_accelerator() else 1
    loop = partial(loops.while_any, passes=passes) if uneven else lax.while_loop
    return _values(loop(going, advance, _arrays(start, mapped, lanes)), mapped)


def _loop_operands(equation: Any, operands: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """The constants of its test, those of its body, and what it carries."""
    first = equation.params["cond_nconsts"]
    second = first + equation.params["body_nconsts"]
    return operands[:first], operands[first:second], operands[second:]


def _loop_flags(equation: Any, flags: list[bool]) -> tuple[list[bool], bool]:
    """Which carried values can differ between lanes, and whether the number of rounds can."""
    test_constants, body_constants, start = _loop_operands(equation, flags)
    mapped = _eventual_flags(equation.params["body_jaxpr"], body_constants, start, [])
    [uneven] = _may_differ(equation.params["cond_jaxpr"], test_constants + mapped)
    return [flag or uneven for flag in mapped], uneven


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
    mapped = _eventual_flags(body, *map(_flags, (constants, start, inputs)))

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


def _eventual_flags(
    body: Any, constants: list[bool], carried: list[bool], inputs: list[bool]
) -> list[bool]:
    """Which outputs of a loop's `body`, carried ones first, can come to differ between lanes."""
    while True:
        outputs = _may_differ(body, constants + carried + inputs)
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
        flags = [differs(atom) for atom in equation.invars]
        if equation.primitive.name == "while" and is_known(equation):
            # A counter that passes through an inner loop must not make the outer one uneven.
            differing.update(compress(equation.outvars, _loop_flags(equation, flags)[0]))
        elif any(flags) and not _asks_all_lanes(equation):
            differing.update(equation.outvars)
    return [differs(atom) for atom in jaxpr.outvars]


def _flags(values: Sequence[Value]) -> list[bool]:
    return [value.mapped for value in values]


def _values(arrays: Sequence[Array], mapped: Sequence[bool]) -> list[Value]:
    return [Value(*pair) for pair in zip(arrays, mapped, strict=True)]


def _arrays(values: Sequence[Value], mapped: Sequence[bool], lanes: int) -> list[Array]:
    return [x.spread(lanes) if flag else x.array for x, flag in zip(values, mapped, strict=True)]


_CONTROL_FLOW = {"cond": _branch, "while": _loop, "scan": _scan}
