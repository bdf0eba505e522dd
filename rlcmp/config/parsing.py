"""Check a config's tables, and resolve them into labelled tasks and methods."""

import dataclasses
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlcmp.config import catalog
from rlcmp.config.columns import RUN_COLUMNS, RUNG
from rlcmp.config.settings import Evaluation, Settings, Tuning, Verdict
from rlcmp.config.source import Source
from rlcmp.config.variants import MAX_ENTRIES, Variant, variants
from rlcmp.config.verdicts import task_verdicts
from rlcmp.custom.conformance import check_before_use
from rlcmp.engine.evaluation import Play
from rlcmp.errors import InputError, located, match_name, notify
from rlcmp.options.declaration import options_of
from rlcmp.options.references import Custom
from rlcmp.options.resolution import check_options, construct, proper_keys, resolve_options
from rlcmp.options.search import Search
from rlcmp.options.toml_text import plain, toml_value
from rlcmp.system.blame import blaming
from rlcmp.tasks.base import Task

_SECTIONS = ("evaluation", "tuning", "verdict", "tasks", "methods")


@dataclass(frozen=True)
class TaskEntry:
    name: str
    options: dict[str, Any]
    steps: int
    evaluation: Evaluation
    task: Task
    verdict: Verdict = Verdict()

    @property
    def is_custom(self) -> bool:
        return self.name not in catalog.TASKS

    @property
    def play(self) -> Play:
        episodes, is_sampled = self.evaluation.episodes, self.evaluation.actions == "sampled"
        return Play(episodes or self.evaluation.repeats, bool(episodes), is_sampled)

    def as_table(self) -> dict[str, Any]:
        own: dict[str, Any] = {"evaluation": self.evaluation, "verdict": self.verdict}
        tables = {name: _without_unset(dataclasses.asdict(x)) for name, x in own.items()}
        return {"name": self.name, "steps": self.steps, **tables, **self.options}


@dataclass(frozen=True)
class MethodEntry:
    name: str
    cls: type
    options: dict[str, Any]
    """Values and searches, defaults included, of the options that can have an effect."""
    tasks: tuple[str, ...]

    @property
    def custom_models(self) -> list[Any]:
        values = self.options.values()
        choices = (
            x for value in values for x in (value.values if isinstance(value, Search) else (value,))
        )
        return [choice.target for choice in choices if isinstance(choice, Custom)]

    @property
    def is_built_in(self) -> bool:
        return self.name in catalog.METHODS

    @property
    def is_custom(self) -> bool:
        """Whether any of it is the user's: itself, or a model."""
        return not self.is_built_in or bool(self.custom_models)

    def as_table(self) -> dict[str, Any]:
        return {"name": self.name, "tasks": self.tasks, **self.options}


@dataclass(frozen=True)
class Config:
    settings: Settings
    tuning: Tuning
    tasks: dict[str, TaskEntry]
    methods: dict[str, MethodEntry]
    folder: Path
    """What the paths in it start from."""

    def pairs(self) -> list[tuple[str, str]]:
        """The labels of each task and each method that runs on it."""
        return [(t, m) for t in self.tasks for m, entry in self.methods.items() if t in entry.tasks]

    def methods_on(self, task: str) -> list[str]:
        return [label for label, entry in self.methods.items() if task in entry.tasks]

    @property
    def reaches_outside(self) -> bool:
        """Whether it names code or files of the user's, which must be found again later."""
        entries: list[Any] = [*self.tasks.values(), *self.methods.values()]
        values = (value for entry in entries for value in entry.options.values())
        return any(x.is_custom for x in entries) or any(isinstance(x, Path) for x in values)

    def as_tables(self) -> dict[str, Any]:
        """A config that means the same, with every default written out."""
        return {
            **dataclasses.asdict(self.settings),
            "tuning": dataclasses.asdict(self.tuning),
            "tasks": {label: _without_unset(x.as_table()) for label, x in self.tasks.items()},
            "methods": {label: _without_unset(x.as_table()) for label, x in self.methods.items()},
        }


