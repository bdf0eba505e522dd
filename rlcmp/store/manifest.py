"""The manifest: which experiment a folder holds, and how it was made."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rlcmp.errors import InputError
from rlcmp.store.migrations import manifest_from_format_1
from rlcmp.system.files import write_json

FILE_NAME = "manifest.json"
FORMAT_VERSION = 2
_OUTPUTS = (
    FILE_NAME,
    "runs.csv",
    "metrics.csv",
    "comparisons.csv",
    "report.html",
    "figures",
    "tables",
    "checkpoints",
)


@dataclass
class Manifest:
    config: dict[str, Any]
    """Resolved: a config that means the same, with every default written out."""
    tasks: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What a report says of each task, so that it need not load the task."""
    versions: dict[str, str] = field(default_factory=dict)
    """Of each library, all that have trained runs here."""
    devices: list[str] = field(default_factory=list)
    batches: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The shape of each batch. Nothing else under `checkpoints/` is ever read or changed."""
    format_1_fingerprints: dict[str, dict[str, str]] = field(default_factory=dict)
    """For batches of that format, which hold none themselves."""
    config_folders: list[str] = field(default_factory=list)
    """Where the user's files were: from this folder, and in full, so that either may be moved."""
    looks: list[int] = field(default_factory=list)
    """The number of seeds at each verdict so far."""
    compared: list[list[str]] = field(default_factory=list)
    """The labels of each task and method in the last verdict."""
    complete: bool = False
    """Whether `runs.csv` holds all that the config asks for."""
    rows: int = 0
    """Of `runs.csv`, to notice if it has been cut short; 0 if that is not known."""
    trained_in: str = "."
    """The folder with the checkpoints, from this one. It differs for an offline evaluation."""
    format_version: int = FORMAT_VERSION
    """That it was read from."""

    def write(self, folder: Path) -> None:
        write_json(folder / FILE_NAME, asdict(self) | {"format_version": FORMAT_VERSION}, indent=1)


def read_manifest(folder: Path) -> Manifest:
    path = folder / FILE_NAME
    if not path.is_file():
        raise InputError(
            f"{folder} holds no experiment: it has no {FILE_NAME}. "
            "Give the --out folder of an `rlcmp run`."
        )
    try:
        fields = json.loads(path.read_text(encoding="utf-8-sig"))
        version = fields["format_version"]
        if version == 1:
            fields, version = manifest_from_format_1(fields, folder), 2
        if version == FORMAT_VERSION:
            return Manifest(**fields)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path} is damaged, or not rlcmp's. Restore it, or use another folder."
        ) from None
    raise InputError(
        f"{path} has format version {version}, and this rlcmp reads 1 to {FORMAT_VERSION}. "
        "Upgrade rlcmp."
    )


def refuse_foreign_outputs(folder: Path) -> None:
    """Raise an `InputError` unless results can go into `folder` and overwrite nothing."""
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise InputError(f"{folder} is a file, or lies under one. Give a folder as --out.")
    if taken := [name for name in _OUTPUTS if (folder / name).exists()]:
        raise InputError(
            f"{folder} already holds {taken[0]}, which would be overwritten. Choose another --out."
        )
