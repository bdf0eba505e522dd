"""From a table of a config to an instance: check its keys and values, and fill in defaults."""

import dataclasses
import inspect
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rlcmp.errors import InputError, located, match_name
from rlcmp.options.declaration import (
    REQUIRED,
    Auto,
    Depends,
    IfRange,
    Option,
    options_of,
    takes_any_key,
)
from rlcmp.options.search import Search


def proper_keys(
    table: Mapping[str, Any],
    valid: Collection[str],
    path: str,
    *,
    others: bool = False,
    top_level: Collection[str] = (),
) -> dict[str, Any]:
    """`table` with the `valid` keys in their own letter case.

    Args:
        others: let the rest pass.
        top_level: keys that belong above all tables, to say so if one turns up here.
    """
    proper = {}
    for key, value in table.items():
        with located(f"{path}{key}"):
            passes = others and str(key).lower() not in valid
            if not passes and (cure := _misplaced(str(key).lower(), valid, top_level)):
                raise InputError(f"unknown key. {cure}")
            name = key if passes else match_name(key, valid, "key")
            if name in proper:
                raise InputError("this key is given twice. Remove one.")
        proper[name] = value
    return proper


def _misplaced(key: str, valid: Collection[str], top_level: Collection[str]) -> str | None:
    """The cure for a usual slip that no likeness of spelling reveals."""
    if key in valid:
        return None
    if key in top_level:
        return "It is for the whole experiment: move it above the first [table]."
    if key in ("margin", "baseline", "max_seeds", "across_tasks") and "seeds" in valid:
        return f"Put it under [{'tuning' if key == 'across_tasks' else 'verdict'}]."
    if key in ("lr", "alpha") and "learning_rate" in valid:
        return "Did you mean 'learning_rate'?"
    return None


def check_options(
    cls: type, table: Mapping[str, Any], path: str, *, searchable: bool = False
) -> dict[str, Any]:
    """The checked values of `table`, by their proper keys. `path` prefixes keys in errors."""
    options, checked = options_of(cls), {}
    for name, value in proper_keys(table, options, path, others=takes_any_key(cls)).items():
        declared = options.get(name, Option(name, Any, None))
        with located(f"{path}{name}"):
            check = declared.check_searchable if searchable and name in options else declared.check
            checked[name] = check(value)
    for name, declared in options.items():
        if declared.default is REQUIRED and name not in checked:
            raise InputError(f"{path}{name}: missing. Set it to {declared.expects()}.")
    return checked


def resolve_options(cls: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` and the defaults, less the options that can have no effect.

    A default that depends on the task or on a searched option is left out: each trial settles it.
    """
    resolved: dict[str, Any] = {}
    for name, declared in options_of(cls).items():
        if not all(_can_be(resolved.get(other), values) for other, values in declared.when.items()):
            continue
        value = given.get(name, declared.default)
        if isinstance(value, IfRange):
            value = value.given(resolved)
        if isinstance(value, Depends) and not isinstance(resolved.get(value.on), Search):
            value = value.given(resolved.get(value.on))
        if not isinstance(value, Depends | Auto):
            resolved[name] = value
    return resolved | {name: value for name, value in given.items() if name not in options_of(cls)}


def construct(cls: type, values: Mapping[str, Any], folder: Path = Path()) -> Any:
    """An instance of `cls` from values by config key. Paths among them start from `folder`."""
    options, parameters = options_of(cls), inspect.signature(cls).parameters
    arguments: dict[str, Any] = {}
    for key, value in values.items():
        value = folder / value.expanduser() if isinstance(value, Path) else value
        declared = options.get(key, Option(key, Any, None))
        if declared.part is None:
            arguments[declared.parameter] = value
        else:
            before = arguments.get(declared.part, parameters[declared.part].default)
            arguments[declared.part] = dataclasses.replace(before, **{declared.parameter: value})
    return cls(**arguments)


def values_of(cls: type, instance: Any) -> dict[str, Any]:
    """The inverse of `construct`, for a dataclass."""
    owners = {
        key: getattr(instance, x.part) if x.part else instance for key, x in options_of(cls).items()
    }
    return {key: getattr(owners[key], x.parameter) for key, x in options_of(cls).items()}


def _can_be(value: Any, allowed: tuple[Any, ...]) -> bool:
    return any(x in allowed for x in (value.values if isinstance(value, Search) else (value,)))
