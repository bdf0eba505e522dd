"""Format 1 had fingerprints for a whole folder, and only of users' code. Turn them into today's."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from rlcmp.custom.sources import UNKNOWN
from rlcmp.experiment.fingerprints import (
    data_files,
    fingerprints,
    place_of,
)
from rlcmp.experiment.plan import Plan
from rlcmp.store.records import Fingerprint, Fingerprints
from rlcmp.system.blame import is_users


def upgraded_fingerprints(stored: Mapping[str, Mapping[str, str]], plan: Plan) -> Fingerprints:
    """What `stored` proves to be unchanged takes today's value, and the rest is `UNKNOWN`."""
    current, upgraded = fingerprints(plan), {}
    for label, task in plan.config.tasks.items():
        now, old = current[place := place_of(label)], stored.get(place, {})
        files = _files_digest([type(task.task), *data_files(plan, task.options)])
        if any(key.startswith(f"{now.traced_under},") and old[key] == now.trace for key in old):
            source = now.source
        elif old.get("source", files) != files:
            source = old["source"]
        else:  # Its files are the same, but it may have read others.
            source = now.source if now.is_built_in else UNKNOWN
        upgraded[place] = _upgraded(now, source)
    for task_label, label in plan.config.pairs():
        method = plan.config.methods[label]
        now, old = current[place := place_of(task_label, label)], stored.get(place, {})
        files = _files_digest([method.cls, *method.custom_models])
        if old.get("source", files) != files:
            source = old["source"]
        else:  # A script was left out.
            source = UNKNOWN if old and files == _files_digest([]) else now.source
        upgraded[place] = _upgraded(now, source)
    return upgraded


def _upgraded(now: Fingerprint, source: str) -> Fingerprint:
    version = "1" if now.is_built_in else now.version
    packages = dict.fromkeys(now.packages, UNKNOWN)
    return Fingerprint(now.is_built_in, version, source, now.rlcmp, packages)


def _files_digest(things: Iterable[Any]) -> str:
    """Of data files, given as paths, and of the user's own modules that other `things` reach."""
    contents, seen = set(), set()
    pending = list(things)
    while pending:
        if isinstance(thing := pending.pop(), Path):
            contents.add(thing.read_bytes().replace(b"\r\n", b"\n") if thing.is_file() else b"")
            continue
        module = (
            thing
            if inspect.ismodule(thing)
            else sys.modules.get(str(getattr(thing, "__module__", "")))
        )
        if isinstance(module, ModuleType) and module not in seen and (path := _users_file(module)):
            seen.add(module)
            contents.add(ast.unparse(ast.parse(path.read_bytes())).encode())
            pending += [x for x in vars(module).values() if inspect.ismodule(x) or callable(x)]
    return hashlib.sha256(b"\0".join(sorted(contents))).hexdigest()[:16]


def _users_file(module: ModuleType) -> Path | None:

    path = Path(getattr(module, "__file__", None) or "")
    is_source = path.suffix == ".py" and path.is_file() and module.__name__ != "__main__"
    return path if is_source and is_users(path) else None
