import math
import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers import small_config
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rlcmp
from rlcmp.config.parsing import parse_config
from rlcmp.config.source import read_source, shipped_configs
from rlcmp.experiment.plan import Plan
from rlcmp.options.search import RANGES, Search
from rlcmp.options.toml_text import toml_key, toml_value

pytestmark = pytest.mark.usefixtures("without_figures")

CLEAN = """\
steps = 5_000_000
[tasks.q]
name = "queue"
[methods.m]
name = "sarsa"
criterion = "average"
beta = { log_uniform = [0.001, 1] }
"""


def config_of(config, *overrides):
    return parse_config(read_source(config, overrides))


def trials_of(method, search="random", **changes):
    changes["tuning"] = {"search": search}
    plan = Plan(config_of(small_config(methods={"m": {"name": "sarsa", **method}}, **changes)))
    seeds = range(plan.config.settings.seeds * bool(plan.trials["m"]))
    return [plan.options(run) for x in seeds for run in plan.settings_of_seed("queue", "m", x)]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("sedes=3", ["sedes", "Did you mean 'seeds'"]),
        ("seeds=0", ["seeds", "at least 1"]),
        ("seeds=true", ["seeds", "whole number", "true"]),
        ("steps=2.5", ["steps", "whole number"]),
        ("steps=10", ["one update or generation takes 80"]),
        ("steps=1e15", ["steps", "limit"]),
        ("seeds=1000000", ["runs", "limit"]),
        ("evaluation.evry=3", ["evaluation.evry", "'every'"]),
        ("evaluation=3", ["evaluation", "expected a table"]),
        ("tasks.q.name=qeueu", ["tasks.q.name", "'queue'"]),
        ("tasks.q.lookahead=17", ["tasks.q.lookahead", "at most 16"]),
        ("tasks.q.lookahead={grid=[1,2]}", ["tasks.q.lookahead", "compare"]),
        ("methods.m.name=q_lerning", ["methods.m.name", "'q_learning'"]),
        ("methods.n.epsilon=0.1", ["methods.n.name is missing"]),
        ("methods.m.learning_rat=1", ["methods.m.learning_rat", "'learning_rate'"]),
        ("methods.m.criterion=avrage", ["methods.m.criterion", "'average'"]),
        ("methods.m.epsilon=1.5", ["methods.m.epsilon", "at most 1"]),
        ("methods.m.epsilon=high", ["methods.m.epsilon", "per_worker"]),
        ("methods.m.beta=nan", ["methods.m.beta", "a number"]),
        ("methods.m.beta=1e39", ["methods.m.beta", "too large for float32"]),
        ("methods.m.hidden=[4,0]", ["methods.m.hidden", "at least 1"]),
        ("methods.m.beta=[0.1,0.2]", ["methods.m.beta", "grid"]),
        ("methods.m.beta={log_uniform=[0,1]}", ["methods.m.beta", "above 0"]),
        ("methods.m.beta={uniform=[1,0.5]}", ["methods.m.beta", "low < high"]),
        ("methods.m.beta={loguniform=[0.1,1]}", ["'log_uniform'"]),
        ("methods.m.beta={grid=[]}", ["methods.m.beta", "not empty"]),
        ("methods.m.beta={grid=[.1]}", ["methods.m.beta", "not valid TOML"]),
        ("methods.m.gamma={one_minus_log_uniform=[0.1,2]}", ["methods.m.gamma", "at least 0"]),
        ("methods.m.workers={uniform=[0,8]}", ["methods.m.workers", "at least 1"]),
        ("methods.m.anneal={uniform=[0,1]}", ["methods.m.anneal", "grid or choice"]),
        ("seeds=many", ["seeds", '"auto"']),
        ("margin=0.1", ["margin", "[verdict]"]),
        ("tuning.search=adaptiv", ["tuning.search", "'adaptive'"]),
        ("verdict.margin=-1", ["verdict.margin", "at least 0"]),
        ("verdict.max_seeds=1e7", ["verdict.max_seeds", "at most 1,000,000"]),
        ("verdict.baseline=mm", ["verdict.baseline", "'m'"]),
        ('verdict.pairs=[["m","m"]]', ["verdict.pairs", "two different"]),
        ('verdict={baseline="m",pairs=[]}', ["verdict", "Keep one"]),
        ("tasks.q.verdict.measure=auc", ["tasks.q.verdict.measure", "area"]),
        ('methods.m.tasks=["qq"]', ["methods.m.tasks", "'q'"]),
        ("methods.m.name.x=1", ["name is a value"]),
        ("methods={}", ["methods: missing"]),
        ("seeds", ["key=value"]),
    ],
)
def test_bad_input_is_named_before_any_work(command, override, words):
    Path("c.toml").write_text(CLEAN)
    status, output, errors = command("run", "c.toml", "--set", override)
    assert (status, output) == (2, "")
    assert all(word in errors for word in words), errors
    assert not Path("runs").exists()


def test_a_table_too_large_for_its_task_is_refused_with_its_size():
    overrides = {"tasks.queue.lookahead": 16, "methods.average.model": "table"}
    with pytest.raises(rlcmp.InputError, match=r"methods.average on tasks.queue.*378 GB"):
        rlcmp.run(small_config(), overrides=overrides)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("5_000_000", "5e6").encode(),
        CLEAN.upper().replace(".Q]", ".q]").replace(".M]", ".m]").encode(),
    ],
)
def test_files_as_people_save_them_mean_the_same(content):
    Path("clean.toml").write_text(CLEAN)
    Path("saved.toml").write_bytes(content)
    assert config_of("saved.toml").as_tables() == config_of("clean.toml").as_tables()


