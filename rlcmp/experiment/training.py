"""Train one batch to its end, evaluating and checkpointing on the way."""

import importlib
import threading
import time
from dataclasses import dataclass

import jax
import numpy as np

from rlcmp.engine.faults import Fault, raise_worst
from rlcmp.engine.packing import named, unnamed
from rlcmp.engine.trainer import Run
from rlcmp.errors import InputError, Interrupted
from rlcmp.experiment.assessor import Assessor
from rlcmp.experiment.metric_rows import mean_metrics
from rlcmp.experiment.plan import Plan
from rlcmp.experiment.progress import Progress
from rlcmp.numerics.tracing import size_in_bytes
from rlcmp.store.batch import Batch, Scores
from rlcmp.store.checkpoints import Arrays

# Training returns to Python this often, to show progress and to notice signals and the timer.
_SEGMENT_SECONDS = 0.5
_NEEDED_LATER = ("orbax.checkpoint", "scipy.stats", "matplotlib.figure")
_MAX_UNSAVED_BYTES = 2**28


class CheckpointTimer:
    """Asks for checkpoints as often as they can be had for a fortieth of the time."""

    shortest, longest = 2.0, 600.0

    def __init__(self) -> None:
        self._gap = self.shortest
        self.restart()

    def restart(self, seconds_to_save: float | None = None) -> None:
        if seconds_to_save is not None:
            self._gap = min(max(40 * seconds_to_save, self.shortest), self.longest)
        self._due = time.monotonic() + self._gap

    def is_due(self) -> bool:
        return time.monotonic() >= self._due


@dataclass
class Supervision:
    """What all batches of one process share."""

    progress: Progress
    timer: CheckpointTimer
    stop: threading.Event


class BatchTraining:
    """The runs of `batch` on the devices."""

    def __init__(
        self,
        batch: Batch,
        assessor: Assessor,
        plan: Plan,
        supervision: Supervision,
    ) -> None:
        self._batch, self._assessor, self._supervision = batch, assessor, supervision
        first, settings = batch.runs[0], plan.config.settings
        self._keep = "all" if batch.phase == "final" else settings.keep_tuning
        self._keeps_metrics = settings.keep_metrics in ("all", batch.phase)
        self._structure, self._programs = assessor.structure, assessor.programs
        self._layout, self._count = assessor.layout, len(batch.runs)
        self._identities = list(self._layout.scatter(plan.identities(batch.runs), self._count))
        self._evaluations, self._is_short = plan.evaluation_ticks(first), plan.is_short(first)
        self._tick, self._total, self._steps = batch.tick, self._evaluations[-1], plan.steps(first)
        self._unsaved: dict[int, Arrays] = {}
        self._runs: list[Run] = []

    def finish(self) -> None:
        """Train to the end, or until a signal, after which the same call goes on."""
        self._programs.prepare()
        for name in _NEEDED_LATER:  # This thread would only wait for the compiler.
            importlib.import_module(name)
        self._runs = self._first_runs()
        self._supervision.timer.restart()
        stride = 1
        for evaluation in self._evaluations:
            while self._tick < evaluation:
                stride = self._train(min(stride, evaluation - self._tick), stride)
                if self._tick == evaluation:
                    self._evaluate()
                self._checkpoint_if_needed()

    def _first_runs(self) -> list[Run]:
        if self._batch.state is None:
            return [self._programs.start.result()(slab.arrays) for slab in self._identities]
        shapes = self._structure.trainer.run_shapes
        stored = unnamed(self._batch.read_state(named(shapes)), shapes)
        return [slab.arrays for slab in self._layout.scatter(stored, self._count)]

    def _train(self, ticks: int, stride: int) -> int:
        """Train for `ticks`, and give the stride that should take about `_SEGMENT_SECONDS`."""
        advance = self._programs.advance.result()
        span = np.array([self._tick, self._tick + ticks, self._total], np.uint32)
        started = time.monotonic()
        pairs = zip(self._runs, self._identities, strict=True)
        self._runs = jax.block_until_ready([advance(run, *slab, *span) for run, slab in pairs])
        seconds = time.monotonic() - started
        self._tick += ticks
        self._supervision.progress.advance(self._count * self._steps * ticks / self._total)
        return max(min(int(ticks * _SEGMENT_SECONDS / max(seconds, 1e-6)), 100 * stride), 1)

    def _evaluate(self) -> None:
        snapshot = self._programs.snapshot.result()
        pairs = zip(self._runs, self._identities, strict=True)
        snapshots, healths = zip(*(snapshot(run, slab.arrays) for run, slab in pairs), strict=True)
        diverged, faults = self._layout.gather(list(healths), self._count)
        if self._batch.scores:
            diverged |= self._batch.scores[-1].diverged
        diverged |= faults == Fault.NAN_ACTION
        raise_worst(self._structure.trainer.spec, faults, diverged)
        scored = self._assessor.assess(snapshots, self._identities, self._tick, diverged)
        ticks = self._layout.gather([run.ticks for run in self._runs], self._count)
        if self._tick == self._total and not ticks.all() and not self._is_short:
            raise InputError(
                "a run's first update or generation took more than all its steps. Raise steps, or "
                "lower population or fitness_episodes, and choose another --out."
            )
        steps = [self._structure.trainer.steps_after(spent) for spent in ticks.tolist()]
        self._batch.scores.append(Scores(self._tick, steps, *scored))
        if self._keep == "all" or (self._keep == "last" and self._tick == self._total):
            self._unsaved[self._tick] = self._layout.gather(list(snapshots), self._count)

    def _checkpoint_if_needed(self) -> None:
        timer, stopping = self._supervision.timer, self._supervision.stop.is_set()
        if self._tick == self._total:
            if self._keeps_metrics:
                log = self._layout.gather([run.log for run in self._runs], self._count)
                self._batch.write_metrics(mean_metrics(self._structure.trainer, log))
            self._batch.commit(self._tick, None, self._unsaved)
        elif stopping or timer.is_due() or size_in_bytes(self._unsaved) > _MAX_UNSAVED_BYTES:
            started = time.monotonic()
            state = named(self._layout.gather(self._runs, self._count))
            self._batch.commit(self._tick, state, self._unsaved)
            self._unsaved = {}
            timer.restart(time.monotonic() - started)
        if stopping:
            raise Interrupted
