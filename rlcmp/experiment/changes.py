"""Tell whether a config only extends the one that a folder holds."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from rlcmp.config import catalog
from rlcmp.config.settings import Evaluation, Settings
from rlcmp.experiment.plan import Plan
from rlcmp.options.declaration import options_of
from rlcmp.options.references import is_reference
from rlcmp.options.resolution import resolve_options
from rlcmp.options.search import Search
from rlcmp.options.toml_text import plain, plain_text, toml_key, toml_value
from rlcmp.store.manifest import Manifest


class Conflict(NamedTuple):
    line: str
    cure: str = ""
    """If there is a better one than another folder."""


def conflicts(manifest: Manifest, plan: Plan) -> list[Conflict]:
    """Each change that a stored experiment cannot take.

    Seeds, tasks and methods can be added. They can be taken away only while no verdict has them.
    What is asked of them may change freely.
    """
    config, stored = plan.config, asdict(Settings()) | manifest.config
    wanted = json.loads(json.dumps(config.as_tables()))
    # Each task has its own copy of `steps`, which is the one that counts.
    own = ("steps", "seeds", "trials", "device", "tuning", "tasks", "methods")
    lines = list(_differences("", stored, wanted, own))
    for section in ("tasks", "methods"):
        for label in (label for label in stored[section] if label in wanted[section]):
            path, old = f"{section}.{toml_key(label)}.", stored[section][label]
            old = _later_options(section, old) | old
            lines += _differences(path, old, wanted[section][label], ("verdict", "tasks"))
    pairs = set(config.pairs())
    lines += [
        f"methods.{toml_key(method)} on tasks.{toml_key(task)}: stored, but now left out"
        for task, method in manifest.seeds_of_pairs()
        if (task, method) not in pairs
    ]
    found = [Conflict(line) for line in lines]
    tuned = [label for label in stored["methods"] if plan.trials.get(label)]
    for label in tuned if stored["tuning"]["across_tasks"] else ():
        was, now = (x["methods"][label]["tasks"] for x in (stored, wanted))
        if set(now) - set(was):
            cure = "With across_tasks, a new task would change each setting. Choose another --out."
            found.append(Conflict(_line(f"methods.{toml_key(label)}.tasks", was, now), cure))
    tuning = [("", "trials", stored, wanted)]
    tuning += [("tuning.", key, stored["tuning"], wanted["tuning"]) for key in wanted["tuning"]]
    for path, key, was, now in tuning:
        if was[key] != now[key] and tuned:
            cure = f"To go on with it, add --set {path}{key}={plain_text(was[key])}."
            found.append(Conflict(_line(path + key, was[key], now[key]), cure))
    return [*found, *_fewer_seeds(manifest, plan)]


def _fewer_seeds(manifest: Manifest, plan: Plan) -> Iterator[Conflict]:
    has = {task: max(counts.values()) for task, counts in manifest.seeds.items()}
    allowed = {task: question.rounds[-1] for task, question in plan.look.items()}
    if short := [task for task in has if allowed.get(task, has[task]) < has[task]]:
        key = "verdict.max_seeds" if plan.config.settings.seeds == "auto" else "seeds"
        task = max(short, key=has.__getitem__)
        cure = f"It has that many already: add --set {key}={has[task]}."
        yield Conflict(_line(key, has[task], allowed[task]), cure)


def _later_options(section: str, table: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that apply to a stored table, for the options added since."""
    if is_reference(table["name"]):
        return {}
    cls = catalog.find(section.removesuffix("s"), table["name"]).target
    own = {key: value for key, value in table.items() if key in options_of(cls)}
    searches = {k: Search(*x) for k, v in own.items() if isinstance(v, dict) for x in v.items()}
    return plain(resolve_options(cls, own | searches))


def _differences(
    path: str, old: Mapping[str, Any], new: Mapping[str, Any], ignored: tuple[str, ...] = ()
) -> Iterator[str]:
    for key in {**old, **new}:
        if key == "evaluation":
            stored = asdict(Evaluation()) | old[key]
            yield from _differences(f"{path}{key}.", stored, new[key])
        elif key not in ignored and old.get(key) != new.get(key):
            yield _line(path + key, old.get(key), new.get(key))


def _line(path: str, old: Any, new: Any) -> str:
    old, new = ("unset" if value is None else toml_value(value) for value in (old, new))
    return f"{path}: stored {old}, now {new}"
