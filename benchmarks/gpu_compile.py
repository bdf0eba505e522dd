"""Compile all of a config's programs for an H100, and print their counts. It needs no GPU.

    python benchmarks/gpu_compile.py CONFIG [--dump DIR] [--set key=value]...

CONFIG is a file, a shipped config or a workload of `speed.py`. The programs are those of
`rlcmp run CONFIG --set device=gpu`, for the first round of seeds. Launches are of one update, and
of one step of evaluation. A loop of unknown length inside those, such as the factory's events or
an episode of a generation, counts once. The chain is of the launches that must follow each other.
"""

import argparse
import math
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import h100
from tabulate import tabulate
from workloads import WORKLOADS

from rlcmp.accelerator import devices
from rlcmp.config.parsing import parse_config
from rlcmp.config.source import read_source
from rlcmp.engine.layout import Layout
from rlcmp.errors import InputError
from rlcmp.experiment.assessor import Assessor
from rlcmp.experiment.placement import placement
from rlcmp.experiment.plan import Plan
from rlcmp.store.records import RunName

WORKLOAD_RUNS = 1024


class Counts(NamedTuple):
    update: float
    evaluation_step: float
    host_waits: int
    megabytes: int
    compile_seconds: float
    """Of the slowest program."""


def stages(plan: Plan) -> Iterator[list[RunName]]:
    """Short, full and final runs. Which settings go on is not known, so the first stand in."""
    seeds = placement(plan).ahead_of(plan.least_seeds(), {})
    repeats = [(*pair, seed) for pair, count in seeds.items() for seed in range(count)]
    short = plan.short_trials
    yield [RunName(t, m, "tune", n, x) for t, m, n in repeats for x in range(short[m])]
    yield [
        RunName(t, m, "tune", n, x)
        for t, m, n in repeats
        for x in range(short[m], plan.runs_of_seed(m) - 1)
    ]
    yield [RunName(t, m, "final", n, short[m]) for t, m, n in repeats]


def compile_and_count(assessor: Assessor, dump: Path) -> Counts:
    seconds, found = [], {}
    for name in ("start", "snapshot", "advance", "assess"):
        compiling = getattr(assessor.programs, name)
        started = time.perf_counter()
        compiling.result()
        seconds.append(time.perf_counter() - started)
        found[name] = h100.last_program(dump, name)
    # Updates are the passes of the loop inside that over stretches, as steps are inside blocks.
    playing, trainer = found["assess"].whole, assessor.structure.trainer
    update = found["advance"].whole.busiest().busiest().launches() / trainer.updates_together("gpu")
    if trainer.outcome_shapes(assessor.structure.entry.play).sitting:
        playing = playing.busiest()
    # A short episode is unrolled, and then there is no loop.
    step = playing.busiest().launches() or playing.own / trainer.task.horizon
    waits = sum(x.host_waits for x in found.values())
    megabytes = math.ceil(assessor.programs.peak_bytes() / 1e6)
    return Counts(update, step, waits, megabytes, max(seconds))


def count_plan(plan: Plan, dump: Path) -> tuple[list[list[Any]], float]:
    """A row for each batch, and the longest chain."""
    rows, chain, compiled = [], 0, {}
    for runs in stages(plan):
        streams: Counter[Any] = Counter()
        for structure, group in plan.group(runs).items():
            site, trainer, entry = (
                placement(plan).site(structure),
                structure.trainer,
                structure.entry,
            )
            layout = Layout(site.devices, site.width_for(len(group)), site.platform)
            assessor = Assessor(structure, site, layout)
            if (structure, layout) not in compiled:
                compiled[structure, layout] = compile_and_count(assessor, dump)
            counts, first = compiled[structure, layout], group[0]
            updates = plan.steps(first) // trainer.cost
            has_steps = trainer.outcome_shapes(entry.play).sitting
            steps = math.ceil(len(plan.evaluation_ticks(first)) / assessor.snapshots)
            steps *= entry.evaluation.steps if has_steps else trainer.task.horizon
            launches = updates * counts.update + steps * counts.evaluation_step
            streams[site.queue] += launches * math.ceil(len(group) / site.batch_size)
            phase = "short" if plan.is_short(first) else first.phase
            place = [first.task, first.method, phase, len(group), layout.width, site.stream]
            rows.append([*place, updates, steps, *counts])
        chain += max(streams.values(), default=0)
    return rows, chain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--dump", type=Path, help="where XLA's dump is left")
    parser.add_argument("--set", action="append", default=[], metavar="key=value")
    arguments = parser.parse_args()
    config, workload = arguments.config, WORKLOADS.get(arguments.config)
    config = workload.config(WORKLOAD_RUNS, workload.steps) if workload else config
    with tempfile.TemporaryDirectory() as scratch:
        dump = arguments.dump or Path(scratch)
        if any(dump.glob("module_*")):
            sys.exit(f"{dump} holds a dump already. Give another folder.")
        flags = f" --xla_dump_to={dump} --xla_dump_hlo_module_re=advance|assess|start|snapshot"
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + flags
        card = devices.Devices("gpu", (h100.device(),), h100.MEMORY * 3 // 4, devices.STREAMS)
        with mock.patch.object(devices, "accelerators", lambda: card):
            try:
                plan = Plan(parse_config(read_source(config, [*arguments.set, "device=gpu"])))
                rows, chain = count_plan(plan, dump)
            except InputError as error:
                parser.error(str(error))
    headers = ["task", "method", "phase", "runs", "width", "stream", "updates", "evaluation steps"]
    headers += ["launches: update", "step", "host waits", "MB", "compile, s"]
    print(tabulate(rows, headers, "github", floatfmt=".1f", intfmt=","))
    print(f"\nlongest chain: {chain:,.0f} launches")


if __name__ == "__main__":
    main()
