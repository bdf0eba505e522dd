"""How many runs fit in memory together."""

from rlcmp.accelerator import devices
from rlcmp.engine.evaluation import Play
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
        playing = size_in_bytes(trainer.outcome_shapes(play))
        self.held = _COPIES * size_in_bytes(trainer.run_shapes) + 2 * playing
        """For as long as its batch lasts."""
        self.working = max(
            trainer.traced_iterate.working_bytes, trainer.traced_assess(play).working_bytes
        )
        """On top of that, while a device works on it."""
        self.peak = self.held + self.working


def host_bytes() -> int:
    return max(usable_memory() - _LIBRARY_BYTES, usable_memory() // 4)


def check_fits(run: Footprint, device: str) -> None:
    accelerators = devices.chosen_accelerators(device)
    available = accelerators.memory if accelerators else 0
    available = max(available, host_bytes() if device in ("auto", "cpu") else 0)
    if run.peak > available:
        raise InputError(
            f"one run needs about {run.peak / 1e9:,.1f} GB, and the device has "
            f"{available / 1e9:,.1f} GB. Use a smaller model, task, population or buffer_size, "
            "or fewer workers, evaluation.repeats or evaluation.episodes."
        )


def cpu_width(run: Footprint) -> int:
    return CPU_WIDTH if CPU_WIDTH * run.held <= _COPIES * 2**24 else 1


def most_cores(run: Footprint) -> int:
    """Cores share one memory."""
    return max(host_bytes() // (cpu_width(run) * run.held + run.working), 1)


def cpu_batch_size(run: Footprint, cores: int) -> int:
    """The most runs that train together, between one checkpoint and the next."""
    room = min((host_bytes() - cores * run.working) // 2, _CPU_BATCH_BYTES)
    slab = cores * cpu_width(run)
    return slab * max(min(room // run.held, _CPU_BATCH_RUNS) // slab, 1)


def accelerator_batch_size(run: Footprint, count: int, memory: int) -> int:
    """A first guess, for `count` of that `memory`. The compiler's analysis has the last word."""
    return max(min(count * max(memory // 2 // run.peak, 1), host_bytes() // 2 // run.held), 1)
