"""The results of an experiment, as users hold them in Python."""

import dataclasses
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from rlcmp.analysis import report
from rlcmp.analysis.evidence import Evidence
from rlcmp.analysis.findings import Findings
from rlcmp.analysis.score_file import read_scores
from rlcmp.analysis.score_questions import look_at_scores
from rlcmp.config.columns import RUN_COLUMNS
from rlcmp.config.source import Overrides
from rlcmp.errors import InputError, located
from rlcmp.store.manifest import Manifest, looks_with, read_manifest, refuse_foreign_outputs
from rlcmp.store.tables import read_csv, write_csv
from rlcmp.system.files import check_writable, storing, write_text

if TYPE_CHECKING:
    from rlcmp.experiment.offline import StoredExperiment

_SCORES_MARK = ".rlcmp-report"


class Results:
    """Tables, the verdict and the stored policies. It shows itself in a notebook."""

    def __init__(self, folder: Path, evidence: Evidence, manifest: Manifest | None = None) -> None:
        self.folder = folder
        self.manifest = manifest
        self.findings = Findings(evidence)

    @classmethod
    def load(cls, folder: Path) -> "Results":
        manifest = read_manifest(folder)
        if not manifest.looks:
            raise InputError(f"{folder} is not finished. Repeat its `rlcmp run` command to go on.")
        versions = ", ".join(f"{name} {version}" for name, version in manifest.versions.items())
        devices = f"{len(manifest.devices)} × {manifest.devices[0]}"
        evidence = Evidence(
            _read_runs(folder / "runs.csv", manifest),
            title=(folder / manifest.trained_in).resolve().name,
            config=manifest.config,
            task_facts=manifest.tasks,
            looks=manifest.looks,
            tuned_for=manifest.tuned_for,
            is_finished=manifest.complete,
            provenance=f"Trained on {devices}, with {versions}.",
            budgets=None if manifest.trained_in == "." else read_csv(folder / "budgets.csv"),
        )
        return cls(folder, evidence, manifest)

    @classmethod
    def from_scores(cls, path: Path, folder: Path, overrides: Overrides = ()) -> "Results":
        """The results in another tool's CSV file, claiming `folder` for their report."""
        runs = read_scores(path)
        with located(str(path)):
            looks = [look_at_scores(runs, overrides)]
        evidence = Evidence(runs, path.stem, looks=looks, provenance=f"Scores from {path.name}.")
        check_writable(folder)
        if (
            not (folder / _SCORES_MARK).is_file()
            or (folder / _SCORES_MARK).read_text("utf-8") != path.name
        ):
            refuse_foreign_outputs(folder)
            write_text(folder / _SCORES_MARK, path.name)
        return cls(folder, evidence)

    @property
    def runs(self) -> pd.DataFrame:
        """A row for each run and evaluation, as in `runs.csv`."""
        return self.findings.evidence.runs

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row for each run, stretch of training and metric, as in `metrics.csv`."""
        path = self.folder / (self.manifest.trained_in if self.manifest else ".") / "metrics.csv"
        if not path.is_file():
            raise InputError(f"there is no {path}: none of its runs kept metrics.")
        return read_csv(path)

    @property
    def comparisons(self) -> pd.DataFrame:
        """A row for each task and pair of methods, as in `comparisons.csv`."""
        return self.findings.comparisons

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each task and method."""
        return self.findings.summary

    @property
    def verdict(self) -> str:
        return report.verdict_text(self.findings)

    def policy(
        self,
        task: str,
        method: str,
        seed: int = 0,
        step: int | None = None,
        trial: int | None = None,
    ) -> Any:
        """The greedy policy of a final run, restored from its checkpoint.

        Call it with an observation to get an action. A policy with memory has `init()` and
        `step(memory, observation)` instead.

        Args:
            step: that of an earlier evaluation, in place of the last.
            trial: a tuning run in place of the final one, if `keep_tuning` stored it.
        """
        return self._experiment.policy(task, method, seed, step, trial)

    def parameters(
        self,
        task: str,
        method: str,
        seed: int = 0,
        step: int | None = None,
        trial: int | None = None,
    ) -> dict[str, Any]:
        """The arrays behind `policy`, by name."""
        return self._experiment.snapshot(task, method, seed, step, trial)[1]

    def evaluate(self, overrides: Overrides = (), *, show_progress: bool = True) -> "Results":
        """Score all stored policies again, into the next free folder under `evaluations/`."""
        experiment = self._open(overrides)
        if not experiment.manifest.complete:
            raise InputError(f"{self.folder} is not finished. Finish its `rlcmp run` first.")
        check_writable(experiment.folder)
        table = experiment.evaluate(show_progress=show_progress)
        folder = _new_numbered_folder(experiment.folder / "evaluations")
        write_csv(folder / "runs.csv", table)
        write_csv(folder / "budgets.csv", self.findings.budgets)
        config = experiment.plan.config.as_tables()
        changed: dict[str, Any] = {"config": config, "rows": len(table), "trained_in": "../.."}
        look = {  # It adds no seeds, and so tests at no other numbers of them.
            task: dataclasses.replace(x, rounds=sorted({*experiment.manifest.seeds[task].values()}))
            for task, x in experiment.plan.look.items()
        }
        changed["looks"] = looks_with(experiment.folder, look)
        dataclasses.replace(experiment.manifest, **changed).write(folder)
        return Results.load(folder)

    def write_report(self) -> None:
        report.write_report(self.findings, self.folder)

    def __repr__(self) -> str:
        return f"{report.terminal_text(self.findings)}\n\nReport: {self.folder / 'report.html'}"

    def _repr_html_(self) -> str:
        return report.notebook_html(self.findings)

    @cached_property
    def _experiment(self) -> "StoredExperiment":
        return self._open(())

    def _open(self, overrides: Overrides) -> "StoredExperiment":
        from rlcmp.experiment.offline import StoredExperiment  # A report needs no JAX.

        if self.manifest is None:
            raise InputError("scores from a CSV file come with no policies.")
        folder = Path(os.path.normpath(self.folder / self.manifest.trained_in))
        return StoredExperiment(folder, self.manifest, self.runs, overrides)


