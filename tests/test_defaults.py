"""Defaults that follow the budget and the task, and the ways to evaluate."""

import shutil
from dataclasses import dataclass

import jax.numpy as jnp
import pandas as pd
import pytest
from helpers import ROOT, Corridor, Cycle, Wander

import rlcmp
from rlcmp.analysis.notices import model_notices
from rlcmp.config.parsing import parse_config
from rlcmp.config.source import read_source, shipped_configs
from rlcmp.experiment.plan import Plan

pytestmark = pytest.mark.usefixtures("without_figures")


def first_options(task, name, steps, **options):
    config = {"steps": steps, "tasks": {"t": task}, "methods": {name: options}}
    plan = Plan(parse_config(read_source(config)))
    return plan.options(plan.first_runs()[0])


@pytest.mark.parametrize("steps", [20_000, 200_000, 20_000_000])
def test_any_budget_gets_many_target_copies_and_generations(steps):
    assert first_options({"name": "queue"}, "q_learning", steps)["target_period"] == steps // 4000
    for given in ({}, {"population": 50}, {"fitness_steps": 100}):
        search = first_options({"name": "queue"}, "evolution", steps, **given)
        assert 20 <= steps / (search["population"] * search["fitness_steps"]) <= 2000
        assert given.items() <= search.items()


def test_a_safety_cap_is_not_taken_for_the_length_of_an_episode():
    capped = type("Capped", (Corridor,), {"horizon": 10**6})(10)
    for name in ("evolution", "genetic"):
        search = first_options(capped, name, 125_000)
        # Each individual gets 4 * 50 steps, and of 625 such a sixteenth of the root, times 8.
        assert (search["fitness_episodes"], search["population"]) == (20, 16)


@pytest.mark.parametrize(
    ("given", "unit"),
    [
        ({}, "step"),
        ({"gamma": {"one_minus_log_uniform": [1e-4, 0.5]}}, "step"),
        ({"gamma": 0.9}, "clock"),
        ({"gamma": {"grid": [0.9, 0.99]}}, "clock"),
        ({"gamma": 0.9, "criterion": "average"}, "step"),
        ({"beta": 0.1, "criterion": "average"}, "clock"),
        ({"criterion": "rvi"}, "step"),
    ],
)
def test_a_fixed_gamma_or_beta_is_for_the_tasks_own_clock(given, unit):
    assert first_options(Cycle(), "ppo", 10_000, **given)["time_unit"] == unit


@pytest.mark.parametrize("name", [x for x in shipped_configs() if x.startswith(("thesis", "acp"))])
def test_the_papers_configs_keep_the_papers_settings(name):
    for entry in parse_config(read_source(name)).methods.values():
        options = entry.options
        assert not any(
            map(options.get, ("normalise_observations", "normalise_rewards", "layer_norm"))
        )
        if options["model"] == "table":
            assert options["initial_value"] == 1 or "population" in options
        else:
            assert options.get("layer_norm", False) is False
            assert (options["optimizer"], options["target_period"]) == ("rmsprop", 40_000)


@pytest.mark.parametrize(
    ("methods", "words"),
    [
        ({"ppo": {}, "pqn": {}, "q_learning": {}, "sarsa": {}}, None),
        ({"genetic": {}, "evolution": {}, "random_search": {}}, None),
        ({"sarsa": {"model": {"compare": ["table", "linear"]}}}, None),
        ({"ppo": {}, "evolution": {}}, "mlp [64, 64] for ppo; mlp [16] for evolution"),
        ({"ppo": {}, "sarsa": {"model": "table"}}, "table for sarsa"),
    ],
)
def test_the_verdict_says_where_models_differ(methods, words):
    config = parse_config(read_source({"tasks": {"queue": {}}, "methods": methods}))
    notices = model_notices(config.as_tables()["methods"])
    assert [words in notice for notice in notices] == [True] * bool(words)


def test_stored_trials_keep_the_defaults_of_their_day():
    """The first version gave a genetic mlp 64 x 64, and Q-learning other ranges, than today's."""
    results = rlcmp.load(shutil.copytree(ROOT / "tests/data/format_1_searched_models", "out"))
    finals = results.runs.query("phase == 'final'").reset_index(drop=True)
    again = results.evaluate(show_progress=False).runs
    assert set(finals["hidden"].dropna()) == {"[64, 64]"}
    pd.testing.assert_frame_equal(again[finals.columns], finals)


@dataclass(frozen=True)
class Coin(rlcmp.EnumerableTask):
    """One step, which pays its action."""

    actions, horizon, starts = 2, 1, 1
    observations = rlcmp.Discrete(1)

    def start(self, index):
        return jnp.int32(0)

    def observe(self, state):
        return state

    def step(self, state, action, key):
        return rlcmp.Step(state, 1.0 * action)


@pytest.mark.parametrize("model", ["linear", "gru"])
def test_sampled_actions_come_from_the_policys_distribution(model):
    frozen = {"model": model, "learning_rate": 0.0, "gamma": 0.5}
    config = {"steps": 512, "seeds": 2, "tasks": {"t": Coin()}}
    config |= {"methods": {"ppo": frozen | {"entropy": 0.0}, "pqn": frozen | {"lambda": 0.5}}}
    greedy = rlcmp.run(config, progress=False)
    assert set(greedy.runs["score"]) <= {0, 1}
    changes = {"evaluation.actions": "sampled", "evaluation.episodes": 4001}
    sampled = greedy.evaluate(changes, show_progress=False).runs
    is_ppo = sampled["method"] == "ppo"
    assert sampled["score"][is_ppo].tolist() == pytest.approx([0.5, 0.5], abs=0.03)
    heads = sampled["score"][is_ppo] * 4001
    assert heads.tolist() == pytest.approx(heads.round().tolist())
    assert sampled["score"][~is_ppo].equals(greedy.runs["score"][~is_ppo])


def test_episodes_are_for_episodic_tasks_and_give_way_to_a_tasks_own_steps():
    tasks = {"a": Wander(), "b": Cycle(), "c": {"name": Wander, "evaluation": {"steps": 9}}}
    config = {"evaluation": {"episodes": 7}, "tasks": tasks, "methods": {"ppo": {}}}
    plays = [entry.play[:2] for entry in parse_config(read_source(config)).tasks.values()]
    assert plays == [(7, True), (5, False), (5, False)]
    for changes in (
        {"tasks": {"b": Cycle()}},
        {"tasks": tasks | {"b": {"name": Cycle, "evaluation": {"episodes": 3}}}},
    ):
        with pytest.raises(rlcmp.InputError, match="episodes: a continuing task has none"):
            rlcmp.dry_run(config | changes)
