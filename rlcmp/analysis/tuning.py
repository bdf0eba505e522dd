"""What the tuning runs say about the fairness of a comparison, and about good settings."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from rlcmp.analysis.evidence import Evidence
from rlcmp.config.columns import RUN_COLUMNS
from rlcmp.options.search import RANGES, Search
from rlcmp.options.toml_text import plain_text, toml_key, toml_value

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
    last = evidence.last.assign(tuning=evidence.last["phase"] == "tune")
    table = last.groupby(["task", "method"], sort=False).agg(
        seeds=("seed", "nunique"),
        trials=("tuning", "sum"),
        steps_per_run=("step", "mean"),
        total_steps=("step", "sum"),
        diverged_share=("diverged", "mean"),
    )
    table["trials"] //= table["seeds"]
    table["steps_per_run"] = table["steps_per_run"].round().astype(int)
    return table.reset_index()


def best_of_trials(runs: pd.DataFrame) -> np.ndarray:
    """The expected best last score among 1, 2, ... of a seed's tuning `runs`, over the seeds."""
    ordered = np.sort(runs.pivot(index="seed", columns="trial", values="score").to_numpy()).mean(0)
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
    for task, method, runs in _groups(evidence.tuning):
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
    for task, method, runs in _groups(evidence.final[~evidence.final["diverged"]]):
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


def recommended_settings(evidence: Evidence) -> str:
    """For each task and tuned method, a TOML table with the settings of its most central winner.

    That trial really won, whereas the medians of several options might not work together.
    """
    tables = []
    for task, method, runs in _groups(evidence.final[~evidence.final["diverged"]]):
        if not (searched := searches(evidence, method)):
            continue
        # Winners whose rerun went badly were lucky, not good.
        runs = runs[runs["score"] >= runs["score"].median()]
        distance = sum(_distance(search, runs[name]) for name, search in searched.items())
        winner = runs.iloc[int(np.argmin(distance))]
        table = evidence.config["methods"][method] | {"tasks": [task]}
        table |= {name: _setting(search, winner[name]) for name, search in searched.items()}
        # What a search of another option, such as the model, left to its own default range.
        drawn = winner.drop([*RUN_COLUMNS, *table], errors="ignore").dropna()
        table |= {
            name: float(f"{x:.3g}") for name, x in drawn.items() if isinstance(x, float) and x % 1
        }
        label = method if len(evidence.tasks) == 1 else f"{method} on {task}"
        lines = [f"{toml_key(k)} = {toml_value(v)}" for k, v in table.items() if v is not None]
        tables.append("\n".join([f"[methods.{toml_key(label)}]", *lines]))
    return "\n\n".join(tables)


def _distance(search: Search, values: pd.Series) -> np.ndarray:
    places = positions(search, values)
    if search.kind in RANGES:
        return (places - places.median()).abs().fillna(0).to_numpy()
    return 1 - places.map(places.value_counts(normalize=True)).fillna(1).to_numpy(float)


def _setting(search: Search, cell: Any) -> Any:
    """The option's value, from its cell in `runs.csv`."""
    if isinstance(cell, float) and math.isnan(cell):
        return None
    if search.kind == "one_minus_log_uniform":
        return round(1 - float(f"{1 - float(cell):.3g}"), 12)
    if search.kind in RANGES:
        return float(f"{float(cell):.3g}")
    [text] = positions(search, pd.Series([cell], dtype=object))
    listed = positions(search, pd.Series(search.values, dtype=object))
    return next(x for x, own in zip(search.values, listed, strict=True) if own == text)


def _groups(runs: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    for (task, method), group in runs.groupby(["task", "method"], sort=False):
        yield str(task), str(method), group
