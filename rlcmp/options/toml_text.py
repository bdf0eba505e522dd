"""Write values the way a config spells them."""

import dataclasses
import datetime
import json
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from rlcmp.options.references import Custom
from rlcmp.options.search import Search


def toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else toml_value(key)


def plain(value: Any) -> Any:
    """`value` in types that TOML and JSON have. Of other objects only a description remains."""
    if isinstance(value, Search):
        return plain(value.as_table())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, PurePath | Custom | datetime.date | datetime.time):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {
            field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    return value.item() if isinstance(value, np.generic) else f"<{type(value).__name__} object>"


def toml_value(value: Any) -> str:
    value = plain(value)
    if isinstance(value, Mapping):
        pairs = (f"{toml_key(str(key))} = {toml_value(item)}" for key, item in value.items())
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)


def plain_text(value: Any) -> str:
    """As `toml_value`, but strings go without quotes: for labels and table cells."""
    return text if isinstance(text := plain(value), str) else toml_value(value)
