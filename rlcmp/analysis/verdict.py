"""Say what the comparisons show, in plain words."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from rlcmp.analysis.evidence import Evidence
from rlcmp.analysis.statistics import ALPHA, look_level
from rlcmp.options.toml_text import plain_text

_MOST_SEEDS = 100_000
_SHORT = 0.95
"""Below this share of another's steps, a run is shorter than rounding to episodes explains."""


def number(value: float) -> str:
    """Four significant digits, without an exponent for numbers of everyday size."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def task_verdict(
    evidence: Evidence, task: str, summary: pd.DataFrame, comparisons: pd.DataFrame
) -> list[str]:
    """Sentences on how the method with the highest mean stands against each of the others."""
    ranked = summary[summary["task"] == task].sort_values("mean", ascending=False, kind="stable")
    leader: Any = next(ranked.itertuples())
    unit = evidence.unit(task)
    if (ranked["diverged"] == ranked["seeds"]).all():
        return [
            "Every final run diverged, so there is nothing to compare. "
            "Lower the learning rate and other step sizes, or their ranges."
        ]
    if len(ranked) == 1:
        sentences = [f"{leader.method} scores {number(leader.mean)} ({unit}), and has no rival."]
    else:
        rivals = _against(leader.method, ranked, comparisons[comparisons["task"] == task])
        sentences = _beaten(leader, [x for x in rivals if x.decided], unit)
        sentences += _undecided(leader, [x for x in rivals if not x.decided], unit)
        if turning := [rival.method for rival in rivals if rival.turns_on_diverged]:
            sentences.append(
                f"The result against {_join(turning)} turns on diverged runs: "
                "without them it would be another."
            )
    failed: Any = ranked[ranked["diverged"] > 0]
    if len(failed):
        counts = [f"{x.diverged} of {x.seeds} of {x.method}" for x in failed.itertuples()]
        sentences.append(f"Final runs that diverged, and score as random play: {_join(counts)}.")
    if ceiling := evidence.ceiling(task):
        sentences.append(f"The {ceiling[0]} is {number(ceiling[1])}.")
    return sentences


def error_rate(evidence: Evidence, tests: int) -> str:
    """What the reader may conclude from the verdicts."""
    family = f" with Holm's correction over {tests:,} comparisons" if tests > 1 else ""
    look = "" if evidence.look == 1 else f"This is look {evidence.look}, as seeds were added. "
    return (
        f'{look}"Better" means p ≤ {look_level(evidence.look):.2g} in Welch\'s test{family}. That '
        f"keeps the chance of any false verdict within {ALPHA:.0%}, even if seeds are added later."
    )


def budget_notices(budgets: pd.DataFrame) -> list[str]:
    """Sentences on where the methods did not get the same means."""
    tasks: dict[str, list[str]] = {}
    for task, rows in budgets.groupby("task", sort=False):
        if rows["trials"].nunique() > 1:
            by_count = rows.groupby("trials", sort=False)["method"]
            counts = [f"{count} for {_join(list(methods))}" for count, methods in by_count]
            notice = f"tuning budgets are unequal. Trials for each seed: {'; '.join(counts)}."
            notice += " A method with nothing to search has 0." * (0 in by_count.groups)
            tasks.setdefault(notice, []).append(str(task))
        steps = rows["steps_per_run"]
        if steps.min() < _SHORT * steps.max():
            least, most = (
                f"{count:,} for {_join(list(rows['method'][steps == count]))}"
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
            listed = "; ".join(f"{model} for {_join(labels)}" for model, labels in users.items())
            notice = (
                f"the methods have different models: {listed}. A difference may be due to that. "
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


def _step(step: float) -> str:
    return f"{step:,.12g}"


def _on_tasks(tasks: dict[str, list[str]]) -> list[str]:
    """Each notice once, with the tasks that it holds for."""
    return [f"On {_join(labels)}, {notice}" for notice, labels in tasks.items()]


def _against(leader: str, ranked: pd.DataFrame, pairs: pd.DataFrame) -> list[Any]:
    """The leader's comparisons, nearest rival first, as the leader's mean less the rival's."""
    first, second = (pairs[pairs[side] == leader] for side in ("method_a", "method_b"))
    turned = second.assign(
        difference=-second["difference"], low=-second["high"], high=-second["low"]
    )
    both = pd.concat(
        [first.assign(method=first["method_b"]), turned.assign(method=second["method_a"])]
    )
    rivals = ranked[["method", "mean", "seeds"]].merge(both, on="method")
    return list(rivals.assign(decided=rivals["winner"].notna()).itertuples())


def _beaten(leader: Any, rivals: list[Any], unit: str) -> list[str]:
    if not rivals:
        return []
    nearest = rivals[0]
    return [
        f"{leader.method} is better than {_join([rival.method for rival in rivals])}: "
        f"{number(leader.mean)} against {number(nearest.mean)} ({unit}){_which(rivals)}, "
        f"a difference of {_with_interval(nearest)}."
    ]


def _undecided(leader: Any, rivals: list[Any], unit: str) -> list[str]:
    if not rivals:
        return []
    nearest = rivals[0]
    opening = f"The data cannot tell {leader.method} from {_join([x.method for x in rivals])}"
    means = f"{number(leader.mean)} against {number(nearest.mean)} ({unit}){_which(rivals)}"
    if min(leader.seeds, nearest.seeds) < 2:
        return [f"{opening}: {means}, but one seed says nothing of chance. Use 10 seeds or more."]
    if all(rival.low == rival.high == 0 for rival in rivals):
        return [
            f"{opening}: every one of their runs scored {number(leader.mean)}.",
            "A harder task or a smaller budget might set them apart.",
        ]
    easiest = min(rivals, key=lambda rival: rival.seeds_needed)
    which = "it" if len(rivals) == 1 else f"the gap to {easiest.method}"
    if easiest.seeds_needed <= _MOST_SEEDS:
        digits = max(len(str(seeds := int(easiest.seeds_needed))) - 2, 0)
        rounded = math.ceil(seeds / 10**digits) * 10**digits
        cure = f"If the observed difference is real, about {rounded:,} seeds would show {which}."
    else:
        cure = "No practical number of seeds would show a difference that small."
    return [
        f"{opening}: {means}, a difference of {_with_interval(nearest)}.",
        "That does not make them equal.",
        cure,
    ]


def _which(rivals: list[Any]) -> str:
    return "" if len(rivals) == 1 else f" for {rivals[0].method}, the nearest"


def _with_interval(pair: Any) -> str:
    return f"{pair.difference + 0:.3g} (95% interval {pair.low:.3g} to {pair.high:.3g})"


def _join(names: list[str], most: int = 6) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
