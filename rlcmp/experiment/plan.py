"""Every run that a config asks for, and which of them can share a compiled program."""

import contextlib
import dataclasses
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rlcmp.config.limits import MAX_ROWS, MAX_RUNS, check_comparisons
from rlcmp.config.parsing import Config, TaskEntry
from rlcmp.custom.conformance import check_method
from rlcmp.engine.budget import Budget
from rlcmp.engine.trainer import MAX_TICKS, Identity, Trainer
from rlcmp.errors import InputError, located
from rlcmp.experiment.capacity import Footprint, check_fits
from rlcmp.experiment.trials import digest, trial_count, trial_options
from rlcmp.options.resolution import construct
from rlcmp.options.toml_text import toml_key
from rlcmp.store.records import RunName
from rlcmp.system.blame import blaming

TrialOptions = dict[tuple[str, str, int, int], dict[str, Any]]
"""By task, method, seed and trial."""
_MANY_RUNS = 24


@dataclass(frozen=True, eq=False)
class Structure:
    """What the runs of one compiled program have in common."""

    entry: TaskEntry
    trainer: Trainer
    iteration_steps: int
    footprint: Footprint
    many_runs: bool
    """Told from each method alone, so that adding another changes no result even by rounding."""

    @cached_property
    def evaluation_ticks(self) -> list[int]:
        """When the runs are evaluated. The last is the end of training."""
        steps = self.entry.steps
        every = max(self.entry.evaluation.every or steps, self.iteration_steps)
        ticks = map(self.trainer.ticks_within, (*range(every, steps, every), steps))
        return sorted({tick for tick in ticks if tick > 0})


