import errno
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import folder_contents, signal_in_training, small_config, write_config

import rlcmp
from rlcmp.errors import Interrupted, StorageError
from rlcmp.experiment import capacity, training
from rlcmp.experiment.folder import locked
from rlcmp.store.batch import Batch

pytestmark = pytest.mark.usefixtures("without_figures")


def run(config, out="out"):
    return rlcmp.run(config, out, progress=False)


def same_runs(first, second):
    tables = ("runs.csv", "metrics.csv")
    return all(Path(first, x).read_bytes() == Path(second, x).read_bytes() for x in tables)


def looks(results):
    return [look["queue"].rounds for look in results.manifest.looks]


@pytest.fixture
def copy(finished):
    return Path(shutil.copytree(finished.folder, "out"))


@pytest.fixture
def trained(monkeypatch):
    """The runs of each batch that is trained, with the tick that it starts from."""
    record, finish = [], training.BatchTraining.finish

    def spy(self):
        record.extend((run, self._batch.tick) for run in self._batch.runs)
        finish(self)

    monkeypatch.setattr(training.BatchTraining, "finish", spy)
    return record


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_at_a_checkpoint_from_which_the_result_is_the_same(
    number, finished, trained, monkeypatch
):
    evaluate = training.BatchTraining._evaluate

    def evaluate_and_signal(self):
        evaluate(self)
        if self._tick == 200 and self._batch.number in (2, 5):
            signal_in_training(self, number)

    monkeypatch.setattr(training.BatchTraining, "_evaluate", evaluate_and_signal)
    for _ in range(2):
        with pytest.raises(Interrupted):
            run(small_config())
        with pytest.raises(rlcmp.InputError, match="not finished"):
            rlcmp.load("out")
    results = run(small_config())
    assert same_runs("out", finished.folder)
    assert sum(tick == 200 for _, tick in trained) == 6 + 3
    assert len(results.evaluate(show_progress=False).runs) == 2 * 3 * 3
    assert not list(Path("out").rglob("state-*"))


def test_a_full_disk_is_an_error_after_which_the_same_call_goes_on(finished, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("rlcmp.store.batch.checksum", full)
        with pytest.raises(StorageError, match=r"policies-100: No space left.*same command"):
            run(small_config())
    assert same_runs(run(small_config()).folder, finished.folder)


def test_the_timer_takes_checkpoints_between_evaluations(monkeypatch):
    ticks, commit = [], Batch.commit
    monkeypatch.setattr(training.CheckpointTimer, "is_due", lambda _: True)
    monkeypatch.setattr(
        Batch, "commit", lambda self, tick, *x: (ticks.append(tick), commit(self, tick, *x))
    )
    run(
        small_config(
            methods={"sarsa": {"gamma": 0.9, "learning_rate": 0.5}}, evaluation={"every": 24_000}
        )
    )
    assert len(ticks) > 1 and ticks[-1] == 300


@pytest.mark.parametrize("damage", ["flip", "delete", "record"])
def test_a_damaged_checkpoint_is_named_and_only_that_work_redone(
    damage, finished, copy, trained, command
):
    batch = copy / "checkpoints" / "batch-0005"
    victim = max(batch.glob("policies-*/**/d/*"), key=lambda path: path.stat().st_size)
    if damage == "flip":
        victim.write_bytes(bytes([victim.read_bytes()[0] ^ 1]) + victim.read_bytes()[1:])
    elif damage == "delete":
        victim.unlink()
    else:
        (batch / "batch.json").write_text(
            (batch / "batch.json").read_text().replace("8000", "8001")
        )
    status, _, errors = command("evaluate", copy)
    assert status == 1 and "batch-0005" in errors and "damaged" in errors
    status, _, errors = command("run", write_config(small_config()), "--out", copy)
    assert status == 0 and "batch-0005" in errors and "damaged" in errors
    assert len(trained) == 3 and same_runs(copy, finished.folder)
    assert command("evaluate", copy)[0] == 0


def test_more_seeds_methods_and_tasks_train_only_what_is_new(copy, trained):
    run(small_config())
    assert not trained
    config = small_config(seeds=4)
    config["methods"]["fixed"] = {**config["methods"]["average"], "beta": 0.1, "learning_rate": 1.0}
    results = run(config)
    assert len(trained) == 2 * (8 + 2 + 1) + 4
    assert looks(results) == [[3], [4]] and "look 2" in results.verdict
    assert same_runs(copy, run(config, "fresh").folder)
    trained.clear()
    config["tasks"]["again"] = config["tasks"]["queue"]
    results = run(config)
    assert looks(results) == [[3], [4], [4]] and "look 3" in results.verdict
    assert results.comparisons["level"].tolist() == pytest.approx([0.01] * 3 + [0.01 / 3] * 3)
    assert {run.task for run, _ in trained} == {"again"}


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("seeds=2", "seeds: stored 3, now 2"),
        ("trials=4", "trials: stored 3, now 4"),
        ("tuning.search=random", "add --set tuning.search=adaptive"),
        ("evaluation.steps=9", "tasks.queue.evaluation.steps: stored 500, now 9"),
        ("methods.average.beta=0.1", "beta: stored { log_uniform = [0.003, 1.0] }, now 0.1"),
        ("methods.average.lambda=0.5", "lambda: stored unset, now 0.5"),
        ("methods={sarsa={}}", "methods.average on tasks.queue: stored, but now left out"),
    ],
)
def test_any_other_change_is_refused_and_shown(copy, override, words):
    before = folder_contents(copy)
    with pytest.raises(rlcmp.InputError) as caught:
        rlcmp.run(small_config(), copy, [override])
    assert words in str(caught.value) and folder_contents(copy) == before


