"""Restore the policies of a stored experiment, to score or to use them."""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from rlcmp.accelerator import devices
from rlcmp.config.parsing import Config, check_has_episodes, is_episodic, parse_config
from rlcmp.config.settings import Evaluation, Settings
from rlcmp.config.source import Overrides, parse_overrides, read_source
from rlcmp.engine.bound_policy import bound_to
from rlcmp.errors import InputError, StorageError, located, match_name, notify
from rlcmp.experiment.assessor import Assessor
from rlcmp.experiment.compile_cache import enable_compile_cache
from rlcmp.experiment.fingerprints import Blame, place_of
from rlcmp.experiment.placement import Placement
from rlcmp.experiment.plan import Plan
from rlcmp.experiment.progress import Progress
from rlcmp.experiment.provenance import changes_since
from rlcmp.experiment.rows import recorded_options, runs_table, within
from rlcmp.options.references import not_in_this_process
from rlcmp.options.resolution import check_options
from rlcmp.store.batch import Batch, Scores, read_batch
from rlcmp.store.checkpoints import Arrays
from rlcmp.store.manifest import Manifest
from rlcmp.store.records import RunName

_configs_run_here: dict[Path, Config] = {}


def remember_config(folder: Path, config: Config) -> None:
    """Keep the objects of a config from a script or notebook: a manifest only describes them."""
    _configs_run_here[folder.resolve()] = config


class StoredExperiment:
    """The finished experiment in `folder`, with its `runs`, and `overrides` of [evaluation]."""

    def __init__(
        self, folder: Path, manifest: Manifest, runs: pd.DataFrame, overrides: Overrides = ()
    ) -> None:
        self.folder, self.manifest = folder, manifest
        config, device = _config_of(folder, manifest), dict[str, Any](device="auto")
        for path, value in parse_overrides(overrides):
            if [part.lower() for part in path] == ["device"]:
                device = check_options(Settings, {"device": value}, "--set ")
                continue
            labels, setting = _evaluation_change(path, value, list(config.tasks))
            entries = {label: config.tasks[label] for label in labels}
            tasks = [entry.task for entry in entries.values()]
            check_has_episodes("--set evaluation.", setting.get("episodes"), tasks)
            for label, entry in entries.items():
                evaluation = entry.evaluation.changed(setting, is_episodic=is_episodic(entry.task))
                config.tasks[label] = dataclasses.replace(entry, evaluation=evaluation)
        config = dataclasses.replace(
            config, settings=dataclasses.replace(config.settings, **device)
        )
        self.plan = Plan(config, recorded=recorded_options(config, runs))
        self._placements = functools.cache(functools.partial(Placement, self.plan))
        for change in changes_since(self.batches, manifest, self.plan):
            if change.blame is Blame.USER:
                raise InputError(f"{change}. Put back the version that {folder} was trained with.")
            if change.blame is Blame.LIBRARY and change.place.startswith("tasks."):
                notify(f"{change}, so its stored policies may score otherwise.")
        self._last_read: tuple[tuple[Path, int], tuple[Scores, Arrays]] | None = None

    @functools.cached_property
    def batches(self) -> list[Batch]:
        """The batches that have stored policies."""
        batches = []
        for name in self.manifest.batches:
            if (batch := read_batch(self.folder / "checkpoints" / name)) is None:
                raise StorageError(
                    f"{self.folder / 'checkpoints' / name} is missing or damaged. "
                    "Repeat the `rlcmp run` command, which redoes that work."
                )
            batches += [batch] * (batch.finished and bool(batch.policies))
        return batches

    def evaluate(self, *, show_progress: bool) -> pd.DataFrame:
        """A table like `runs.csv`, of every stored policy."""
        enable_compile_cache()
        total = sum(self._steps(x) * len(saved.ticks) for x in self.batches for saved in x.policies)
        progress, assessor = Progress(total, visible=show_progress), functools.cache(Assessor)
        progress.describe("evaluate")
        try:
            with devices.on_the_cpu():
                scored = [(x.runs, self._score(x, assessor, progress)) for x in self.batches]
        except Exception as error:
            if not devices.is_out_of_memory(error):
                raise
            raise InputError(
                "the device ran out of memory. Lower evaluation.repeats or evaluation.episodes, "
                "or add --set device=cpu."
            ) from None
        finally:
            progress.close()
        return within(self.plan, runs_table(self.plan, scored), self.manifest.seeds_of_pairs())

    def policy(self, *which: Any) -> Any:
        """The policy of the run that the arguments of `snapshot` name."""
        run, snapshot = self.snapshot(*which)
        trainer = self.plan.structure(run).trainer
        policy = trainer.policy(jax.tree.map(jnp.asarray, snapshot), self.plan.numbers(run))
        return bound_to(trainer.spec, policy)

    def snapshot(
        self, task: str, method: str, seed: int, step: int | None, trial: int | None
    ) -> tuple[RunName, Arrays]:
        """A final run or, given `trial`, a tuning run, and by default its last stored arrays."""
        config = self.plan.config
        task = match_name(task, config.tasks, "task label")
        method = match_name(method, [m for t, m in config.pairs() if t == task], "method label")
        batch, row = self._find(task, method, seed, trial)
        run, stored = batch.runs[row], {tick for saved in batch.policies for tick in saved.ticks}
        ticks = {x.step[row]: x.tick for x in batch.scores if x.tick in stored}
        if step is not None and step not in ticks:
            raise InputError(f"no policy is stored at step {step}. Stored: {list(ticks)}.")
        scores, arrays = self._read(batch, ticks[max(ticks) if step is None else step])
        if scores.diverged[row]:
            raise InputError(
                f"seed {seed} of {method} had diverged by step {scores.step[row]:,}, and so has no "
                "policy. Choose another seed or an earlier step."
            )
        return run, {name: array[row] for name, array in arrays.items()}

    def _read(self, batch: Batch, tick: int) -> tuple[Scores, Arrays]:
        """The last read is kept, since users go through the seeds of a method one by one."""
        if self._last_read is None or self._last_read[0] != (batch.folder, tick):
            shapes = self.plan.structure(batch.runs[0]).trainer.policy_shapes
            self._last_read = (batch.folder, tick), next(batch.read_policies(shapes, only=tick))
        return self._last_read[1]

    def _find(self, task: str, method: str, seed: int, trial: int | None) -> tuple[Batch, int]:
        wanted = RunName(task, method, "final" if trial is None else "tune", seed, trial or 0)
        for batch in self.batches:
            for row, run in enumerate(batch.runs):
                if run[:4] == wanted[:4] and trial in (None, run.trial):
                    return batch, row
        if trial is not None:
            raise InputError(
                f"no policy is stored for trial {trial} of seed {seed}. "
                "Those of tuning runs are stored only if the config sets keep_tuning."
            )
        seeds = self.manifest.seeds_of_pairs().get((task, method), 0)
        raise InputError(f"seed is {seed}, and goes from 0 to {seeds - 1}.")

    def _steps(self, batch: Batch) -> int:
        evaluation = self.plan.config.tasks[batch.runs[0].task].evaluation
        return len(batch.runs) * evaluation.steps * evaluation.repeats

    def _score(
        self, batch: Batch, make: Callable[..., Assessor], progress: Progress
    ) -> list[Scores]:
        structure = self.plan.structure(batch.runs[0])
        # Unless the user has chosen, the kind of device that trained it, which rounds alike.
        found, device = devices.accelerators(), str(self.plan.config.settings.device)
        if device == "auto":
            device = found.platform if found and found.platform == batch.platform else "cpu"
        site = self._placements(device).site(structure)._replace(stream=0)
        assessor, evaluations = make(structure, site, site.layout_of(batch)), []
        identities = self.plan.identities(batch.runs)
        stored = batch.read_policies(structure.trainer.policy_shapes)
        while group := list(itertools.islice(stored, assessor.snapshots)):
            with located(place_of(batch.runs[0].task)):
                tallies = assessor.play({x.tick: arrays for x, arrays in group}, identities)
                for (before, _), tally in zip(group, tallies, strict=True):
                    scores, diverged = assessor.score(tally, np.array(before.diverged))
                    evaluations.append(before._replace(score=scores, diverged=diverged))
            progress.advance(self._steps(batch) * len(group))
        return evaluations


