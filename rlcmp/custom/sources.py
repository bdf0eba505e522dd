"""Digest the code and data that an object reaches, in a way that no version of JAX affects.

It follows live objects and not files, so that it sees into a running script or a notebook, and
leaves out what else they hold, such as a config that grows.
"""

import argparse
import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import jax
import numpy as np

from rlcmp.custom.syntax import function_syntax, global_names, own_code_digest
from rlcmp.system.blame import is_users

_INFRASTRUCTURE = {*sys.stdlib_module_names, "jax", "jaxlib", "flax", "optax", "chex", "numpy"}
_INFRASTRUCTURE |= {"scipy", "pandas", "ml_dtypes"}
"""Libraries whose upgrade changes what a task or method computes by rounding at most."""
UNKNOWN = "unknown"


class Sources(NamedTuple):
    users: str
    """A digest of the user's own code and data."""
    rlcmp: str
    """A digest of the modules of rlcmp that are reached."""
    packages: dict[str, str]
    """The versions of the outside packages that are reached."""


def survey(things: Iterable[Any]) -> Sources:
    walk = _Walk()
    for thing in things:
        # Code that is installed is still the user's, if it is what the config names.
        walk.own_packages.add(_package(thing) or "")
        try:
            walk.visit(thing)
        except Exception:  # Looking at a user's object can run any code of theirs.
            return Sources(UNKNOWN, UNKNOWN, {})
    versions = {name: x for name in sorted(walk.packages) if (x := _version(name))}
    return Sources(walk.digest.hexdigest()[:16], own_code_digest(walk.rlcmp_modules), versions)


