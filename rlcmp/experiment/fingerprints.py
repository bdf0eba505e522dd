"""Tell whether the code and data that made a batch are those at hand.

What the code computes is the better witness: it sees through comments, renaming and notebook
cells. But it can be compared only under the same JAX, and otherwise the sources decide.
"""

import enum
import functools
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import jax

from rlcmp.cpu import switch
from rlcmp.custom.sources import UNKNOWN, survey
from rlcmp.custom.traces import method_digest, task_digest
from rlcmp.engine.trainer import Trainer
from rlcmp.experiment.plan import Plan
from rlcmp.options.references import Custom
from rlcmp.options.search import Search
from rlcmp.options.toml_text import plain_text, toml_key
from rlcmp.store.records import Fingerprint, Fingerprints
from rlcmp.system.cache import code_checksum


class Blame(enum.Enum):
    USER = enum.auto()
    """The user's own code or data has changed, so not even stored policies can be trusted."""
    LIBRARY = enum.auto()
    UNPROVED = enum.auto()
    """Nothing is known to have changed."""


class Change(NamedTuple):
    place: str
    blame: Blame
    text: str

    def __str__(self) -> str:
        return f"{self.place}: {self.text}"


def place_of(task: str, method: str | None = None) -> str:
    on_task = f"tasks.{toml_key(task)}"
    return on_task if method is None else f"methods.{toml_key(method)} on {on_task}"


@functools.lru_cache(maxsize=1)
def fingerprints(plan: Plan) -> Fingerprints:
    tasks = {place_of(label): _of_task(plan, label) for label in plan.config.tasks}
    return tasks | {place_of(*pair): _of_method(plan, *pair) for pair in plan.config.pairs()}


def changes(stored: Mapping[str, Fingerprint], current: Fingerprints) -> Iterator[Change]:
    for place in sorted(stored.keys() & current.keys()):
        if found := _difference(stored[place], current[place]):
            yield Change(place, *found)


def jax_in_use() -> str:
    """Fingerprints are traced for a CPU, so that they are the same on any machine."""
    wide = " in 64 bits" * jax.config.values["jax_enable_x64"]
    return f"jax {jax.__version__} on cpu{wide}"


def _difference(old: Fingerprint, new: Fingerprint) -> tuple[Blame, str] | None:
    owner = Blame.LIBRARY if new.is_built_in else Blame.USER
    if old.version != new.version:
        return owner, f"its version was {old.version}, and is now {new.version}"
    is_comparable = bool(old.trace) and old.traced_under == new.traced_under
    is_same = is_comparable and old.trace == new.trace
    is_known = UNKNOWN not in (old.source, new.source)
    if not is_same and is_known and old.source != new.source:
        return Blame.USER, "its code or data has changed"
    for name in sorted(old.packages.keys() & new.packages.keys()):
        if old.packages[name] == UNKNOWN:
            return Blame.UNPROVED, f"it is not recorded which version of {name} it had"
        if (was := old.packages[name]) != (now := new.packages[name]):
            return Blame.LIBRARY, f"it had {name} {was}, and now has {now}"
    if is_same:
        return None
    if old.rlcmp != new.rlcmp:
        return Blame.LIBRARY, "rlcmp's own code for it has changed"
    if is_comparable:
        return Blame.USER, "its code or data has changed"
    if not is_known:
        return Blame.UNPROVED, "too little is recorded to tell that its code and data are the same"
    return None


def _of_task(plan: Plan, label: str) -> Fingerprint:
    entry = plan.config.tasks[label]
    task, suite = entry.task, entry.task._suite
    # The config has all the options of a task that it names, but only the names of their files.
    things = [task if entry.is_custom else type(task), *data_files(plan, entry.options)]
    source, own, packages = survey(things)
    packages |= {suite: metadata.version(suite)} if suite else {}
    version, trace = plain_text(task.version), task_digest(task)
    return Fingerprint(not entry.is_custom, version, source, own, packages, trace, jax_in_use())


def _of_method(plan: Plan, task: str, label: str) -> Fingerprint:
    entry = plan.config.methods[label]
    # The first seed's runs are the ones that stay when seeds are added.
    runs = plan.settings_of_seed(task, label, 0)
    trainers = list(dict.fromkeys(plan.structure(run).trainer for run in runs))
    version = plain_text(trainers[0].example_method.version)
    if not entry.is_custom:
        return Fingerprint(True, version, *survey([entry.cls, Trainer]))
    things = [entry.cls, Trainer, *entry.custom_models, *data_files(plan, entry.options)]
    if not entry.is_built_in:  # Its options may be objects, which a config only describes.
        things += [x for x in entry.options.values() if not isinstance(x, Path | Search | Custom)]
    return Fingerprint(
        entry.is_built_in,
        version,
        *survey(things),
        " ".join(map(method_digest, trainers)),
        f"{jax_in_use()}, rlcmp {code_checksum():08x}{', fast' * switch.is_on()}",
    )


def data_files(plan: Plan, options: Mapping[str, Any]) -> list[Path]:
    return [plan.config.folder / x.expanduser() for x in options.values() if isinstance(x, Path)]
