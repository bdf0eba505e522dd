"""Stop XLA from computing a value again in each place that uses it.

XLA fuses a chain of cheap operations into every one of its consumers. That suits an accelerator,
where kernels cost more than arithmetic. On a CPU it multiplies the work, and can stop a loop from
vectorising. So a barrier goes after each value that would be redone at some cost. A barrier
changes no result, and a wrong guess here costs only time.
"""

from collections import defaultdict
from functools import cache
from typing import Any

import jax
from jax import lax
from jax.extend import core

from rlcmp.cpu import switch
from rlcmp.cpu.known_forms import ELEMENTWISE

_WORTH_A_BARRIER = 60
"""Wasted operations for each element."""
_GATHER_COST = 10
_JOINING = frozenset({"concatenate", "pad", "stack"})
_VIEWING = _JOINING | frozenset(
    "broadcast_in_dim dynamic_slice iota random_unwrap random_wrap reshape rev slice split "  # noqa: SIM905
    "squeeze transpose unstack".split()
)
_REDUCING = frozenset(f"reduce_{name}" for name in ("and", "max", "min", "or", "prod", "sum"))
_NESTING = ("cond", "jit", "remat2", "scan", "while")


def materialise[Tree](arrays: Tree) -> Tree:
    """The same values, computed once and kept in memory."""
    return lax.optimization_barrier(arrays) if switch.is_on() else arrays


def with_barriers(jaxpr: Any) -> Any:
    """A jaxpr that computes the same."""
    if not isinstance(jaxpr, core.Jaxpr):  # Before JAX 0.12, a wrapper held the constants.
        return jaxpr.replace(jaxpr=with_barriers(jaxpr.jaxpr))
    # Going back from the results shows what is redone. Going forward again then drops the barriers
    # that earlier ones have made needless.
    _, kept = _costs(jaxpr, _repeats(jaxpr, _costs(jaxpr, {})[0]))
    equations = []
    for equation in jaxpr.eqns:
        if equation.primitive.name in _NESTING and _fused_cost(equation) is None:
            params = {name: _inner_with_barriers(x) for name, x in equation.params.items()}
            equation = equation.replace(params=params)
        renamed = {var: core.Var(var.aval) for var in equation.outvars if var in kept}
        equations.append(equation.replace(outvars=[renamed.get(x, x) for x in equation.outvars]))
        equations += [_barrier().replace(invars=[x], outvars=[var]) for var, x in renamed.items()]
    return jaxpr.replace(eqns=equations)


def _repeats(jaxpr: Any, costs: dict[Any, int]) -> dict[Any, float]:
    """For each value that may need a barrier, how many times too often it would be computed."""
    repeats: dict[Any, float] = {}
    reduced = {var for x in jaxpr.eqns if x.primitive.name in _REDUCING for var in _operands(x)}
    # For each value: the fused loops, each way of indexing apart, and how many elements they read.
    reads: dict[Any, dict[Any, float]] = defaultdict(dict)
    for var in (x for x in jaxpr.outvars if not isinstance(x, core.Literal)):
        reads[var][var] = var.aval.size
    for equation in reversed(jaxpr.eqns):
        name = equation.primitive.name
        loops: dict[Any, float] = {}
        for var in (x for x in equation.outvars if reads[x]):
            extra = sum(reads[var].values()) / max(var.aval.size, 1) - 1
            if name in _REDUCING and var in reduced:
                extra = (
                    _WORTH_A_BARRIER  # XLA would merge both sums into one too long to vectorise.
                )
            # A view is better made anew from what it shows, and booleans are slow in memory.
            is_storable = name not in _VIEWING and var.aval.dtype != bool
            if is_storable and extra * costs.get(var, 0) >= _WORTH_A_BARRIER:
                repeats[var], reads[var] = extra, {var: var.aval.size}
            loops |= reads[var]
        for var in _operands(equation) if loops else ():
            if _fused_cost(equation) is None:
                reads[var][var] = var.aval.size
            elif name in _VIEWING or name in _REDUCING or name == "gather":
                results = max(sum(x.aval.size for x in equation.outvars), 1)
                share = var.aval.size / results if name in _REDUCING or name in _JOINING else 1
                reads[var] |= {(x, id(equation)): count * share for x, count in loops.items()}
            else:
                reads[var] |= loops
    return repeats


def _costs(jaxpr: Any, repeats: dict[Any, float]) -> tuple[dict[Any, int], set[Any]]:
    """The operations fused into each value, and which of `repeats` are then worth a barrier.

    What follows from constants alone has no cost, and so stays free for XLA to fold.
    """
    upstream: dict[Any, int] = dict.fromkeys(jaxpr.invars, 0)  # Sets of operations, as bits.
    next_bit, kept = 0, set()
    for equation in jaxpr.eqns:
        if not (sources := [upstream[x] for x in _operands(equation) if x in upstream]):
            continue
        fused = 0
        if (cost := _fused_cost(equation)) is not None:
            fused, next_bit = (2**cost - 1) << next_bit, next_bit + cost
            for source in sources:
                fused |= source
        for var in equation.outvars:
            if repeats.get(var, 0) * fused.bit_count() >= _WORTH_A_BARRIER:
                kept.add(var)
            upstream[var] = 0 if var in kept else fused
    return {var: fused.bit_count() for var, fused in upstream.items()}, kept


def _fused_cost(equation: Any) -> int | None:
    """Its operations for each element; None if XLA does not fuse it."""
    name = equation.primitive.name
    if name in ("jit", "custom_jvp_call"):
        inner = [_fused_cost(x) for x in next(core.jaxprs_in_params(equation.params)).eqns]
        return None if None in inner else sum(x or 0 for x in inner)
    if name in _REDUCING:
        return min(equation.invars[0].aval.size // max(equation.outvars[0].aval.size, 1), 64)
    if name == "gather":
        return _GATHER_COST
    return 1 if name in ELEMENTWISE else 0 if name in _VIEWING else None


def _operands(equation: Any) -> list[Any]:
    return [atom for atom in equation.invars if not isinstance(atom, core.Literal)]


def _inner_with_barriers(parameter: Any) -> Any:
    if type(parameter) is tuple:
        return tuple(map(_inner_with_barriers, parameter))
    is_jaxpr = isinstance(parameter, core.Jaxpr | core.ClosedJaxpr)
    return with_barriers(parameter) if is_jaxpr else parameter


@cache
def _barrier() -> Any:
    return jax.make_jaxpr(lax.optimization_barrier)(0).eqns[0]
