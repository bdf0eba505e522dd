"""The one switch between the CPU's fast path and plain JAX."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax

from rlcmp.accelerator.target import TESTED_JAX, is_accelerator, traced_platform
from rlcmp.errors import InputError, notify

VARIABLE = "RLCMP_FAST_CPU"

_suspended = ContextVar("suspended", default=False)


def is_on() -> bool:
    """Whether the code being traced is for a CPU, and gets all of the fast path."""
    return not is_accelerator() and has_lanes()


def has_lanes() -> bool:
    """By default `lanewise` is on under a tested JAX. `RLCMP_FAST_CPU` is 0 or 1 to insist.

    A GPU gains from it too: what it turns into plain arithmetic fuses into few kernels.
    """
    wanted = os.environ.get(VARIABLE, "")
    if wanted not in ("", "0", "1"):
        raise InputError(f"{VARIABLE} is {wanted!r}. Set it to 0 or 1, or unset it.")
    if _suspended.get() or traced_platform() not in ("cpu", "gpu"):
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
    if not is_on() and not os.environ.get(VARIABLE):
        notify(
            f"rlcmp has not been tested with jax {jax.__version__}, and so uses plain vmap. Small "
            f"models train several times faster after pip install 'jax=={TESTED_JAX[-1]}'."
        )
