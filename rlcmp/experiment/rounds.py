"""How many seeds each method has in each round.

The next round follows from the last one's seeds and scores alone, so resuming changes nothing.
"""

import bisect
from collections import Counter
from collections.abc import Iterable

import pandas as pd

from rlcmp.experiment.plan import Plan, Seeds
from rlcmp.store.batch import Batch
from rlcmp.store.manifest import Manifest


def opening_seeds(plan: Plan, manifest: Manifest) -> Seeds:
    """For each method, the first round that has all the seeds of its last verdict."""
    stored, seeds = manifest.seeds_of_pairs(), {}
    for task, method in plan.config.pairs():
        rounds = plan.look[task].rounds
        seeds[task, method] = rounds[bisect.bisect_left(rounds, stored.get((task, method), 0))]
    return seeds


def finished_seeds(batches: Iterable[Batch]) -> Counter[tuple[str, str]]:
    finals = (batch for batch in batches if batch.finished and batch.phase == "final")
    return Counter((run.task, run.method) for batch in finals for run in batch.runs)


def next_seeds(plan: Plan, seeds: Seeds, still_open: pd.DataFrame) -> Seeds:
    """Both methods of each open comparison go on to the round after the one that they share."""
    following = dict(seeds)
    for task, *methods in still_open[["task", "method_a", "method_b"]].itertuples(index=False):
        rounds, shared = plan.look[task].rounds, min(seeds[task, method] for method in methods)
        wanted = rounds[min(rounds.index(shared) + 1, len(rounds) - 1)]
        for method in methods:
            following[task, method] = max(following[task, method], wanted)
    return following
