"""Put the metrics of all batches into the table that becomes `metrics.csv`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rlcmp.config.limits import MAX_METRIC_ROWS
from rlcmp.engine.metrics import STRETCHES, Stretch
from rlcmp.engine.trainer import Trainer
from rlcmp.errors import notify
from rlcmp.experiment.plan import Plan, Seeds
from rlcmp.experiment.rows import in_order, within
from rlcmp.store.batch import Batch
from rlcmp.store.checkpoints import Arrays
from rlcmp.store.records import RunName

COLUMNS = (*RunName._fields, "step", "name", "value")
_STEP = "step"


def mean_metrics(trainer: Trainer, log: Stretch) -> Arrays:
    """From the logs of some runs, arrays [runs, stretches]: each metric's mean, and the `step`."""
    with np.errstate(all="ignore"):
        means = np.asarray(log.sums.total) / np.asarray(log.iterations, float)[..., None]
        found = dict(zip(trainer.metric_names, np.moveaxis(means, -1, 0), strict=True))
        if (clock := found.pop("training_clock", None)) is not None:
            # A stretch in which no episode ends has no score.
            clock = np.where(clock > 0, clock, np.nan)
            found["training_score"] = trainer.task.score(found["training_reward"], clock)
    ticks = np.asarray(log.last_tick, np.int64)
    steps = np.where(ticks > 0, trainer.steps_after(ticks), 0)
    return {_STEP: steps} | {f"-{name}": np.asarray(x, np.float32) for name, x in found.items()}


def metrics_table(plan: Plan, batches: Sequence[Batch], seeds: Seeds) -> pd.DataFrame:
    """A row for each run, stretch of training and metric. Late `seeds` give way to a limit."""
    stored = [(batch.runs, arrays) for batch in batches if (arrays := batch.read_metrics())]
    most = max(seeds.values())
    rows = sum(sum(run.seed < most for run in runs) * len(x) * STRETCHES for runs, x in stored)
    if rows > MAX_METRIC_ROWS:
        most = max(most * MAX_METRIC_ROWS // rows, 1)
        notify(f"metrics.csv has only the first {most:,} seeds, to keep it small.")
    if not (tables := [_rows(runs, arrays, most) for runs, arrays in stored]):
        return pd.DataFrame(columns=list(COLUMNS))
    return within(plan, in_order(plan, pd.concat(tables)), seeds)


def _rows(runs: Sequence[RunName], arrays: Arrays, seeds: int) -> pd.DataFrame:
    steps, names = arrays.pop(_STEP), pd.DataFrame(runs)
    # A stretch is empty if one long iteration has spanned it.
    run, stretch = np.nonzero((steps > 0) & (names[["seed"]].to_numpy() < seeds))
    table = names.iloc[run].assign(step=steps[run, stretch])
    columns = {name[1:]: values[run, stretch] for name, values in sorted(arrays.items())}
    parts = [table.assign(name=name, value=values) for name, values in columns.items()]
    return pd.concat(parts) if parts else table.iloc[:0].reindex(columns=list(COLUMNS))