def _config_of(folder: Path, manifest: Manifest) -> Config:
    config = _configs_run_here.get(folder.resolve())
    if (
        config
        and config.reaches_outside
        and config.as_tables()["methods"] == manifest.config["methods"]
    ):
        return dataclasses.replace(config, tasks=dict(config.tasks))
    if described := re.search(r'"(<[^"]* object>)"', json.dumps(manifest.config)):
        raise not_in_this_process(described[1])
    faults = []
    for place in manifest.config_folders or ["."]:
        try:
            source = read_source(manifest.config)._replace(folder=(folder / place).resolve())
            return parse_config(source, is_stored=True)
        except InputError as error:
            faults.append(error)
    raise InputError(f"{faults[-1]} If the files have moved, repeat the `rlcmp run` command first.")


def _evaluation_change(
    path: list[str], value: Any, labels: list[str]
) -> tuple[list[str], dict[str, Any]]:
    """The tasks that one override concerns, and the setting that it changes."""
    where, parts = f"--set {'.'.join(path)}", [part.lower() for part in path]
    if len(path) == 4 and parts[0] == "tasks":
        labels, parts = [match_name(path[1], labels, "task label")], parts[2:]
    if len(parts) != 2 or parts[0] != "evaluation" or parts[1] == "every":
        raise InputError(
            f"{where}: training is over, so only evaluation.steps, .repeats, .episodes, .actions "
            "and .seed can change, and device."
        )
    return labels, check_options(Evaluation, {parts[1]: value}, "--set evaluation.")
