"""What is asked of a file of scores, which has no config: only `--set` can say."""

import pandas as pd

from rlcmp.config.limits import check_comparisons
from rlcmp.config.question import Look, Question
from rlcmp.config.settings import Verdict
from rlcmp.config.source import Overrides, parse_overrides
from rlcmp.config.verdicts import task_verdicts
from rlcmp.errors import InputError, match_name
from rlcmp.options.resolution import check_options


def look_at_scores(runs: pd.DataFrame, overrides: Overrides) -> Look:
    by_task = runs.groupby("task", sort=False)["method"].unique()
    methods_on = {str(task): list(methods) for task, methods in by_task.items()}
    shared: dict[str, object] = {}
    own: dict[str, dict[str, object]] = {}
    for path, value in parse_overrides(overrides):
        table, parts = shared, [part.lower() for part in path]
        if len(path) == 4 and parts[0] == "tasks":
            table = own.setdefault(match_name(path[1], methods_on, "task label"), {})
            parts = parts[2:]
        if len(parts) != 2 or parts[0] != "verdict" or parts[1] == "max_seeds":
            raise InputError(
                f"--set {'.'.join(path)}: scores take only verdict.measure, .margin, .baseline "
                "and .pairs, also under tasks.LABEL."
            )
        table |= check_options(Verdict, {parts[1]: value}, "--set verdict.")
    verdicts = task_verdicts(shared, own, methods_on)
    look = {task: Question(methods_on[task], verdict) for task, verdict in verdicts.items()}
    by_area = [task for task, verdict in verdicts.items() if verdict.measure == "area"]
    if by_area:
        steps = runs[runs["task"].isin(by_area)].groupby(["task", "method", "seed"])["step"]
        if (steps.max() <= 0).any() or (steps.min() < 0).any():
            raise InputError(
                'measure = "area" needs learning curves. Add a column step, from 0 up.'
            )
    seeds = runs.groupby(["task", "method"])["seed"].nunique().max()
    check_comparisons(sum(question.count for question in look.values()), seeds)
    return look
