"""Figures of the final runs: learning curves, final scores, and all tasks together."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlcmp.analysis import plotting
from rlcmp.analysis.aggregate import performance_profile
from rlcmp.analysis.evidence import Evidence
from rlcmp.analysis.findings import Findings
from rlcmp.analysis.statistics import mean_interval

MAX_PANELS = 30
_MAX_CURVES = 1_000
_MAX_POINTS = 500
_MAX_DOTS = 100


def method_styles(evidence: Evidence) -> dict[str, dict[str, Any]]:
    return {method: plotting.line_style(index) for index, method in enumerate(evidence.methods)}


def task_panels(evidence: Evidence) -> int:
    """How many tasks a figure has room for, with every method in each panel."""
    return int(np.clip(_MAX_CURVES // len(evidence.methods), 1, MAX_PANELS))


def draw_curve(panel: Axes, runs: pd.DataFrame, style: dict[str, Any], by: str = "seed") -> None:
    """The mean score against steps of `runs`, told apart `by` a column, with its 95% interval."""
    steps, scores = _aligned(runs, by)
    mean, count = scores.mean(0), np.array(len(scores))
    panel.plot(steps, mean, markevery=max(len(steps) // 6, 1), linewidth=1.4, **style)
    if count > 1:
        band = mean_interval(mean, scores.std(0, ddof=1), count)
        panel.fill_between(steps, *band, color=style["color"], alpha=0.15, linewidth=0)


def draw_ceiling(draw_line: Any, evidence: Evidence, task: str) -> dict[str, dict[str, Any]]:
    """Draw the task's optimum or bound, if it has one, and give its entry for a legend."""
    if (ceiling := evidence.ceiling(task)) is None:
        return {}
    dashes = "--" if evidence.optimum(task) is None else ":"
    style = {"color": plotting.GREY, "linestyle": dashes, "linewidth": 1.2}
    draw_line(ceiling[1], **style)
    return {ceiling[0]: style}


def learning_curves(evidence: Evidence) -> Figure:
    tasks, styles = evidence.tasks[: task_panels(evidence)], method_styles(evidence)
    figure, axes = plotting.panels(tasks)
    final, legend = evidence.runs[evidence.runs["phase"] == "final"], dict(styles)
    for panel, task in zip(axes, tasks, strict=True):
        for method, runs in final[final["task"] == task].groupby("method", sort=False):
            draw_curve(panel, runs, styles[str(method)])
        legend |= draw_ceiling(panel.axhline, evidence, task)
        plotting.count_axis(panel, "environment steps")
        panel.set_ylabel(evidence.unit(task))
    plotting.add_legend(figure, legend)
    return figure


def final_scores(findings: Findings) -> Figure:
    evidence, summary = findings.evidence, findings.summary
    tasks, methods = evidence.tasks[: task_panels(evidence)], evidence.methods
    figure, axes = plotting.panels(tasks, height=0.9 + 0.24 * len(methods))
    for panel, task in zip(axes, tasks, strict=True):
        runs = evidence.final[evidence.final["task"] == task].groupby("method").head(_MAX_DOTS)
        rows = runs["method"].map(methods.index)
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(runs))
        colours = [plotting.line_style(row)["color"] for row in rows]
        panel.scatter(runs["score"], rows + jitter, 7, colours, alpha=0.4, linewidths=0)
        _draw_intervals(panel, summary[summary["task"] == task], "mean", methods, evidence)
        draw_ceiling(panel.axvline, evidence, task)
        panel.set_xlabel(evidence.measured_in(task))
    return figure


def across_tasks(findings: Findings) -> Figure:
    table, styles = findings.across_tasks, method_styles(findings.evidence)
    titles = ["Interquartile mean", "Performance profile"]
    figure, (means, profiles) = plotting.panels(titles, height=max(2.9, 0.9 + 0.24 * len(table)))
    _draw_intervals(means, table, "interquartile_mean", list(table["method"]), findings.evidence)
    thresholds = np.linspace(0, 1, 101)
    for method, runs in findings.normalised.groupby("method", sort=False):
        share = performance_profile(runs, thresholds)
        profiles.plot(thresholds, share, markevery=20, linewidth=1.4, **styles[str(method)])
    means.set_xlabel("normalised score")
    profiles.set(xlabel="normalised score", ylabel="share of runs that reach it")
    plotting.add_legend(figure, {method: styles[method] for method in table["method"]})
    return figure


def _draw_intervals(
    panel: Axes, table: pd.DataFrame, centre: str, order: list[str], evidence: Evidence
) -> None:
    """A marker with its interval for each row, on the line of its method in `order`."""
    styles = method_styles(evidence)
    for row in table.to_dict("records"):
        style, line = styles[row["method"]], order.index(row["method"])
        if np.isfinite(row["low"]):
            panel.plot([row["low"], row["high"]], [line] * 2, color=style["color"], linewidth=2)
        panel.plot(row[centre], line, **style, markersize=6, markeredgecolor="white")
    spec = panel.get_subplotspec()
    panel.set_yticks(range(len(order)), [plotting.wrapped(method, 45) for method in order])
    panel.tick_params(labelleft=spec is not None and spec.is_first_col())
    panel.set_ylim(len(order) - 0.4, -0.6)
    panel.grid(False, axis="y")


def _aligned(runs: pd.DataFrame, by: str) -> tuple[np.ndarray, np.ndarray]:
    """Steps [points] and scores [runs, points]; interpolated if the runs' steps differ."""
    steps = np.sort(runs["step"].unique())
    if len(steps) * runs[by].nunique() == len(runs):
        scores = runs.pivot(index=by, columns="step", values="score").to_numpy()
        shown = np.linspace(0, len(steps) - 1, min(len(steps), _MAX_POINTS)).round().astype(int)
        return steps[shown], scores[:, shown]
    ordered = runs.sort_values("step")
    points = ordered[["step", "score"]].to_numpy(float)
    each = [points[rows] for rows in ordered.groupby(by).indices.values()]
    end = min(run[-1, 0] for run in each)
    start = min(max(run[0, 0] for run in each), end)
    steps = np.linspace(start, end, min(max(map(len, each)), _MAX_POINTS))
    return steps, np.array([np.interp(steps, *run.T) for run in each])
