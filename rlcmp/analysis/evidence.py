"""All that an analysis works from."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rlcmp.analysis.area import run_areas
from rlcmp.analysis.ledger import Ledger
from rlcmp.config.columns import RUNG
from rlcmp.config.question import Look, Question

_RUN = ["task", "method", "phase", "seed", "trial"]


@dataclass(frozen=True, eq=False)
class Evidence:
    runs: pd.DataFrame
    """As in `runs.csv`."""
    title: str
    config: dict[str, Any] = field(default_factory=dict)
    """The resolved config; empty for scores from another tool."""
    task_facts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By task label: its `unit` and, where known, `random_play`, `optimum`, `among` or `bound`."""
    looks: list[Look] = field(default_factory=list)
    """All that have been taken at these runs, this one last. With none, all pairs are asked for."""
    tuned_for: dict[str, str] = field(default_factory=dict)
    """By task label, the measure by which trials were chosen."""
    is_finished: bool = True
    provenance: str = ""
    budgets: pd.DataFrame | None = None
    """What training spent, where `runs` are from a later evaluation and cannot tell."""

    @cached_property
    def tasks(self) -> list[str]:
        return list(self.runs["task"].unique())

    @cached_property
    def methods(self) -> list[str]:
        return list(self.runs["method"].unique())

    @cached_property
    def last(self) -> pd.DataFrame:
        """The last evaluation of each run."""
        ordered = self.runs.sort_values("step", kind="stable")
        last = ordered.drop_duplicates(_RUN, keep="last")
        return last.sort_index()

    @cached_property
    def questions(self) -> Look:
        if self.looks:
            return self.looks[-1]
        methods = self.runs.groupby("task", sort=False)["method"].unique()
        return {str(task): Question(list(labels)) for task, labels in methods.items()}

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.looks or [self.questions])

    @cached_property
    def final(self) -> pd.DataFrame:
        """The scores that enter a verdict: one for each task, method and seed, by its measure."""
        last = self.last[self.last["phase"] == "final"]
        if by_area := [task for task in self.tasks if self.measure(task) == "area"]:
            curves = self.runs[(self.runs["phase"] == "final") & self.runs["task"].isin(by_area)]
            areas = run_areas(curves).reindex(last.index).fillna(last["score"])
            # What a run earned before it diverged must not make up for that.
            last = last.assign(score=areas.mask(last["diverged"], np.minimum(areas, last["score"])))
        return _none_gains_by_diverging(last)

    @cached_property
    def tuning(self) -> pd.DataFrame:
        return self.last[self.last["phase"] == "tune"]

    @cached_property
    def sampled(self) -> pd.DataFrame:
        """The tuning runs that no earlier result chose: of each method, those of its first rung."""
        if RUNG not in self.tuning:
            return self.tuning
        rungs = self.tuning[RUNG].fillna(0)
        first = rungs.groupby([self.tuning["task"], self.tuning["method"]]).transform("min")
        return self.tuning[rungs == first]

    def measure(self, task: str) -> str:
        return self.questions[task].verdict.measure

    def unit(self, task: str) -> str:
        return self.task_facts.get(task, {}).get("unit", "score")

    def measured_in(self, task: str) -> str:
        """The unit of the scores that enter a verdict."""
        return self.unit(task) + ", mean over training" * (self.measure(task) == "area")

    def random_play(self, task: str) -> float:
        """NaN if it is not known."""
        return self.task_facts.get(task, {}).get("random_play", math.nan)

    def optimum(self, task: str) -> float | None:
        return self.task_facts.get(task, {}).get("optimum")

    def ceiling(self, task: str) -> tuple[str, float] | None:
        """The name and value of the best that is possible on `task`, if anything is known."""
        facts = self.task_facts.get(task, {})
        if (optimum := facts.get("optimum")) is not None:
            among = facts.get("among", "all")
            return "exact optimum" if among == "all" else f"optimum of {among} policies", optimum
        return None if facts.get("bound") is None else ("upper bound", facts["bound"])


def _none_gains_by_diverging(rows: pd.DataFrame) -> pd.DataFrame:
    """Where healthy runs score below random play, diverged ones score as the worst of those."""
    if not rows["diverged"].any():
        return rows
    worst = rows["score"].where(~rows["diverged"]).groupby(rows["task"]).transform("min")
    return rows.assign(score=rows["score"].mask(rows["diverged"] & (worst < rows["score"]), worst))
