"""Find the stored batches that a plan can go on with, and move the others out of its way."""

import contextlib
import tempfile
from pathlib import Path

from rlcmp.errors import notify
from rlcmp.experiment.placement import placement
from rlcmp.experiment.plan import Plan, Seeds
from rlcmp.store.batch import FILE_NAME, METRICS_FILE, Batch, checkpoint_folders, read_batch
from rlcmp.store.checkpoint_files import remove_checkpoint
from rlcmp.store.manifest import Manifest
from rlcmp.system.files import storing


def sort_batches(
    folder: Path, manifest: Manifest, plan: Plan, *, verify: bool
) -> tuple[list[Batch], dict[Path, str | None]]:
    """The useful batches, and for each other the reason; None if it holds no work.

    To `verify` is to read all checkpoints, and compare their checksums.
    """
    useful: list[Batch] = []
    useless: dict[Path, str | None] = {}
    seeds = plan.tuned_seeds({(t, m): plan.look[t].rounds[-1] for t, m in plan.config.pairs()})
    for path in (folder / "checkpoints" / name for name in manifest.batches):
        if (batch := read_batch(path)) is None:
            useless[path] = f"has a missing or damaged {FILE_NAME}" if path.is_dir() else None
        elif not batch.has_work:
            useless[path] = None
        elif verify and (damaged := batch.damaged()):
            useless[path] = f"has a damaged checkpoint, {damaged[0].name}"
        elif reason := _misfit(batch, plan, seeds):
            useless[path] = reason
        else:
            useful.append(batch)
    return useful, useless


def clear_away(path: Path, reason: str | None) -> None:
    """Set a batch's work aside. Files that rlcmp did not write stay where they are."""
    if not path.is_dir():
        return
    with storing(path):
        if reason is None:
            for half_written in checkpoint_folders(path):
                remove_checkpoint(half_written)
            (path / FILE_NAME).unlink()
        elif ours := [*checkpoint_folders(path), *path.glob(FILE_NAME), *path.glob(METRICS_FILE)]:
            place = Path(tempfile.mkdtemp(prefix="set-aside-", dir=path.parent), path.name)
            place.mkdir()
            for entry in ours:
                entry.rename(place / entry.name)
            notify(f"{path} {reason}. It is now in {place.parent}.")
        with contextlib.suppress(OSError):
            path.rmdir()


def _misfit(batch: Batch, plan: Plan, seeds: Seeds) -> str | None:
    asked = [run.seed < seeds.get((run.task, run.method), 0) for run in batch.runs]
    # Seeds that were trained ahead may share a batch with those of a verdict.
    is_known = all((run.task, run.method) in seeds for run in batch.runs)
    if not (all(asked) or (batch.finished and is_known and any(asked))):
        return "has runs that the config no longer asks for"
    if batch.finished:
        return None
    if not batch.made_by:
        return "was left unfinished by rlcmp 0.1.0, and is trained again"
    if len(batch.runs) > 1.5 * placement(plan).site(plan.structure(batch.runs[0])).batch_size:
        return "is too large for these devices, and is trained again"
    return None