def parse_config(source: Source, *, needs_methods: bool = True, is_stored: bool = False) -> Config:
    """The checked config, or an `InputError` about its first fault.

    The tasks of one that `is_stored` passed the checks of their day, and are not checked again.
    """
    top = proper_keys(source.tables, (*options_of(Settings), *_SECTIONS), "")
    sections = {name: _table(top.pop(name, {}), name) for name in _SECTIONS}
    settings = Settings(**check_options(Settings, top, ""))
    evaluation = Evaluation(**_section(Evaluation, sections["evaluation"], "evaluation"))
    tuning = Tuning(**_section(Tuning, sections["tuning"], "tuning"))
    verdict = _section(Verdict, sections["verdict"], "verdict")

    tasks: dict[str, TaskEntry] = {}
    families: dict[str, list[str]] = {}
    own_verdicts: dict[str, dict[str, Any]] = {}
    for variant in variants("task", sections["tasks"], source.folder):
        entry = _task_entry(variant, settings, evaluation, source.folder)
        if not is_stored:
            with located(variant.path[:-1]):
                check_before_use(entry.task)
        label = _add(tasks, variant, entry)
        families.setdefault(variant.family, []).append(label)
        own = variant.shared.get("verdict", {})
        own_verdicts[label] = _section(Verdict, own, f"{variant.path}verdict")
    check_has_episodes("evaluation.", evaluation.episodes, [x.task for x in tasks.values()])
    methods: dict[str, MethodEntry] = {}
    unused: dict[str, set[str]] = {}
    for variant in variants("method", sections["methods"], source.folder) if needs_methods else ():
        given = check_options(variant.cls, variant.options, variant.path, searchable=True)
        options = resolve_options(variant.cls, given)
        if clashes := set(options) & {*RUN_COLUMNS, RUNG}:
            raise InputError(
                f"{variant.path}{min(clashes)}: runs.csv has a column of this name. Rename the "
                "option."
            )
        on = _chosen_tasks(variant, {label: [label] for label in tasks} | families)
        _add(methods, variant, MethodEntry(variant.name, variant.cls, options, on))
        unused[variant.path] = unused.get(variant.path, set(given)) - set(options)
    for path, keys in unused.items():
        for key in sorted(keys):
            notify(f"{path}{key} has no effect with this method's other options.")
    config = Config(settings, tuning, tasks, methods, source.folder)
    if needs_methods:
        methods_on = {label: config.methods_on(label) for label in tasks}
        for label, own_verdict in task_verdicts(verdict, own_verdicts, methods_on).items():
            tasks[label] = dataclasses.replace(tasks[label], verdict=own_verdict)
    return config


def is_episodic(task: Task) -> bool:
    """What is no task at all is refused later, with a better message."""
    return getattr(task, "horizon", 1) is not None


def check_has_episodes(path: str, episodes: int | None, tasks: list[Task]) -> None:
    if episodes and not any(map(is_episodic, tasks)):
        raise InputError(f"{path}episodes: a continuing task has none. Set steps instead.")


def _add(entries: dict[str, Any], variant: Variant, entry: TaskEntry | MethodEntry) -> str:
    """Put `entry` under its label. Variants that differ only in unused options are one entry."""
    label = variant.label(entry.options)
    if entries.setdefault(label, entry) is not entry and not _is_repeat(
        entries[label], entry, variant
    ):
        raise InputError(f"{variant.path[:-1]}: the label {label!r} is taken. Choose another.")
    if len(entries) > MAX_ENTRIES:
        raise InputError(f"{variant.path[:-1]}: more than {MAX_ENTRIES} entries. List fewer.")
    return label


def _is_repeat(first: Any, second: Any, variant: Variant) -> bool:
    has_unused = not set(variant.compared) <= {*second.options, *variant.shared}
    return has_unused and plain(first.as_table()) == plain(second.as_table())


def _task_entry(
    variant: Variant, settings: Settings, evaluation: Evaluation, folder: Path
) -> TaskEntry:
    path, shared = variant.path, variant.shared
    with located(f"{path}steps"):
        steps = options_of(Settings)["steps"].check(shared.get("steps", settings.steps))
    own = _table(shared.get("evaluation", {}), f"{path}evaluation")
    own = check_options(Evaluation, own, f"{path}evaluation.")
    own["every"] = own.get("every") or evaluation.every or -(-steps // 5)
    options = resolve_options(variant.cls, check_options(variant.cls, variant.options, path))
    with located(path[:-1]), blaming("making the task"):
        task = construct(variant.cls, options, folder)
        evaluation = evaluation.changed(own, is_episodic=is_episodic(task))
    check_has_episodes(f"{path}evaluation.", own.get("episodes"), [task])
    return TaskEntry(variant.name, options, steps, evaluation, task)


def _chosen_tasks(variant: Variant, labels: Mapping[str, list[str]]) -> tuple[str, ...]:
    """The labels that a method's `tasks` stand for; a family's label stands for all its members."""
    wanted = variant.shared.get("tasks", list(labels))
    with located(f"{variant.path}tasks"):
        if not isinstance(wanted, list | tuple) or not wanted:
            raise InputError(f"expected a list of task labels, not {toml_value(wanted)}.")
        chosen = (labels[match_name(name, labels, "task label")] for name in wanted)
        return tuple(dict.fromkeys(itertools.chain.from_iterable(chosen)))


def _section(cls: type, table: Any, path: str) -> dict[str, Any]:
    """The checked keys of a table such as [tuning]."""
    given = proper_keys(
        _table(table, path), options_of(cls), f"{path}.", top_level=options_of(Settings)
    )
    return check_options(cls, given, f"{path}.")


def _table(value: Any, path: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{path}: expected a table such as [{path}], not {toml_value(value)}.")
    return value


def _without_unset(table: dict[str, Any]) -> dict[str, Any]:
    return {key: plain(value) for key, value in table.items() if value is not None}
