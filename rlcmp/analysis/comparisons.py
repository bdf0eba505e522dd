"""Summarise each method's final scores, and compare the methods in pairs."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rlcmp.analysis import statistics
from rlcmp.analysis.decision import MARGIN_SHARE, decide, wants_more_seeds
from rlcmp.analysis.evidence import Evidence
from rlcmp.analysis.ledger import look_level
from rlcmp.analysis.permutation import permutation_p

COLUMNS = (
    *("task", "method_a", "method_b", "difference", "low", "high", "p_value", "p_adjusted"),
    *("p_permutation", "probability_of_improvement", "level", "winner", "seeds_needed"),
    *("turns_on_diverged", "margin", "equivalent", "turns_on_rare_failures"),
    *("seeds", "mean_a", "mean_b"),
)
Samples = list[tuple[np.ndarray, np.ndarray]]
"""The scores of both methods, for each row of a table of pairs."""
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
    """A row for each comparison that is asked for."""
    table = pd.DataFrame(
        [(task, *pair) for task, x in evidence.questions.items() for pair in x.pairs()],
        columns=["task", "method_a", "method_b"],
    )
    if table.empty:
        return pd.DataFrame(columns=list(COLUMNS))
    samples = _samples(evidence, table, "score")
    table = _with_terms(evidence, table, [min(map(len, pair)) for pair in samples])
    next_level = look_level(len(evidence.ledger.tests) + 1) / len(table)
    for rows, a, b in _by_size(samples):
        margin = table["margin"].to_numpy()[rows]
        described = {
            "mean_a": a.mean(-1),
            "mean_b": b.mean(-1),
            "p_permutation": permutation_p(a, b),
            "probability_of_improvement": statistics.probability_of_improvement(a, b),
            "seeds_needed": np.maximum(
                statistics.seeds_needed(a, b, margin, next_level), max(a.shape[1], b.shape[1]) + 1
            ),
        }
        table.loc[rows, list(described)] = np.column_stack(list(described.values()))
    table = _with_answers(table, samples)
    table["turns_on_diverged"] = False
    if evidence.final["diverged"].any():
        table = _with_divergence(table, samples, _samples(evidence, table, "diverged"))
    table["seeds_needed"] = table["seeds_needed"].where(~is_decided(table))
    return table[list(COLUMNS)]


def is_decided(comparisons: pd.DataFrame) -> pd.Series:
    return comparisons["winner"].notna() | comparisons["equivalent"].astype(bool)


def open_comparisons(evidence: Evidence, comparisons: pd.DataFrame) -> pd.DataFrame:
    """Those for which `seeds = "auto"` would go on, were there no limit."""
    wants_more = wants_more_seeds(
        is_decided(comparisons).to_numpy(),
        comparisons["turns_on_rare_failures"].to_numpy(bool),
        comparisons["seeds"].to_numpy(),
    )
    return comparisons[wants_more & ~is_hopeless(evidence, comparisons)]


def is_hopeless(evidence: Evidence, comparisons: pd.DataFrame) -> np.ndarray:
    """Whether every run of one method has diverged, and the other has done no better."""
    healthy = evidence.final[~evidence.final["diverged"]]
    learns = set(zip(healthy["task"], healthy["method"], strict=True))
    pairs = comparisons[["task", "method_a", "method_b"]].itertuples(index=False)
    is_ruined = np.array([not {(t, a), (t, b)} <= learns for t, a, b in pairs], bool)
    return is_ruined & (comparisons["difference"] == 0).to_numpy()


def _samples(evidence: Evidence, table: pd.DataFrame, column: str) -> Samples:
    """Of an experiment's seeds, those that both have: one method may have stopped sooner."""
    groups: Any = evidence.final.groupby(["task", "method"], sort=False)[column]
    whole, samples = {key: x.to_numpy(float) for key, x in groups}, []
    for task, first, second in table[["task", "method_a", "method_b"]].itertuples(index=False):
        a, b = whole[task, first], whole[task, second]
        seeds = min(len(a), len(b)) if evidence.questions[task].rounds else None
        samples.append((a[:seeds], b[:seeds]))
    return samples


def _with_terms(evidence: Evidence, table: pd.DataFrame, seeds: list[int]) -> pd.DataFrame:
    """Add what each pair is judged by: its level, among how many tests, and its margin."""
    table, questions = table.assign(seeds=seeds), evidence.questions
    shares = [
        evidence.ledger.share(task, questions[task], (a, b), count)
        for task, a, b, count in table.itertuples(index=False)
    ]
    table[["level", "tests"]] = np.array(shares)
    table["random_play"] = table["task"].map(evidence.random_play)
    best = evidence.final.groupby(["task", "method"])["score"].mean().groupby("task").max()
    default = MARGIN_SHARE * (table["task"].map(best) - table["random_play"]).abs()
    given = table["task"].map({task: x.verdict.margin for task, x in questions.items()})
    return table.assign(margin=given.astype(float).fillna(default))


def _with_answers(table: pd.DataFrame, samples: Samples) -> pd.DataFrame:
    terms = [(table["level"] / table["tests"]), table["margin"], table["random_play"]]
    terms += [table["p_permutation"]] if "p_permutation" in table else []
    tests, answers = np.empty((4, len(table))), np.empty((3, len(table)), bool)
    for rows, a, b in _by_size(samples):
        tests[:, rows], *answers[:, rows] = decide(a, b, *(x.to_numpy()[rows] for x in terms))
    (difference, low, high, p_value), (has_winner, is_equivalent, is_fragile) = tests, answers
    return table.assign(
        difference=difference,
        low=low,
        high=high,
        p_value=p_value,
        p_adjusted=np.minimum(p_value * table["tests"], 1),
        winner=table["method_a"].where(difference > 0, table["method_b"]).where(has_winner),
        equivalent=is_equivalent,
        turns_on_rare_failures=is_fragile,
    )


def _with_divergence(table: pd.DataFrame, samples: Samples, diverged: Samples) -> pd.DataFrame:
    """Mark the answers that the healthy runs alone would not give."""
    # A method whose every run diverged has no scores of its own, and is as good as no other.
    is_ruined = np.array([a.all() or b.all() for a, b in diverged])
    table["equivalent"] &= ~is_ruined
    table["turns_on_rare_failures"] &= is_decided(table)
    rows = [row for row, (a, b) in enumerate(diverged) if a.any() or b.any()]
    # It keeps one score, on which no test can decide.
    healthy: Any = [
        [x[:1] if lost.all() else x[lost == 0] for x, lost in zip(*pair, strict=True)]
        for pair in ((samples[row], diverged[row]) for row in rows)
    ]
    touched = table.loc[rows].drop(columns="p_permutation")
    without = _with_answers(touched, healthy)
    differs = touched["winner"].fillna("") != without["winner"].fillna("")
    table.loc[rows, "turns_on_diverged"] = differs
    return table


def _by_size(samples: Samples) -> Iterator[tuple[list[int], np.ndarray, np.ndarray]]:
    """The rows of pairs that have the same numbers of seeds, and their samples, in chunks."""
    groups = defaultdict(list)
    for row, (a, b) in enumerate(samples):
        groups[len(a), len(b)].append(row)
    for sizes, rows in groups.items():
        length = max(_CHUNK_SCORES // sum(sizes), 1)
        for first in range(0, len(rows), length):
            chunk = rows[first : first + length]
            a, b = (np.stack([samples[row][side] for row in chunk]) for side in (0, 1))
            yield chunk, a, b
