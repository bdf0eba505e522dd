"""Compile a program, on a CPU with its hot loop as a single kernel where that is possible.

XLA runs a loop on a CPU as one call for each fused operation. On the small arrays of one run
those calls cost more than the arithmetic. It can instead emit the whole loop as one native
function, and does so for a call that carries the attribute `xla_cpu_small_call`.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from rlcmp.accelerator.devices import on_the_cpu
from rlcmp.accelerator.options import gpu_options
from rlcmp.accelerator.target import tracing_for
from rlcmp.cpu import switch
from rlcmp.cpu.known_forms import ELEMENTWISE
from rlcmp.numerics.tracing import equations
from rlcmp.system.cores import usable_cores

Marker = Callable[[Callable[..., Any]], Callable[..., Any]]
"""Marks the hot function of a program. The first array that it returns must be a computed one."""

# What a single kernel is known to hold. Products, sorts, scatters and callbacks need XLA's runtime.
_SELF_CONTAINED = ELEMENTWISE | frozenset(
    "argmax argmin broadcast_in_dim closed_call concatenate cond cummax cummin cumprod cumsum "  # noqa: SIM905
    "custom_jvp_call custom_vjp_call custom_vmap_call dynamic_slice dynamic_update_slice gather "
    "iota jit name optimization_barrier pad random_bits random_fold_in random_gamma random_seed "
    "random_split random_unwrap random_wrap reduce_and reduce_max reduce_min reduce_or "
    "reduce_precision reduce_prod reduce_sum remat2 reshape rev scan select_n slice split squeeze "
    "stack threefry2x32 tile transpose unstack while".split()
)
# An earlier JAX may abort the process on a call that carries it.
_TAKES_THE_ATTRIBUTE = jax.__version_info__ >= (0, 12)
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Each core has its own runs, so nothing is gained by cutting reductions up for threads, or by
    # handing anything but a matrix product to a library.
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    # Each piece of a program's code costs the compiler time, which only another core makes up for.
    "xla_cpu_parallel_codegen_split_count": usable_cores(),
}
_compilers = ThreadPoolExecutor(min(max(usable_cores(), 4), 16), "rlcmp-compile")


def compile_program(
    build: Callable[[Marker], Any],
    arguments: tuple[Any, ...],
    platform: str = "cpu",
    *,
    is_brief: bool = False,
) -> Future[jax.stages.Compiled]:
    """Trace `build(marker)`, a jitted function, now, and compile it in the background.

    A program that `is_brief` would take a CPU longer to optimise than to run.
    """
    is_fast = platform == "cpu" and switch.is_on()

    def mark(function: Callable[..., Any]) -> Callable[..., Any]:
        def marked(*arguments: Any) -> Any:
            from jax.experimental.xla_metadata import set_xla_metadata

            call = jax.jit(function)
            traced = call.trace(*arguments).jaxpr
            results, tree = jax.tree.flatten(call(*arguments))
            if not any(map(needs_runtime, equations(traced))):
                results[0] = set_xla_metadata(
                    results[0], xla_cpu_small_call="true", inlineable="false"
                )
            return jax.tree.unflatten(tree, results)

        return marked if is_fast and _TAKES_THE_ATTRIBUTE else function

    with tracing_for(platform), on_the_cpu():
        traced = build(mark).trace(*arguments)
        lowered = traced.lower()
    options = gpu_options(traced.jaxpr) if platform == "gpu" else _CPU_OPTIONS if is_fast else {}
    if is_fast and is_brief:
        options = options | {"xla_backend_optimization_level": 0}
    return _compilers.submit(lowered.compile, options)


def needs_runtime(equation: Any) -> bool:
    return equation.primitive.name not in _SELF_CONTAINED
