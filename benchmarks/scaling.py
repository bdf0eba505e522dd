"""Time and memory against the number of runs and steps, the cost of checkpoints, and of a report.

python benchmarks/scaling.py
"""

import json
import resource
import sys
import tempfile
import time

from tabulate import tabulate
from timing import RLCMP, machine, timed

SIZES = [(1_000, 40_000), (1_000, 40_000), (10_000, 40_000), (100_000, 40_000), (10_000, 400_000)]
"""Runs and steps. The first only fills the compilation cache."""


def measure(runs: int, steps: int) -> list[float]:
    """Of one sweep in this process: seconds, peak GB, checkpoints' share, and report's seconds."""
    import rlcmp
    from rlcmp.store.batch import Batch

    commit, saving = Batch.commit, []

    def timed_commit(*arguments: object) -> None:
        started = time.perf_counter()
        commit(*arguments)
        saving.append(time.perf_counter() - started)

    Batch.commit = timed_commit
    config = {
        "steps": steps,
        "seeds": runs // 20,
        "trials": 9,
        "tuning": {"search": "random"},
        "evaluation": {"steps": 200},
        "tasks": {"queue": {"lookahead": 5}},
        "methods": {
            "q_learning": {"model": "linear", "criterion": {"compare": ["discounted", "average"]}}
        },
    }
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        rlcmp.run(config, folder, progress=False)
        seconds = time.perf_counter() - started
        report = timed([*RLCMP, "report", folder])[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )
    return [seconds, peak, 100 * sum(saving) / seconds, report]


def main() -> None:
    rows = [
        [*size, *json.loads(timed([sys.executable, __file__, *map(str, size)])[1])]
        for size in SIZES
    ]
    headers = ["runs", "steps", "seconds", "peak GB", "checkpoints, %", "`rlcmp report`, s"]
    print(machine(), tabulate(rows[1:], headers, "github", floatfmt=".2f", intfmt=","), sep="\n\n")


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:])))) if sys.argv[1:] else main()
