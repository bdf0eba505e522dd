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

from rlcmp.cache import code_checksum
from rlcmp.cpu import switch
from rlcmp.custom.loading import Custom
from rlcmp.custom.sources import survey
from rlcmp.custom.traces import learner_digest, task_digest
from rlcmp.engine.learner import Learner
from rlcmp.experiment.plan import Plan, RunName
from rlcmp.search import Search
from rlcmp.toml_text import plain_text, toml_key

UNKNOWN = "unknown"


class Fingerprint(NamedTuple):
    """Of a task, or of a method on a task."""

    is_built_in: bool
    version: str
    source: str
    """A digest of the user's code and data."""
    rlcmp: str
    """A digest of rlcmp's own code for it."""
    packages: dict[str, str]
    """The version of each outside package that it uses."""
    trace: str = ""
    """A digest of what it computes. A method that is wholly built in goes without, to save time."""
    traced_under: str = ""


Fingerprints = dict[str, Fingerprint]
"""By the place in the config."""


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
    wide = " in 64 bits" * jax.config.values["jax_enable_x64"]
    return f"jax {jax.__version__} on {jax.default_backend()}{wide}"


def _difference(old: Fingerprint, new: Fingerprint) -> tuple[Blame, str] | None:
    owner = Blame.LIBRARY if new.is_built_in else Blame.USER
    if old.version != new.version:
        return owner, f"its version was {old.version}, and is now {new.version}"
    is_comparable = bool(old.trace) and old.traced_under == new.traced_under
    is_same = is_comparable and old.trace == new.trace
    if not is_same and old.source not in (UNKNOWN, new.source):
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
    if old.source == UNKNOWN:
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
    runs = (RunName(task, label, "tune", 0, trial) for trial in range(plan.trials[label] or 1))
    learners = list(dict.fromkeys(plan.structure(run).learner for run in runs))
    version = plain_text(learners[0].example_method.version)
    if not entry.is_custom:
        return Fingerprint(True, version, *survey([entry.cls, Learner]))
    things = [entry.cls, Learner, *entry.custom_models, *data_files(plan, entry.options)]
    if not entry.is_built_in:  # Its options may be objects, which a config only describes.
        things += [x for x in entry.options.values() if not isinstance(x, Path | Search | Custom)]
    return Fingerprint(
        entry.is_built_in,
        version,
        *survey(things),
        " ".join(map(learner_digest, learners)),
        f"{jax_in_use()}, rlcmp {code_checksum():08x}{', fast' * switch.is_on()}",
    )


def data_files(plan: Plan, options: Mapping[str, Any]) -> list[Path]:
    return [plan.config.folder / x.expanduser() for x in options.values() if isinstance(x, Path)]
