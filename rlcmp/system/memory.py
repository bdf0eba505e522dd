"""How much memory this process may take, which a container or a scheduler may have limited."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from rlcmp.system.cores import usable_cores

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_memory() -> int:
    """In bytes."""
    return min([psutil.virtual_memory().total, *_cgroup_limits(), *_slurm_limits()])


def _cgroup_limits() -> Iterator[int]:
    """Those of our control group and all above it, in either version of the interface."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group, file = (
            Path(name.lstrip("/")),
            "memory.limit_in_bytes" if controllers else "memory.max",
        )
        for level in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # It is absent, or says "max".
                yield int((_GROUPS / controllers / level / file).read_text())


def _slurm_limits() -> Iterator[int]:
    """Some clusters enforce these by polling, and not through a control group."""
    cores = int(os.environ.get("SLURM_CPUS_ON_NODE") or usable_cores())
    for name, count in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", cores)):
        if (megabytes := os.environ.get(name, "")).isdecimal() and int(megabytes):
            yield int(megabytes) * count * 2**20
