"""Compare methods across tasks, after Agarwal et al. (2021)."""

import numpy as np
import pandas as pd
from scipy import stats

from rlcmp.analysis.evidence import Evidence
from rlcmp.analysis.ledger import ALPHA

_RESAMPLES = 2_000


def normalised_scores(evidence: Evidence) -> pd.DataFrame:
    """The final runs of the methods that ran on every task; empty if there is only one task.

    On each task the lowest score of any run becomes 0 and the highest 1. `weight` gives each task
    an equal share of a method's total of 1.
    """
    final, tasks = evidence.final, len(evidence.tasks)
    by_task = final.groupby("task")["score"]
    low, high = by_task.transform("min"), by_task.transform("max")
    table = final.assign(
        score=((final["score"] - low) / (high - low)).fillna(0.5),
        weight=1 / (tasks * final.groupby(["task", "method"])["score"].transform("size")),
    )
    everywhere = final.groupby("method")["task"].transform("nunique") == tasks
    return table[everywhere & (tasks > 1)]


def interquartile_mean(*by_task: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean of the middle half of all scores, with each task's sample weighing the same."""
    scores = np.moveaxis(np.concatenate(by_task, axis), axis, -1)
    weights = np.concatenate([np.full(x.shape[axis], 1 / x.shape[axis]) for x in by_task])
    order = scores.argsort(-1)
    upto = weights[order].cumsum(-1) / len(by_task)
    inside = np.diff(np.clip(upto, 0.25, 0.75), prepend=0.25)
    return 2 * (np.take_along_axis(scores, order, -1) * inside).sum(-1)


def across_tasks(normalised: pd.DataFrame) -> pd.DataFrame:
    """Each method's interquartile mean, with a 95% interval from resampling within each task."""
    rows = []
    for method, runs in normalised.groupby("method", sort=False):
        samples = [scores.to_numpy() for _, scores in runs.groupby("task", sort=False)["score"]]
        interval = -np.inf, np.inf
        if min(map(len, samples)) > 1:
            interval = stats.bootstrap(
                samples,
                interquartile_mean,
                n_resamples=int(np.clip(5 * 10**7 // len(normalised), 500, _RESAMPLES)),
                batch=max(10**7 // len(runs), 1),
                confidence_level=1 - ALPHA,
                method="percentile",
                rng=np.random.default_rng(0),
            ).confidence_interval
        rows.append((method, float(interquartile_mean(*samples)), *interval))
    table = pd.DataFrame(rows, columns=["method", "interquartile_mean", "low", "high"])
    return table.sort_values(
        "interquartile_mean", ascending=False, kind="stable", ignore_index=True
    )


def performance_profile(runs: pd.DataFrame, thresholds: np.ndarray) -> np.ndarray:
    """The share of one method's normalised `runs` that reach each threshold."""
    return runs["weight"].to_numpy() @ (runs["score"].to_numpy()[:, None] >= thresholds)
