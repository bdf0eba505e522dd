"""The tables and sentences that follow from the evidence, each worked out when first needed."""

from functools import cached_property

import pandas as pd

from rlcmp.analysis import aggregate, notices, recommendation, tuning, verdict
from rlcmp.analysis.comparisons import compare, summarise
from rlcmp.analysis.evidence import Evidence


class Findings:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence

    @cached_property
    def summary(self) -> pd.DataFrame:
        return summarise(self.evidence)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return compare(self.evidence)

    @cached_property
    def normalised(self) -> pd.DataFrame:
        return aggregate.normalised_scores(self.evidence)

    @cached_property
    def across_tasks(self) -> pd.DataFrame:
        return aggregate.across_tasks(self.normalised)

    @cached_property
    def budgets(self) -> pd.DataFrame:
        stored = self.evidence.budgets
        return tuning.budgets(self.evidence) if stored is None else stored

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        return tuning.sensitivity(self.evidence)

    @cached_property
    def recommended(self) -> str:
        return recommendation.recommended_settings(self.evidence)

    @cached_property
    def verdicts(self) -> dict[str, list[str]]:
        """Sentences, by task."""
        return {
            task: verdict.task_verdict(self.evidence, task, self.summary, self.comparisons)
            for task in self.evidence.tasks
        }

    @cached_property
    def notices(self) -> list[str]:
        """What may have made the comparison unfair."""
        return [
            *notices.short_run_notices(self.evidence.final),
            *notices.budget_notices(self.budgets),
            *notices.model_notices(self.evidence.config.get("methods", {})),
            *notices.measure_notices(self.evidence),
            *tuning.edge_notices(self.evidence),
        ]

    @property
    def error_rate(self) -> str:
        return verdict.error_rate(self.evidence) if len(self.comparisons) else ""

    def tables(self) -> dict[str, pd.DataFrame]:
        """Those that have something to show, by file name."""
        names = ("summary", "comparisons", "across_tasks", "budgets", "sensitivity")
        return {name: table for name in names if len(table := getattr(self, name))}
