"""Expand the tables under `[tasks]` or `[methods]`: one variant for each value of a `compare`."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlcmp.config import catalog
from rlcmp.config.settings import Settings
from rlcmp.errors import InputError, located
from rlcmp.options.declaration import options_of, takes_any_key
from rlcmp.options.references import is_reference, resolve
from rlcmp.options.resolution import proper_keys, values_of
from rlcmp.options.search import Search
from rlcmp.options.toml_text import plain, toml_key, toml_value
from rlcmp.system.blame import blaming

MAX_ENTRIES = 500
_SHARED_KEYS = {"task": ("name", "steps", "evaluation", "verdict"), "method": ("name", "tasks")}


@dataclass(frozen=True)
class Variant:
    family: str
    """The label in the config."""
    path: str
    """The table's place in the config, with a closing dot."""
    name: str
    cls: Any
    shared: dict[str, Any]
    """The keys that are not the class's own."""
    options: dict[str, Any]
    compared: dict[str, Any]

    def label(self, used: Mapping[str, Any]) -> str:
        """It names those compared values that are among the options `used`."""
        shown = {k: plain(v) for k, v in self.compared.items() if k in used or k in self.shared}
        details = (v if isinstance(v, str) else f"{k}={toml_value(v)}" for k, v in shown.items())
        return f"{self.family}[{', '.join(details)}]" if shown else self.family


def variants(kind: str, section: Mapping[str, Any], folder: Path) -> Iterator[Variant]:
    """`kind` is "task" or "method", and the paths of users' files start from `folder`."""
    if not section:
        example = "queue" if kind == "task" else "q_learning"
        raise InputError(f'{kind}s: missing. Add a table [{kind}s.mine] with name = "{example}".')
    for family, table in section.items():
        where = f"{kind}s.{toml_key(str(family))}"
        if not isinstance(family, str) or not family.strip() or not family.isprintable():
            raise InputError(f"{where}: a label is one line of text, not empty.")
        if isinstance(table, str | int | float | list):
            raise InputError(f"{where}: expected a table. Write [{kind}s.LABEL] above its keys.")
        table = table if isinstance(table, Mapping) else {"name": table}
        table = proper_keys(table, _SHARED_KEYS[kind], f"{where}.", others=True)
        lists = {k: v for k, value in table.items() if (v := _compared(value, f"{where}.{k}"))}
        if math.prod(map(len, lists.values())) > MAX_ENTRIES:
            raise InputError(f"{where}: compare makes over {MAX_ENTRIES} entries. Use a grid.")
        for values in itertools.product(*lists.values()):
            yield _variant(kind, family, table, dict(zip(lists, values, strict=True)), folder)


def _variant(
    kind: str, family: str, table: dict[str, Any], compared: dict[str, Any], folder: Path
) -> Variant:
    path, options = f"{kind}s.{toml_key(family)}.", table | compared
    shared = {key: options.pop(key) for key in _SHARED_KEYS[kind] if key in options}
    name, own = _as_class_and_options(shared.get("name", family))
    with located(
        f"{path}name" + " is missing, and the label is no name either" * ("name" not in shared)
    ):
        found = catalog.find(kind, name, folder)
        cls: Any = (
            found.target
            if isinstance(found.target, type) or _is_factory(found.target)
            else lambda: found.target
        )
        with blaming("reading its constructor"):
            valid, open_ended = (*options_of(cls), *_SHARED_KEYS[kind]), takes_any_key(cls)
    if clashes := set(options_of(cls)) & set(_SHARED_KEYS[kind]):
        raise InputError(
            f"{path}name: configs use the key {min(clashes)!r} themselves. Rename that parameter "
            f"of {found}."
        )
    options = own | proper_keys(
        options, valid, path, others=open_ended, top_level=options_of(Settings)
    )
    for key, declared in options_of(cls).items():
        if key in options and declared.takes_users_code:
            with located(f"{path}{key}"):
                options[key] = _with_models_loaded(options[key], folder)
    compared = proper_keys(compared, valid, path, others=open_ended)
    if "name" in compared:
        compared["name"] = found
    return Variant(family, path, found.reference, cls, shared, options, compared)


def _is_factory(target: Any) -> bool:
    return callable(target) and hasattr(target, "__code__")


def _as_class_and_options(name: Any) -> tuple[Any, dict[str, Any]]:
    """A plain dataclass object as its class and fields, which the manifest can record."""
    cls: Any = type(name)
    if "__dataclass_fields__" not in vars(cls):
        return name, {}
    declared, fields = (
        options_of(cls),
        {field.name for field in dataclasses.fields(cls) if field.init},
    )
    if {x.part or x.parameter for x in declared.values()} != fields or {"name", "steps"} & fields:
        return name, {}
    return cls, {
        key: x for key, x in values_of(cls, name).items() if x is not declared[key].default
    }


def _with_models_loaded(value: Any, folder: Path) -> Any:
    if isinstance(value, Search):
        value = value.as_table()
    if isinstance(value, Mapping):
        return {kind: _with_models_loaded(items, folder) for kind, items in value.items()}
    if isinstance(value, list | tuple):
        return [_with_models_loaded(item, folder) for item in value]
    return resolve(value, folder) if is_reference(value) else value


def _compared(value: Any, path: str) -> list[Any] | None:
    if not isinstance(value, Mapping) or [str(key).lower() for key in value] != ["compare"]:
        return None
    [values] = value.values()
    if not isinstance(values, list | tuple) or not values:
        raise InputError(f"{path}: compare takes a list of values, not {toml_value(values)}.")
    return list(values)
