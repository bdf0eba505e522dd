"""Settings to paste into a config, where tuning has found some that work."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rlcmp.analysis.difference import ROUNDING
from rlcmp.analysis.evidence import Evidence
from rlcmp.analysis.tuning import informative_winners, positions, searches
from rlcmp.analysis.wording import listed
from rlcmp.config.columns import RUN_COLUMNS
from rlcmp.options.search import RANGES, Search
from rlcmp.options.toml_text import toml_key, toml_value


def recommended_settings(evidence: Evidence) -> str:
    """For each task and tuned method, a TOML table with the settings of its most central winner.

    That trial really won, whereas the medians of several options might not work together.
    """
    tables = []
    for tasks, method, runs in _candidates(evidence):
        if runs.empty or not (searched := searches(evidence, method)):
            continue
        distance = sum(_distance(search, runs[name]) for name, search in searched.items())
        winner = runs.iloc[int(np.argmin(distance))]
        table = evidence.config["methods"][method] | {"tasks": tasks}
        table |= {name: _setting(search, winner[name]) for name, search in searched.items()}
        # What a search of another option, such as the model, left to its own default range.
        drawn = winner.drop([*RUN_COLUMNS, *table], errors="ignore").dropna()
        table |= {
            name: float(f"{x:.3g}") for name, x in drawn.items() if isinstance(x, float) and x % 1
        }
        label = method if len(evidence.tasks) == len(tasks) else f"{method} on {listed(tasks)}"
        lines = [f"{toml_key(k)} = {toml_value(v)}" for k, v in table.items() if v is not None]
        tables.append("\n".join([f"[methods.{toml_key(label)}]", *lines]))
    return "\n\n".join(tables)


def _candidates(evidence: Evidence) -> Iterator[tuple[list[str], str, pd.DataFrame]]:
    """For each method and the tasks that share its setting, the winners that worked on most."""
    worst, groups = evidence.tuning.groupby(["task", "method"])["score"].min(), defaultdict(list)
    is_shared = evidence.config.get("tuning", {}).get("across_tasks")
    for task, method, winners in informative_winners(evidence):
        floor = evidence.random_play(task)
        tasks = evidence.config["methods"][method]["tasks"] if is_shared else [task]
        worked = _that_worked(winners, worst[task, method] if math.isnan(floor) else floor)
        groups[method, *tasks].append(worked)
    for (method, *tasks), by_task in groups.items():
        runs = pd.concat(by_task)
        successes = runs.groupby("seed")["score"].transform("size")
        yield tasks, method, runs[successes == successes.max()]


def _that_worked(winners: pd.DataFrame, floor: float) -> pd.DataFrame:
    """Winners whose rerun went badly were lucky. If most did, the median itself is a bad score."""
    scores = winners["score"]
    if not scores.mean() - np.nan_to_num(scores.sem()) > floor + ROUNDING * abs(floor):
        return winners[:0]
    halfway = (max(floor, scores.min()) + scores.max()) / 2
    return winners[scores >= max(scores.median(), halfway)]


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
    texts = positions(search, pd.Series(search.values, dtype=object))
    return next(x for x, own in zip(search.values, texts, strict=True) if own == text)
