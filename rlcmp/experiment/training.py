"""Train one batch to its end, evaluating and checkpointing on the way."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from rlcmp.engine.faults import Fault, raise_worst
from rlcmp.engine.packing import Packed, named, unnamed
from rlcmp.engine.trainer import Health, Run
from rlcmp.errors import InputError, Interrupted
from rlcmp.experiment.assessor import Assessor
from rlcmp.experiment.metric_rows import mean_metrics
from rlcmp.experiment.pacing import Pace
from rlcmp.experiment.plan import Plan
from rlcmp.experiment.progress import Progress
from rlcmp.numerics.tracing import size_in_bytes
from rlcmp.store.batch import Batch, Scores
from rlcmp.store.checkpoints import Arrays

_MAX_UNSAVED_BYTES = 2**28
_SAVED_BYTES_A_SECOND = 3 * 10**8
"""A guess, until the first checkpoint has been timed."""


class CheckpointTimer:
    """Asks for checkpoints as often as they can be had for a fortieth of the time."""

    shortest, longest = 2.0, 600.0

    def __init__(self, state_bytes: int) -> None:
        self.restart(state_bytes / _SAVED_BYTES_A_SECOND)

    def restart(self, seconds_to_save: float) -> None:
        self._due = time.monotonic() + min(max(40 * seconds_to_save, self.shortest), self.longest)

    def is_due(self) -> bool:
        return time.monotonic() >= self._due


@dataclass
class Supervision:
    """What all batches of one process share."""

    progress: Progress
    stop: threading.Event
    """Asks each to end at a checkpoint."""
    abandon: threading.Event = field(default_factory=threading.Event)
    """With `stop`, asks each to end without one."""


class Snapshot(NamedTuple):
    """Arrays [runs, ...] of one moment in training, which wait to be evaluated."""

    policies: Packed
    health: Any
    spent_ticks: Any


class BatchTraining:
    """The runs of `batch` on the devices."""

    def __init__(
        self, batch: Batch, assessor: Assessor, plan: Plan, supervision: Supervision
    ) -> None:
        self._batch, self._assessor, self._supervision = batch, assessor, supervision
        first, settings = batch.runs[0], plan.config.settings
        self._keep = "all" if batch.phase == "final" else settings.keep_tuning
        self._keeps_metrics = settings.keep_metrics in ("all", batch.phase)
        self._trainer, self._programs = assessor.structure.trainer, assessor.programs
        self._layout, self._count = assessor.layout, len(batch.runs)
        self._identities = plan.identities(batch.runs)
        self._slabs = list(self._layout.scatter(self._identities, self._count))
        self._evaluations, self._is_short = plan.evaluation_ticks(first), plan.is_short(first)
        self._tick, self._total, self._steps = batch.tick, self._evaluations[-1], plan.steps(first)
        self._waiting: dict[int, Snapshot] = {}
        self._unsaved: dict[int, Arrays] = {}
        self._runs: list[Run] = []
        self._pace = Pace()
        self._timer = CheckpointTimer(self._count * size_in_bytes(self._trainer.run_shapes))

    def finish(self) -> None:
        """Train to the end, or until a signal, after which the same call goes on."""
        self._begin()
        try:
            self._evaluate_if_due()
            for evaluation in (tick for tick in self._evaluations if tick > self._tick):
                while self._tick < evaluation:
                    self._checkpoint_if_needed()
                    self._train(min(self._pace.stride, evaluation - self._tick))
                self._take_snapshot()
            self._evaluate()
        except Interrupted:
            if not self._supervision.abandon.is_set():
                self._checkpoint()
            raise
        if self._keeps_metrics:
            log = self._layout.gather([run.log for run in self._runs], self._count)
            self._batch.write_metrics(mean_metrics(self._trainer, log))
        self._batch.commit(self._tick, None, self._unsaved)

    def _begin(self) -> None:
        if self._batch.state is None:
            self._runs = [self._programs.start.result()(slab.arrays) for slab in self._slabs]
            return
        trainer, run = self._trainer, self._trainer.run_shapes
        health = Health._make(jax.ShapeDtypeStruct((), x) for x in (bool, np.int32))
        due = [x for x in self._evaluations[len(self._batch.scores) :] if x <= self._tick]
        shapes = run, dict.fromkeys(due, Snapshot(trainer.policy_shapes, health, run.ticks))
        runs, self._waiting = unnamed(self._batch.read_state(named(shapes)), shapes)
        self._runs = [slab.arrays for slab in self._layout.scatter(runs, self._count)]

    def _train(self, ticks: int) -> None:
        advance = self._programs.advance.result()
        span = np.array([self._tick, self._tick + ticks, self._total], np.uint32)
        pairs = zip(self._runs, self._slabs, strict=True)
        self._runs = self._pace.timed(ticks, lambda: [advance(x, *y, *span) for x, y in pairs])
        self._tick += ticks
        self._supervision.progress.advance(self._count * self._steps * ticks / self._total)

    def _take_snapshot(self) -> None:
        take, pairs = self._programs.snapshot.result(), zip(self._runs, self._slabs, strict=True)
        slabs = [Snapshot._make((*take(run, slab.arrays), run.ticks)) for run, slab in pairs]
        self._waiting[self._tick] = self._layout.gather(slabs, self._count)
        self._evaluate_if_due()

    def _evaluate_if_due(self) -> None:
        # Only the evaluations can tell whether a fault is an error, and that should not wait.
        faulty = ((x.health.fault != 0) & ~_has_diverged(x.health) for x in self._waiting.values())
        if len(self._waiting) >= self._assessor.snapshots or any(map(np.any, faulty)):
            self._evaluate()

    def _evaluate(self) -> None:
        if not self._waiting:
            return
        policies = {tick: x.policies for tick, x in self._waiting.items()}
        tallies = self._assessor.play(policies, self._identities, self._supervision.stop)
        for (tick, snapshot), tally in zip(self._waiting.items(), tallies, strict=True):
            diverged = _has_diverged(snapshot.health)
            if self._batch.scores:
                diverged |= self._batch.scores[-1].diverged
            raise_worst(self._trainer.spec, snapshot.health.fault, diverged)
            scored = self._assessor.score(tally, diverged)
            if tick == self._total and not snapshot.spent_ticks.all() and not self._is_short:
                raise InputError(
                    "a run's first update or generation took more than all its steps. Raise steps, "
                    "or lower population or fitness_episodes, and choose another --out."
                )
            steps = [self._trainer.steps_after(spent) for spent in snapshot.spent_ticks.tolist()]
            self._batch.scores.append(Scores(tick, steps, *scored))
            if self._keep == "all" or (self._keep == "last" and tick == self._total):
                self._unsaved[tick] = snapshot.policies
        self._waiting = {}

    def _checkpoint_if_needed(self) -> None:
        if self._supervision.stop.is_set():
            raise Interrupted
        if self._timer.is_due() or size_in_bytes(self._unsaved) > _MAX_UNSAVED_BYTES:
            self._checkpoint()

    def _checkpoint(self) -> None:
        if self._tick == self._batch.tick:
            return
        started = time.monotonic()
        state = named((self._layout.gather(self._runs, self._count), self._waiting))
        self._batch.commit(self._tick, state, self._unsaved)
        self._unsaved = {}
        self._timer.restart(time.monotonic() - started)


def _has_diverged(health: Health) -> np.ndarray:
    return np.asarray(health.diverged | (health.fault == Fault.NAN_ACTION))
