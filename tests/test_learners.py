"""The public interface for learners: the manual's examples, parts and metrics."""

import ast
import re
import subprocess
import sys
from dataclasses import dataclass, make_dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, Corridor, Cycle, action_values, make_method, small_config, train

import rlcmp
from rlcmp.config import catalog
from rlcmp.config.parsing import parse_config
from rlcmp.config.source import read_source
from rlcmp.experiment import metric_rows
from rlcmp.models.table import Table
from rlcmp.options.declaration import options_of
from rlcmp.options.resolution import construct

pytestmark = pytest.mark.usefixtures("without_figures")

BLOCKS = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/learners.md").read_text("utf-8"), re.S)
FILES = {re.match(r"# (\S+)\n", block)[1]: block for block in BLOCKS}


@pytest.fixture
def examples():
    for name, text in FILES.items():
        Path(name).write_text(text, "utf-8")


def test_the_manuals_learners_beat_accepting_everyone(examples, command):
    assert all(FILES[name].count("\n") <= 15 for name in ("double_q.py", "kl_ppo.py"))
    assert not any("from rlcmp" in text for text in FILES.values())
    assert command("run", "learners.toml", "--set=evaluation.every=5e4")[0] == 0
    results = rlcmp.load("runs/learners")
    # Accepting everyone earns 1.8, and the optimum with one customer in sight is 2.6.
    assert (results.summary["mean"] > 2.2).all() and len(results.summary) == 3
    assert results.runs.query("method == 'penalised'")["penalty"].between(0.1, 10).all()
    assert set(results.metrics.query("name == 'loss'")["method"]) == {"double", "a2c"}


def test_the_manuals_variants_on_worked_numbers(examples):
    double = make_method("double_q.py:DoubleQ", model="table").bound_to(rlcmp.TaskSpec.of(Cycle()))
    online, target = (Table.params(jnp.array([x, x])) for x in ([1.0, 2], [9.0, 5]))
    first = rlcmp.Observation(jnp.zeros(16, int))
    state = double.init(jax.random.key(0), first)._replace(params=online, target_params=target)
    transition = rlcmp.Transition(*[None] * 6, rlcmp.Observation(jnp.int32(0)))
    assert double.bootstrap_value(state, transition) == 5
    assert rlcmp.QLearning.bootstrap_value(double, state, transition) == 9
    loss = make_method("kl_ppo.py:KlPpo", penalty=3).policy_loss(2.0, 5.0)
    assert loss == pytest.approx(-10 + 3 * (1 - np.log(2)))


@pytest.mark.parametrize(
    "name", ["q_learning", "sarsa", "monte_carlo", "pqn", "ppo", "dqn", "sac", "td3"]
)
def test_a_built_in_learner_uses_only_public_names(name):
    tree = ast.parse((ROOT / "rlcmp/methods" / f"{name}.py").read_text("utf-8"))
    ours = [x for x in ast.walk(tree) if isinstance(x, ast.ImportFrom) and "rlcmp" in x.module]
    assert ours and {alias.name for x in ours for alias in x.names} <= set(rlcmp.__all__)


def test_every_public_name_loads_and_a_report_needs_no_jax():
    assert all(getattr(rlcmp, name) is not None for name in rlcmp.__all__)
    code = "import sys, rlcmp; rlcmp.report, rlcmp.Results; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@dataclass(frozen=True, kw_only=True)
class Patient(rlcmp.Sarsa):
    objective: rlcmp.Criterion = rlcmp.part(rlcmp.Criterion, gamma=0.999)


def test_a_parts_options_are_the_methods_own():
    def method_of(table):
        config = parse_config(read_source({"tasks": {"queue": {}}, "methods": {"m": table}}))
        return construct(config.methods["m"].cls, config.methods["m"].options)

    assert method_of(Patient).objective.gamma == 0.999
    changed = method_of({"name": Patient, "gamma": 0.5, "model": "mlp", "hidden": [3]})
    assert (changed.objective.gamma, changed.architecture.hidden) == (0.5, (3,))
    given = method_of(Patient(workers=3, architecture=rlcmp.Architecture(model="table")))
    assert (given.workers, given.architecture.model) == (3, "table")
    with pytest.raises(rlcmp.InputError, match="at most 1"):
        method_of({"name": Patient, "gamma": 2})
    with pytest.raises(rlcmp.InputError, match=r"Forgetful\.target_period would change no option"):
        method_of(type("Forgetful", (Patient,), {"target_period": 9}))
    with pytest.raises(
        rlcmp.InputError, match="beta is already an option, of the part `objective`"
    ):
        method_of(make_dataclass("Clashing", [("beta", float, 3.0)], bases=(Patient,), frozen=True))


@pytest.mark.parametrize("base", [rlcmp.QLearning, rlcmp.Sarsa])
def test_a_subclass_may_act_in_any_way(base):
    def act(self, state, observation, key):
        return jax.random.randint(key, (), 0, 2)

    options = {"model": "table", "gamma": 0, "learning_rate": 0.1}
    method = type("Random", (base,), {"act": act})(**vars(make_method("sarsa", **options)))
    learned = action_values(Cycle(), method, train(Cycle(), method, 20_000), 0)
    assert learned == pytest.approx([1, 3], abs=0.01)


