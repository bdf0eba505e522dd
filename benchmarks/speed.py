"""Print the throughput of `rlcmp run` as a ratio to the plain JAX baseline, timed in the same go.

    python benchmarks/speed.py [WORKLOAD]... [--runs 100] [--scale 1] [--against PYTHON]

Ours is the slope between two budgets of the whole command, so start-up and compilation cancel.
`--against` adds the ratio to the rlcmp that is installed for another interpreter.
"""

import argparse
import sys

from tabulate import tabulate
from timing import baseline, machine, run_seconds, timed
from workloads import WORKLOADS, Workload


def steps_per_second(workload: Workload, runs: int, steps: int, python: str) -> float:
    short = steps // 10
    # An earlier rlcmp always did what some of today's options choose.
    listed = timed([python, "-P", "-m", "rlcmp", "list", workload.method["name"]])[1].split()
    known = {key: x for key, x in workload.method.items() if key == "name" or key in listed}
    workload = workload._replace(method=known)
    run_seconds(workload.config(runs, short), python)  # Fills the compilation cache.
    seconds = [run_seconds(workload.config(runs, x), python) for x in (short, short + steps)]
    return runs * steps / (seconds[1] - seconds[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the steps of each run")
    parser.add_argument("--against", metavar="PYTHON")
    arguments = parser.parse_args()
    rows, runs = [], arguments.runs
    for name in arguments.workloads or WORKLOADS:
        workload = WORKLOADS[name]
        steps = int(workload.steps * arguments.scale)
        plain_steps = int(workload.baseline_steps * arguments.scale)
        plain = baseline(name.removesuffix("-user"), runs, plain_steps)["steps_per_second"]
        ours = steps_per_second(workload, runs, steps, sys.executable)
        rows.append([name, plain / 1e6, ours / 1e6, ours / plain, workload.floor, workload.goal])
        if arguments.against:
            rows[-1].append(ours / steps_per_second(workload, runs, steps, arguments.against))
    headers = ["workload", "baseline, M steps/s", "rlcmp, M steps/s", "ratio", "floor", "goal"]
    headers += ["against the other rlcmp"] * bool(arguments.against)
    print(f"{arguments.runs} runs; {machine()}\n")
    print(tabulate(rows, headers, "github", floatfmt=".4g"))


if __name__ == "__main__":
    main()
