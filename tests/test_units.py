"""Learning must not depend on a task's units, and must weigh a rare cost in full."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import CONTINUOUS, dial_action, make_method, on, suited, train
from hypothesis import given
from hypothesis import strategies as st

import rlcmp
from rlcmp.config import catalog
from rlcmp.engine.collector import as_method
from rlcmp.models.normaliser import Normaliser

pytestmark = pytest.mark.usefixtures("without_figures")
GAUGES = jnp.stack(jnp.meshgrid(jnp.arange(8.0), jnp.arange(3.0)), -1).reshape(-1, 2)


@dataclass(frozen=True)
class Gauge(rlcmp.Task):
    """Action 1 is right when the first dial shows 4 or more. The second dial means nothing."""

    money: float = 1.0
    time: float = 1.0
    stretch: float = 1.0
    offset: float = 0.0

    actions, horizon = 2, 6
    observations = rlcmp.Box(-np.inf, np.inf, (2,))

    def reset(self, key):
        return jax.random.choice(key, GAUGES)

    def observe(self, dials):
        return dials * self.stretch + self.offset

    def step(self, dials, action, key):
        reward = jnp.where(action == (dials[0] >= 4), -1.0, -3.0)
        return rlcmp.Step(self.reset(key), reward * self.money, (1 + dials[1]) * self.time)


@dataclass(frozen=True)
class NumberedGauge(Gauge):
    observations = rlcmp.Levels([range(8), range(3)])


def learned(task, name, steps, **options):
    method = make_method(name, **options)
    state = train(task, method, steps)
    snapshot = method.snapshot(state)
    policy = as_method(method, task).policy(task, snapshot)
    return snapshot, jax.vmap(lambda dials: policy(task.observe(dials)))(GAUGES)


@pytest.mark.parametrize("name", catalog.METHODS)
def test_every_method_learns_alike_in_any_units(name):
    options = {"hidden": [8]} | {
        "random_search": {"population": 32, "fitness_episodes": 8},
        "genetic": {"population": 16, "fitness_episodes": 8, "mutation": 0.1},
        "evolution": {"population": 16, "fitness_episodes": 4, "sigma": 0.3, "learning_rate": 0.1},
    }.get(name, {"learning_rate": 0.01})
    for task in (Gauge(1e-6, 1e-3, 1e-5, -0.01), Gauge(1e7, 3600.0, 10.0, 1e6)):
        actions = learned(suited(task, name), name, 150_000, **options)[1]
        actions = dial_action(actions) if name in CONTINUOUS else actions
        np.testing.assert_array_equal(actions, GAUGES[:, 0] >= 4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ppo", {}),
        ("pqn", {"criterion": "centered"}),
        ("q_learning", {"criterion": "average", "model": "linear", "optimizer": "rmsprop"}),
        ("sarsa", {"criterion": "rvi", "lambda": 0.5}),
        ("monte_carlo", {}),
    ],
)
def test_units_that_round_nothing_change_no_parameter(name, options):
    tasks = (
        Gauge(),
        Gauge(money=2.0**-20, time=1.0 if name == "monte_carlo" else 64.0, stretch=2.0**12),
    )
    first, second = (learned(x, name, 5_000, hidden=[4], **options)[0]["params"] for x in tasks)
    jax.tree.map(np.testing.assert_array_equal, first, second)


@dataclass(frozen=True)
class LateGauge(Gauge):
    """Nothing is paid in the first 50 steps."""

    horizon = None

    def reset(self, key):
        return super().reset(key), 0

    def observe(self, state):
        return state[0]

    def step(self, state, action, key):
        reward = jnp.where(state[1] < 50, 0, self.money * action)
        return rlcmp.Step((super().reset(key), state[1] + 1), reward)


def test_the_gain_takes_no_unit_from_the_time_before_the_first_reward():
    method = make_method("q_learning", criterion="average", beta=0.1, hidden=[4])
    gains = [train(LateGauge(x), method, 1600).criterion.gain / x for x in (1.0, 2.0**-20)]
    assert gains[0] == gains[1] > 0


def test_a_search_sees_beyond_what_random_play_met():
    task, method = Gauge(), make_method("genetic", model="linear")
    normaliser = method.init(task, jax.random.key(0)).ledger.constants["observation_statistics"]
    assert normaliser(jnp.array([200.0, 0]))[0] > normaliser(jnp.array([100.0, 0]))[0] > 10


@pytest.mark.parametrize("name", ["q_learning", "monte_carlo"])
def test_a_table_brings_no_unit_in(name):
    tables = [
        learned(NumberedGauge(money), name, 20_000, model="table")[0]["params"]["values"] / money
        for money in (2.0**-20, 2.0**20)
    ]
    np.testing.assert_allclose(*tables, atol=1e-6)


@given(st.integers(0, 999), st.floats(-12, 12), st.floats(-100, 100))
def test_normalised_observations_keep_nothing_of_their_scale_and_offset(seed, power, offset):
    values = np.random.default_rng(seed).normal(size=(3, 8, 2)) * [1, 0]

    def normalised(batches):
        normaliser = Normaliser.blank((2,))
        for batch in batches:
            normaliser = normaliser.plus(jnp.asarray(batch, jnp.float32))
        return normaliser(jnp.asarray(batches[0], jnp.float32))

    moved = normalised((values + offset) * 10**power)
    np.testing.assert_allclose(moved, normalised(values), atol=1e-4)
    assert not moved[:, 1].any()


def test_the_statistics_on_worked_numbers():
    normaliser = Normaliser.blank((2,)).plus(jnp.array([[0.0, 5], [4, 5]]))
    normaliser = normaliser.plus(jnp.array([[4.0, 5], [8, 5]]))
    # The mean is now 4. The deviations were -2 and 2, and then 0 and 4: their scale is 24 / 8.
    assert normaliser(jnp.array([10.0, 5])).tolist() == [2, 0]
    assert normaliser(jnp.array([-1e9, 5.001])).tolist() == [-10, 1]


@pytest.mark.parametrize(
    ("space", "model", "shape"),
    [
        (rlcmp.Box(0, 1, (4, 4, 2)), "mlp", (2,)),
        (rlcmp.Box(-np.inf, np.inf, (4, 4, 2)), "mlp", (4, 4, 2)),
        (rlcmp.Box(0, 1, (4, 4)), "mlp", (4, 4)),
        (rlcmp.Box(0, 1, (4, 4)), "cnn", ()),
    ],
)
def test_the_pixels_of_a_channel_share_statistics(space, model, shape):
    task = type("Pictured", (Gauge,), {"observations": space})()
    network, seen = on(task, make_method("pqn", model=model)).network, space.example()[None]
    params = jax.eval_shape(
        lambda key: network.observing(network.init(key), rlcmp.Observation(seen)), jax.random.key(0)
    )
    assert params["observation_statistics"].mean.shape == shape


def test_statistics_are_stored_with_the_policy_and_metrics_keep_the_tasks_units():
    task = Gauge(money=1000.0, stretch=10.0, offset=1e5)
    method = {"hidden": [8], "learning_rate": 0.01, "gamma": 0.0}
    config = {"steps": 60_000, "seeds": 1, "evaluation": {"steps": 60}, "tasks": {"t": task}}
    results = rlcmp.run(config | {"methods": {"pqn": method}}, progress=False)
    assert (
        results.runs["score"].iloc[-1] == -6000 == rlcmp.score(task, results.policy("t", "pqn"), 60)
    )
    mean = results.parameters("t", "pqn")["observation_statistics-mean"]
    np.testing.assert_allclose(mean - 1e5, [35, 10], atol=1)
    # One action in 40 is wrong by the end.
    value = results.metrics.query("name == 'value'")["value"].iloc[-1]
    assert value == pytest.approx(-1050, rel=0.03)


@dataclass(frozen=True)
class Gamble(rlcmp.Task):
    """Action 0 pays nothing. Action 1 pays 1, but one time in 1,000 it costs `cost`."""

    cost: float

    actions = 2
    observations = rlcmp.Discrete(1)

    def reset(self, key):
        return jnp.int32(0)

    def observe(self, state):
        return state

    def step(self, state, action, key):
        return rlcmp.Step(state, action * jnp.where(jax.random.uniform(key) < 1e-3, -self.cost, 1))


@pytest.mark.parametrize("name", ["q_learning", "pqn", "ppo"])
@pytest.mark.parametrize(("cost", "action"), [(5000.0, 0), (200.0, 1)])
def test_a_gamble_is_taken_only_if_it_pays(name, cost, action):
    config = {"steps": 400_000, "seeds": 10, "trials": 4, "tasks": {"t": Gamble(cost)}}
    config |= {"evaluation": {"every": 400_000, "steps": 10_000}}
    results = rlcmp.run(config | {"methods": {name: {"model": "linear"}}}, progress=False)
    assert sum(results.policy("t", name, seed)(0) == action for seed in range(10)) >= 9
