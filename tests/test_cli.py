import subprocess
import sys
from pathlib import Path

import pytest

from rlcmp.config import catalog


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "give a command"),
        (["rnu", "quickstart"], "Did you mean 'run'"),
        (["run"], "rlcmp run CONFIG"),
        (["run", "quickstrat"], "Did you mean 'quickstart'"),
        (["run", "a/b.toml"], "no file a/b.toml"),
        (["run", "quickstart", "--dryrun"], "Did you mean '--dry_run'"),
        (["run", "quickstart", "--out"], "--out"),
        (["evaluate", "."], "holds no experiment"),
        (["evaluate", ".", "--dry_run"], "does not take --dry_run"),
        (["report", "nowhere"], "there is no nowhere"),
        (["list", "sarza"], "'sarsa'"),
    ],
)
def test_misuse_exits_with_2_and_a_cure(command, arguments, words):
    status, _, errors = command(*arguments)
    assert status == 2 and words in errors


def test_dry_run_counts_and_writes_nothing(command):
    status, output, _ = command(
        "run", "quickstart", "--dry_run", "--set", "seeds=2", "--set", "trials=4"
    )
    assert status == 0
    assert all(x in output for x in ["runs: 76", "steps: 20,000,000", "compilations: 2", "memory:"])
    assert not list(Path().iterdir())


def test_list_shows_everything(command):
    status, output, _ = command("list")
    assert status == 0
    assert all(
        name in output
        for name in [*catalog.TASKS, *catalog.METHODS, "quickstart", 'seeds = "auto"']
    )


def test_help_loads_no_jax():
    code = "import sys, rlcmp.cli as c; c.execute(['--help']); assert 'jax' not in sys.modules"
    assert "rlcmp run CONFIG" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_a_run_in_one_process_is_evaluated_in_another():
    def rlcmp(*arguments):
        command = [sys.executable, "-m", "rlcmp", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    small = ["steps=8e3", "seeds=2", "trials=2", "evaluation.steps=50", "tasks.queue.lookahead=2"]
    trained = rlcmp("run", "quickstart", *(f"--set={x}" for x in small))
    assert "Verdict on queue" in trained.stdout
    assert "steps/s" in trained.stderr and "left" in trained.stderr and "\r" not in trained.stderr
    assert (
        rlcmp("evaluate", "runs/quickstart").stdout.split("Report:")[0]
        == trained.stdout.split("Report:")[0]
    )
