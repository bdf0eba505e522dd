"""Find the class that `file.py:Name` or `package.module:Name` refers to, and the reverse."""

import hashlib
import importlib
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from rlcmp.errors import InputError, match_name
from rlcmp.system.blame import blaming

_loaded_sources: dict[str, bytes] = {}


class Custom:
    """A user's class or object, and the text that stands for it in configs and tables."""

    def __init__(self, reference: str, target: Any) -> None:
        self.reference, self.target = reference, target

    def __repr__(self) -> str:
        return self.reference

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Custom) and other.target is self.target

    def __hash__(self) -> int:
        return id(self.target)


def is_reference(name: Any) -> bool:
    """Whether `name` is or refers to something of the user's, and is no plain value."""
    return ":" in name if isinstance(name, str) else not isinstance(name, int | float | list | dict)


def resolve(name: Any, folder: Path) -> Custom:
    """`name` is a reference, with paths from `folder`, or else the class or object itself."""
    if isinstance(name, Custom):
        return name
    if not isinstance(name, str):
        cls = name if isinstance(name, type) else type(name)
        reference = f"{cls.__module__}:{cls.__qualname__}"
        return Custom(reference if cls is name else f"<{reference} object>", name)
    place, _, attribute = name.rpartition(":")
    if (
        name.startswith("<")
        or "<locals>" in name
        or (place == "__main__" and not _in_main(attribute))
    ):
        raise not_in_this_process(name)
    target: Any = (
        _load_file(folder / Path(place).expanduser())
        if place.lower().endswith(".py")
        else _import(place, folder)
    )
    for part in attribute.split("."):
        if not hasattr(target, part):
            own = [
                key for key, x in vars(target).items() if callable(x) and not key.startswith("_")
            ]
            part = match_name(part, own, f"name in {place}")
        target = getattr(target, part)
    return Custom(name, target)


def not_in_this_process(name: str) -> InputError:
    return InputError(
        f"{name} was made in a script or notebook, and is not in this process. Define it again "
        "and repeat the rlcmp.run call, which trains nothing and gives the results."
    )


def _in_main(attribute: str) -> bool:
    return hasattr(sys.modules["__main__"], attribute.split(".")[0])


def _import(name: str, folder: Path) -> types.ModuleType:
    with _importing_from(folder), blaming(f"importing {name}"):
        return importlib.import_module(name)


def _load_file(path: Path) -> types.ModuleType:
    """Run the file as a module: once, and again whenever it has changed."""
    if not path.is_file():
        raise InputError(f"there is no file {path}. Paths start from the config's folder.")
    path, source = path.resolve(), path.read_bytes()
    name = f"rlcmp_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if _loaded_sources.get(name) != source:
        _loaded_sources.pop(name, None)
        spec = ModuleSpec(name, SourceFileLoader(name, str(path)), origin=str(path))
        sys.modules[name] = module = module_from_spec(spec)
        module.__file__ = str(path)
        with _importing_from(path.parent), blaming(f"loading {path.name}"):
            # Not through importlib, whose cached bytecode misses an edit made within a second.
            exec(compile(source, path, "exec"), vars(module))
        _loaded_sources[name] = source
    return sys.modules[name]


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let a user's file import its neighbours, as it could if it were run as a script."""
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
