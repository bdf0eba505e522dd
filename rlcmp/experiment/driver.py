"""The procedure: each seed tunes, and trains its best setting afresh. Seeds come in rounds."""

import functools
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from rlcmp.cpu import switch
from rlcmp.errors import InputError, located, notify
from rlcmp.exact.solvers import known_solution
from rlcmp.experiment import hosts
from rlcmp.experiment.compile_cache import enable_compile_cache
from rlcmp.experiment.fingerprints import place_of
from rlcmp.experiment.folder import Store
from rlcmp.experiment.metric_rows import metrics_table
from rlcmp.experiment.placement import placement
from rlcmp.experiment.plan import Plan, Seeds
from rlcmp.experiment.rounds import finished_seeds, next_seeds, opening_seeds
from rlcmp.experiment.rows import runs_table, within
from rlcmp.experiment.scoring import chance_score
from rlcmp.experiment.sweep import Sweep, sweeping
from rlcmp.experiment.tuner import Tuner
from rlcmp.store.tables import write_csv
from rlcmp.tasks.spec import TaskSpec

_REPORT_SECONDS = 60.0
"""A round that ends this long after the last report gets one, in case the process is killed."""


def train_experiment(
    plan: Plan, folder: Path, write_report: Callable[[], object], *, show_progress: bool
) -> None:
    """Train whatever of `plan` the `folder` lacks, and write its `runs.csv`.

    The leading host must hold the folder's lock.

    Args:
        write_report: is called for the rounds so far, while more are to come.
    """
    enable_compile_cache()
    switch.notify_if_untested()
    store = Store(folder, plan)
    experiment = _Experiment(plan, store, write_report)
    try:
        with sweeping(plan, store, show_progress=show_progress) as sweep:
            if not hosts.is_leader():
                return sweep.follow()
            experiment.train(sweep)
            sweep.dismiss_followers()
    except KeyboardInterrupt:
        experiment.report_rounds()
        raise
    return None


class _Experiment:
    def __init__(self, plan: Plan, store: Store, write_report: Callable[[], object]) -> None:
        self._plan, self._store, self._write_report = plan, store, write_report
        self._random_play = functools.cache(self._find_random_play)
        self._reported, self._has_news = time.monotonic(), False

    def train(self, sweep: Sweep) -> None:
        plan, store = self._plan, self._store
        tuner = Tuner(plan, store.manifest.tuned_for, self._random_play)
        seeds = opening_seeds(plan, store.manifest)
        while True:
            trained = placement(plan).ahead_of(seeds, finished_seeds(store.batches))
            sweep.progress.aim_at(plan.total_steps(trained))
            for runs in tuner.stages(trained, store.batches):
                sweep.train(runs)
            table = runs_table(plan, ((x.runs, x.scores) for x in store.batches))
            table = within(plan, table, seeds)
            store.manifest.tasks = {label: self._facts(label) for label in plan.config.tasks}
            following, standing = self._judge(table, seeds)
            write_csv(store.folder / "runs.csv", table)
            if following == seeds:
                break
            store.record_round(seeds, len(table), is_last=False)
            sweep.progress.say(f"After {max(seeds.values())} seeds: {standing}")
            seeds, self._has_news = following, True
            if time.monotonic() - self._reported > _REPORT_SECONDS:
                self.report_rounds()
        if len(metrics := metrics_table(plan, store.batches, seeds)):
            write_csv(store.folder / "metrics.csv", metrics)
        store.record_round(seeds, len(table), is_last=True)

    def report_rounds(self) -> None:
        if self._has_news:
            self._write_report()
            self._reported, self._has_news = time.monotonic(), False

    def _judge(self, table: pd.DataFrame, seeds: Seeds) -> tuple[Seeds, str]:
        """The seeds of the next round, and how the comparisons stand."""
        if self._plan.config.settings.seeds != "auto":
            return seeds, ""
        # SciPy is slow to import, and is left until the compiler has work.
        from rlcmp.analysis import comparisons, verdict
        from rlcmp.analysis.evidence import Evidence

        facts = self._store.manifest.tasks
        evidence = Evidence(table, "", task_facts=facts, looks=self._store.looks())
        compared = comparisons.compare(evidence)
        still_open = comparisons.open_comparisons(evidence, compared)
        return next_seeds(self._plan, seeds, still_open), verdict.standing(compared, still_open)

    def _facts(self, label: str) -> dict[str, Any]:
        """What a report says of a task: its unit, random play, and its optimum or else a bound."""
        task, facts = self._plan.config.tasks[label].task, self._store.manifest.tasks.get(label, {})
        # An optimum, once proved, stays: the cache that it came from may be gone.
        if "optimum" not in facts:
            solution = known_solution(task)
            best = {"optimum": solution.score, "among": solution.optimal_among}
            facts = {"unit": task.unit} | (best if best["among"] else {"bound": solution.bound})
        is_needed = self._plan.look[label].count or any(self._plan.trials.values())
        if is_needed and not math.isnan(score := self._random_play(label)):
            return facts | {"random_play": score}
        return facts

    def _find_random_play(self, label: str) -> float:
        if (known := self._store.manifest.tasks.get(label, {}).get("random_play")) is not None:
            return known
        entry = self._plan.config.tasks[label]
        with located(place_of(label)):
            try:
                return chance_score(TaskSpec.of(entry.task), entry.evaluation)
            except InputError as error:
                notify(f"random play has no score, so there is no default margin: {error}")
                return math.nan
