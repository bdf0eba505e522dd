"""Summarise each method's final scores, and compare the methods in pairs."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rlcmp.analysis import statistics
from rlcmp.analysis.evidence import Evidence

COLUMNS = (
    *("task", "method_a", "method_b", "difference", "low", "high", "p_value", "p_adjusted"),
    *("p_permutation", "probability_of_improvement", "level", "winner", "seeds_needed"),
    "turns_on_diverged",
)
Samples = dict[tuple[str, str], np.ndarray]
_CHUNK_SCORES = 2_000_000


def summarise(evidence: Evidence) -> pd.DataFrame:
    """A row for each task and method: its mean final score with a 95% interval, and more."""
    table = (
        evidence.final.groupby(["task", "method"], sort=False)
        .agg(
            seeds=("score", "size"),
            mean=("score", "mean"),
            deviation=("score", "std"),
            best=("score", "max"),
            diverged=("diverged", "sum"),
        )
        .reset_index()
    )
    low, high = statistics.mean_interval(
        *(table[x].to_numpy() for x in ("mean", "deviation", "seeds"))
    )
    table.insert(4, "low", low)
    table.insert(5, "high", high)
    optima = table["task"].map(evidence.optimum).astype(float)
    return table.assign(gap_to_optimum=optima - table["mean"]) if optima.notna().any() else table


def compare(evidence: Evidence) -> pd.DataFrame:
    """A row for each task and pair of methods. `winner` is empty where the data cannot tell."""
    final = evidence.final
    samples = _samples(final)
    methods = final.groupby("task", sort=False)["method"].unique()
    pairs: list[Any] = [
        (task, *two) for task, on in methods.items() for two in itertools.combinations(on, 2)
    ]
    if not pairs:
        return pd.DataFrame(columns=list(COLUMNS))
    level = statistics.look_level(evidence.look)
    next_level = statistics.look_level(evidence.look + 1) / len(pairs)
    table = _decide(pairs, samples, level)
    for rows, a, b in _by_size(pairs, samples):
        table.loc[rows, "p_permutation"] = statistics.permutation_p(a, b)
        table.loc[rows, "probability_of_improvement"] = statistics.probability_of_improvement(a, b)
        more = max(a.shape[-1], b.shape[-1]) + 1
        table.loc[rows, "seeds_needed"] = np.maximum(
            statistics.seeds_needed(a, b, next_level), more
        )
    table["seeds_needed"] = table["seeds_needed"].where(table["winner"].isna())

    table["turns_on_diverged"] = False
    if final["diverged"].any():
        # A method with no healthy run keeps one score, on which no test can decide.
        healthy = {key: x[:1] for key, x in samples.items()} | _samples(final[~final["diverged"]])
        touched = [any(len(healthy[t, m]) < len(samples[t, m]) for m in two) for t, *two in pairs]
        without = _decide(pairs, healthy, level)["winner"]
        table["turns_on_diverged"] = (table["winner"].fillna("") != without.fillna("")) & np.array(
            touched
        )
    return table[list(COLUMNS)]


def _samples(final: pd.DataFrame) -> Samples:
    groups: Any = final.groupby(["task", "method"], sort=False)["score"]
    return {key: scores.to_numpy(float) for key, scores in groups}


def _decide(pairs: list[Any], samples: Samples, level: float) -> pd.DataFrame:
    table = pd.DataFrame(pairs, columns=["task", "method_a", "method_b"])
    for rows, a, b in _by_size(pairs, samples):
        for name, values in statistics.welch(a, b)._asdict().items():
            table.loc[rows, name] = values
    table["p_adjusted"] = statistics.holm(table["p_value"].to_numpy())
    ahead = table["method_a"].where(table["difference"] > 0, table["method_b"])
    return table.assign(level=level, winner=ahead.where(table["p_adjusted"] <= level))


def _by_size(
    pairs: list[Any], samples: Samples
) -> Iterator[tuple[list[int], np.ndarray, np.ndarray]]:
    """The rows of pairs that have the same numbers of seeds, and their samples, in chunks."""
    groups = defaultdict(list)
    for row, (task, a, b) in enumerate(pairs):
        groups[len(samples[task, a]), len(samples[task, b])].append(row)

    def stack(rows: list[int], side: int) -> np.ndarray:
        return np.stack([samples[pairs[row][0], pairs[row][side]] for row in rows])

    for sizes, rows in groups.items():
        length = max(_CHUNK_SCORES // sum(sizes), 1)
        for first in range(0, len(rows), length):
            chunk = rows[first : first + length]
            yield chunk, stack(chunk, 1), stack(chunk, 2)
