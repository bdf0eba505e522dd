"""Time every task, method and model that go together, some odd sizes, and every command.

    python benchmarks/everything.py [--only REGEX] [--runs 1 100 10000] [--seconds 1]

Each case is sized to train for about `--seconds`, runs through the Python API with a cold
compilation cache at its first size, and has its time split by phase. The slowest come last.
"""

import argparse
import collections
import itertools
import os
import re
import sys
import tempfile
import time
from concurrent.futures import Future
from pathlib import Path

from tabulate import tabulate
from timing import RLCMP, machine, timed

import rlcmp
from rlcmp.config import catalog
from rlcmp.config.parsing import parse_config
from rlcmp.config.source import read_source
from rlcmp.engine.programs import Programs
from rlcmp.experiment.plan import Plan
from rlcmp.experiment.stopwatch import estimate_seconds
from rlcmp.experiment.training import BatchTraining
from rlcmp.options.declaration import options_of
from rlcmp.options.search import Search
from rlcmp.results import Results
from rlcmp.store.batch import Batch

TASKS = {
    "queue": {"name": "queue", "lookahead": 5},
    "factory": {"name": "factory"},
    "rain": {"name": "rain"},
    "acp": {"name": "acp", "sensors": "xoxo"},
    "regulator": {"name": "regulator"},
}
MODELS = ("table", "linear", "mlp", "cnn", "gru")
_Q = {"name": "q_learning", "model": "linear"}
ODD_CASES = {
    "3 workers": ({"name": "queue"}, _Q | {"workers": 3}),
    "64 workers": ({"name": "queue"}, _Q | {"workers": 64}),
    "256 wide": ({"name": "queue"}, _Q | {"model": "mlp", "hidden": [256, 256]}),
    "16x16 rain": ({"name": "rain", "size": 16}, _Q),
    "sequential updates": ({"name": "queue"}, _Q | {"updates": "sequential"}),
    "traces": ({"name": "queue"}, _Q | {"lambda": 0.8}),
    "50 methods": (
        {"name": "queue"},
        _Q | {"gamma": {"compare": [0.5 + x / 100 for x in range(50)]}},
    ),
}
PHASES = {
    "compile": [(Programs, "prepare"), (Future, "result")],
    "train": [(BatchTraining, "_train")],
    "evaluate": [(BatchTraining, "_evaluate")],
    "checkpoints": [(Batch, "commit")],
    "report": [(Results, "write_report")],
}
_MOST_OVERRUN = 40
spent = collections.Counter()


def time_phases() -> None:
    """Charge each phase its own time, less that of the phases inside it."""

    def charged(phase, function):
        def wrapper(*arguments, **keywords):
            started, before = time.perf_counter(), spent.total()
            result = function(*arguments, **keywords)
            spent[phase] += time.perf_counter() - started - (spent.total() - before)
            return result

        return wrapper

    for phase, places in PHASES.items():
        for owner, name in places:
            setattr(owner, name, charged(phase, getattr(owner, name)))


def cases() -> dict[str, tuple[dict, dict]]:
    product = itertools.product(TASKS, catalog.METHODS, MODELS)
    return {" ".join(x): (TASKS[x[0]], {"name": x[1], "model": x[2]}) for x in product} | ODD_CASES


def untuned(method: dict) -> dict:
    """`method` with the middle of each default range, so that it has no tuning runs."""
    declared = options_of(catalog.find("method", method["name"]).target)
    values = {"criterion": "discounted", "strategy": "open_es"} | method
    defaults = {name: x.default_given(values) for name, x in declared.items() if x.applies(values)}
    return {name: x.sample(0.5) for name, x in defaults.items() if isinstance(x, Search)} | method


def measure(task: dict, method: dict, runs: int, seconds: float) -> list[float] | None:
    """Millions of steps a second, and the seconds of each phase.

    None if the parts do not fit, or if even one update of all runs would take too long.
    """
    config = {"steps": 10**7, "seeds": runs, "evaluation": {"every": 10**9, "steps": 200}}
    config |= {"tasks": {"task": task}, "methods": {"method": untuned(method)}}
    spent.clear()
    try:
        plan = Plan(parse_config(read_source(config)))
        [structure] = plan.group(plan.first_runs())
    except rlcmp.InputError:
        return None
    steps = min(int(10**7 * seconds / estimate_seconds(plan)), 10**9)
    if structure.trainer.cost > _MOST_OVERRUN * steps:
        return None
    compiling = spent["compile"]
    spent.clear()
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        results = rlcmp.run(
            config | {"steps": max(steps, structure.trainer.cost)}, folder, progress=False
        )
        rest = time.perf_counter() - started - spent.total()
    spent["compile"] = compiling
    return [results.runs["step"].sum() / spent["train"] / 1e6, *(spent[x] for x in PHASES), rest]


def command_rows(folder: Path) -> list[list]:
    cache, out = {"RLCMP_CACHE_DIR": str(folder / "commands")}, folder / "first"
    commands = {
        "`import rlcmp`": [sys.executable, "-c", "import rlcmp"],
        "`rlcmp --help`": [*RLCMP, "--help"],
        "`rlcmp list`": [*RLCMP, "list"],
        "a config error": [*RLCMP, "run", "quickstart", "--set=methods.average.bet=1"],
        "`rlcmp run quickstart --dry_run`": [*RLCMP, "run", "quickstart", "--dry_run"],
        "`rlcmp run quickstart`, cold cache": [*RLCMP, "run", "quickstart", "--out", out],
        "the same into a new folder": [*RLCMP, "run", "quickstart", "--out", folder / "second"],
        "`rlcmp evaluate`": [*RLCMP, "evaluate", out],
        "`rlcmp report`": [*RLCMP, "report", out],
        "`rlcmp solve quickstart`": [*RLCMP, "solve", "quickstart"],
    }
    return [
        [name, timed(x, status=2 * ("error" in name), **cache)[0]] for name, x in commands.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help='cases whose name matches this, or "commands"')
    parser.add_argument("--runs", type=int, nargs="+", default=[1, 7, 100, 10_000])
    parser.add_argument("--seconds", type=float, default=1)
    arguments, rows = parser.parse_args(), []
    print(machine(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        if arguments.only in ("", "commands"):
            print(
                tabulate(command_rows(Path(folder)), ["", "seconds"], "github", floatfmt=".2f"),
                end="\n\n",
            )
        os.environ["RLCMP_CACHE_DIR"] = folder
        time_phases()
        for (name, case), runs in itertools.product(cases().items(), arguments.runs):
            if re.search(arguments.only, name) and (row := measure(*case, runs, arguments.seconds)):
                rows.append([name, runs, *row])
                print(f"{name}, {runs} runs: {row[0]:.3g}M steps/s", file=sys.stderr)
    headers = ["case", "runs", "M steps/s", *(f"{x}, s" for x in PHASES), "the rest, s"]
    print(
        tabulate(sorted(rows, key=lambda row: -row[2]), headers, "github", floatfmt=".3g")
        if rows
        else ""
    )


if __name__ == "__main__":
    main()
