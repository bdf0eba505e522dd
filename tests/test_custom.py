import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, Corridor, Cycle, folder_contents

import rlcmp
from rlcmp.config.parsing import parse_config
from rlcmp.config.source import read_source

pytestmark = pytest.mark.usefixtures("without_figures")

BLOCKS = re.findall(
    r"```(?:python|toml)\n(.*?)```", (ROOT / "docs/custom.md").read_text("utf-8"), re.S
)
FILES = {named[1]: block for block in BLOCKS if (named := re.match(r"# (\S+)\n", block))}


@pytest.fixture
def project():
    Path("project").mkdir()
    for name, text in FILES.items():
        Path("project", name).write_text(text)
    return Path("project")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_documented_examples_run_resume_and_evaluate(project, command):
    assert all(text.count("\n") < 50 for text in FILES.values())
    run = ["run", project / "shop.toml", "--out", project / "out", "--set=evaluation.every=25e3"]
    assert command(*run, "--set", "seeds=2")[0] == 0
    first = rlcmp.load(project / "out").runs
    edit(
        project / "shop.py", "    actions = 4", "    # A comment changes nothing.\n    actions = 4"
    )
    assert command(*run, "--set", "seeds=3")[0] == 0
    results = rlcmp.load(project / "out")
    pd.testing.assert_frame_equal(results.runs.query("seed < 2").reset_index(drop=True), first)
    # Selling all that is asked for would earn 4 a day, and never ordering 0.
    assert results.summary["mean"].between(2.5, 4).all()

    moved = project.rename("moved")
    subprocess.run([sys.executable, "-m", "rlcmp", "evaluate", "out"], cwd=moved, check=True)
    again = rlcmp.load(moved / "out/evaluations/001").runs
    assert again["score"].tolist() == results.runs.query("phase == 'final'")["score"].tolist()

    before = folder_contents(moved / "out")
    for name, old, new, place in [
        ("shop.py", "3 * sold", "4 * sold", "tasks.shop"),
        ("expected_sarsa.py", "ahead.mean()", "ahead.min()", "methods.mine"),
        ("net.py", "nn.tanh", "nn.relu", "methods.network"),
    ]:
        edit(moved / name, old, new)
        status, _, errors = command("run", moved / "shop.toml", "--out", moved / "out", run[-1])
        assert status == 2 and place in errors and "has changed" in errors
        edit(moved / name, new, old)
    assert folder_contents(moved / "out") == before

    (moved / "shop.py").unlink()
    assert command("report", moved / "out")[0] == 0


def test_the_documented_objects_run_and_restore(project, monkeypatch):
    monkeypatch.syspath_prepend(project.resolve())
    exec(next(block for block in BLOCKS if "rlcmp.run(" in block), names := {})
    assert names["results"].manifest.config["tasks"]["shop"]["name"] == "shop:Shop"
    assert int(rlcmp.load("runs/objects").policy("shop", "mine")(0)) > 0


def test_objects_that_no_file_holds():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(2)(x)

    def config(pay):
        task = rlcmp.FiniteTask(np.ones((2, 1, 1)), [[0], [pay]])
        method = {"name": "sarsa", "model": Net(), "gamma": 0.5, "learning_rate": 0.1}
        return {"steps": 8000, "seeds": 2, "tasks": {"t": task}, "methods": {"m": method}}

    assert rlcmp.run(config(1), "out", progress=False).policy("t", "m")(0) == 1
    assert rlcmp.evaluate("out", progress=False).summary["mean"].item() == 1
    with pytest.raises(rlcmp.InputError, match="has changed"):
        rlcmp.run(config(2), "out")


def broken(base=Cycle, **members):
    return type("Broken", (base,), members)()


def branching(self, state, action, key):
    return rlcmp.Step(state, 1.0 if action else 0.0)


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (broken(step=branching), r"test_custom.py:\d+, `return .*`. Python cannot branch"),
        (broken(step=lambda _, s, a, k: rlcmp.Step(s, np.ones(2)[a])), "NumPy cannot take"),
        (broken(step=lambda _, s, a, k: rlcmp.Step(s + 0.5, 1.0)), r"dtype: reset gives int32\[\]"),
        (broken(step=lambda _, s, a, k: rlcmp.Step(s[None], 1.0)), "changes its shape"),
        (broken(step=lambda _, s, a, k: rlcmp.Step((s, s), 1.0)), "changes its structure"),
        (broken(step=lambda _, s, a, k: (s, 1.0)), "must return rlcmp.Step"),
        (broken(step=lambda _, s, a, k: rlcmp.Step(s, jnp.ones(2))), "reward must be one number"),
        (broken(step=lambda _, s, a, k: rlcmp.Step(s, 1 / a)), "reward inf"),
        (broken(step=lambda _, s, a, k: rlcmp.Step(s, 1.0, -1.0)), "duration -1"),
        (broken(step=lambda _, s, a, k: rlcmp.Step(s, np.random.rand())), "from `key`"),
        (
            broken(step=lambda _, s, a, k: rlcmp.Step(s + 1, 1.0)),
            "was 2, outside its bounds 0 to 1",
        ),
        (broken(observe=lambda _, s: s[None]), r"has the shape \[1\], and observations declares"),
        (broken(observe=lambda _, s: s / 2), "whole number"),
        (broken(observe=lambda _, s: s[None], observations=rlcmp.Levels([[0, 2]])), "levels"),
        (broken(Corridor, horizon=None), "no horizon"),
        (broken(actions=0), "actions is 0"),
        (broken(observations=2), "rlcmp.Box"),
        (object(), "subclass of rlcmp.Task"),
    ],
)
def test_mistakes_in_a_task_are_explained(task, words):
    with pytest.raises(rlcmp.InputError, match=words):
        rlcmp.check_task(task)


