"""Sentences on what may have made a comparison unfair."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from rlcmp.analysis.evidence import Evidence
from rlcmp.analysis.wording import listed
from rlcmp.options.toml_text import plain_text

_SHORT = 0.95
"""Below this share of another's steps, a run is shorter than rounding to episodes explains."""


def budget_notices(budgets: pd.DataFrame) -> list[str]:
    """Sentences on where the methods did not get the same means."""
    tasks: dict[str, list[str]] = {}
    for task, rows in budgets.groupby("task", sort=False):
        if rows["trials"].nunique() > 1:
            by_count = rows.groupby("trials", sort=False)["method"]
            counts = [f"{count} for {listed(list(methods))}" for count, methods in by_count]
            notice = f"tuning budgets are unequal. Trials for each seed: {'; '.join(counts)}."
            notice += " A method with nothing to search has 0." * (0 in by_count.groups)
            tasks.setdefault(notice, []).append(str(task))
        steps = rows["steps_per_run"]
        if steps.min() < _SHORT * steps.max():
            least, most = (
                f"{count:,} for {listed(list(rows['method'][steps == count]))}"
                for count in (steps.min(), steps.max())
            )
            notice = f"runs used unequal steps: on average from {least} to {most}."
            tasks.setdefault(notice, []).append(str(task))
    return _on_tasks(tasks)


def model_notices(methods: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Sentences on algorithms that met on a task without a model in common.

    Args:
        methods: their tables, from a config with every default written out.
    """
    models: dict[str, dict[str, dict[str, list[str]]]] = {}
    for label, table in methods.items():
        for task in table["tasks"] if (model := _model(table)) else ():
            by_algorithm = models.setdefault(task, {})
            by_algorithm.setdefault(table["name"], {}).setdefault(model, []).append(label)
    tasks: dict[str, list[str]] = {}
    for task, by_algorithm in models.items():
        if not set.intersection(*map(set, by_algorithm.values())):
            users: dict[str, list[str]] = {}
            for model, labels in (x for own in by_algorithm.values() for x in own.items()):
                users.setdefault(model, []).extend(labels)
            described = "; ".join(
                f"{model} for {listed(labels)}" for model, labels in users.items()
            )
            notice = (
                f"the methods have different models: {described}. A difference may be due to that. "
                "To rule it out, give them the same model and hidden."
            )
            tasks.setdefault(notice, []).append(task)
    return _on_tasks(tasks)


def _model(table: Mapping[str, Any]) -> str:
    keys = ("torso", "model", "channels", "hidden", "head")
    return " ".join(plain_text(table[key]) for key in keys if key in table)


def short_run_notices(final: pd.DataFrame) -> list[str]:
    """Sentences on the `final` runs that stop well before the longest run of their method."""
    steps = final.groupby(["task", "method"], sort=False)["step"]
    runs = final.assign(longest=steps.transform("max"), seeds=steps.transform("size"))
    short = runs[runs["step"] < _SHORT * runs["longest"]]
    groups: Any = short.groupby(["task", "method", "seeds", "longest"], sort=False)["step"]
    tasks: dict[str, list[str]] = {}
    for (task, method, seeds, longest), count, *ends in groups.agg(
        ["size", "min", "max"]
    ).itertuples():
        first, last = map(_step, ends)
        where = f"at step {first}" if first == last else f"between steps {first} and {last}"
        notice = (
            f"{count} of {seeds} runs of {method} stop{'s' * (count == 1)} {where}, while its "
            f"longest reaches {_step(longest)}. Those early scores enter the verdict. For a fair "
            "one, compare all runs at the same step."
        )
        tasks.setdefault(notice, []).append(task)
    return _on_tasks(tasks)


def measure_notices(evidence: Evidence) -> list[str]:
    """Sentences on areas without a curve, and on tuning that was for another measure."""
    tasks: dict[str, list[str]] = {}
    for task in (task for task in evidence.tasks if evidence.measure(task) == "area"):
        curves = evidence.runs[
            (evidence.runs["task"] == task) & (evidence.runs["phase"] == "final")
        ]
        if (curves.groupby(["method", "seed"]).size().groupby("method").max() == 1).any():
            notice = "a method has only one evaluation, so the area is just the final score."
            tasks.setdefault(notice, []).append(task)
    for task in evidence.tuning["task"].unique():
        if (tuned_for := evidence.tuned_for.get(task)) not in (None, evidence.measure(task)):
            notice = (
                f'the methods are tuned for the measure "{tuned_for}". To tune them for '
                f'"{evidence.measure(task)}", run into a new folder.'
            )
            tasks.setdefault(notice, []).append(task)
    return _on_tasks(tasks)


def _step(step: float) -> str:
    return f"{step:,.12g}"


def _on_tasks(tasks: dict[str, list[str]]) -> list[str]:
    """Each notice once, with the tasks that it holds for."""
    return [f"On {listed(labels)}, {notice}" for notice, labels in tasks.items()]
