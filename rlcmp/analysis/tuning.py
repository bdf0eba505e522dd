"""What the tuning runs say about the fairness of a comparison."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from rlcmp.analysis.difference import ROUNDING
from rlcmp.analysis.evidence import Evidence
from rlcmp.config.columns import RUNG
from rlcmp.config.settings import SHORT_RUNS_IN_ONE
from rlcmp.options.search import RANGES, Search
from rlcmp.options.toml_text import plain_text

_EDGE = 0.1
_EDGE_LEVEL = 0.01
_BINS = 6


def searches(evidence: Evidence, method: str) -> dict[str, Search]:
    """The options that `method` searched."""
    table = evidence.config.get("methods", {}).get(method, {})
    return {
        name: Search(kind, tuple(values))
        for name, value in table.items()
        if isinstance(value, dict) and name in evidence.runs
        for kind, values in value.items()
        if isinstance(values, list)
    }


def budgets(evidence: Evidence) -> pd.DataFrame:
    """What each method really spent on each task, and how many of its runs diverged."""
    last, is_tuning = evidence.last, evidence.last["phase"] == "tune"
    is_short = last[RUNG] == 0 if RUNG in last else last["phase"] == ""
    last = last.assign(
        final=~is_tuning,
        tuned_seed=last["seed"].where(is_tuning),
        worth=is_tuning * np.where(is_short, 1 / SHORT_RUNS_IN_ONE, 1),
        full_step=last["step"].mask(is_short),
    )
    table = last.groupby(["task", "method"], sort=False).agg(
        seeds=("final", "sum"),
        trials=("worth", "sum"),
        steps_per_run=("full_step", "mean"),
        total_steps=("step", "sum"),
        diverged_share=("diverged", "mean"),
        tuned_seeds=("tuned_seed", "nunique"),
    )
    table["trials"] = np.ceil(table["trials"] / table.pop("tuned_seeds").clip(lower=1)).astype(int)
    table["steps_per_run"] = table["steps_per_run"].round().astype(int)
    return table.reset_index()


def best_of_trials(runs: pd.DataFrame) -> np.ndarray:
    """The expected best last score among 1, 2, ... of a seed's tuning `runs`, over the seeds."""
    scores = runs.assign(trial=runs.groupby("seed").cumcount())
    scores = scores.pivot(index="seed", columns="trial", values="score").dropna(axis="columns")
    ordered = np.sort(scores.to_numpy()).mean(0)
    ranks = np.arange(1, len(ordered) + 1)

    def expected(drawn: int) -> float:
        # The chance that each rank is the highest among those drawn without replacement.
        top = ranks[drawn - 1 :]
        log_ways = special.gammaln(top) - special.gammaln(top - drawn + 1)
        return float(special.softmax(log_ways) @ ordered[drawn - 1 :])

    return np.array([expected(drawn) for drawn in trial_counts(len(ordered))])


def trial_counts(trials: int) -> np.ndarray:
    """The budgets at which `best_of_trials` is worked out."""
    return np.unique(np.geomspace(1, trials, 24).round().astype(int))


def positions(search: Search, values: pd.Series) -> pd.Series:
    """Where `values` lie in their space: from 0 to 1 in a range, or else as text."""
    if search.kind not in RANGES:
        return values.map(_as_text, "ignore")
    return search.quantile(values.astype(float))


def _as_text(value: Any) -> str:
    """The same for a value and for its cell, which may have come back as text or as a float."""
    try:
        return f"{float(value):.12g}" if not isinstance(value, bool | np.bool_) else str(value)
    except (TypeError, ValueError):
        return plain_text(value)


def sensitivity(evidence: Evidence) -> pd.DataFrame:
    """The share of the variance in the trials' ranks that each searched option explains alone."""
    rows = []
    for task, method, runs in by_method(evidence.sampled):
        for name, search in searches(evidence, method).items():
            used = runs[runs[name].notna()]
            bins = positions(search, used[name])
            if search.kind in RANGES:
                bins = np.minimum(bins * _BINS // 1, _BINS - 1)
            rows.append((task, method, name, _explained(used["score"].rank(), bins)))
    return pd.DataFrame(rows, columns=["task", "method", "option", "variance_explained"])


def _explained(ranks: pd.Series, bins: Any) -> float:
    """Epsilon squared: unlike the plain ratio, it is near 0 when the bins mean nothing."""
    groups = ranks.groupby(bins)
    if len(ranks) <= groups.ngroups or not ranks.var() > 0:
        return 0.0
    within = ((ranks - groups.transform("mean")) ** 2).sum() / (len(ranks) - groups.ngroups)
    return max(1 - within / ranks.var(), 0.0)


def edge_notices(evidence: Evidence) -> list[str]:
    """A sentence for each range whose winners crowd one end more than chance would have them."""
    notices = []
    for task, method, runs in informative_winners(evidence):
        for name, search in searches(evidence, method).items():
            values = runs[name].dropna()
            for end, at_end, chance in _ends(search, values):
                if at_end and stats.binom.sf(at_end - 1, len(values), chance) < _EDGE_LEVEL:
                    notices.append(
                        f"On {task}, {at_end} of {len(values)} winning trials of {method} have "
                        f"{name} at the edge of its range, near {end:g}. Widen the range if it "
                        "can go further: the method may do better there."
                    )
    return notices


def _ends(search: Search, values: pd.Series) -> Iterator[tuple[float, int, float]]:
    """Each end of a numeric space, how many `values` are near it, and the chance of being so."""
    if search.kind in RANGES:
        low, high = search.extremes()
        places = positions(search, values)
        yield low, int((places < _EDGE).sum()), _EDGE
        yield high, int((places > 1 - _EDGE).sum()), _EDGE
    elif len(search.values) > 2 and all(isinstance(x, int | float) for x in search.values):
        for end in (min(search.values), max(search.values)):
            yield (
                end,
                int(np.isclose(values.astype(float), end, 1e-12, 0).sum()),
                1 / len(search.values),
            )


def informative_winners(evidence: Evidence) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """The healthy final runs of each task and tuned method, unless all its trials tied."""
    trials = evidence.tuning if RUNG not in evidence.tuning else evidence.tuning.fillna({RUNG: 0})
    by_length = trials.groupby(["task", "method", *[RUNG] * (RUNG in trials)])["score"]
    low, high = by_length.min(), by_length.max()
    differ = {key[:2] for key in low.index[high - low > ROUNDING * high.abs()]}
    for task, method, runs in by_method(evidence.final[~evidence.final["diverged"]]):
        if (task, method) in differ:
            yield task, method, runs


def by_method(runs: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    for (task, method), group in runs.groupby(["task", "method"], sort=False):
        yield str(task), str(method), group
