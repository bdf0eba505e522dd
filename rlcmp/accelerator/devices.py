"""The devices of this host: its CPU cores, its accelerators, and streams to keep those busy."""

import os
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jax

from rlcmp.accelerator.target import TESTED_JAX
from rlcmp.errors import InputError, tell

STREAMS = 8
"""Of each GPU. The driver has as many queues to it, unless it is told otherwise."""
SIDE_MEMORY = 0.03
"""The share of a GPU's memory that each side stream may take. JAX keeps 75% for its own."""


class Devices(NamedTuple):
    """Those of one kind."""

    platform: str
    members: tuple[Any, ...]
    memory: int = 0
    """The bytes of each accelerator."""
    streams: int = 1
    """How many programs each accelerator can run side by side."""

    def __str__(self) -> str:
        count = len(self.members)
        if self.platform == "cpu":
            return f"{count} CPU core{'s' * (count > 1)}"
        return f"{count} × {self.members[0].device_kind}"


def cores() -> Devices:
    try:
        return Devices("cpu", tuple(jax.local_devices(backend="cpu")))
    except RuntimeError as error:
        raise InputError(
            f"JAX could not start: {error} rlcmp needs the CPU too: unset JAX_PLATFORMS, or make "
            "it a list such as cuda,cpu."
        ) from None


def accelerators() -> Devices | None:
    members = tuple(jax.local_devices())
    if (platform := members[0].platform) == "cpu":
        return None
    has_side_streams = (
        "cuda" in members[0].client.platform_version
        and jax.__version__ in TESTED_JAX  # They lean on jaxlib's way of making clients.
        and jax.process_count() == 1
    )
    memory = (members[0].memory_stats() or {}).get("bytes_limit", 2**33)
    return Devices(platform, members, memory, STREAMS if has_side_streams else 1)


def chosen_accelerators(device: str) -> Devices | None:
    """Those that a config's `device` allows."""
    found = None if device == "cpu" else accelerators()
    if device not in ("auto", "cpu") and (found is None or found.platform != device):
        extra = "cuda" if device == "gpu" else device
        raise InputError(
            f'device is "{device}", and JAX finds none. Run pip install ".[{extra}]" on a machine '
            'that has one, or set device to "auto".'
        )
    return found


def on_the_cpu() -> AbstractContextManager[None]:
    """For small jobs, which an accelerator would take longer to compile than a core to do."""
    return jax.default_device(cores().members[0])


@cache
def stream_of(device: Any, number: int) -> Any:
    """The same GPU as another device, whose programs do not queue behind those of `device`.

    A JAX client has one compute stream, and a sweep's small kernels leave most of a GPU idle.
    """
    if number == 0:
        return device
    from jaxlib import xla_client

    options: dict[str, Any] = {
        "preallocate": False,
        "memory_fraction": SIDE_MEMORY,
        "visible_devices": [device.local_hardware_id],
    }
    try:
        return xla_client.make_c_api_client("cuda", options).local_devices()[0]
    except RuntimeError:  # Programs then take turns, and give the same results.
        return device


def is_out_of_memory(error: Exception) -> bool:
    """JAX raises a `RuntimeError` at a program's first call, and later a `ValueError`."""
    return isinstance(error, RuntimeError | ValueError) and "RESOURCE_EXHAUSTED" in str(error)


def warn_of_idle_gpu() -> None:
    platforms = jax.config.values["jax_platforms"] or "cuda"
    is_wanted = "cuda" in platforms and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    if is_wanted and _has_nvidia_gpu() and accelerators() is None:
        tell(
            "WARNING: this machine has an NVIDIA GPU, but JAX cannot use it, so all runs on the "
            'CPU. Install the extra "cuda", or "cuda12" for a driver before 580: pip install '
            '".[cuda]". If the CPU is what you want, add --set device=cpu.'
        )


def _has_nvidia_gpu() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*"))
