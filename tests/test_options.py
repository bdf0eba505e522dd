"""Every option that `rlcmp list` prints is described, and changes what is computed."""

import functools

import flax.linen as nn
import pytest
from helpers import ROOT, small_config, suited
from test_pairings import Blink, small_method

import rlcmp
from rlcmp.config import catalog
from rlcmp.config.settings import Evaluation, Settings
from rlcmp.custom.traces import method_digest, task_digest
from rlcmp.engine.trainer import Trainer
from rlcmp.options.declaration import options_of

CLASSES = {name: catalog.find("task", name).target for name in catalog.TASKS}
CLASSES |= {name: catalog.find("method", name).target for name in catalog.METHODS}
MAZE, LOOP = (str(ROOT / "configs" / name) for name in ("t_maze.pomdp", "two_loop.pomdp"))


class Wide(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.actions)(nn.Dense(5)(x.ravel()))


# For a task or method: the options to start from, and another value for some.
CHANGES = [
    ("acp", {}, {"sensors": "xooo"}),
    ("queue", {"lookahead": 3}, {"lookahead": 4, "observability": "low"}),
    (
        "factory",
        {"products": 2},
        {"products": 3, "demand": "poisson_gaps", "clock": "decisions", "observability": "low"},
    ),
    ("rain", {"size": 4}, {"size": 5, "observability": "low"}),
    ("regulator", {}, {"masses": 3}),
    ("pomdp", {"file": LOOP, "horizon": 5}, {"file": MAZE, "horizon": 6}),
    ("gymnax", {"id": "CartPole-v1"}, {"id": "MountainCar-v0"}),
    (
        "sarsa",
        {"model": "cnn"},
        {"model": "mlp", "channels": [2], "hidden": [3], "activation": "tanh"},
    ),
    (
        "sarsa",
        {"model": "table", "criterion": "centered"},
        {"initial_value": 2, "criterion": "rvi", "gamma": 0.1, "beta": 2},
    ),
    (
        "sarsa",
        {},
        {
            "epsilon": 0.3,
            "epsilon_start": 0.7,
            "epsilon_fraction": 0.1,
            "learning_rate": 20,
            "anneal": False,
        },
    ),
    (
        "sarsa",
        {},
        {"workers": 3, "rollout": 3, "updates": "sequential", "target_period": 16, "lambda": 0.5},
    ),
    ("sarsa", {}, dict.fromkeys(["torso", "head"], catalog.find("model", Wide))),
    ("sarsa", {}, {"layer_norm": False, "normalise_observations": False, "optimizer": "rmsprop"}),
    ("sarsa", {}, {"normalise_rewards": False, "time_unit": "clock"}),
    ("pqn", {}, {"workers": 3, "rollout": 3, "lambda": 0.5, "max_gradient_norm": 3}),
    ("dqn", {}, {"workers": 3, "rollout": 3, "double": False, "tau": 0.5, "n_steps": 2}),
    ("dqn", {}, {"buffer_size": 99, "batch_size": 3, "gradient_steps": 3}),
    ("sac", {}, {"workers": 3, "rollout": 3, "warm_up": 0.5, "target_entropy": -2}),
    ("sac", {}, {"temperature": 1, "temperature_rate": 1}),
    ("td3", {}, {"workers": 3, "rollout": 3, "noise": 1, "target_noise": 1}),
    ("td3", {}, {"saturation": 1, "policy_delay": 3}),
    ("monte_carlo", {}, {"gamma": 0.5, "learning_rate": 2, "workers": 3}),
    (
        "ppo",
        {},
        {
            "learning_rate": 2,
            "anneal": False,
            "workers": 3,
            "rollout": 3,
            "lambda": 0.5,
            "epochs": 2,
        },
    ),
    ("ppo", {}, {"minibatches": 2, "max_gradient_norm": 3, "clip": 0.4, "entropy": 2}),
    ("ppo", {}, {"early_entropy": 2}),
    (
        "genetic",
        {},
        {
            "population": 6,
            "fitness_steps": 4,
            "fitness_episodes": 2,
            "result": "last",
            "crossover": 1,
            "mutation": 1,
        },
    ),
    ("evolution", {}, {"strategy": "snes", "sigma": 2, "learning_rate": 2}),
]


class EndlessBlink(Blink):
    horizon = None


@functools.cache
def _digest(name, options, endless):
    if name in catalog.TASKS:
        return task_digest(rlcmp.make_task(name, **dict(options)))
    return method_digest(
        Trainer(
            suited(EndlessBlink() if endless else Blink(), name),
            lambda _: small_method(name, **dict(options)),
            {},
        )
    )


def digest(name, options, endless):
    return _digest(
        name,
        tuple((k, tuple(x) if isinstance(x, list) else x) for k, x in options.items()),
        endless,
    )


def declared_by(cls, key):
    """The part or class that first declares an option. Others may give it another default."""
    declared = options_of(cls)[key]
    cls = type(getattr(cls, declared.part)) if declared.part else cls
    owners = (
        x
        for x in reversed(cls.__mro__)
        if declared.parameter in vars(x).get("__dataclass_fields__", ())
    )
    return next(owners, cls), key


def test_every_option_is_described_and_has_a_case_below():
    assert all(
        x.doc for cls in (Settings, Evaluation, *CLASSES.values()) for x in options_of(cls).values()
    )
    covered = {declared_by(CLASSES[name], key) for name, _, changes in CHANGES for key in changes}
    assert covered == {declared_by(cls, key) for cls in CLASSES.values() for key in options_of(cls)}


@pytest.mark.parametrize(("name", "start", "changes"), CHANGES, ids=[case[0] for case in CHANGES])
def test_an_option_changes_the_compiled_program(name, start, changes):
    # Lowering drops whatever is computed and not used.
    for key, value in changes.items():
        endless = key == "fitness_steps"
        assert digest(name, start | {key: value}, endless) != digest(name, start, endless), key


@pytest.mark.parametrize("key", ["steps", "seeds", "trials"])
def test_the_size_settings_change_the_work(key):
    """Tests of whole runs cover the other settings, and evaluation.every and evaluation.seed."""
    assert rlcmp.dry_run(small_config(**{key: 800})).steps != rlcmp.dry_run(small_config()).steps


@pytest.mark.parametrize("key", ["steps", "repeats"])
def test_the_evaluation_settings_change_the_score(key):
    task = rlcmp.make_task("queue")
    assert rlcmp.score(task, lambda _: 1, **{key: 77}) != rlcmp.score(task, lambda _: 1)