@pytest.mark.parametrize(
    ("content", "words"),
    [(CLEAN.encode("utf-16"), "UTF-8"), (CLEAN.replace('"queue"', "queue").encode(), "line 3")],
)
def test_unreadable_files_name_the_cause(content, words):
    Path("saved.toml").write_bytes(content)
    with pytest.raises(rlcmp.InputError, match=words):
        config_of("saved.toml")


@pytest.mark.parametrize("name", shipped_configs())
def test_shipped_configs_are_valid_and_resolve_to_themselves(name, capsys):
    source = read_source(name)
    tables = parse_config(source).as_tables()
    assert parse_config(source._replace(tables=tables)).as_tables() == tables
    assert "no effect" not in capsys.readouterr().err


def test_compare_makes_an_entry_for_each_value_that_matters():
    config = config_of(
        small_config(
            tasks={
                "queue": {"lookahead": {"compare": [1, 2]}},
                "far": {"name": "queue", "steps": 800},
            },
            methods={
                "sarsa": {
                    "criterion": {"compare": ["discounted", "average"]},
                    "gamma": {"compare": [0.5, 0.9]},
                    "tasks": ["queue"],
                }
            },
        )
    )
    assert list(config.tasks) == ["queue[lookahead=1]", "queue[lookahead=2]", "far"]
    assert list(config.methods) == [
        "sarsa[discounted, gamma=0.5]",
        "sarsa[discounted, gamma=0.9]",
        "sarsa[average]",
    ]
    assert {task for task, _ in config.pairs()} == {"queue[lookahead=1]", "queue[lookahead=2]"}
    assert [entry.steps for entry in config.tasks.values()] == [24_000, 24_000, 800]


def test_an_option_with_no_effect_is_pointed_out(capsys):
    config_of(small_config(), "methods.average.gamma=0.9")
    assert "methods.average.gamma has no effect" in capsys.readouterr().err


def test_sensitive_options_left_out_are_searched_anew_for_each_seed():
    trials = trials_of({"criterion": "average"}, seeds=20, trials=20)
    assert "gamma" not in trials[0]
    for name, low, high in [("learning_rate", 4e-4, 1e-2), ("beta", 3e-3, 1)]:
        values = [trial[name] for trial in trials]
        assert len(set(values)) == 400
        assert stats.kstest(values, stats.loguniform(low, high).cdf).pvalue > 1e-3


def test_adaptive_settings_cover_each_range_evenly_and_differ_among_seeds():
    trials = trials_of({"criterion": "average"}, "adaptive", seeds=3, trials=16)
    assert len({trial["beta"] for trial in trials}) == 3 * 32
    for name, low, high in [("learning_rate", 4e-4, 1e-2), ("beta", 3e-3, 1)]:
        places = stats.loguniform(low, high).cdf([trial[name] for trial in trials])
        # Of 32 independent draws, the widest gap would be about an eighth.
        assert np.diff(np.sort(places.reshape(3, 32))).max() < 1 / 26


def test_a_range_of_whole_numbers_draws_from_eight_at_most():
    ranges = {"workers": {"log_uniform": [1, 128]}, "rollout": {"uniform": [2, 4]}}
    trials = trials_of(ranges, seeds=2, trials=40, steps=80_000)
    assert {x["workers"] for x in trials} == {2**power for power in range(8)}
    assert {x["rollout"] for x in trials} == {2, 3, 4}


def test_grids():
    grid = {"gamma": {"grid": [0.5, 0.9]}, "workers": {"grid": [1, 2, 4]}}
    pure = trials_of({**grid, "learning_rate": 0.1}, seeds=1, trials=2)
    assert len({(x["gamma"], x["workers"]) for x in pure}) == len(pure) == 6
    mixed = trials_of({"gamma": grid["gamma"]}, seeds=1, trials=5)
    assert [x["gamma"] for x in mixed] == [0.5, 0.9, 0.5, 0.9, 0.5]
    too_large = trials_of(grid, seeds=20, trials=2)
    assert len({(x["gamma"], x["workers"]) for x in too_large}) == 6
    assert trials_of({"gamma": 0.9, "learning_rate": 0.1}) == []


def test_defaults_follow_a_searched_option():
    trials = trials_of({"model": {"choice": ["table", "mlp"]}}, trials=8)
    assert {(x["model"], x["target_period"], "hidden" in x) for x in trials} == {
        ("table", 0, False),
        ("mlp", 24_000 // 4000, True),
    }


def test_methods_that_differ_only_in_numbers_share_a_compilation():
    methods = {"sarsa": {"gamma": {"compare": [0.5, 0.6, 0.7]}, "workers": {"choice": [2, 4]}}}
    estimate = rlcmp.dry_run(small_config(methods=methods))
    assert (estimate.compilations, estimate.runs, estimate.steps) == (
        2,
        3 * 3 * (8 + 2 + 1),
        36 * 24_000,
    )


@given(st.sampled_from(RANGES), st.floats(1e-6, 0.4), st.floats(0.5, 1), st.floats(0, 0.999))
def test_samples_stay_in_range_and_quantile_inverts_them(kind, low, high, quantile):
    search = Search(kind, (low, high))
    value = search.sample(quantile)
    assert min(search.extremes()) - 1e-12 <= value <= max(search.extremes()) + 1e-12
    assert math.isclose(search.quantile(np.array(value)), quantile, abs_tol=1e-6)


@given(st.text(), st.text() | st.integers() | st.booleans() | st.lists(st.floats(allow_nan=False)))
def test_what_is_written_as_toml_reads_back(key, value):
    assert tomllib.loads(f"{toml_key(key)} = {toml_value(value)}") == {key: value}
