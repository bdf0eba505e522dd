"""Read a config's tables from a file, a shipped name or a dict, and apply `--set` to them."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rlcmp.errors import InputError, located, match_name
from rlcmp.system.files import read_users_text

ConfigLike = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Iterable[str]

MAX_CONFIG_BYTES = 10_000_000


class Source(NamedTuple):
    tables: dict[str, Any]
    name: str
    folder: Path
    """What relative paths in the config start from."""


def shipped_configs() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    # A wheel has the folder inside the package, and a checkout beside it.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read_source(config: ConfigLike, overrides: Overrides = ()) -> Source:
    if isinstance(config, Mapping):
        source = Source(_copy_tables(config), "experiment", Path.cwd())
    else:
        path = _locate(Path(config).expanduser())
        source = Source(_read_toml(path), path.stem, path.absolute().parent)
    for key, value in parse_overrides(overrides):
        with located(f"--set {'.'.join(key)}"):
            _assign(source.tables, key, value)
    return source


def parse_overrides(overrides: Overrides) -> list[tuple[list[str], Any]]:
    """Each override as the path of its key, and its value."""
    if isinstance(overrides, Mapping):
        return [(_key_path(key), value) for key, value in overrides.items()]
    return [
        _parse_assignment(x) for x in ([overrides] if isinstance(overrides, str) else overrides)
    ]


def _locate(path: Path) -> Path:
    if path.is_file():
        return path
    if path.is_dir() and path.name not in shipped_configs():
        raise InputError(f"{path} is a folder. Give a TOML file, or a shipped config's name.")
    with located(f"there is no file {path}"):
        if len(path.parts) > 1:
            raise InputError("check the path.")
        name = path.name.removesuffix(".toml")
        return shipped_configs()[match_name(name, shipped_configs(), "shipped config")]


def _read_toml(path: Path) -> dict[str, Any]:
    with located(str(path)):
        try:
            return tomllib.loads(read_users_text(path, MAX_CONFIG_BYTES))
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f"this is not valid TOML: {error}. Put text in straight quotes, write true and "
                "false in lower case and decimals like 0.5, and give each key once."
            ) from None


def _parse_assignment(text: str) -> tuple[list[str], Any]:
    # The sign that counts is the first outside quotes: labels may hold one.
    signs = [at for at, char in enumerate(text) if char == "=" and text.count('"', 0, at) % 2 == 0]
    if not signs:
        raise InputError(f"--set {text}: expected key=value, as in --set seeds=10.")
    key, value = text[: signs[0]], text[signs[0] + 1 :].strip()
    try:
        return _key_path(key), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        if value.startswith(("{", "[")):
            raise InputError(
                f"--set {key}: {value} is not valid TOML. Write decimals like 0.5 and text in "
                "double quotes, and put the whole argument in single quotes."
            ) from None
        return _key_path(key), value  # The shell has eaten the quotes around a string.


def _key_path(key: str) -> list[str]:
    try:
        node: Any = tomllib.loads(f"{key} = 0")
    except tomllib.TOMLDecodeError:
        return key.strip().split(".")
    path = []
    while isinstance(node, dict) and len(node) == 1:
        [(part, node)] = node.items()
        path.append(part)
    return path or [key]


def _assign(table: dict[str, Any], path: list[str], value: Any) -> None:
    for depth, part in enumerate(path):
        if part not in table:
            part = next((key for key in table if str(key).lower() == part.lower()), part)
        if depth == len(path) - 1:
            table[part] = _copy_tables(value)
        elif not isinstance(table := table.setdefault(part, {}), dict):
            raise InputError(f"{part} is a value, not a table. Set {part} itself.")


def _copy_tables(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copy_tables(item) for key, item in value.items()}
    return value
