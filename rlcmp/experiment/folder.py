"""An experiment's folder: who may write to it, its manifest, and its batches."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock
import jax

from rlcmp.config.question import Look
from rlcmp.errors import InputError
from rlcmp.experiment import hosts, provenance
from rlcmp.experiment.changes import conflicts
from rlcmp.experiment.fingerprints import changes, fingerprints
from rlcmp.experiment.housekeeping import clear_away, sort_batches
from rlcmp.experiment.placement import placement
from rlcmp.experiment.plan import Plan, Seeds
from rlcmp.experiment.sites import Site
from rlcmp.store import manifest as manifests
from rlcmp.store.batch import Batch, read_batch
from rlcmp.store.manifest import Manifest, looks_with, read_manifest, refuse_foreign_outputs
from rlcmp.store.records import RunName
from rlcmp.system.files import check_writable, remove_partial_files, storing

_SHOWN_CONFLICTS = 8
_SHAPE_KEYS = ("platform", "devices", "width")
_ANOTHER_FOLDER = "Choose another --out."


def check_folder(folder: Path, plan: Plan) -> None:
    """Raise an `InputError` unless `plan` can start, resume or extend an experiment in `folder`."""
    if manifest := _manifest_to_extend(folder, plan):
        _check_code(folder, manifest, plan, sort_batches(folder, manifest, plan, verify=False)[0])
    check_writable(folder)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer of `folder`. The system frees the lock of a process that dies."""
    if not hosts.is_leader():
        yield
        return
    with storing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            (lock := filelock.FileLock(folder / ".lock", blocking=False)).acquire()
        except filelock.Timeout:
            raise InputError(
                f"{folder} is in use by another rlcmp. Wait for it, or choose another --out."
            ) from None
    try:
        yield
    finally:
        lock.release()


class Store:
    """The folder of an experiment that is being trained.

    The leading host, which holds it `locked`, repairs it and writes the manifest.
    """

    def __init__(self, folder: Path, plan: Plan) -> None:
        self.folder, self._plan, config = folder, plan, plan.config
        self.manifest = Manifest(config.as_tables())
        self.batches: list[Batch] = []
        if not hosts.is_leader():
            return
        self.manifest = _manifest_to_extend(folder, plan) or self.manifest
        self.batches, useless = sort_batches(folder, self.manifest, plan, verify=True)
        _check_code(folder, self.manifest, plan, self.batches)

        self.manifest.complete &= self.manifest.looks[-1:] == [plan.look] and not useless
        tuned = {batch.runs[0].task for batch in self.batches if batch.phase == "tune"}
        self.manifest.tuned_for = {
            task: self.manifest.tuned_for[task] if task in tuned else question.verdict.measure
            for task, question in plan.look.items()
        }
        self.manifest.config = config.as_tables()
        if config.reaches_outside:
            self.manifest.config_folders = [_path_from(folder, config.folder), str(config.folder)]
        remove_partial_files(folder, folder / "figures", folder / "tables", *useless)
        remove_partial_files(*(batch.folder for batch in self.batches))
        for path, reason in useless.items():
            clear_away(path, reason)
        for batch in self.batches:
            batch.remove_debris()
        self._write_manifest()

    def add_batches(self, parts: list[tuple[list[RunName], Site]]) -> None:
        """Record a new batch for each list of runs."""
        number, new = max((batch.number for batch in self.batches), default=-1) + 1, []
        for runs, site in parts:
            while (path := self.folder / "checkpoints" / f"batch-{number:04d}").exists():
                number += 1
            made_by = {
                place: fingerprints(self._plan)[place] for place in provenance.places_of(runs)
            }
            shape = len(site.devices), site.width_for(len(runs))
            new.append(Batch(path, runs, *shape, made_by=made_by, platform=site.platform))
            number += 1
        self.batches += new
        if not all(batch.finished for batch in self.batches):
            in_use = placement(self._plan).in_use() * jax.process_count()
            self.manifest.devices = [x.device_kind for kind in in_use for x in kind.members]
        self._write_manifest()  # First, so that a crash leaves no folder that is not known as ours.
        for batch in new:
            batch.write()

    def set_aside_short_trials(self, failed: Batch) -> None:
        """Those that led up to a batch that met a fault, which would bar the mended code."""
        pairs = {(run.task, run.method) for run in failed.runs}
        pairs -= self.manifest.seeds_of_pairs().keys()
        for batch in (x for x in self.batches if x.finished and self._plan.is_short(x.runs[0])):
            if {(run.task, run.method) for run in batch.runs} <= pairs:
                clear_away(batch.folder, "holds short trials of what has just failed")

    def share(self) -> None:
        """Let the other hosts read the batches that the leader has recorded."""
        hosts.meet()
        if not hosts.is_leader():
            names = read_manifest(self.folder).batches
            self.batches = [
                x for name in names if (x := read_batch(self.folder / "checkpoints" / name))
            ]
        hosts.meet()
        for batch in (batch for batch in self.batches if not batch.finished):
            if change := next(changes(batch.made_by, fingerprints(self._plan)), None):
                raise InputError(f"{change} on this host. Give all hosts the same code and data.")

    def looks(self) -> list[Look]:
        """The folder's, with the plan's own as the last."""
        return looks_with(self.folder, self._plan.look)

    def record_round(self, seeds: Seeds, rows: int, *, is_last: bool) -> None:
        """Record that `runs.csv` has those `seeds`, and that their verdict is about to be seen."""
        self.manifest.looks, self.manifest.seeds = self.looks(), {}
        for (task, method), count in seeds.items():
            self.manifest.seeds.setdefault(task, {})[method] = count
        self.manifest.complete, self.manifest.rows = is_last, rows
        self.manifest.versions = provenance.all_versions(self.manifest.versions, self.batches)
        self._write_manifest()

    def _write_manifest(self) -> None:
        self.manifest.batches = {
            x.folder.name: {"runs": len(x.runs)} | {key: vars(x)[key] for key in _SHAPE_KEYS}
            for x in self.batches
        }
        self.manifest.write(self.folder)


