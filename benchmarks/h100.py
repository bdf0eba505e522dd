"""Compile for an NVIDIA H100 on a machine that has none, and count what a program would launch.

It needs `pip install ".[cuda]"`, and runs nothing: these are counts, never timings.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

MEMORY = 84_942_979_072
# The card's published figures, in the text form of XLA's GpuTargetConfigProto.
_TARGET = f"""
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
gpu_device_info {{
  cuda_compute_capability {{ major: 9 }} core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800 device_memory_size: {MEMORY}
  memory_bandwidth: 3352320000000
  driver_version: "13.0.0" runtime_version: "13.2.0" compile_time_toolkit_version: "13.2.0"
}}"""
_LAUNCH = re.compile(r" (?:fusion|custom-call|copy|sort)\(")


def device() -> Any:
    """One that can be compiled for. Call it before JAX's first operation."""
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    from jax.experimental import topologies

    topology = topologies.get_topology_desc("h100", "cuda", target_config=_TARGET, topology="1x1x1")
    return topology.devices[0]


class Loop(NamedTuple):
    """A loop of a compiled program, or the program itself."""

    own: int
    """The kernels and copies in one pass, apart from those of inner loops."""
    passes: int | None
    """None if the compiler does not know."""
    inner: list["Loop"]

    def launches(self) -> int:
        """Of one pass. An inner loop of unknown length counts once."""
        return self.own + sum((x.passes or 1) * x.launches() for x in self.inner)

    def busiest(self) -> "Loop":
        return max(self.inner, key=Loop.launches, default=Loop(0, 0, []))


class Program(NamedTuple):
    whole: Loop
    host_waits: int
    """Loops of unknown length, and branches, that are outside CUDA graphs."""


def last_program(dump: Path, name: str) -> Program:
    """Of that name in XLA's `dump`."""
    suffix = ".thunk_sequence_after_thunk_passes.txt"
    thunks = max(dump.glob(f"*.jit_{name}{suffix}"), key=lambda x: x.stat().st_mtime_ns)
    stem = thunks.name.removesuffix(suffix)
    hlo = next(dump.glob(f"{stem}.*gpu_after_optimizations.txt")).read_text()
    return Program(_loops(hlo), _host_waits(hlo, thunks.read_text()))


def _loops(hlo: str) -> Loop:
    bodies = {x.split()[0]: x for x in hlo.split("\n\n") if x.startswith(("%", "ENTRY"))}

    def loop(text: str, passes: int | None) -> Loop:
        inner = [loop(bodies[body], trips) for body, trips in _whiles(text)]
        return Loop(len(_LAUNCH.findall(text)), passes, inner)

    return loop(bodies["ENTRY"], 1)


def _whiles(text: str) -> Iterator[tuple[str, int | None]]:
    for line in text.splitlines():
        if found := re.search(r" while\(.*body=(%[\w.-]+)", line):
            trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
            yield found[1], trips and int(trips[1])


def _host_waits(hlo: str, thunks: str) -> int:
    outside, graph_depth = 0, None
    for line in thunks.splitlines():
        if thunk := re.match(r"( *)\d+: (k\w+)", line):
            depth = len(thunk[1])
            if graph_depth is None or depth <= graph_depth:
                graph_depth = depth if thunk[2] == "kCommandBuffer" else None
                outside += thunk[2] in ("kWhile", "kConditional")
    return min(outside, sum(x is None for _, x in _whiles(hlo)) + hlo.count(" conditional("))