@pytest.mark.parametrize("name", ["acp", "queue", "factory", "rain"])
def test_built_in_tasks_conform(name):
    assert rlcmp.check_task(rlcmp.make_task(name)) is None


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("shop.py", "import jax\n", "import jax\nimport nothing\n", "shop.py:5, `import nothing`"),
        ("shop.py", "def observe", "def observe(", "SyntaxError"),
        ("shop.py", "def observe", "def see", "observe"),
        ("shop.toml", "shop.py:Shop", "shop.py:Shopp", "Did you mean 'Shop'"),
        ("shop.toml", "shop.py:Shop", "store.py:Shop", "there is no file"),
        ("shop.toml", "demand", "demnd", "Did you mean 'demand'"),
        ("expected_sarsa.py", "self.rate * (1", "max(self.rate, 0) * (1", "Python cannot branch"),
        (
            "expected_sarsa.py",
            ".add(step), workers",
            ".add(step)[:1], workers",
            "changes its shape",
        ),
        ("expected_sarsa.py", "(observation)].argmax()\n", "(observation)]\n", "one whole number"),
        ("expected_sarsa.py", "(rlcmp.Method)", "", "subclass of rlcmp.Method"),
        ("net.py", "nn.Dense(self.actions)", "nn.Dense(3)", "one value for each action"),
    ],
)
def test_mistakes_in_files_exit_with_2(project, command, name, old, new, words):
    edit(project / name, old, new)
    status, _, errors = command("run", project / "shop.toml")
    assert status == 2 and words in errors, errors
    assert not Path("runs").exists()


@dataclass(frozen=True)
class Endless(rlcmp.Method):
    """Claims a billion steps an iteration, and acts on how many iterations it has had."""

    def steps_per_iteration(self, task):
        return 10**9

    def init(self, task, key):
        return jnp.int32(0)

    def iterate(self, task, state, key, clock):
        return state + 1

    def snapshot(self, state):
        return state

    def policy(self, task, snapshot):
        return lambda _: snapshot == 10


def test_step_counts_past_32_bits_are_right():
    config = {"steps": 10**10, "seeds": 1, "tasks": {"t": Cycle()}, "methods": {"m": Endless}}
    runs = rlcmp.run(config, "out", progress=False).runs
    assert runs["step"].tolist() == [2 * 10**9 * k for k in range(1, 6)]
    assert runs["score"].tolist() == [1, 1, 1, 1, 2]


@dataclass(frozen=True)
class Prices:
    pay: float = 1.0


@dataclass(frozen=True)
class Priced(Cycle):
    prices: Prices = Prices()

    def step(self, state, action, key):
        return rlcmp.Step(state, self.prices.pay)


class Doubled(Priced):
    def __init__(self, pay=1.0):
        super().__init__(prices=Prices(2 * pay))


@dataclass(frozen=True)
class Clashing(Cycle):
    steps: int = 10


def test_options_reach_a_task_whole_or_are_refused():
    def task_of(table):
        return (
            parse_config(read_source({"tasks": {"t": table}, "methods": {"sarsa": {}}}))
            .tasks["t"]
            .task
        )

    assert task_of({"name": Priced, "prices": {"pay": 3}}) == task_of(Priced(prices=Prices(3.0)))
    assert task_of(Doubled(4.0)).prices.pay == 8 and task_of(Clashing(steps=5)).steps == 5
    with pytest.raises(rlcmp.InputError, match="Rename that parameter"):
        task_of({"name": Clashing})


def test_a_done_flag_in_the_place_of_the_duration_is_refused():
    class GymStyle(Corridor):
        def step(self, state, action, key):
            return rlcmp.Step(state + 1, 1.0, state > 3)

    with pytest.raises(rlcmp.InputError, match="terminated=done"):
        rlcmp.check_task(GymStyle())
