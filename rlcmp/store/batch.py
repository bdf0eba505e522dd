"""A batch on disk: runs of one structure that train together, their scores and checkpoints.

`batch.json` is replaced in one step, after the checkpoints that it names are whole. Any other
checkpoint is debris, so a crash at any moment leaves the last checkpoint standing.
"""

import io
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlcmp.errors import StorageError, notify
from rlcmp.store import checkpoints
from rlcmp.store.checkpoint_files import checksum, remove_checkpoint
from rlcmp.store.checkpoints import Arrays
from rlcmp.store.records import Fingerprint, Fingerprints, RunName
from rlcmp.system.files import replacing, storing, write_json

FILE_NAME = "batch.json"
METRICS_FILE = "metrics.npz"
_CHECKPOINT = re.compile(r"(policies|state)-\d+\+*(\.orbax-checkpoint-tmp(-\d+)?)?")


class Scores(NamedTuple):
    """One evaluation of all runs of a batch."""

    tick: int
    step: list[int]
    score: list[float]
    diverged: list[bool]


class Saved(NamedTuple):
    """A checkpoint in the batch's folder."""

    name: str
    checksum: int
    ticks: list[int]
    """The moments in training that it holds."""


@dataclass
class Batch:
    folder: Path
    runs: list[RunName]
    devices: int
    width: int
    scores: list[Scores] = field(default_factory=list)
    policies: list[Saved] = field(default_factory=list)
    state: Saved | None = None
    """What training resumes from. A finished batch needs none."""
    finished: bool = False
    made_by: Fingerprints = field(default_factory=dict)
    """Of its task and methods. Empty in a batch of format 1."""
    libraries: list[dict[str, str]] = field(default_factory=list)
    """The versions and device of each process that has trained it, without repeats."""
    metrics: int | None = None
    """The checksum of its metrics, if they are kept."""
    platform: str = "cpu"

    @property
    def number(self) -> int:
        return int(self.folder.name.removeprefix("batch-"))

    @property
    def phase(self) -> str:
        return self.runs[0].phase

    @property
    def has_work(self) -> bool:
        return bool(self.scores or self.state)

    @property
    def tick(self) -> int:
        """How far an unfinished batch has come."""
        return self.state.ticks[0] if self.state else 0

    def commit(self, tick: int, state: Arrays | None, policies: dict[int, Arrays]) -> None:
        """Store the progress up to `tick`, and new `policies` by tick. The end has no `state`."""
        if policies:
            ticks = list(policies)
            stacked = {k: np.stack([policies[t][k] for t in ticks]) for k in policies[ticks[0]]}
            self.policies.append(self._save(f"policies-{ticks[0]}", ticks, stacked))
        self.state = None if state is None else self._save(f"state-{tick}", [tick], state)
        self.finished = state is None
        self.write()
        self.remove_debris()

    def write_metrics(self, arrays: Any) -> None:
        """Before the last `commit`."""
        np.savez(buffer := io.BytesIO(), **arrays)
        with replacing(self.folder / METRICS_FILE) as scratch:
            scratch.write_bytes(buffer.getvalue())
        self.metrics = zlib.crc32(buffer.getvalue())

    def read_metrics(self) -> Arrays | None:
        """None if none were kept, or if they are damaged, which is no reason to train again."""
        path = self.folder / METRICS_FILE
        if self.metrics is None:
            return None
        if not path.is_file() or zlib.crc32(content := path.read_bytes()) != self.metrics:
            notify(f"{path} is missing or damaged, so metrics.csv lacks its runs.")
            return None
        return dict(np.load(io.BytesIO(content)))

    def write(self) -> None:
        record = {name: value for name, value in vars(self).items() if name != "folder"}
        record["made_by"] = {place: x._asdict() for place, x in self.made_by.items()}
        write_json(self.folder / FILE_NAME, record | {"checksum": _checksum(record)})

    def remove_debris(self) -> None:
        named = {saved.name for saved in self._saved()}
        with storing(self.folder):
            for path in checkpoint_folders(self.folder):
                if path.name not in named:
                    remove_checkpoint(path)

    def damaged(self) -> list[Path]:
        """The checkpoints that are missing, or no longer as they were written."""
        return [self.folder / saved.name for saved in self._saved() if not self._intact(saved)]

    def read_state(self, shapes: dict[str, Any]) -> Arrays:
        assert self.state is not None
        return checkpoints.restore(self.folder / self.state.name, shapes, (len(self.runs),))

    def read_policies(
        self, shapes: dict[str, Any], only: int | None = None
    ) -> Iterator[tuple[Scores, Arrays]]:
        """The stored policies [runs, ...] of each evaluation, or `only` of that at one tick."""
        scores = {scores.tick: scores for scores in self.scores}
        for saved in self.policies:
            if only is not None and only not in saved.ticks:
                continue
            if not self._intact(saved):
                raise StorageError(
                    f"{self.folder / saved.name} is damaged. "
                    "Repeat the `rlcmp run` command, which redoes that work."
                )
            leading = len(saved.ticks), len(self.runs)
            arrays = checkpoints.restore(self.folder / saved.name, shapes, leading)
            for place, tick in enumerate(saved.ticks):
                if only in (None, tick):
                    yield scores[tick], {name: x[place] for name, x in arrays.items()}

    def _saved(self) -> list[Saved]:
        return [*self.policies, *([self.state] if self.state else [])]

    def _intact(self, saved: Saved) -> bool:
        return checksum(self.folder / saved.name) == saved.checksum

    def _save(self, name: str, ticks: list[int], arrays: Arrays) -> Saved:
        # Stray files may be keeping a folder of that name alive, and orbax would delete them.
        while any(self.folder.glob(name)) or any(self.folder.glob(f"{name}.*")):
            name += "+"
        checkpoints.save(path := self.folder / name, arrays)
        with storing(path):
            return Saved(name, checksum(path), ticks)


def checkpoint_folders(batch_folder: Path) -> list[Path]:
    """Those that are named as our checkpoints are, whole or half written."""
    return [x for x in batch_folder.iterdir() if _CHECKPOINT.fullmatch(x.name) and x.is_dir()]


def read_batch(folder: Path) -> Batch | None:
    """The batch in `folder`; None if its record is missing or damaged."""
    try:
        record = json.loads((folder / FILE_NAME).read_text(encoding="utf-8"))
        if record.pop("checksum") != _checksum(record):
            return None
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError):
        return None
    batch = Batch(folder, **record)
    batch.runs = [RunName(*run) for run in batch.runs]
    batch.scores = [Scores(*scores) for scores in batch.scores]
    batch.policies = [Saved(*saved) for saved in batch.policies]
    batch.state = batch.state and Saved(*batch.state)
    batch.made_by = {place: Fingerprint(**x) for place, x in record.get("made_by", {}).items()}
    return batch


def _checksum(record: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(record).encode())
