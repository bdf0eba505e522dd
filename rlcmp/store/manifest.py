"""The manifest: which experiment a folder holds, and how it was made."""

import contextlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rlcmp.config.question import Look, Question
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
    looks: list[Look] = field(default_factory=list)
    """What each command that reached a verdict asked, the last being the one in force."""
    seeds: dict[str, dict[str, int]] = field(default_factory=dict)
    """By task and method, how many the last verdict had."""
    tuned_for: dict[str, str] = field(default_factory=dict)
    """By task, the measure by which trials are chosen: that of its first verdict."""
    complete: bool = False
    """Whether `runs.csv` holds all that the config asks for."""
    rows: int = 0
    """Of `runs.csv`, to notice if it has been cut short; 0 if that is not known."""
    trained_in: str = "."
    """The folder with the checkpoints, from this one. It differs for an offline evaluation."""
    format_version: int = FORMAT_VERSION
    """That it was read from."""

    def seeds_of_pairs(self) -> dict[tuple[str, str], int]:
        return {(task, m): n for task, counts in self.seeds.items() for m, n in counts.items()}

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
            looks = [
                {task: Question.from_table(x) for task, x in look.items()}
                for look in fields["looks"]
            ]
            return Manifest(**fields | {"looks": looks})
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path} is damaged, or not rlcmp's. Restore it, or use another folder."
        ) from None
    raise InputError(
        f"{path} has format version {version}, and this rlcmp reads 1 to {FORMAT_VERSION}. "
        "Upgrade rlcmp."
    )


def looks_with(folder: Path, look: Look) -> list[Look]:
    """All that have been taken at the experiment in `folder`, offline too, and then `look`."""
    # Each evaluation carries the looks before it, so that it need not write outside its folder.
    histories = [read_manifest(folder).looks]
    for path in sorted(folder.glob(f"evaluations/*/{FILE_NAME}")):
        with contextlib.suppress(InputError):
            histories.append(read_manifest(path.parent).looks)
    looks = max(histories, key=len)
    return looks if looks[-1:] == [look] else [*looks, look]


def refuse_foreign_outputs(folder: Path) -> None:
    """Raise an `InputError` unless results can go into `folder` and overwrite nothing."""
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise InputError(f"{folder} is a file, or lies under one. Give a folder as --out.")
    if taken := [name for name in _OUTPUTS if (folder / name).exists()]:
        raise InputError(
            f"{folder} already holds {taken[0]}, which would be overwritten. Choose another --out."
        )
