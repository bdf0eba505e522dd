"""Which kind of device the code that is being traced will run on.

One process traces for both its CPU and its accelerators, so JAX's default back end cannot tell.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

TESTED_JAX = ("0.11.2", "0.12.2")
"""A version joins these once `benchmarks/differential.py` and the tests pass on it."""

_platform = jax.make_user_context("cpu")  # JAX keeps the traces of each value apart.


@contextmanager
def tracing_for(platform: str) -> Iterator[None]:
    """Matrix products keep float32's precision, as on a CPU, unless the user has chosen one."""
    chosen = jax.config.jax_default_matmul_precision
    precision = chosen if platform == "cpu" else chosen or "highest"
    with _platform(platform), jax.default_matmul_precision(precision):
        yield


def traced_platform() -> str:
    return _platform.value


def is_accelerator() -> bool:
    return traced_platform() != "cpu"
