"""Train a set of runs: cut them into batches, and see each batch to its end."""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager

import jax

from rlcmp.errors import InputError, Interrupted, located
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
    progress = Progress(done, done, visible=show_progress and hosts.is_leader())
    try:
        with stop_requests() as stop:
            yield Sweep(plan, store, Supervision(progress, CheckpointTimer(), stop))
    finally:
        progress.close()


class Sweep:
    """The leading host decides what to `train`, and the others `follow`."""

    def __init__(self, plan: Plan, store: Store, supervision: Supervision) -> None:
        self._plan, self._store, self._supervision = plan, store, supervision
        self.progress = supervision.progress
        self._assessors = functools.cache(Assessor)

    def train(self, runs: list[RunName]) -> None:
        """Finish the stored batches, and new ones for the `runs` that those lack.

        The runs are of one phase and one length for each task.
        """
        covered = {_slot(run) for batch in self._store.batches for run in batch.runs}
        if missing := [run for run in runs if _slot(run) not in covered]:
            self._add_batches(missing)
        if not all(batch.finished for batch in self._store.batches):
            self._train_share()

    def follow(self) -> None:
        while self._train_share():
            pass

    def dismiss_followers(self) -> None:
        self._store.share()

    def _train_share(self) -> bool:
        """Meet the other hosts, and train what is unfinished; False if nothing is."""
        if self._supervision.stop.is_set():
            raise Interrupted
        self._store.share()
        unfinished = [batch for batch in self._store.batches if not batch.finished]
        for batch in (batch for batch in unfinished if hosts.is_mine(batch.number)):
            self._finish(batch)
        for batch in unfinished:
            self._wait_for(batch)
        return bool(unfinished)

    def _add_batches(self, runs: list[RunName]) -> None:
        parts = []
        for structure, group in self._plan.group(runs).items():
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
        try:
            with located(f"{place_of(first.task)}, while training {methods}"):
                BatchTraining(batch, assessor, self._plan, self._supervision).finish()
        except InputError:
            self._store.set_aside_short_trials(batch)
            raise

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
    steps = len(batch.runs) * plan.steps(batch.runs[0])
    if batch.finished:
        return steps
    return steps * batch.tick // plan.evaluation_ticks(batch.runs[0])[-1]
