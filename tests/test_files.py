"""rlcmp deletes only what it wrote, and names the true cause when it cannot read or write."""

import errno
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, folder_contents, small_config, write_config

import rlcmp
from rlcmp.errors import StorageError
from rlcmp.experiment import training
from rlcmp.store import checkpoints
from rlcmp.store.checkpoint_files import remove_checkpoint
from rlcmp.system import memory
from rlcmp.system.files import storing

pytestmark = pytest.mark.usefixtures("without_figures")


def run(config):
    return rlcmp.run(config, "out", progress=False)


@pytest.fixture
def copy(finished):
    return Path(shutil.copytree(finished.folder, "out"))


def write_strays(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"mine")
    return dict.fromkeys(paths, b"mine")


def test_stray_files_are_left_alone_and_change_nothing(copy, finished, monkeypatch):
    root = copy / "checkpoints"
    shutil.copytree(root / "batch-0001", root / "batch-0001 2")
    shutil.copytree(root / "batch-0005", root / "batch-0006")
    write_strays(*(x / "desktop.ini" for x in [*copy.rglob("*")] if x.is_dir()))
    names = ["batch-notes/a", "batch-0001/my_export/b", "batch-0007/c", "batch-0002/state-7/d"]
    write_strays(*(root / name for name in names), copy / ".download.partial")
    before = folder_contents(root) | {copy / ".download.partial": b"mine"}
    with monkeypatch.context() as patch:
        patch.setattr(training.BatchTraining, "finish", None)
        assert run(small_config()).runs.equals(finished.runs)
    again = rlcmp.evaluate(copy, progress=False).runs
    assert again["score"].tolist() == finished.runs.query("phase == 'final'")["score"].tolist()
    assert run(small_config(seeds=4)).summary["seeds"].tolist() == [4, 4]
    assert before.items() <= folder_contents(copy).items()


def test_a_damaged_batch_is_set_aside_and_the_users_files_in_it_stay(copy, finished):
    batch = copy / "checkpoints/batch-0005"
    strays = write_strays(batch / "my_export/weights.txt")
    next(batch.glob("policies-*/_METADATA")).unlink()
    assert run(small_config()).runs.equals(finished.runs)
    assert folder_contents(batch) == strays
    assert list(copy.glob("checkpoints/set-aside-*/batch-0005/policies-*"))


def test_stray_files_outlive_the_checkpoint_that_they_were_put_in(finished, monkeypatch):
    strays, save = {}, checkpoints.save

    def save_and_litter(path, arrays):
        save(path, arrays)
        strays.update(write_strays(path / "notes.txt", path.with_name("policies-300") / "a"))

    monkeypatch.setattr(checkpoints, "save", save_and_litter)
    monkeypatch.setattr(training.CheckpointTimer, "is_due", lambda _: True)
    results = run(small_config(methods={"sarsa": {"gamma": 0.9, "learning_rate": 0.5}}))
    assert len(strays) > 3 and strays.items() <= folder_contents("out").items()
    assert not list(Path().glob("out/*/*/state-*/_METADATA"))
    assert results.evaluate(show_progress=False).runs.equals(results.runs)


@pytest.mark.jax_version
def test_every_file_that_orbax_writes_is_known():
    checkpoints.save(Path("saved"), {"small": np.ones(2), "large": np.random.rand(10**6)})
    remove_checkpoint(Path("saved"))
    assert not list(Path().iterdir())


@pytest.mark.parametrize("cut", ["a row", "a seed", "a score", "nearly all"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_table_that_was_cut_short_is_refused_and_then_rebuilt(finished, cut, version):
    shutil.copytree(finished.folder if version == 2 else ROOT / "tests/data/format_1", "out")
    whole, config = Path("out/runs.csv").read_text(), rlcmp.load("out").manifest.config
    lines = whole.splitlines(keepends=True)
    kept = {"a row": lines[:-1], "a seed": lines[:-3], "nearly all": lines[:1]}
    text = "".join(kept[cut]) if cut in kept else whole[: whole.rindex(",False") - 1]
    Path("out/runs.csv").write_text(text)
    with pytest.raises(rlcmp.InputError, match="cut short"):
        rlcmp.report("out")
    run(config)
    rebuilt, stored = (pd.read_csv(x, dtype=str) for x in ("out/runs.csv", io.StringIO(whole)))
    # An old folder's table gains the options that have been added since.
    pd.testing.assert_frame_equal(rebuilt[stored.columns] if version == 1 else rebuilt, stored)


@pytest.mark.parametrize(
    ("code", "words"), [(errno.ENOSPC, "there is room"), (errno.EROFS, "Read-only.*is mended")]
)
def test_a_failed_write_names_its_cause(code, words):
    with pytest.raises(StorageError, match=words), storing(Path("file")):
        raise OSError(code, os.strerror(code))


def test_a_read_only_folder_is_refused_before_any_work(copy, command, monkeypatch):
    config = write_config(small_config(seeds=4))
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions do not stop root.
    for arguments in (["run", config, "--out", copy], ["evaluate", copy], ["report", copy]):
        status, _, errors = command(*arguments)
        assert status == 2 and errors.count("\n") == 1 and "out is read-only" in errors


@pytest.mark.parametrize("errors_too", [False, True])
def test_a_closed_pipe_loses_no_results(errors_too):
    config = write_config(small_config())
    with subprocess.Popen(
        [sys.executable, "-m", "rlcmp", "run", config, "--out=out"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if errors_too else Path("errors").open("w"),
    ) as process:
        process.stdout.close()
    assert process.returncode == 1 and Path("out/report.html").exists()
    if not errors_too:
        errors = Path("errors").read_text()
        assert "Traceback" not in errors and "Broken pipe" in errors.splitlines()[-1]


@pytest.mark.parametrize(("rate", "words"), [(1e300, "too large"), (1e-300, "too small")])
def test_a_number_that_float32_cannot_hold_is_refused(rate, words):
    with pytest.raises(rlcmp.InputError, match=f"learning_rate: .* {words} for float32"):
        rlcmp.dry_run(small_config(methods={"sarsa": {"learning_rate": rate}}))


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/\n", {"memory.max": 2**30}),
        ("0::/job/step\n", {"job/memory.max": 2**30, "job/step/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/docker/a\n", {"memory/memory.limit_in_bytes": 2**30}),
    ],
)
def test_the_limit_of_a_control_group_counts(own, files, monkeypatch):
    for name, text in (files | {"own": own}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}")
    monkeypatch.setattr(memory, "_OWN_GROUPS", Path("own"))
    monkeypatch.setattr(memory, "_GROUPS", Path())
    assert memory.usable_memory() == 2**30


def test_slurms_limit_and_the_copies_of_an_evaluation_count(monkeypatch):
    def needed(task, model, repeats):
        config = {"seeds": 500, "evaluation": {"repeats": repeats}, "tasks": {"t": task}}
        return rlcmp.dry_run(config | {"methods": {"sarsa": {"model": model}}}).memory_bytes

    queue, rain = {"name": "queue", "lookahead": 6}, {"name": "rain", "size": 256}
    assert needed(queue, "table", 5) > 9 * 10**8
    # Each of two cores holds a screen of floats for each copy.
    assert needed(rain, "linear", 1000) - needed(rain, "linear", 1) > 2 * 1000 * 4 * 256**2
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    assert needed(queue, "table", 5) < 5 * 10**8
    with pytest.raises(rlcmp.InputError, match=r"evaluation\.repeats"):
        needed(rain, "linear", 10_000)
