"""The procedure: for each seed, tune, pick the best trial, and train it again afresh."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rlcmp.cpu import switch
from rlcmp.exact.solvers import known_solution
from rlcmp.experiment import hosts
from rlcmp.experiment.compile_cache import enable_compile_cache
from rlcmp.experiment.folder import Store
from rlcmp.experiment.metric_rows import metrics_table
from rlcmp.experiment.plan import Plan
from rlcmp.experiment.rows import runs_table
from rlcmp.experiment.sweep import sweeping
from rlcmp.store.batch import Batch
from rlcmp.store.records import RunName
from rlcmp.store.tables import write_csv
from rlcmp.tasks.base import Task


def train_experiment(plan: Plan, folder: Path, *, show_progress: bool) -> None:
    """Train whatever of `plan` the `folder` lacks, and write its `runs.csv`.

    The leading host must hold the folder's lock.
    """
    enable_compile_cache()
    switch.notify_if_untested()
    store = Store(folder, plan)
    with sweeping(plan, store, show_progress=show_progress) as sweep:
        sweep.train("tune", plan.tuning_runs())
        sweep.train("final", final_runs(plan, store.batches))
    if hosts.is_leader():
        table = runs_table(plan, ((x.runs, x.scores) for x in store.batches))
        write_csv(folder / "runs.csv", table)
        if len(metrics := metrics_table(plan, store.batches)):
            write_csv(folder / "metrics.csv", metrics)
        # An optimum, once proved, stays: the cache that it came from may be gone.
        proved = {
            label: facts for label, facts in store.manifest.tasks.items() if "optimum" in facts
        }
        tasks = plan.config.tasks.items()
        facts = {label: proved.get(label) or _facts(entry.task) for label, entry in tasks}
        store.finish(facts, rows=len(table))


def final_runs(plan: Plan, batches: Iterable[Batch]) -> list[RunName]:
    """Each seed's final run: its healthy trial with the best last score, the first of equals."""
    best: dict[tuple[str, str, int], tuple[bool, float, int]] = {}
    for batch in batches:
        if batch.phase == "tune":
            last = batch.scores[-1]
            for run, score, diverged in zip(batch.runs, last.score, last.diverged, strict=True):
                repeat, rank = (run.task, run.method, run.seed), (diverged, -score, run.trial)
                best[repeat] = min(best.get(repeat, rank), rank)
    return [
        RunName(
            task, method, "final", seed, best[task, method, seed][2] if plan.trials[method] else 0
        )
        for task, method, seed in plan.seeds()
    ]


def _facts(task: Task) -> dict[str, Any]:
    """What a report says of a task: its unit, and its optimum or else a bound, if one is known."""
    solution = known_solution(task)
    if solution.optimal_among:
        return {"unit": task.unit, "optimum": solution.score, "among": solution.optimal_among}
    return {"unit": task.unit, "bound": solution.bound}
