"""Every run that a config asks for, and which of them can share a compiled program."""

import contextlib
import dataclasses
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from rlcmp.accelerator.devices import chosen_accelerators
from rlcmp.config.limits import MAX_ROWS, MAX_RUNS, check_comparisons
from rlcmp.config.parsing import Config, TaskEntry
from rlcmp.config.question import Look, Question, rounds_up_to
from rlcmp.config.settings import SHORT_RUNS_IN_ONE
from rlcmp.custom.conformance import check_method
from rlcmp.engine.budget import Budget
from rlcmp.engine.trainer import MAX_TICKS, Identity, Trainer
from rlcmp.errors import InputError, located
from rlcmp.experiment.capacity import Footprint, check_fits
from rlcmp.experiment.trials import digest, draws_settings, trial_count, trial_options
from rlcmp.options.resolution import construct
from rlcmp.options.search import LISTS, Search
from rlcmp.options.toml_text import toml_key
from rlcmp.store.records import RunName
from rlcmp.system.blame import blaming

TrialOptions = dict[tuple[str, str, int, int], dict[str, Any]]
"""By task, method, seed and trial."""
Seeds = dict[tuple[str, str], int]
"""How many each method has on each task, by their labels."""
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

    @property
    def short_run_fits(self) -> bool:
        """Less than two updates or generations would say nothing of a setting."""
        needed = self.trainer.setup_cost + 2 * self.iteration_steps
        return self.entry.steps // SHORT_RUNS_IN_ONE >= needed


