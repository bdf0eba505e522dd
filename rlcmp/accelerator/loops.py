"""Loops that an accelerator runs in few launches. On a CPU each is the plain one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rlcmp.accelerator.target import is_accelerator
from rlcmp.numerics.tracing import equations

_MOST_UNROLLED = 10
_MOST_EQUATIONS = 6000
"""Of an unrolled body. Past that, the time to compile grows faster than launches fall."""
_HASHES, _HASH_EQUATIONS = ("random_bits", "random_fold_in", "random_split", "threefry2x32"), 120


def copies_of(jaxpr: Any, most: int) -> int:
    """How many passes of a loop with that body are worth unrolling."""
    size = sum(_HASH_EQUATIONS if x.primitive.name in _HASHES else 1 for x in equations(jaxpr))
    return max(min(_MOST_EQUATIONS // max(size, 1), most), 1)


def scan(step: Callable[[Any, Any], Any], carry: Any, inputs: Any, *, reverse: bool = False) -> Any:
    """`lax.scan`, whose steps an accelerator may fuse with each other."""
    length = len(jax.tree.leaves(inputs)[0])
    if length == 1 or not is_accelerator():
        return lax.scan(step, carry, inputs, reverse=reverse, unroll=length == 1)
    jitted = jax.jit(step)  # So that it is traced only once.
    most = copies_of(
        jitted.trace(carry, jax.tree.map(lambda x: x[0], inputs)).jaxpr, _MOST_UNROLLED
    )
    unroll = max(count for count in range(1, most + 1) if length % count == 0)
    return lax.scan(jitted, carry, inputs, reverse=reverse, unroll=unroll)


def cond(flag: Array, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`lax.cond` for cheap branches. An accelerator computes both sooner than it can choose."""
    if not is_accelerator():
        return lax.cond(flag, if_true, if_false)
    return jax.tree.map(partial(jnp.where, flag), if_true(), if_false())


def pieces(vector: Any) -> list[Any]:
    """A short vector to carry through a loop: whole for a CPU, and else element by element.

    Arrays of one shape fuse into one kernel, over several passes too.
    """
    if not is_accelerator():
        return [vector]
    if isinstance(vector, np.ndarray):
        return list(vector)
    # Slices would take a kernel each.
    return [jnp.where(jnp.arange(len(vector)) == x, vector, 0).sum() for x in range(len(vector))]


def while_any(
    going: Callable[[Any], Array], step: Callable[[Any], Any], carry: Any, passes: int = 1
) -> Any:
    """Repeat `step` while any of `going(carry)` holds. It must do no harm to finished lanes.

    An accelerator asks that of all runs together, and only once in so many `passes`.
    """
    if not is_accelerator():
        return lax.while_loop(lambda x: going(x).any(), step, carry)

    def steps(carry: Any) -> Any:
        return lax.fori_loop(0, passes, lambda _, x: step(x), carry, unroll=True)

    return lax.while_loop(lambda x: anywhere(going(x)), steps, carry)


@jax.custom_batching.custom_vmap
def anywhere(flag: Array) -> Array:
    """Whether `flag` holds in any lane of any `vmap` around it.

    A loop on this condition keeps one counter for all lanes, and masks nothing.
    """
    return flag.any()


@anywhere.def_vmap
def _(size: int, mapped: list[bool], flag: Array) -> tuple[Array, bool]:
    return anywhere(flag), False
