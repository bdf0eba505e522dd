"""The commands, as Python functions."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rlcmp.config.source import ConfigLike, Overrides, read_source
from rlcmp.errors import InputError, notify
from rlcmp.system.files import check_writable

if TYPE_CHECKING:
    from rlcmp.exact.solution import Solution
    from rlcmp.experiment.estimate import Estimate
    from rlcmp.experiment.plan import Plan
    from rlcmp.results import Results

# Imports wait until they are needed: a typo in a config should not cost the time to load pandas,
# nor a report the time to load JAX.

Folder = str | os.PathLike[str]


def run(
    config: ConfigLike,
    out: Folder | None = None,
    overrides: Overrides = (),
    *,
    progress: bool = True,
) -> "Results":
    """Train, evaluate and compare. The same call resumes, and trains only what is missing.

    Args:
        config: a shipped config's name, the path of a TOML file, or a dict of the same form.
        out: the folder for the results; by default `runs/<config name>`.
        overrides: like `--set`: `{"evaluation.steps": 1000}` or `["evaluation.steps=1000"]`.
        progress: whether to show progress.
    """
    plan, folder = _checked_plan(config, out, overrides)

    from rlcmp.accelerator.devices import on_the_cpu
    from rlcmp.experiment import hosts
    from rlcmp.experiment.driver import train_experiment
    from rlcmp.experiment.folder import locked
    from rlcmp.experiment.offline import remember_config

    def report_so_far() -> None:
        from rlcmp.results import Results

        Results.load(folder).write_report()

    with locked(folder), on_the_cpu():
        train_experiment(plan, folder, report_so_far, show_progress=progress)
        remember_config(folder, plan.config)
        results = report(folder) if hosts.is_leader() else None
        hosts.meet()
    return results or load(folder)


def dry_run(config: ConfigLike, out: Folder | None = None, overrides: Overrides = ()) -> "Estimate":
    """Check all that `run` would, and say what it would take. Nothing is written."""
    from rlcmp.experiment.estimate import estimate

    return estimate(_checked_plan(config, out, overrides)[0])


def load(folder: Folder) -> "Results":
    """The results that `run` stored in `folder`."""
    from rlcmp.results import Results

    results = Results.load(Path(folder).expanduser())
    if not results.findings.evidence.is_finished:
        notify(f"{folder} is not finished. These are the results of its last verdict.")
    return results


def report(source: Folder, out: Folder | None = None, overrides: Overrides = ()) -> "Results":
    """Write the report, tables and figures of stored results. Nothing is trained.

    Args:
        source: an experiment's folder, or a CSV file of `task, method, seed, score` and,
            optionally, `step`.
        out: the folder for a CSV file's report; by default `runs/<file name>`.
        overrides: for a CSV file, keys of [verdict], as in `{"verdict.margin": 0.1}`.
    """
    from rlcmp.results import Results

    path = Path(source).expanduser()
    if path.is_file():
        results = Results.from_scores(path, _out_folder(out, path.stem), overrides)
    elif out is not None and path.is_dir():
        raise InputError("--out is for a CSV file. An experiment's report goes in its own folder.")
    elif overrides and path.is_dir():
        raise InputError("--set is for a CSV file. For an experiment, give it to `rlcmp run`.")
    elif not path.exists():
        raise InputError(
            f"there is no {path}. Give an experiment's folder or a CSV file of scores."
        )
    else:
        results = load(path)
        check_writable(path)
    results.write_report()
    return results


def evaluate(folder: Folder, overrides: Overrides = (), *, progress: bool = True) -> "Results":
    """Restore the stored policies and score them, into a new folder under `evaluations/`."""
    results = load(folder).evaluate(overrides, show_progress=progress)
    results.write_report()
    return results


def solve_config(config: ConfigLike, overrides: Overrides = ()) -> Iterator[tuple[str, "Solution"]]:
    """The label and `rlcmp.solve` of each task of a config, as each is found."""
    source = read_source(config, overrides)

    from rlcmp.config.parsing import parse_config
    from rlcmp.exact.solvers import solve

    tasks = parse_config(source, needs_methods=False).tasks
    return ((label, solve(entry.task)) for label, entry in tasks.items())


def _checked_plan(
    config: ConfigLike, out: Folder | None, overrides: Overrides
) -> tuple["Plan", Path]:
    source = read_source(config, overrides)

    from rlcmp.accelerator.devices import on_the_cpu, warn_of_idle_gpu
    from rlcmp.config.parsing import parse_config
    from rlcmp.experiment.folder import check_folder
    from rlcmp.experiment.plan import Plan

    with on_the_cpu():
        plan = Plan(parse_config(source))
        folder = _out_folder(out, source.name)
        plan.group(plan.first_runs())
        check_folder(folder, plan)
    if plan.config.settings.device == "auto":
        warn_of_idle_gpu()
    return plan, folder


def _out_folder(out: Folder | None, name: str) -> Path:
    return Path("runs", name) if out is None else Path(out).expanduser()
