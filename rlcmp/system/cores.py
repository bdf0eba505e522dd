"""Give JAX one CPU device per core, which it only allows before its first operation."""

import contextlib
import os
import sys


def usable_cores() -> int:
    """The cores that this process may run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _keep_the_cpu() -> None:
    """`JAX_PLATFORMS=cuda` would leave JAX none. The first in the list stays its default."""
    platforms = os.environ.get("JAX_PLATFORMS", "")
    if platforms and "cpu" not in platforms.split(","):
        os.environ["JAX_PLATFORMS"] = f"{platforms},cpu"
        if jax := sys.modules.get("jax"):
            jax.config.update("jax_platforms", f"{platforms},cpu")


def claim_cores() -> None:
    """Ask for a device per core, unless the user has chosen a number or JAX is already running."""
    _keep_the_cpu()
    if "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", ""):
        return
    jax = sys.modules.get("jax")
    if jax is None:
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(usable_cores()))
    elif jax.config.jax_num_cpu_devices < 0:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", usable_cores())