class Plan:
    """Making one checks that each method suits its tasks, and that the whole is within limits.

    A seed's first trials are its short runs, if it has any: one for each setting. The full run of a
    setting has the number of those added to its own.

    Args:
        recorded: what trials that have been run had for the options that the config leaves open.
    """

    def __init__(self, config: Config, recorded: TrialOptions | None = None) -> None:
        self.config, settings = config, config.settings
        self.trials = {
            label: trial_count(entry.cls, entry.options, settings.trials)
            for label, entry in config.methods.items()
        }
        """By method, its tuning budget in full runs."""
        self.is_adaptive = {
            label: config.tuning.search == "adaptive" and draws_settings(entry.cls, entry.options)
            for label, entry in config.methods.items()
        }
        self.short_trials = {
            label: _short_trials(settings.trials) if is_adaptive else 0
            for label, is_adaptive in self.is_adaptive.items()
        }
        self.look: Look = {label: self._question(label) for label in config.tasks}
        self._budgets = {label: Budget(x.task, x.steps) for label, x in config.tasks.items()}
        self._recorded = recorded or {}
        self._options: TrialOptions = {}
        self._structures: dict[Any, Structure] = {}
        self.structure = cache(self._structure)
        self._check_size()
        chosen_accelerators(settings.device)

    def least_seeds(self) -> Seeds:
        return {(task, method): self.look[task].rounds[0] for task, method in self.config.pairs()}

    def most_seeds(self) -> Seeds:
        """A method that is compared with no other has no reason to go past the first round."""
        seeds = self.least_seeds()
        for task, question in self.look.items():
            seeds |= {(task, method): question.rounds[-1] for method in question.compared}
        return seeds

    def tuned_on(self, task: str, method: str) -> tuple[str, ...]:
        """The tasks whose trials choose the setting of `method` on `task`."""
        return self.config.methods[method].tasks if self.config.tuning.across_tasks else (task,)

    def tuned_seeds(self, seeds: Seeds) -> Seeds:
        """How many seeds must be tuned on each task, so that there can be `seeds` final runs."""
        return {(t, m): max(seeds.get((x, m), 0) for x in self.tuned_on(t, m)) for t, m in seeds}

    def settings(self, method: str) -> int:
        """How many one seed may try."""
        return self.short_trials[method] or self.trials[method] or 1

    def runs_of_seed(self, method: str) -> int:
        """Tuning and final, at the most."""
        short = self.short_trials[method]
        return short + self.trials[method] - short // SHORT_RUNS_IN_ONE + 1

    def total_runs(self, seeds: Seeds) -> int:
        tuned = self.tuned_seeds(seeds).items()
        return sum(seeds.values()) + sum(n * (self.runs_of_seed(m) - 1) for (_, m), n in tuned)

    def total_steps(self, seeds: Seeds) -> int:
        return sum(
            (seeds[task, method] + tuned * self.trials[method]) * self.config.tasks[task].steps
            for (task, method), tuned in self.tuned_seeds(seeds).items()
        )

    def first_runs(self) -> list[RunName]:
        """Runs that have every structure between them."""
        return [
            run
            for (task, method), seeds in self.tuned_seeds(self.most_seeds()).items()
            for seed in range(seeds if self._searches_structures(method) else 1)
            for run in self.settings_of_seed(task, method, seed)
        ]

    def settings_of_seed(self, task: str, method: str, seed: int) -> Iterator[RunName]:
        """A first trial of each setting that the seed may try."""
        return (RunName(task, method, "tune", seed, x) for x in range(self.settings(method)))

    def is_short(self, run: RunName) -> bool:
        return run.phase == "tune" and run.trial < self.short_trials[run.method]

    def steps(self, run: RunName) -> int:
        """The most that `run` may take."""
        return self.config.tasks[run.task].steps // (SHORT_RUNS_IN_ONE if self.is_short(run) else 1)

    def evaluation_ticks(self, run: RunName) -> list[int]:
        """The last is the end of training. A short run goes through all its schedules by then."""
        structure = self.structure(run)
        if self.is_short(run):
            return [structure.trainer.ticks_within(self.steps(run))]
        return structure.evaluation_ticks

    def options(self, run: RunName) -> dict[str, Any]:
        short = self.short_trials[run.method]
        key = run.task, run.method, run.seed, run.trial
        if key not in self._options:
            entry, task = self.config.methods[run.method], run.task
            tasks = None if self.config.tuning.across_tasks else task
            self._options[key] = trial_options(
                entry.cls,
                entry.options,
                (self.config.settings.seed, tasks, run.method, run.seed),
                run.trial % short if short else run.trial,
                max(self.trials[run.method], 1),
                self._budgets[task],
                evenly=self.is_adaptive[run.method],
                recorded=self._recorded.get(key, {}),
            )
        return self._options[key]

    def numbers(self, run: RunName) -> dict[str, float]:
        """The options that are traced, and so need no compilation of their own."""
        return {name: x for name, x in self.options(run).items() if isinstance(x, float)}

    def _structure(self, run: RunName) -> Structure:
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

    def _question(self, task: str) -> Question:
        entry, seeds = self.config.tasks[task], self.config.settings.seeds
        rounds = rounds_up_to(entry.verdict.max_seeds) if seeds == "auto" else [seeds]
        return Question(self.config.methods_on(task), entry.verdict, rounds, entry.evaluation)

    def _has_many_runs(self, method: str) -> bool:
        seeds = self.config.settings.seeds
        return seeds == "auto" or seeds * self.runs_of_seed(method) >= _MANY_RUNS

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
        check_fits(footprint := Footprint(trainer, entry.play), self.config.settings.device)
        return Structure(
            entry, trainer, iteration_steps, footprint, self._has_many_runs(run.method)
        )

    def _searches_structures(self, method: str) -> bool:
        return any(
            isinstance(x, Search) and x.kind in LISTS and {*map(type, x.values)} != {float}
            for x in self.config.methods[method].options.values()
        )

    def _check_size(self) -> None:
        seeds, rows = self.most_seeds(), 0
        for (task, method), count in seeds.items():
            entry = self.config.tasks[task]
            evaluations = -(-entry.steps // (entry.evaluation.every or 1))
            rows += count * (self.short_trials[method] + (self.trials[method] + 1) * evaluations)
        key = "verdict.max_seeds" if self.config.settings.seeds == "auto" else "seeds"
        if (runs := self.total_runs(seeds)) > MAX_RUNS:
            raise InputError(
                f"this is {runs:,} runs, and the limit is {MAX_RUNS:,}. Lower {key} or trials."
            )
        if rows > MAX_ROWS:
            raise InputError(
                f"this is {rows:,} evaluations, and the limit is {MAX_ROWS:,}. "
                f"Raise evaluation.every, or lower steps or {key}."
            )
        check_comparisons(sum(x.count for x in self.look.values()), max(seeds.values()))


def _short_trials(trials: int) -> int:
    """They take half of a small budget, and a quarter of a large one. Two full runs must remain."""
    return SHORT_RUNS_IN_ONE * min(trials // 2, max(trials // 4, 4)) if trials > 2 else 0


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
