"""Mistakes in a task that random play does not meet, and code that only looks like a mistake."""

import os
import subprocess
import sys
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import CONTINUOUS, Cycle, make_method, suited, train, write_config
from jax.flatten_util import ravel_pytree

import rlcmp
from rlcmp.config import catalog
from rlcmp.cpu import rewrites

pytestmark = pytest.mark.usefixtures("without_figures")

SEARCH = {"model": "table", "population": 8, "fitness_steps": 1000}
TABLE = {"model": "table", "gamma": 0.9, "learning_rate": 0.5, "epsilon": 0.05}
METHODS = {
    "q_learning": TABLE,
    "genetic": SEARCH | {"crossover": 0.5, "mutation": 0.1},
    "evolution": SEARCH | {"sigma": 1.0, "learning_rate": 0.1},
}


@dataclass(frozen=True)
class Walk(rlcmp.Task):
    """Walking right pays. At cell 150, which random play never reaches, `flaw` shows."""

    flaw: str = ""
    horizon: int | None = 200

    actions = 2
    observations = rlcmp.Discrete(1)

    def reset(self, key):
        return jnp.int32(0)

    def observe(self, cell):
        return self._at_150(cell, "observation", 1, 0)

    def step(self, cell, action, key):
        cell = jnp.maximum(cell + 2 * action - 1, 0)
        pay = self._at_150(cell, "nan", jnp.nan, self._at_150(cell, "inf", jnp.inf, 1.0))
        duration = self._at_150(cell, "duration", -1.0, 1.0)
        return rlcmp.Step(cell, action * pay, duration, self._at_150(cell, "end", True, False))

    def _at_150(self, cell, flaw, bad, good):
        return jnp.where((cell == 150) & (self.flaw == flaw), bad, good)


def run(task, methods, evaluation_steps=10, **changes):
    config = {"steps": 16_000, "seeds": 2, "evaluation": {"steps": evaluation_steps}}
    return rlcmp.run(config | {"tasks": {"t": task}, "methods": methods} | changes, progress=False)


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (Walk("nan"), "NaN reward"),
        (Walk("inf"), "infinite reward"),
        (Walk("duration"), "duration below 0"),
        (Walk("observation"), "does not declare"),
        (Walk("end", None), "Set horizon"),
    ],
)
def test_score_blames_the_task(task, words):
    rlcmp.check_task(task)
    with pytest.raises(rlcmp.InputError, match=words):
        rlcmp.score(task, lambda _: 1, steps=200)


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_one_bad_element_of_an_observation_is_noticed(bad):
    class Sensing(Walk):
        observations = rlcmp.Box(0, 1, (40,))

        def observe(self, cell):
            return jnp.ones(40).at[17].set(jnp.where(cell == 150, bad, 0))

    with pytest.raises(rlcmp.InputError, match="NaN or infinite observation"):
        rlcmp.score(Sensing(), lambda _: 1, steps=200)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(("flaw", "words"), [("nan", "NaN reward"), ("end", "Set horizon")])
def test_a_fault_that_only_training_meets_is_blamed_on_the_task(name, flaw, words):
    with pytest.raises(rlcmp.InputError, match=f"tasks.t, while training {name}: .*{words}"):
        run(Walk(flaw, None), {name: METHODS[name]})


def test_once_the_task_is_mended_the_same_call_trains():
    with pytest.raises(rlcmp.InputError, match="NaN reward"):
        run(type("Mine", (Walk,), {})("nan"), {"q_learning": TABLE})
    assert run(type("Mine", (Walk,), {})(), {"q_learning": TABLE}).summary["mean"].item() == 200


def test_score_checks_what_run_checks():
    class Unsteady(Cycle):
        def step(self, state, action, key):
            return rlcmp.Step(state, np.random.rand())

    with pytest.raises(rlcmp.InputError, match="from `key`"):
        rlcmp.score(Unsteady(), lambda _: 0)


def test_a_policy_under_which_no_time_passes_has_no_score():
    class Waiting(Cycle):
        def step(self, state, action, key):
            return rlcmp.Step(state, 1.0, 1.0 * action)

    with pytest.raises(rlcmp.InputError, match="had the duration 0"):
        rlcmp.score(Waiting(), lambda _: 0)


def test_what_a_copy_does_after_its_episode_is_no_fault():
    class Brief(rlcmp.EnumerableTask):
        actions, observations, starts, horizon = 1, rlcmp.Discrete(2), 1, 5

        def start(self, index):
            return index

        def observe(self, time):
            return time

        def step(self, time, action, key):
            return rlcmp.Step(time + 1, jnp.where(time > 0, jnp.nan, 2.0), terminated=True)

    assert rlcmp.score(Brief(), lambda _: 0) == 2


@pytest.mark.parametrize("name", ["q_learning", "genetic"])
def test_a_nan_placeholder_in_the_state_is_harmless(name):
    class Unset(Cycle):
        def reset(self, key):
            return jnp.int32(0), jnp.float32(jnp.nan)

        def observe(self, state):
            return state[0]

        def step(self, state, action, key):
            step = super().step(state[0], action, key)
            return step._replace(state=(step.state, state[1]))

    runs = run(Unset(), {name: METHODS[name]}).runs
    assert not runs["diverged"].any() and runs["score"].iloc[-1] == 2


