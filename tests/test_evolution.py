from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Corridor, Cycle, make_method, train

import rlcmp

pytestmark = pytest.mark.usefixtures("without_figures")


@dataclass(frozen=True)
class Password(Corridor):
    """Each of six steps pays 1 for its own action."""

    actions = 3
    observations = rlcmp.Discrete(7)
    horizon = 6

    def observe(self, state):
        return state

    def step(self, state, action, key):
        return rlcmp.Step(state + 1, jnp.where(action == state % 3, 1.0, 0.0))


@pytest.mark.parametrize("strategy", ["open_es", "pgpe", "snes", "cma_es", "sep_cma_es"])
def test_each_strategy_maximises(strategy):
    options = {} if strategy == "snes" else {"learning_rate": 0.1}
    task, method = (
        Password(),
        make_method(
            "evolution", model="table", strategy=strategy, sigma=0.5, population=32, **options
        ),
    )
    policy = method.policy(task, method.snapshot(train(task, method, 60 * 32 * 6)))
    assert [int(policy(jnp.int32(state))) for state in range(6)] == [0, 1, 2, 0, 1, 2]


def test_the_budget_counts_live_steps_and_is_never_passed():
    method = {
        "model": "table",
        "population": 4,
        "fitness_episodes": 1,
        "sigma": 0.1,
        "learning_rate": 0.1,
    }
    config = {"steps": 1000, "seeds": 1, "evaluation": {"every": 500}, "tasks": {"t": Corridor(3)}}
    runs = rlcmp.run(config | {"methods": {"evolution": method}}, progress=False).runs
    # A generation takes 12 steps, though the horizon would allow it 200.
    assert runs["step"].tolist() == [492, 996]


@dataclass(frozen=True)
class Lengthening(Corridor):
    """Action 1 pays and goes on, up to a horizon that no budget could pay for. Action 0 ends it."""

    actions = 2
    horizon = 10**6

    def step(self, state, action, key):
        return rlcmp.Step(state + 1, 1.0 * action, terminated=(action == 0) | (state >= 400))


@pytest.mark.parametrize("name", ["evolution", "genetic"])
def test_a_generation_that_would_pass_the_budget_is_dropped(name):
    config = {"steps": 6000, "seeds": 8, "trials": 1, "evaluation": {"episodes": 2}}
    method = {"model": "table", "population": 8, "fitness_episodes": 1}
    config |= {"tasks": {"t": Lengthening()}, "methods": {name: method}}
    steps = rlcmp.run(config, progress=False).runs["step"]
    assert 3000 < steps.max() <= 6000


@dataclass(frozen=True)
class Survival(Lengthening):
    horizon = 400


def test_defaults_allow_for_episodes_that_lengthen_and_no_training_at_all_is_an_error():
    config = {"steps": 20_000, "seeds": 4, "trials": 1, "evaluation": {"episodes": 2}}
    config |= {"tasks": {"t": Survival()}}
    runs = rlcmp.run(config | {"methods": {"evolution": {}, "genetic": {}}}, progress=False).runs
    assert (runs.groupby(["method", "phase", "seed"])["step"].max() > 10_000).all()
    with pytest.raises(rlcmp.InputError, match="generation took more than all its steps"):
        rlcmp.run(config | {"methods": {"genetic": {"fitness_episodes": 50}}}, "b", progress=False)


@dataclass(frozen=True)
class Instant(Cycle):
    def step(self, state, action, key):
        return rlcmp.Step(state, -1.0, duration=action * 1.0)


def test_an_individual_under_which_no_time_passes_does_no_harm():
    method = make_method("evolution", model="table", population=8, fitness_steps=4, sigma=1.0)
    assert np.isfinite(train(Instant(), method, 1000).search.mean).all()


@dataclass(frozen=True)
class Plateau(Password):
    """Only one in 3 ** `length` policies is paid anything."""

    def step(self, state, action, key):
        is_right = action == state % 3
        ends = ~is_right | (state + 1 >= self.length)
        return rlcmp.Step(state + 1, 1.0 * (is_right & (state + 1 == self.length)), terminated=ends)


@pytest.mark.parametrize("strategy", ["pgpe", "snes", "cma_es", "sep_cma_es"])
def test_sigma_survives_tied_fitness(strategy):
    method = make_method("evolution", model="table", strategy=strategy, sigma=0.3, population=16)
    flat = train(Corridor(1), method, 100 * 16)
    np.testing.assert_allclose(flat.search.std, 0.3, 1e-6)
    # Most of each generation is tied, and the few who are not must lead the rest.
    task, method = Plateau(3), replace(method, sigma=1.0)
    policy = method.policy(task, method.snapshot(train(task, method, 5000)))
    assert [int(policy(jnp.int32(state))) for state in range(3)] == [0, 1, 2]