def _read_runs(path: Path, manifest: Manifest) -> pd.DataFrame:
    runs = read_csv(path)
    # A round writes its table just before its manifest.
    is_exact = manifest.complete and manifest.rows
    is_whole = len(runs) == manifest.rows if is_exact else len(runs) >= manifest.rows
    has_cells = set(RUN_COLUMNS) <= set(runs) and runs["diverged"].dtype == bool
    if not (is_whole and has_cells and _has_all_seeds(runs, manifest)):
        command = "run" if manifest.trained_in == "." else "evaluate"
        raise InputError(
            f"{path} has been cut short or changed. "
            f"Repeat the `rlcmp {command}` command, which writes it again and trains nothing."
        )
    if manifest.complete:
        return runs
    pairs = pd.MultiIndex.from_frame(runs[["task", "method"]])
    seeds = pd.Series(manifest.seeds_of_pairs()).reindex(pairs, fill_value=0).to_numpy()
    is_later = (runs["seed"] >= seeds) & ((runs["phase"] == "final") | (seeds == 0))
    return runs[~is_later].reset_index(drop=True)


def _has_all_seeds(runs: pd.DataFrame, manifest: Manifest) -> bool:
    finals = runs[runs["phase"] == "final"].dropna(subset=["score"])
    count = len(finals.drop_duplicates(["task", "method", "seed"]))
    return count >= sum(manifest.seeds_of_pairs().values())


def _new_numbered_folder(parent: Path) -> Path:
    with storing(parent):
        parent.mkdir(exist_ok=True)
        taken = [int(path.name) for path in parent.iterdir() if path.name.isdecimal()]
        (folder := parent / f"{max(taken, default=0) + 1:03d}").mkdir()
    return folder