@pytest.mark.jax_version
def test_check_task_notices_a_fast_path_that_computes_something_else(monkeypatch):
    class Largest(Cycle):
        def step(self, state, action, key):
            return rlcmp.Step(state, jax.random.uniform(key, (3,)).argmax())

    rlcmp.check_task(Largest())
    monkeypatch.setitem(rewrites._RULES, "argmax", rewrites._RULES["argmin"])
    with pytest.raises(rlcmp.InputError, match=r"step\.reward, where plain.*RLCMP_FAST_CPU=0"):
        rlcmp.check_task(Largest())
    monkeypatch.setenv("RLCMP_FAST_CPU", "0")
    assert rlcmp.score(Largest(), lambda _: 0) == pytest.approx(1, abs=0.01)


class Standardised(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, features):
        order = self.variable("constants", "order", lambda: jnp.array([1, 0]))
        shift = self.variable("constants", "shift", jnp.ones, (2,))
        x = nn.BatchNorm(use_running_average=True)(features[order.value] + shift.value)
        return nn.Dense(self.actions)(x)


@pytest.mark.parametrize(
    ("name", "options"), [*((name, {}) for name in catalog.METHODS), ("sarsa", {"lambda": 0.5})]
)
def test_only_the_params_of_a_model_are_trained(name, options):
    task = type("Short", (Cycle,), {"horizon": 4})()
    method = make_method(name, model=catalog.find("model", Standardised), **options)
    network = method.architecture.network(rlcmp.ActionValues(rlcmp.TaskSpec.of(task)))
    task = suited(task, name)
    first, trained = network.init(jax.random.key(0)), method.snapshot(train(task, method, 2048))
    if not isinstance(trained, dict):
        trained = ravel_pytree(first)[1](trained)
    for collection in ("constants", "batch_stats"):
        jax.tree.map(np.testing.assert_array_equal, trained[collection], first[collection])
    assert (trained["params"]["module"]["Dense_0"]["bias"] != 0).any()


def test_collect_refuses_an_action_that_is_not_whole():
    key = jax.random.key(0)
    with pytest.raises(rlcmp.InputError, match="one whole number"):
        rlcmp.collect(Cycle(), rlcmp.start_workers(Cycle(), key, 2), lambda *_: 0.9, key, 1)


def test_a_users_method_is_blamed_for_an_action_out_of_range():
    class Wild(rlcmp.Method):
        def steps_per_iteration(self, task):
            return 1000

        def init(self, task, key):
            return rlcmp.start_workers(task, key, 1)

        def iterate(self, task, workers, key, clock):
            return rlcmp.collect(task, workers, lambda *_: 2, key, 1000)[0]

        def snapshot(self, workers):
            return jnp.zeros(())

        def policy(self, task, snapshot):
            return lambda _: 0

    with pytest.raises(rlcmp.InputError, match=r"training wild: .*action outside 0 to 1"):
        run({"name": "queue"}, {"wild": Wild})


def test_a_policy_answers_only_for_its_own_task(finished):
    policy = finished.policy("queue", "average")
    for observation in ([99, 1, 1], [3, 1, 1], [1, 1, 0.5], [1, 1, np.nan]):
        with pytest.raises(rlcmp.InputError, match="never gives the observation"):
            policy(observation)
    with pytest.raises(rlcmp.InputError, match="observation that its own task does not have"):
        rlcmp.score(rlcmp.make_task("queue", lookahead=2, observability="low"), policy)
    optimal = rlcmp.solve(rlcmp.make_task("queue", lookahead=3)).policy
    for other in (policy, optimal):
        with pytest.raises(rlcmp.InputError, match="with 2 actions, and this one has 21"):
            rlcmp.score(rlcmp.make_task("acp"), other)


def test_every_method_trains_in_64_bits():
    small = {"population": 4, "fitness_steps": 20, "hidden": [2]}
    methods = {name: {} for name in catalog.METHODS}
    methods |= dict.fromkeys(["genetic", "random_search", "evolution"], small | {"model": "mlp"})
    methods["monte_carlo"] = {"tasks": ["acp"], "model": "table"}
    methods["sarsa"] = {"criterion": "average", "lambda": 0.5, "hidden": [2]}
    for name in ("pqn", "ppo", "sarsa", "random_search"):
        methods[name] = methods[name] | {"tasks": ["queue"]}
    methods = {name: {"tasks": ["acp", "queue"]} | x for name, x in methods.items()}
    methods["dqn"] = {"tasks": ["queue"], "hidden": [2]}
    methods |= {name: {"tasks": ["regulator"], "hidden": [2]} for name in CONTINUOUS}
    config = {"steps": 6000, "seeds": 1, "trials": 1, "evaluation": {"every": 6000, "steps": 50}}
    config |= {"tasks": {"acp": {}, "queue": {}, "regulator": {}}, "methods": methods}
    command = [sys.executable, "-m", "rlcmp", "run", write_config(config), "--out=out"]
    subprocess.run(command, env=os.environ | {"JAX_ENABLE_X64": "1"}, check=True)
    runs = rlcmp.load("out").runs
    assert rlcmp.load("out").policy("queue", "evolution")([1] * 11) in (0, 1)
    assert set(runs["method"]) == set(catalog.METHODS) and not runs["diverged"].any()
