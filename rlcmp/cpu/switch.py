"""The one switch between the CPU's fast path and plain JAX."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax

from rlcmp.errors import InputError, notify

VARIABLE = "RLCMP_FAST_CPU"
TESTED_JAX = ("0.10.2", "0.11.2", "0.12.2")
"""A version joins these once `benchmarks/differential.py` and the tests pass on it."""

_suspended = ContextVar("suspended", default=False)


def is_on() -> bool:
    """By default it is on for a CPU under a tested JAX. `RLCMP_FAST_CPU` is 0 or 1 to insist."""
    wanted = os.environ.get(VARIABLE, "")
    if wanted not in ("", "0", "1"):
        raise InputError(f"{VARIABLE} is {wanted!r}. Set it to 0 or 1, or unset it.")
    if _suspended.get() or jax.default_backend() != "cpu":
        return False
    return wanted == "1" if wanted else jax.__version__ in TESTED_JAX


@contextmanager
def turned_off() -> Iterator[None]:
    """Trace in plain JAX for a while."""
    before = _suspended.set(True)
    try:
        yield
    finally:
        _suspended.reset(before)


def notify_if_untested() -> None:
    if jax.default_backend() == "cpu" and not is_on() and not os.environ.get(VARIABLE):
        notify(
            f"rlcmp has not been tested with jax {jax.__version__}, and so uses plain vmap. Small "
            f"models train several times faster after pip install 'jax=={TESTED_JAX[-1]}'."
        )
