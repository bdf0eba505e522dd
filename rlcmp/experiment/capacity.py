"""How many runs fit in memory together, and how they lie on the devices."""

import math
from typing import Any

import jax

from rlcmp.engine.evaluation import Play
from rlcmp.engine.layout import Layout
from rlcmp.engine.trainer import Trainer
from rlcmp.errors import InputError
from rlcmp.numerics.tracing import size_in_bytes
from rlcmp.system.memory import usable_memory

CPU_WIDTH = 32
"""Runs for each core in a slab: enough to fill the vector lanes, where runs share them."""
_CPU_BATCH_BYTES = 2**30
_CPU_BATCH_RUNS = 8192
_LIBRARY_BYTES = 5 * 10**8
"""What Python, JAX and the compiler take before any run."""
# A run's state is also held as its snapshot, in temporaries, and on the host for a checkpoint.
_COPIES = 5


class Footprint:
    """Estimates of one run's memory, in training and in evaluation."""

    def __init__(self, trainer: Trainer, play: Play) -> None:
        self.held = _COPIES * size_in_bytes(trainer.run_shapes)
        """For as long as its batch lasts."""
        self.working = max(
            trainer.traced_iterate.working_bytes, trainer.traced_assess(play).working_bytes
        )
        """On top of that, while a device works on it."""
        self.peak = self.held + self.working


def device_bytes(device: Any) -> int:
    if device.platform == "cpu":
        return _host_bytes()
    return (device.memory_stats() or {}).get("bytes_limit", 2**33)


def check_fits(run: Footprint) -> None:
    if run.peak > (available := device_bytes(jax.local_devices()[0])):
        raise InputError(
            f"one run needs about {run.peak / 1e9:,.1f} GB, and the device has "
            f"{available / 1e9:,.1f} GB. Use a smaller model, task or population, "
            "or fewer workers, evaluation.repeats or evaluation.episodes."
        )


def batch_size(run: Footprint) -> int:
    """The most runs that train together, between one checkpoint and the next."""
    devices = _devices(run)
    if devices[0].platform == "cpu":
        room = min((device_bytes(devices[0]) - len(devices) * run.working) // 2, _CPU_BATCH_BYTES)
        slab = len(devices) * _cpu_width(run)
        return slab * max(min(room // run.held, _CPU_BATCH_RUNS) // slab, 1)
    on_devices = len(devices) * max(device_bytes(devices[0]) // 2 // run.peak, 1)
    return max(min(on_devices, _host_bytes() // run.held), 1)


def batch_bytes(run: Footprint, runs: int) -> int:
    """An estimate of the memory for the first batch of `runs` runs."""
    layout = layout_for(run, runs := min(runs, batch_size(run)))
    at_work = len(layout.devices) if layout.platform == "cpu" else runs
    return max(runs, layout.slab_size) * run.held + at_work * run.working


def layout_for(run: Footprint, runs: int) -> Layout:
    """On a CPU the layout does not depend on `runs`, so that one compilation serves them all."""
    devices = _devices(run)
    on_cpu = devices[0].platform == "cpu"
    return Layout(devices, _cpu_width(run) if on_cpu else math.ceil(runs / len(devices)))


def _host_bytes() -> int:
    return max(usable_memory() - _LIBRARY_BYTES, usable_memory() // 4)


def _devices(run: Footprint) -> tuple[Any, ...]:
    devices = tuple(jax.local_devices())
    if devices[0].platform != "cpu":
        return devices
    # Cores share one memory.
    return devices[: max(device_bytes(devices[0]) // (_cpu_width(run) * run.held + run.working), 1)]


def _cpu_width(run: Footprint) -> int:
    return CPU_WIDTH if CPU_WIDTH * run.held <= _COPIES * 2**24 else 1