class _Walk:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.packages: set[str] = set()
        self.own_packages: set[str] = set()
        self.rlcmp_modules: set[str] = set()
        self._names: set[str] = set()
        """All that the user's functions have mentioned so far."""
        self._seen: dict[int, tuple[str, Any]] = {}
        """By `id`: the digest when each object was met, and the object, to keep its `id`."""

    def visit(self, thing: Any, folder: Path = Path()) -> None:
        """`folder` is that of the source file that mentions `thing`."""
        if isinstance(thing, str | os.PathLike):
            self._text(os.fsdecode(thing), folder)
        elif thing is None or isinstance(thing, int | float | complex | bytes | range):
            self._note(repr(thing.item() if isinstance(thing, np.generic) else thing))
        elif isinstance(thing, ModuleType):
            self._module(thing, folder)
        elif id(thing) in self._seen:
            self._note(self._seen[id(thing)][0])
        else:
            if not isinstance(thing, tuple):  # Equal tuples are one object, or not, by chance.
                self._seen[id(thing)] = self.digest.hexdigest(), thing
            for part in self._parts(thing):
                self.visit(part, folder)

    def _parts(self, thing: Any) -> Iterable[Any]:
        if isinstance(thing, Mapping):
            return thing.items()
        if isinstance(thing, list | tuple):
            return [*thing, type(thing)]
        if isinstance(thing, set | frozenset):
            return sorted(thing, key=repr)
        if isinstance(thing, type):
            return self._class_parts(thing)
        if isinstance(thing, functools.partial):
            return thing.func, thing.args, thing.keywords
        if isinstance(thing, MethodType | classmethod | staticmethod):
            return thing.__func__, getattr(thing, "__self__", None)
        if isinstance(thing, enum.Enum):
            return thing.name, thing.value
        if isinstance(thing, SimpleNamespace | argparse.Namespace):
            return sorted(vars(thing).items())
        if isinstance(thing, property | functools.cached_property):
            return [thing.fget if isinstance(thing, property) else thing.func]
        if callable(thing) and inspect.getattr_static(thing, "__wrapped__", None) is not None:
            return [thing.__wrapped__, *self._function_parts(thing, is_wrapper=True)]
        if isinstance(thing, FunctionType):
            return self._function_parts(thing)
        if hasattr(type(thing), "tocoo"):
            return thing.shape, np.array(thing.tocoo().coords, np.int64), thing.tocoo().data
        if hasattr(type(thing), "__array__"):
            return () if isinstance(thing, jax.core.Tracer) else self._array_parts(thing)
        return self._object_parts(thing)

    def _function_parts(self, function: Any, *, is_wrapper: bool = False) -> Iterable[Any]:
        if not isinstance(function, FunctionType):
            return []
        # A wrapper takes the `__module__` of what it wraps, but its globals are its own.
        if not self._is_users(function.__globals__.get("__name__")):
            # What a library's function was made with, such as an optimiser's learning rate.
            kinds = float | FunctionType | tuple
            return [] if is_wrapper else [x for x in _closure(function) if isinstance(x, kinds)]
        syntax, scope = function_syntax(function), function.__globals__
        self._note(syntax.text)
        self._names.update(syntax.names)
        used = [scope[x] for x in global_names(function.__code__) if x in scope and x != "__file__"]
        used += _closure(function)
        used += [sys.modules[name] for name in syntax.imports if name in sys.modules]
        folder = Path(function.__code__.co_filename).parent
        for thing in (*used, *syntax.strings):
            self.visit(thing, folder)
        return function.__defaults__, function.__kwdefaults__

    def _class_parts(self, cls: type) -> Iterable[Any]:
        if not self._is_users(cls.__module__):
            return
        members = sorted(vars(cls).items())
        yield from cls.__bases__
        yield getattr(cls, "_field_defaults", None)
        if dataclasses.is_dataclass(cls):
            yield from (
                x.default_factory for x in dataclasses.fields(cls) if callable(x.default_factory)
            )
        # Code goes first, since it tells which private values matter.
        yield from (x for name, x in members if _is_code(x) and not _is_generated(name, x))
        yield from ((name, x) for name, x in members if not _is_code(x) and self._matters(name))

    def _object_parts(self, thing: Any) -> Iterable[Any]:
        cls = type(thing)
        yield cls
        values = getattr(thing, "__dict__", {})
        if self._is_users(cls.__module__):
            # Whether a property has been cached yet must make no difference. Its code counts.
            values = {
                k: x
                for k, x in values.items()
                if not _is_code(inspect.getattr_static(cls, k, None))
            }
            slots = getattr(cls, "__slots__", ())
            values = values | {name: getattr(thing, name, None) for name in slots}
            yield from ((name, x) for name, x in sorted(values.items()) if self._matters(name))
        elif _package(thing) == "flax" and hasattr(thing, "wrapped"):  # A module's property.
            yield thing.wrapped
        elif dataclasses.is_dataclass(thing) or _package(thing) == "rlcmp":
            names = inspect.signature(cls).parameters
            yield from (getattr(thing, name, None) for name in names if name != "parent")

    def _array_parts(self, array: Any) -> Iterable[Any]:
        if jax.dtypes.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key):
            array = jax.random.key_data(array)
        array = np.asarray(array)
        if array.dtype == object:
            return array.ravel().tolist()
        self.digest.update(array.tobytes())
        return array.shape

    def _module(self, module: ModuleType, folder: Path) -> None:
        """Of a module, what counts is the members that the user's code names."""
        if not self._is_users(module.__name__) and module.__name__ != "rlcmp":
            return
        members = {name: getattr(module, name) for name in self._names.intersection(dir(module))}
        for name, member in sorted(members.items()):
            is_submodule = str(getattr(member, "__name__", "")).startswith(f"{module.__name__}.")
            if not name.startswith("__") and (is_submodule or not inspect.ismodule(member)):
                self.visit(member, folder)

    def _text(self, text: str, folder: Path) -> None:
        """The name of a file stands for its contents, so that it may move but not change."""
        if file := next(filter(os.path.isfile, (str(folder / text), text)), None):
            self.digest.update(Path(file).read_bytes().replace(b"\r\n", b"\n"))
        elif not (Path(text).is_absolute() and os.path.isdir(text)):  # noqa: PTH112
            self._note(text)

    def _is_users(self, module_name: str | None) -> bool:
        """Tell whose a module is. If it is not the user's, note whose."""
        package = (module_name or "__main__").partition(".")[0]
        if package == "rlcmp":
            self.rlcmp_modules.add(str(module_name))
            return False
        module = sys.modules.get(module_name or "")
        # A folder without an `__init__.py` has only a path.
        file = getattr(module, "__file__", None) or next(
            iter(getattr(module, "__path__", ())), None
        )
        if package == "__main__" or (file and is_users(file)):
            return True
        if package in _INFRASTRUCTURE:
            return False
        self.packages.add(package)
        return package in self.own_packages

    def _matters(self, name: str) -> bool:
        """Libraries keep private attributes of their own on the classes that they build."""
        unmangled = name[max(name.find("__"), 0) :]
        return not name.startswith("_") or (unmangled in self._names and not name.endswith("__"))

    def _note(self, text: str) -> None:
        self.digest.update(text.encode(errors="backslashreplace") + b"\0")


def _closure(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It is empty.
            values.append(cell.cell_contents)
    return values


def _is_code(member: Any) -> bool:
    kinds = FunctionType | property | functools.cached_property | staticmethod | classmethod
    return isinstance(member, kinds) or (_package(member) == "flax" and hasattr(member, "wrapped"))


def _is_generated(name: str, member: Any) -> bool:
    """As by `dataclass` or for annotations, in another way under each version of Python."""
    if name.startswith("__annotate"):
        return True
    code = getattr(inspect.unwrap(member), "__code__", None)
    return (
        name.startswith("__")
        and name != "__call__"
        and getattr(code, "co_filename", "") == "<string>"
    )


def _package(thing: Any) -> str | None:
    module = getattr(thing, "__module__", None)
    return module.partition(".")[0] if isinstance(module, str) else None


@functools.cache
def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return getattr(sys.modules.get(package), "__version__", None)