class Plan:
    """Making one checks that each method suits its tasks, and that the whole is within limits.

    Args:
        recorded: what trials that have been run had for the options that the config leaves open.
    """

    def __init__(self, config: Config, recorded: TrialOptions | None = None) -> None:
        self.config, settings = config, config.settings
        self.trials = {
            label: trial_count(entry.cls, entry.options, settings.trials)
            for label, entry in config.methods.items()
        }
        self._budgets = {label: Budget(x.task, x.steps) for label, x in config.tasks.items()}
        self._recorded = recorded or {}
        self._options: TrialOptions = {}
        self._structures: dict[Any, Structure] = {}
        self._check_size()

    def run_count(self, method: str) -> int:
        """The runs of one method on one task, tuning and final."""
        return self.config.settings.seeds * (self.trials[method] + 1)

    def total_steps(self) -> int:
        return sum(self.run_count(m) * self.config.tasks[t].steps for t, m in self.config.pairs())

    def seeds(self) -> Iterator[tuple[str, str, int]]:
        """The task, method and seed of each independent repeat."""
        for task, method in self.config.pairs():
            yield from ((task, method, seed) for seed in range(self.config.settings.seeds))

    def tuning_runs(self) -> list[RunName]:
        return [
            RunName(task, method, "tune", seed, trial)
            for task, method, seed in self.seeds()
            for trial in range(self.trials[method])
        ]

    def first_runs(self) -> list[RunName]:
        """The runs that wait for no others. Between them they have every structure."""
        untuned = (repeat for repeat in self.seeds() if not self.trials[repeat[1]])
        return self.tuning_runs() + [RunName(t, m, "final", seed, 0) for t, m, seed in untuned]

    def options(self, run: RunName) -> dict[str, Any]:
        key = run.task, run.method, run.seed, run.trial
        if key not in self._options:
            entry, names = self.config.methods[run.method], (self.config.settings.seed, *key[:3])
            trials = max(self.trials[run.method], 1)
            options = entry.options | self._recorded.get(key, {})
            self._options[key] = trial_options(
                entry.cls, options, names, run.trial, trials, self._budgets[run.task]
            )
        return self._options[key]

    def numbers(self, run: RunName) -> dict[str, float]:
        """The options that are traced, and so need no compilation of their own."""
        return {name: x for name, x in self.options(run).items() if isinstance(x, float)}

    def structure(self, run: RunName) -> Structure:
        cls, options = self.config.methods[run.method].cls, self.options(run)
        shape = tuple((name, _structural(value)) for name, value in options.items())
        key = run.task, cls, shape, self._has_many_runs(run.method)
        if key not in self._structures:
            with located(f"methods.{toml_key(run.method)} on tasks.{toml_key(run.task)}"):
                self._structures[key] = self._new_structure(run, cls, options)
        return self._structures[key]

    def group(self, runs: Iterable[RunName]) -> dict[Structure, list[RunName]]:
        groups: dict[Structure, list[RunName]] = {}
        for run in runs:
            groups.setdefault(self.structure(run), []).append(run)
        return groups

    def identities(self, runs: Sequence[RunName]) -> Identity:
        """Arrays [runs], for runs of one structure."""
        keys = np.array([digest(self.config.settings.seed, *run) for run in runs], np.uint64)
        numbers = {
            name: np.array([self.options(run)[name] for run in runs], np.float32)
            for name in self.numbers(runs[0])
        }
        words: Any = (keys >> np.uint64(32)).astype(np.uint32), keys.astype(np.uint32)
        return Identity(words, numbers)

    def _has_many_runs(self, method: str) -> bool:
        return self.run_count(method) >= _MANY_RUNS

    def _new_structure(self, run: RunName, cls: type, options: Mapping[str, Any]) -> Structure:
        entry, budget = self.config.tasks[run.task], self._budgets[run.task]

        def build(numbers: Mapping[str, Any]) -> Any:
            return construct(cls, {**options, **numbers}, self.config.folder)

        is_custom = self.config.methods[run.method].is_custom
        with blaming("making the method") if is_custom else contextlib.nullcontext():
            trainer = Trainer(entry.task, build, self.numbers(run))
        if is_custom:
            check_method(trainer)
        iteration_steps = _iteration_steps(trainer, entry, budget)
        if entry.steps < (least := trainer.setup_cost + iteration_steps):
            raise InputError(
                f"steps is {entry.steps:,}, and one update or generation takes {least:,}. "
                "Raise steps."
            )
        if entry.steps // trainer.tick > MAX_TICKS:
            raise InputError(
                f"steps is {entry.steps:,}, and the limit for these options is "
                f"{MAX_TICKS * trainer.tick:,}. Lower steps."
            )
        check_fits(footprint := Footprint(trainer, entry.play))
        return Structure(
            entry, trainer, iteration_steps, footprint, self._has_many_runs(run.method)
        )

    def _check_size(self) -> None:
        runs = rows = 0
        for task, method in self.config.pairs():
            entry = self.config.tasks[task]
            runs += self.run_count(method)
            rows += self.run_count(method) * -(-entry.steps // (entry.evaluation.every or 1))
        if runs > MAX_RUNS:
            raise InputError(
                f"this is {runs:,} runs, and the limit is {MAX_RUNS:,}. Lower seeds or trials."
            )
        if rows > MAX_ROWS:
            raise InputError(
                f"this is {rows:,} evaluations, and the limit is {MAX_ROWS:,}. "
                "Raise evaluation.every, or lower steps."
            )
        methods = Counter(task for task, _ in self.config.pairs())
        check_comparisons(methods.values(), self.config.settings.seeds)


def _iteration_steps(trainer: Trainer, entry: TaskEntry, budget: Budget) -> int:
    """The most that an iteration takes or, if that would not fit, what real episodes make it."""
    room = min(entry.evaluation.every or entry.steps, entry.steps - trainer.setup_cost)
    # Playing episodes costs a compilation, so only where the answer matters.
    if trainer.cost <= room or not trainer.varies or trainer.task.horizon is None:
        return trainer.cost
    return math.ceil(trainer.cost * budget.episode_lengths[1] / trainer.task.horizon)


def _structural(value: Any) -> Any:
    """What of an option's value tells one compiled program from another."""
    if isinstance(value, float):
        return float
    if isinstance(value, list | dict) or dataclasses.is_dataclass(value):
        return repr(value)
    return value if isinstance(value, Hashable) and not hasattr(value, "shape") else id(value)
