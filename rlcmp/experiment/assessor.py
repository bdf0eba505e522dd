"""Score the policies of a batch: the one path for training and for `rlcmp evaluate`."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from rlcmp.engine.evaluation import Tally
from rlcmp.engine.faults import Fault
from rlcmp.engine.layout import Layout, Slab
from rlcmp.engine.programs import Programs
from rlcmp.experiment.plan import Structure
from rlcmp.experiment.scoring import chance_score, scores_of


class Assessor:
    """The compiled programs of one structure on one layout, and the scoring of their policies."""

    def __init__(self, structure: Structure, layout: Layout) -> None:
        self.structure, self.layout = structure, layout
        self.programs = Programs(
            structure.trainer,
            layout,
            structure.entry.play,
            many_runs=structure.many_runs,
        )

    def assess(
        self, snapshots: Iterable[Any], identities: list[Slab], tick: int, diverged: np.ndarray
    ) -> tuple[list[float], list[bool]]:
        """The score of each run, and whether it has diverged, in which case it is random play's.

        `snapshots` has one for each slab.
        """
        entry, assess = self.structure.entry, self.programs.assess.result()
        scalars = np.array([entry.evaluation.seed, tick, entry.evaluation.steps], np.uint32)
        tallies = [
            assess(snapshot, *slab, *scalars)
            for snapshot, slab in zip(snapshots, identities, strict=True)
        ]
        tally = self.layout.gather(tallies, len(diverged))
        diverged = diverged | (tally.fault == Fault.NAN_ACTION)
        scores = np.full(len(diverged), self._chance if diverged.any() else np.nan)
        scores[~diverged] = scores_of(
            self.structure.trainer.spec, Tally(*(x[~diverged] for x in tally))
        )
        return scores.tolist(), diverged.tolist()

    @cached_property
    def _chance(self) -> float:
        return chance_score(self.structure.trainer.spec, self.structure.entry.evaluation)
