"""How XLA is to compile a program for a GPU."""

import os
from typing import Any

import jax.numpy as jnp

from rlcmp.errors import InputError
from rlcmp.numerics.tracing import equations

GRAPHS_VARIABLE = "RLCMP_CUDA_GRAPHS"

# With its loops and branches in one CUDA graph, a program never waits for the host.
_GRAPHS = {
    "xla_gpu_enable_command_buffer": (
        "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,WHILE,DYNAMIC_SLICE_FUSION"
    ),
    "xla_gpu_graph_min_graph_size": 1,
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
    # Slices whose offsets the host works out would keep their loops out of the graph.
    "xla_gpu_enable_dynamic_slice_fusion": False,
    "xla_disable_hlo_passes": "dynamic-slice-annotator",
}
# Kernels that are chosen by timing them would round differently from one process to the next.
_UNTIMED = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
_ORDERED_SUMS = {"xla_gpu_exclude_nondeterministic_ops": True}


def gpu_options(jaxpr: Any) -> dict[str, Any]:
    wanted = os.environ.get(GRAPHS_VARIABLE, "")
    if wanted not in ("", "0", "1"):
        raise InputError(f"{GRAPHS_VARIABLE} is {wanted!r}. Set it to 0 or 1, or unset it.")
    options = _UNTIMED | ({} if wanted == "0" else _GRAPHS)
    # That option slows every scatter, so only a program that needs it gets it.
    return options | (_ORDERED_SUMS if any(map(_adds_in_any_order, equations(jaxpr))) else {})


def _adds_in_any_order(equation: Any) -> bool:
    name = equation.primitive.name
    if name == "scatter-add":
        is_inexact = jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.inexact)
        return is_inexact and not equation.params["unique_indices"]
    return name == "conv_general_dilated"
