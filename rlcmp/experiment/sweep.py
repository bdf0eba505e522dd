"""Train a set of runs: cut them into batches, and see each batch to its end."""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager

import jax

from rlcmp.errors import Interrupted, located
from rlcmp.experiment import capacity, hosts, provenance
from rlcmp.experiment.assessor import Assessor
from rlcmp.experiment.fingerprints import place_of
from rlcmp.experiment.folder import Store
from rlcmp.experiment.plan import Plan
from rlcmp.experiment.progress import Progress
from rlcmp.experiment.signals import stop_requests
from rlcmp.experiment.training import BatchTraining, CheckpointTimer, Supervision
from rlcmp.store.batch import Batch, read_batch
from rlcmp.store.records import RunName

_POLL_SECONDS = 0.2


@contextmanager
def sweeping(plan: Plan, store: Store, *, show_progress: bool) -> Iterator["Sweep"]:
    """A sweep that shows its progress, and that a signal stops at a checkpoint."""
    done = sum(_steps_done(plan, batch) for batch in store.batches)
    progress = Progress(plan.total_steps(), done, visible=show_progress and hosts.is_leader())
    try:
        with stop_requests() as stop:
            yield Sweep(plan, store, Supervision(progress, CheckpointTimer(), stop))
    finally:
        progress.close()


class Sweep:
    def __init__(self, plan: Plan, store: Store, supervision: Supervision) -> None:
        self._plan, self._store, self._supervision = plan, store, supervision
        self._assessors = functools.cache(Assessor)

    def train(self, phase: str, runs: list[RunName]) -> None:
        """Finish the stored batches of `phase`, and new ones for the `runs` that those lack."""
        if hosts.is_leader():
            self._add_batches(phase, runs)
        self._store.share()
        unfinished = [x for x in self._store.batches if x.phase == phase and not x.finished]
        mine = [batch for batch in unfinished if hosts.is_mine(batch.number)]
        for batch in mine:
            self._finish(batch)
        for batch in unfinished:
            self._wait_for(batch)

    def _add_batches(self, phase: str, runs: list[RunName]) -> None:
        covered = {_slot(run) for x in self._store.batches if x.phase == phase for run in x.runs}
        parts = []
        for structure, group in self._plan.group(
            x for x in runs if _slot(x) not in covered
        ).items():
            share = math.ceil(len(group) / jax.process_count())
            size = min(capacity.batch_size(structure.footprint), share)
            for first in range(0, len(group), size):
                part = group[first : first + size]
                parts.append((part, capacity.layout_for(structure.footprint, len(part))))
        self._store.add_batches(parts)

    def _finish(self, batch: Batch) -> None:
        first = batch.runs[0]
        structure = self._plan.structure(first)
        assessor = self._assessors(
            structure, capacity.layout_for(structure.footprint, len(batch.runs))
        )
        batch.devices, batch.width = len(assessor.layout.devices), assessor.layout.width
        if (libraries := provenance.libraries()) not in batch.libraries:
            batch.libraries.append(libraries)
        others = len({run.method for run in batch.runs}) - 1
        methods = first.method + (f" and {others} more" if others else "")
        self._supervision.progress.describe(f"{first.phase} {methods} on {first.task}")
        identities = self._plan.identities(batch.runs)
        with located(f"{place_of(first.task)}, while training {methods}"):
            BatchTraining(
                batch, assessor, identities, self._plan.config.settings, self._supervision
            ).finish()

    def _wait_for(self, batch: Batch) -> None:
        """Follow another host's batch on disk until it is finished."""
        while not batch.finished:
            if self._supervision.stop.wait(_POLL_SECONDS):
                raise Interrupted
            before = _steps_done(self._plan, batch)
            vars(batch).update(vars(read_batch(batch.folder) or batch))
            self._supervision.progress.advance(_steps_done(self._plan, batch) - before)


def _slot(run: RunName) -> RunName:
    """A seed has one final run, whichever trial won."""
    return run._replace(trial=0) if run.phase == "final" else run


def _steps_done(plan: Plan, batch: Batch) -> int:
    steps = len(batch.runs) * plan.config.tasks[batch.runs[0].task].steps
    if batch.finished:
        return steps
    return steps * batch.tick // plan.structure(batch.runs[0]).evaluation_ticks[-1]
