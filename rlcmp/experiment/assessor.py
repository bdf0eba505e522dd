"""Score the policies of a batch: the one path for training and for `rlcmp evaluate`."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from rlcmp.engine.evaluation import Tally
from rlcmp.engine.layout import Layout, Slab
from rlcmp.engine.programs import Programs
from rlcmp.experiment.plan import Structure
from rlcmp.scoring import chance_score, scores_of


class Assessor:
    """The compiled programs of one structure on one layout, and the scoring of their policies."""

    def __init__(self, structure: Structure, layout: Layout) -> None:
        self.structure, self.layout = structure, layout
        self.programs = Programs(
            structure.learner,
            layout,
            structure.entry.evaluation.repeats,
            many_runs=structure.many_runs,
        )

    def assess(
        self, snapshots: Iterable[Any], identities: list[Slab], tick: int, diverged: np.ndarray
    ) -> list[float]:
        """The score of each run, which is random play's if it has `diverged`.

        `snapshots` has one for each slab.
        """
        entry, assess = self.structure.entry, self.programs.assess.result()
        scalars = np.array([entry.evaluation.seed, tick, entry.evaluation.steps], np.uint32)
        tallies = [
            assess(snapshot, *slab, *scalars)
            for snapshot, slab in zip(snapshots, identities, strict=True)
        ]
        tally = self.layout.gather(tallies, len(diverged))
        scores = np.full(len(diverged), self._chance if diverged.any() else np.nan)
        scores[~diverged] = scores_of(entry.task, Tally(*(x[~diverged] for x in tally)))
        return scores.tolist()

    @cached_property
    def _chance(self) -> float:
        return chance_score(self.structure.entry.task, self.structure.entry.evaluation)