def test_an_extension_that_never_finished_can_be_taken_back(finished, copy, monkeypatch):
    config, evaluate = small_config(seeds=50), training.BatchTraining._evaluate
    config["methods"]["more"] = config["methods"]["average"]

    def signal_in_a_full_run(self):
        evaluate(self) if self._is_short else signal_in_training(self)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(training.BatchTraining, "_evaluate", signal_in_a_full_run)
        run(config)
    with pytest.raises(rlcmp.InputError, match="not finished"):
        rlcmp.evaluate(copy)
    assert looks(run(small_config())) == [[3]] and same_runs(copy, finished.folder)
    assert list(copy.glob("checkpoints/set-aside-*/batch-*/state-*"))


def test_small_batches_change_nothing(finished, monkeypatch):
    monkeypatch.setattr(capacity, "cpu_batch_size", lambda *_: 4)
    assert len(run(small_config()).manifest.batches) == 2 * (6 + 2 + 1)
    assert same_runs("out", finished.folder)


def test_a_run_that_cannot_fit_alone_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(capacity, "host_bytes", lambda: 10**8)
    with pytest.raises(rlcmp.InputError, match=r"needs about 0\.\d GB, and the device has 0\.1 GB"):
        rlcmp.run({"tasks": {"queue": {}}, "methods": {"sarsa": {"model": "table"}}})


def test_a_second_writer_is_refused(copy):
    with locked(copy), pytest.raises(rlcmp.InputError, match="in use"):
        run(small_config())


def test_after_kill_9_the_lock_is_free_and_the_result_the_same(finished):
    command = [sys.executable, "-m", "rlcmp", "run", write_config(small_config()), "--out", "out"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not list(Path().glob("out/checkpoints/*/policies*")) and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert same_runs(run(small_config()).folder, finished.folder)


def test_a_newer_format_is_refused(copy):
    manifest = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps(manifest | {"format_version": 3}))
    with pytest.raises(rlcmp.InputError, match="Upgrade rlcmp"):
        rlcmp.load(copy)
