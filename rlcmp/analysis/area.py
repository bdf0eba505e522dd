"""The area under learning curves, as a mean score over training."""

import numpy as np
import pandas as pd

_FINER = 0.9
"""Above this share of another's spacing, evaluations differ only by rounding to updates."""


def run_areas(curves: pd.DataFrame) -> pd.Series:
    """On each row, its run's mean score, in which each stands for the steps since the last.

    That flatters a rising curve with few points, so all are read as the task's coarsest method is.
    """
    curves = curves.sort_values("step", kind="stable")
    run = curves.groupby(["task", "method", "seed"], sort=False).ngroup()
    steps = curves["step"].groupby(run).diff().fillna(curves["step"])
    total = (curves["score"] * steps).groupby(run).transform("sum")
    areas = total / steps.groupby(run).transform("sum")

    spacing = steps.where(steps > 0).groupby([curves["task"], curves["method"]]).transform("mean")
    coarsest = spacing.groupby(curves["task"]).transform("max")
    for _, curve in curves[spacing < _FINER * coarsest].groupby(run):
        end = curve["step"].iloc[-1]
        points = np.linspace(0, end, max(round(end / coarsest[curve.index[0]]), 1) + 1)[1:]
        areas[curve.index] = np.interp(points, curve["step"], curve["score"]).mean()
    return areas
