"""Score the policies of a batch: the one path for training and for `rlcmp evaluate`."""

import threading
from collections.abc import Mapping
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from rlcmp.engine.evaluation import BLOCK, LAST_STEP, Tally
from rlcmp.engine.faults import Fault
from rlcmp.engine.layout import Layout, Slab
from rlcmp.engine.packing import Packed, blanks
from rlcmp.engine.programs import Programs
from rlcmp.engine.trainer import Identity
from rlcmp.errors import Interrupted
from rlcmp.experiment.pacing import Pace
from rlcmp.experiment.plan import Structure
from rlcmp.experiment.scoring import chance_score, scores_of
from rlcmp.experiment.sites import Site


class Assessor:
    """The compiled programs of one structure on one layout, and the scoring of their policies."""

    def __init__(self, structure: Structure, site: Site, layout: Layout) -> None:
        self.structure, self.site, self.layout = structure, site, layout
        fitting = site.evaluation_width // max(layout.width, site.width)
        self.snapshots = max(min(fitting, len(structure.evaluation_ticks)), 1)
        """How many of each run's are best evaluated together."""
        self.programs = Programs(
            structure.trainer,
            layout,
            structure.entry.play,
            many_runs=structure.many_runs,
            snapshots=self.snapshots,
        )
        self._pace = Pace()

    def play(
        self,
        snapshots: Mapping[int, Packed],
        identities: Identity,
        stop: threading.Event | None = None,
    ) -> list[Tally]:
        """The tallies [runs] of the `snapshots` [runs, ...] of each tick."""
        runs, layout = len(identities.key[0]), self.programs.evaluation_layout
        parts = [(x, identities, np.full(runs, tick, np.uint32)) for tick, x in snapshots.items()]
        rows, count = jax.tree.map(lambda *x: np.concatenate(x), *parts), runs * len(parts)
        tallies = [self._play_slab(slab, stop) for slab in layout.scatter(rows, count)]
        tally = layout.gather(tallies, count)
        return [jax.tree.map(itemgetter(slice(x, x + runs)), tally) for x in range(0, count, runs)]

    def score(self, tally: Tally, diverged: np.ndarray) -> tuple[list[float], list[bool]]:
        """The score of each run, and whether it has diverged, in which case it is random play's."""
        diverged = diverged | (tally.fault == Fault.NAN_ACTION)
        scores = np.full(len(diverged), self._chance if diverged.any() else np.nan)
        scores[~diverged] = scores_of(
            self.structure.trainer.spec, Tally(*(x[~diverged] for x in tally))
        )
        return scores.tolist(), diverged.tolist()

    def _play_slab(self, slab: Slab, stop: threading.Event | None) -> Tally:
        assess, size = self.programs.assess.result(), self.structure.entry.evaluation
        blocks_in_all = (size.steps + (self.structure.trainer.task.horizon or 0)) // BLOCK + 1
        outcomes, done = self.blank_outcomes, 0
        while stop is None or not stop.is_set():
            blocks = min(self._pace.stride, blocks_in_all - done)
            span = done * BLOCK, min((done + blocks) * BLOCK, LAST_STEP)
            scalars = np.array([size.seed, size.steps, *span], np.uint32)
            outcomes = self._pace.timed(blocks, partial(assess, outcomes, *slab, *scalars))
            done += blocks
            if not np.asarray(outcomes.goes_on).any():
                return outcomes.tally
        raise Interrupted

    @cached_property
    def blank_outcomes(self) -> Any:
        layout, structure = self.programs.evaluation_layout, self.structure
        shapes = layout.shapes(structure.trainer.outcome_shapes(structure.entry.play))
        return jax.device_put(blanks(shapes), layout.sharding)

    @cached_property
    def _chance(self) -> float:
        return chance_score(self.structure.trainer.spec, self.structure.entry.evaluation)
