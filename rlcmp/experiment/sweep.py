"""Train a set of runs: cut them into batches, and see each batch to its end."""

import functools
import importlib
import math
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import jax

from rlcmp.engine.layout import Layout
from rlcmp.errors import InputError, Interrupted, located
from rlcmp.experiment import hosts, provenance
from rlcmp.experiment.assessor import Assessor
from rlcmp.experiment.crew import Crew
from rlcmp.experiment.fingerprints import place_of
from rlcmp.experiment.folder import Store
from rlcmp.experiment.narrowing import train_or_narrow
from rlcmp.experiment.placement import placement
from rlcmp.experiment.plan import Plan
from rlcmp.experiment.progress import Progress
from rlcmp.experiment.signals import stop_requests
from rlcmp.experiment.sites import Site
from rlcmp.experiment.training import Supervision
from rlcmp.store.batch import Batch, read_batch
from rlcmp.store.records import RunName

_POLL_SECONDS = 0.2
_NEEDED_LATER = ("orbax.checkpoint", "scipy.stats", "matplotlib.figure")


@contextmanager
def sweeping(plan: Plan, store: Store, *, show_progress: bool) -> Iterator["Sweep"]:
    """A sweep that shows its progress, and that a signal stops at a checkpoint."""
    done = sum(_steps_done(plan, batch) for batch in store.batches)
    progress = Progress(done, done, visible=show_progress and hosts.is_leader())
    try:
        with stop_requests() as stop:
            yield Sweep(plan, store, Supervision(progress, stop))
    finally:
        progress.close()


class Sweep:
    """The leading host decides what to `train`, and the others `follow`."""

    def __init__(self, plan: Plan, store: Store, supervision: Supervision) -> None:
        self._plan, self._store, self._supervision = plan, store, supervision
        self.progress = supervision.progress
        self._placement, self._assessors = placement(plan), functools.cache(Assessor)
        self._has_begun, self._failed = False, list[Batch]()
        self._compiling: set[Future[Any]] = set()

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
        self._train_side_by_side([x for x in unfinished if hosts.is_mine(x.number)])
        for batch in unfinished:
            self._wait_for(batch)
        return bool(unfinished)

    def _add_batches(self, runs: list[RunName]) -> None:
        parts = []
        for structure, group in self._plan.group(runs).items():
            site = self._placement.site(structure)
            size = min(site.batch_size, math.ceil(len(group) / jax.process_count()))
            parts += [(group[first : first + size], site) for first in range(0, len(group), size)]
        self._store.add_batches(parts)

    def _train_side_by_side(self, batches: list[Batch]) -> None:
        if batches and not self._has_begun:
            self.progress.say(f"Training on {self._placement}.")
            self._has_begun = True
        try:
            with Crew(self._supervision, {"cpu": self._placement.cpu_batches}) as crew:
                # What an accelerator gets is the longest work.
                for batch in sorted(batches, key=lambda x: self._site(x).platform == "cpu"):
                    if self._supervision.stop.is_set():
                        raise Interrupted
                    site = self._site(batch)
                    assessor = self._prepared(batch, site, site.layout_of(batch))
                    for name in _NEEDED_LATER:  # This thread would only wait for the compiler.
                        importlib.import_module(name)
                    crew.start(site.queue, functools.partial(self._finish, batch, assessor))
        finally:
            for program in self._compiling:  # Else Python would wait for them all at its exit.
                program.cancel()
            for batch in self._failed:
                self._store.set_aside_short_trials(batch)

    def _site(self, batch: Batch) -> Site:
        return self._placement.site(self._plan.structure(batch.runs[0]))

    def _prepared(self, batch: Batch, site: Site, layout: Layout) -> Assessor:
        """With its programs traced, and on their way through the compiler."""
        assessor = self._assessors(self._plan.structure(batch.runs[0]), site, layout)
        with self._blamed_on(batch):
            self._compiling.update(assessor.programs.prepare())
        return assessor

    def _finish(self, batch: Batch, assessor: Assessor) -> None:
        first, site, layout = batch.runs[0], assessor.site, assessor.layout
        self.progress.describe(f"{first.phase} {_methods_of(batch)} on {first.task}")
        batch.platform, batch.devices, batch.width = site.platform, len(site.devices), layout.width
        if (used := provenance.libraries(site.devices[0].device_kind)) not in batch.libraries:
            batch.libraries.append(used)
        with self._blamed_on(batch):
            retry = train_or_narrow(batch, assessor, self._plan, self._supervision)
        if retry is not None:
            vars(batch).update(vars(read_batch(batch.folder) or batch))
            self._finish(batch, self._prepared(batch, *retry))

    @contextmanager
    def _blamed_on(self, batch: Batch) -> Iterator[None]:
        try:
            with located(f"{place_of(batch.runs[0].task)}, while training {_methods_of(batch)}"):
                yield
        except InputError:
            self._failed.append(batch)
            raise

    def _wait_for(self, batch: Batch) -> None:
        """Follow another host's batch on disk until it is finished."""
        while not batch.finished:
            if self._supervision.stop.wait(_POLL_SECONDS):
                raise Interrupted
            before = _steps_done(self._plan, batch)
            vars(batch).update(vars(read_batch(batch.folder) or batch))
            self._supervision.progress.advance(_steps_done(self._plan, batch) - before)


def _methods_of(batch: Batch) -> str:
    others = len({run.method for run in batch.runs}) - 1
    return batch.runs[0].method + (f" and {others} more" if others else "")


def _slot(run: RunName) -> RunName:
    """A seed has one final run, whichever trial won."""
    return run._replace(trial=0) if run.phase == "final" else run


def _steps_done(plan: Plan, batch: Batch) -> int:
    steps = len(batch.runs) * plan.steps(batch.runs[0])
    if batch.finished:
        return steps
    return steps * batch.tick // plan.evaluation_ticks(batch.runs[0])[-1]