@dataclass(frozen=True)
class Counting(rlcmp.Learner):
    """Always takes action 1, and logs the number of each update."""

    workers = 2
    rollout = 10

    def init(self, key, first):
        return jnp.float32(0)

    def act(self, state, observation, key):
        return 1

    def learn(self, state, transitions, key):
        return state + 1, {"update": state, "=1+1": transitions.reward.max(0)}

    def snapshot(self, state):
        return state

    def policy(self, snapshot):
        return lambda _: 1


def run(task, method, **changes):
    config = {"steps": 2_000, "seeds": 2, "tasks": {"t": task}, "methods": {"m": method}}
    return rlcmp.run(config | {"evaluation": {"steps": 10}} | changes, "out", progress=False)


@pytest.mark.parametrize(("task", "reward", "score"), [(Cycle(4.0), 2, 0.5), (Corridor(5), 1, 5)])
def test_metrics_are_means_over_each_twentieth_of_the_budget(task, reward, score):
    task = type("Task", (type(task),), {"actions": 2})(**vars(task))
    metrics = run(task, Counting).metrics
    columns = ["task", "method", "phase", "seed", "trial", "step", "name", "value"]
    assert list(pd.read_csv("out/metrics.csv")) == columns
    curves = metrics.query("seed == 1").pivot(index="step", columns="name", values="value")
    assert curves.index.tolist() == list(range(100, 2001, 100))
    assert curves["update"].tolist() == [5 * stretch + 2 for stretch in range(20)]
    assert set(curves["training_reward"]) == {reward}
    assert curves["training_score"].to_numpy() == pytest.approx(score)
    assert "=1+1" in curves and ",=1+1" not in Path("out/metrics.csv").read_text()


def test_a_method_can_log_too():
    class Doubling(rlcmp.Method):
        steps_per_iteration = lambda self, task: 500  # noqa: E731
        init = lambda self, task, key: jnp.float32(1)  # noqa: E731
        snapshot = lambda self, state: state  # noqa: E731
        policy = lambda self, task, snapshot: lambda _: 0  # noqa: E731

        def iterate(self, task, state, key, clock):
            return rlcmp.Logged(2 * state, {"size": state})

    metrics = run(Cycle(), Doubling).metrics.query("seed == 0")
    assert metrics[["step", "value"]].to_numpy().tolist() == [
        [500, 1],
        [1000, 2],
        [1500, 4],
        [2000, 8],
    ]


def test_built_in_methods_log_their_final_runs(finished):
    names = finished.metrics.groupby("method")["name"].agg(set).to_dict()
    usual = {"loss", "value", "gradient_norm", "training_reward", "training_score"}
    assert names == {"average": usual | {"gain"}, "discounted": usual}
    assert set(finished.metrics["phase"]) == {"final"} and finished.metrics["value"].notna().all()


@pytest.mark.parametrize(("keep", "phases"), [("all", {"tune", "final"}), ("none", None)])
def test_the_config_says_whose_metrics_are_kept(keep, phases):
    results = rlcmp.run(small_config(keep_metrics=keep), "out", progress=False)
    if phases:
        assert set(results.metrics["phase"]) == phases
    else:
        with pytest.raises(rlcmp.InputError, match="none of its runs kept metrics"):
            _ = results.metrics


def test_a_long_table_of_metrics_keeps_the_first_seeds(monkeypatch, capsys):
    monkeypatch.setattr(metric_rows, "MAX_METRIC_ROWS", 250)
    metrics = run(Cycle(), Counting, seeds=9).metrics
    assert set(metrics["seed"]) == {0, 1} and "first 2 seeds" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"learn": lambda self, state, *_: state}, "the state and a dict of metrics"),
        ({"learn": lambda self, state, *_: (state[None], {})}, "learn gives float32"),
        ({"act": lambda *_: 0.5}, "one whole number"),
        ({"act": lambda *_: 2}, "action outside 0 to 1"),
    ],
)
def test_mistakes_in_a_learner_are_explained(members, words):
    with pytest.raises(rlcmp.InputError, match=words):
        run(Cycle(), type("Broken", (Counting,), members))


@pytest.mark.parametrize("name", [x for x in catalog.METHODS if x not in ("dqn", "sac", "td3")])
def test_options_keep_the_order_in_which_stored_grids_went_through_them(name):
    """A trial's values follow from its number and that order, also in a folder of format 1."""
    model, criterion = "model channels hidden activation initial_value", "criterion gamma beta"
    epsilon, fitness = (
        "epsilon epsilon_start epsilon_fraction",
        "population fitness_steps fitness_episodes",
    )
    batch = f"{criterion} learning_rate anneal workers rollout epochs minibatches lambda"
    batch += " max_gradient_norm"
    td = f"{criterion} {epsilon} learning_rate anneal workers rollout updates target_period lambda"
    stored = {
        "q_learning": td,
        "sarsa": td,
        "monte_carlo": f"{epsilon} gamma learning_rate workers",
        "pqn": f"{batch} {epsilon}",
        "ppo": f"{batch} clip entropy",
        "genetic": f"{fitness} result crossover mutation",
        "random_search": f"{fitness} result",
        "evolution": f"{fitness} strategy sigma learning_rate",
    }
    order = f"{model} {stored[name]}".split()
    assert [x for x in options_of(catalog.find("method", name).target) if x in order] == order
