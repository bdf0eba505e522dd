"""Put the scores of all batches into the table that becomes `runs.csv`, and read options back."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlcmp.config.columns import RUN_COLUMNS, RUNG
from rlcmp.config.parsing import Config
from rlcmp.experiment.plan import Plan, Seeds, TrialOptions
from rlcmp.options.declaration import Option, options_of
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
    if any(plan.short_trials.values()):
        short = table["method"].map(plan.short_trials)
        rungs = (table["trial"] >= short).astype("Int64")
        table[RUNG] = rungs.where((table["phase"] == "tune") & (short > 0))
        fixed.append(RUNG)
    options = table.drop(columns=fixed).dropna(axis="columns", how="all").columns
    return table[[*fixed, *sorted(options)]].reset_index(drop=True)


def within(plan: Plan, table: pd.DataFrame, seeds: Seeds) -> pd.DataFrame:
    """The rows of those `seeds`. A round that was left unfinished may have stored later ones."""
    pairs = pd.MultiIndex.from_frame(table[["task", "method"]])
    final, tuned = (
        pd.Series(x).reindex(pairs).to_numpy() for x in (seeds, plan.tuned_seeds(seeds))
    )
    limit = np.where(table["phase"] == "final", final, tuned)
    return table[table["seed"] < limit].reset_index(drop=True)


def recorded_options(config: Config, runs: pd.DataFrame) -> TrialOptions:
    """From `runs_table`, the defaults that each trial settled. Today's rules may give others."""
    keys, recorded = ["task", "method", "seed", "trial"], {}
    for label, rows in runs.drop_duplicates(keys).groupby("method"):
        entry = config.methods[str(label)]
        declared = options_of(entry.cls) if entry.is_built_in else {}
        names = [name for name in declared if name not in entry.options]
        for row in rows.reindex(columns=[*keys, *names]).itertuples(index=False):
            cells = zip(names, row[len(keys) :], strict=True)
            recorded[row[: len(keys)]] = {name: _value(declared[name], x) for name, x in cells}
    return recorded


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


def _value(declared: Option, cell: Any) -> Any:
    if pd.isna(cell):
        return None
    return declared.check(json.loads(cell) if str(cell).startswith("[") else cell)


def _cell(value: Any) -> Any:
    return value if value is None or isinstance(value, int | float) else plain_text(value)
