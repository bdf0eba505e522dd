"""Put the scores of all batches into the table that becomes `runs.csv`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlcmp.config.columns import RUN_COLUMNS
from rlcmp.experiment.plan import Plan
from rlcmp.options.toml_text import plain_text
from rlcmp.store.batch import Scores
from rlcmp.store.records import RunName


def runs_table(
    plan: Plan, batches: Iterable[tuple[Sequence[RunName], Sequence[Scores]]]
) -> pd.DataFrame:
    """A row for each run and evaluation, in an order that does not depend on the batching."""
    table = pd.concat([_rows(plan, *batch) for batch in batches if batch[1]], ignore_index=True)
    table = in_order(plan, table)
    fixed = list(RUN_COLUMNS)
    # A run whose iterations vary in length may not have moved between two evaluations.
    table = table.drop_duplicates(fixed[:6], keep="last")
    options = table.drop(columns=fixed).dropna(axis="columns", how="all").columns
    return table[[*fixed, *sorted(options)]].reset_index(drop=True)


def in_order(plan: Plan, table: pd.DataFrame) -> pd.DataFrame:
    """Sorted by run and step, with tasks and methods as the config has them."""
    order = {
        "task": list(plan.config.tasks),
        "method": list(plan.config.methods),
        "phase": ["tune", "final"],
    }

    def rank(column: pd.Series) -> pd.Series:
        labels = order.get(str(column.name))
        return column if labels is None else column.map({x: i for i, x in enumerate(labels)})

    return table.sort_values([*RunName._fields, "step"], key=rank, kind="stable")


def _rows(plan: Plan, runs: Sequence[RunName], evaluations: Sequence[Scores]) -> pd.DataFrame:
    options = [{name: _cell(x) for name, x in plan.options(run).items()} for run in runs]
    table = pd.concat([pd.DataFrame(runs), pd.DataFrame(options, dtype=object)], axis="columns")
    table = table.iloc[np.tile(np.arange(len(runs)), len(evaluations))]
    measured = ("step", "score", "diverged")
    return table.assign(
        **{k: np.concatenate([getattr(x, k) for x in evaluations]) for k in measured}
    )


def _cell(value: Any) -> Any:
    return value if value is None or isinstance(value, int | float) else plain_text(value)