def _manifest_to_extend(folder: Path, plan: Plan) -> Manifest | None:
    """None for a fresh folder."""
    if not (folder / manifests.FILE_NAME).exists():
        refuse_foreign_outputs(folder)
        return None
    manifest = read_manifest(folder)
    if manifest.trained_in != ".":
        raise InputError(f"{folder} holds an offline evaluation. {_ANOTHER_FOLDER}")
    if manifest.format_version == 1 and (folder / "metrics.csv").exists():
        raise InputError(
            f"{folder} holds a metrics.csv of yours, which would be overwritten. Rename it."
        )
    if found := conflicts(manifest, plan):
        cure = f"Only seeds, tasks and methods can be added to one. {_ANOTHER_FOLDER}"
        lines, cures = zip(*found, strict=True)
        raise _refusal(
            f"{folder} holds another experiment:",
            lines,
            " ".join(dict.fromkeys(cures)) if all(cures) else cure,
        )
    return manifest


def _check_code(folder: Path, manifest: Manifest, plan: Plan, batches: list[Batch]) -> None:
    if found := provenance.obstacles(batches, manifest, plan):
        cure = "Runs of different code are never mixed. Undo the change, or choose another --out."
        raise _refusal(f"{folder} was trained with other code:", list(map(str, found)), cure)


def _refusal(opening: str, lines: Sequence[str], cure: str) -> InputError:
    more = len(lines) - _SHOWN_CONFLICTS
    shown = [*lines[:_SHOWN_CONFLICTS], *[f"and {more} more"] * (more > 0)]
    return InputError("\n  ".join([opening, *shown]) + f"\n{cure}")


def _path_from(start: Path, target: Path) -> str:
    start, target = start.resolve(), target.resolve()
    return os.path.relpath(target, start) if start.anchor == target.anchor else str(target)
