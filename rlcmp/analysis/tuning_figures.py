"""Figures of the tuning runs: score against tuning budget, and against each hyperparameter."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlcmp.analysis import plotting, tuning
from rlcmp.analysis.evidence import Evidence
from rlcmp.analysis.score_figures import MAX_PANELS, method_styles, task_panels
from rlcmp.options.search import RANGES, Search

_MAX_DOTS = 1_500


def tuning_budget(evidence: Evidence) -> Figure:
    tasks = list(evidence.sampled["task"].unique())[: task_panels(evidence)]
    styles = method_styles(evidence)
    figure, axes = plotting.panels(tasks)
    for panel, task in zip(axes, tasks, strict=True):
        on_task = evidence.sampled[evidence.sampled["task"] == task]
        for method, runs in on_task.groupby("method", sort=False):
            counts = tuning.trial_counts(runs.groupby("seed").size().min())
            best = tuning.best_of_trials(runs)
            panel.plot(counts, best, markevery=3, linewidth=1.4, **styles[str(method)])
        plotting.log_axis(panel, base=2)
        panel.set(xlabel="settings tried", ylabel=f"best {evidence.unit(task)}")
    plotting.add_legend(figure, {x: styles[x] for x in evidence.sampled["method"].unique()})
    return figure


def sensitivity(evidence: Evidence) -> Figure | None:
    """A panel for each method and searched option. Several tasks are pooled by rank."""
    searched = [
        (method, name, search)
        for method in evidence.methods
        for name, search in tuning.searches(evidence, method).items()
    ][:MAX_PANELS]
    if not searched:
        return None
    runs, label = evidence.sampled, evidence.unit(evidence.tasks[0])
    if len(evidence.tasks) > 1:
        ranks = runs.groupby(["task", "method"])["score"].rank(pct=True)
        runs, label = runs.assign(score=100 * ranks), "percentile on its task"
    styles = method_styles(evidence)
    figure, axes = plotting.panels([method for method, *_ in searched], columns=4, height=2.3)
    for panel, (method, name, search) in zip(axes, searched, strict=True):
        own = runs[(runs["method"] == method) & runs[name].notna()]
        _draw_sensitivity(panel, own, name, search, styles[method]["color"])
        panel.set_ylabel(label)
    return figure


def _draw_sensitivity(
    panel: Axes, runs: pd.DataFrame, name: str, search: Search, colour: str
) -> None:
    """A dot for each trial, a cross for one that diverged, and a line through the medians."""
    places = tuning.positions(search, runs[name])
    if search.kind in RANGES:
        x, bins = runs[name].astype(float), np.minimum(places * 8 // 1, 7)
        if search.kind == "one_minus_log_uniform":
            x, name = 1 - x, f"1 − {name}"
    else:
        seen = set(places)
        listed = tuning.positions(search, pd.Series(search.values, dtype=object))
        labels = list(dict.fromkeys([*(x for x in listed if x in seen), *places]))
        bins = places.map(labels.index)
        x = bins + np.random.default_rng(0).uniform(-0.2, 0.2, len(runs))
        panel.set_xticks(range(len(labels)), labels, rotation=30 if len(labels) > 4 else 0)
    points = pd.DataFrame({"x": x, "score": runs["score"], "diverged": runs["diverged"]})
    shown = points.sample(min(len(points), _MAX_DOTS), random_state=0)
    for marker, dots in ((".", shown[~shown["diverged"]]), ("x", shown[shown["diverged"]])):
        panel.plot(dots["x"], dots["score"], marker, color=colour, alpha=0.35, markersize=3)
    medians = points.groupby(bins)[["x", "score"]].median()
    panel.plot(medians["x"], medians["score"], color=colour, linewidth=1.6)
    if "log" in search.kind:
        plotting.log_axis(panel)
    panel.set_xlabel(name)
