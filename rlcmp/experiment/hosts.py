"""Several hosts on one experiment, through `jax.distributed` and a folder that they share.

Runs are independent, so hosts exchange no arrays. The leader plans the batches, each host trains
its share of them on its own devices, and the leader writes the results.
"""

import itertools
import os

import jax

from rlcmp.errors import InputError

_MEETING_SECONDS = 3600
_meetings = itertools.count()


def join(coordinator: str, count: int | None, rank: int | None) -> None:
    """Connect to the other hosts. With the coordinator "auto", JAX asks Slurm, MPI or the TPU."""
    if coordinator == "auto":
        keywords = {}
    else:
        if not coordinator.rpartition(":")[2].isdecimal():
            raise InputError(f"--coordinator is {coordinator}. Give HOST:PORT, or auto.")
        if count is None or rank is None or not 0 <= rank < count:
            raise InputError("--coordinator needs --hosts N, and --host_id from 0 to N - 1.")
        # Left alone, the coordinator would listen on every interface.
        is_local = coordinator.startswith(("127.", "localhost:"))
        keywords = {
            "coordinator_address": coordinator,
            "coordinator_bind_address": coordinator if is_local else None,
            "num_processes": count,
            "process_id": rank,
            "cluster_detection_method": "deactivate",
        }
    jax.config.update("jax_cpu_collectives_implementation", None)
    try:
        jax.distributed.initialize(**keywords)  # type: ignore[arg-type]
    except ValueError as error:
        raise InputError(
            f"--coordinator {coordinator}: {error} Give HOST:PORT, --hosts and --host_id."
        ) from None
    if _is_alone_on_its_host():  # JAX would give it only one GPU, as to one of several.
        jax.config.update("jax_cuda_visible_devices", "all")


def is_leader() -> bool:
    return jax.process_index() == 0


def is_mine(batch_number: int) -> bool:
    return batch_number % jax.process_count() == jax.process_index()


def _is_alone_on_its_host() -> bool:
    """Told from Slurm's or MPI's variables: to ask JAX would start its back ends."""
    nodes, tasks = (os.environ.get(f"SLURM_STEP_NUM_{x}") for x in ("NODES", "TASKS"))
    is_alone_in_mpi = os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") == "1"
    return is_alone_in_mpi or (nodes is not None and nodes == tasks)


def meet() -> None:
    """Wait until all hosts have come to this point."""
    if jax.process_count() > 1:
        from orbax.checkpoint import multihost

        multihost.get_barrier_sync_fn()(
            key=f"rlcmp-{next(_meetings)}", timeout_ms=1000 * _MEETING_SECONDS
        )
