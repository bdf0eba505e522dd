from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Corridor, Cycle, Wander, action_values, make_method, recording, train
from hypothesis import given
from hypothesis import strategies as st
from plain_td import PlainTD, weights_of

import rlcmp
from rlcmp.engine.collector import Collector
from rlcmp.methods.parts.tabular import averaged_changes, sequential_changes


@pytest.mark.parametrize(
    ("criterion", "task", "ending", "expected"),
    [
        ("discounted", Cycle(), None, 4 + 0.81 * 10 - 3),
        ("discounted", Corridor(), "terminated", 4 - 3),
        ("average", Cycle(), None, 4 - 1.5 * 2 + 10 - 3),
        ("average", Corridor(), None, 4 + 10 - 3),
        ("rvi", Corridor(), "truncated", 4 - 1.5 - 3),
        ("centered", Cycle(), None, 4 - 1.5 * (1 + 0.9) + 0.81 * 10 - 3),
        ("centered", Corridor(), "terminated", 4 - 1.5 / 0.1 - 3),
    ],
)
def test_errors_on_worked_numbers(criterion, task, ending, expected):
    reward, duration, gain, value, following = jnp.array([4.0, 2.0, 1.5, 3.0, 10.0])
    ends = jnp.array([ending == "terminated", ending is not None])
    seen = rlcmp.Transition(None, None, reward, duration, *ends, None)
    state = rlcmp.CriterionState(gain, None, None, None, None)
    _, terms = rlcmp.Criterion(criterion=criterion, gamma=0.9).terms(task, state, seen, None)
    assert rlcmp.td_targets(terms, following) - value == pytest.approx(expected, 1e-5)


def test_gain_on_worked_numbers():
    errors, durations = jnp.array([[1.0, 4.0], [3.0, 8.0]]), jnp.ones((2, 2))
    average, terms = rlcmp.Criterion(criterion="average", beta=0.5), rlcmp.Terms(0, durations, 1)
    state = rlcmp.CriterionState(jnp.float32(1), None, None, None, None)
    assert average.update_gain(Cycle(), state, terms, errors).gain == 1 + 0.5 * 4
    # The first worker moves it by 1, which leaves 6 - 1 of the second's error.
    assert average.update_gain(Cycle(), state, terms, errors, in_turn=True).gain == 1 + 1 + 2.5


def test_units_on_worked_numbers():
    """One worker takes two steps. Their durations make a typical step (4 + 36) / (2 + 6) = 5."""
    criterion = rlcmp.Criterion(criterion="centered", gamma=0.5, beta=0.1, time_unit="step")
    never, first = jnp.zeros((2, 1), bool), rlcmp.Observation(jnp.zeros(1))
    rewards, durations = jnp.array([[8.0], [3.0]]), jnp.array([[2.0], [6.0]])
    seen = rlcmp.Transition(None, None, rewards, durations, never, never, None)
    state, terms = criterion.terms(Cycle(), criterion.init(first), seen, None)
    np.testing.assert_allclose(terms.discount[:, 0], [0.5**0.4, 0.5**1.2], 1e-6)
    returns = np.array([8, 8 * 0.5**0.4 + 3])
    unit = (returns**2).sum() / returns.sum() / 5
    np.testing.assert_allclose(terms.reward, rewards / unit, 1e-6)
    moved = criterion.update_gain(Cycle(), state, terms, jnp.array([[1.0], [3.0]]))
    assert moved.gain == pytest.approx(0.1 * 2 * unit / 5)


def test_rmsprop_on_worked_numbers():
    rule = rlcmp.rmsprop(0.5).transformation
    changes, _ = rule.update(jnp.array([60.0, -80.0]), rule.init(jnp.zeros(2)))
    # The norm of 100 is clipped to 40.
    expected = [-0.5 * 24 / np.sqrt(5.76 + 0.1), 0.5 * 32 / np.sqrt(10.24 + 0.1)]
    np.testing.assert_allclose(changes, expected, rtol=1e-5)


def test_shared_cells_on_worked_numbers():
    cells, errors = jnp.array([7, 3, 7]), jnp.array([4.0, 2.0, 8.0])
    np.testing.assert_allclose(averaged_changes(cells, errors, 0.5), [0.75 * 6, 1, 0.75 * 6], 1e-6)
    np.testing.assert_allclose(sequential_changes(cells, errors, 0.5), [2 + 0.5 * 6, 1, 5], 1e-6)
    # A rate of 3 takes 0 to 12, and then to 12 + 3 * (8 - 12).
    np.testing.assert_allclose(sequential_changes(cells, errors, 3.0), [0, 6, 0], atol=1e-5)


@given(st.lists(st.integers(0, 2), min_size=6, max_size=6), st.floats(0.01, 1), st.integers(0, 99))
def test_shared_cells_neither_lose_updates_nor_overshoot(cells, rate, seed):
    errors = np.random.default_rng(seed).uniform(1, 2, 6).astype("f")
    same = np.equal.outer(cells, cells)
    for rule in (averaged_changes, sequential_changes):
        moved = np.asarray(rule(jnp.array(cells), errors, rate))
        reach = 1 - (1 - rate) ** same.sum(0)
        assert (moved >= reach * np.where(same, errors, 9).min(1) - 1e-5).all()
        assert (moved <= reach * np.where(same, errors, 0).max(1) + 1e-5).all()


# Every pair of settings occurs together at least once.
VARIANTS = [
    (
        ["q_learning", "sarsa"][(i + j) % 2],
        criterion,
        model,
        ["averaged", "sequential"][(i // 2 + j + k) % 2],
        traces,
    )
    for i, criterion in enumerate(["discounted", "average", "centered", "rvi"])
    for j, model in enumerate(["table", "linear", "mlp"])
    for k, traces in enumerate([{}, {"lambda": 0.7}])
]


@pytest.mark.parametrize(("name", "criterion", "model", "updates", "traces"), VARIANTS)
def test_agrees_with_a_plain_reference(name, criterion, model, updates, traces):
    task = Wander()
    options = {"gamma": 0.9, "beta": 0.1, "hidden": [4, 3], "epsilon": 0.3, "learning_rate": 0.2}
    options |= {"workers": 3, "rollout": 4, "target_period": 36, "initial_value": 1.0, **traces}
    options |= {"optimizer": "rmsprop", "layer_norm": False}
    options |= {"normalise_observations": False, "normalise_rewards": False}
    method = make_method(name, criterion=criterion, model=model, updates=updates, **options)
    collector = Collector(recording(method), task)
    state = jax.jit(lambda key: collector.init(task, key))(jax.random.key(0))
    plain = PlainTD(method, task, state.learner.params, state.learner.criterion.reference)
    iterate = jax.jit(lambda *x: collector.iterate(task, *x))

    for iteration in range(10):
        clock = rlcmp.Clock(jnp.uint32(iteration), jnp.float32(iteration / 10))
        state, logged = iterate(state, jax.random.key(iteration + 1), clock)
        plain.learn(jax.tree.map(np.asarray, logged["transitions"]), iteration / 10)
    for ours, expected in zip(weights_of(state.learner.params), plain.weights, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)
    assert state.learner.criterion.gain == pytest.approx(plain.gain, abs=1e-4)


@pytest.mark.parametrize("task", [rlcmp.make_task("queue"), Wander()])
def test_sarsa_takes_the_action_that_it_bootstrapped_on(task):
    method = make_method("sarsa", model="linear", epsilon=0.5, learning_rate=5.0, gamma=0.9)
    method = Collector(recording(method), task)

    def iterate(state, key):
        state, logged = method.iterate(task, state, key, rlcmp.Clock.at_start())
        seen = logged["transitions"]
        return state, (seen.action, seen.next_action, seen.ended)

    keys = jax.random.split(jax.random.key(0), 30)
    recorded = jax.jit(lambda: jax.lax.scan(iterate, method.init(task, keys[0]), keys)[1])()
    actions, next_actions, ended = (np.reshape(x, (-1, 16)) for x in recorded)
    assert ((next_actions[:-1] == actions[1:]) | ended[:-1]).all()


def test_each_worker_has_its_own_schedule():
    exploration = make_method("q_learning").exploration
    final = exploration.final_epsilons(jax.random.key(0), 20_000)
    shares = [np.isclose(final, epsilon).mean() for epsilon in (0.1, 0.01, 0.5)]
    assert shares == pytest.approx([0.4, 0.3, 0.3], abs=0.015)
    for progress, expected in [(0, 1), (0.4, (1 + final) / 2), (0.8, final), (1, final)]:
        now = exploration.epsilon_now(final, jnp.arange(20_000), rlcmp.Clock(0, progress))
        np.testing.assert_allclose(now, expected, atol=1e-6)
    task, keys = rlcmp.TaskSpec.of(Cycle()), jax.random.split(jax.random.key(0), 20_000)
    for epsilon in (0, 0.25, 1):
        act = partial(rlcmp.epsilon_greedy, task, -1, epsilon, rlcmp.Observation(0))
        assert (jax.vmap(act)(keys) != -1).mean() == pytest.approx(epsilon, abs=0.01)


PROBE = {"target_period": 0, "learning_rate": 0.05, "epsilon": 0.5, "hidden": [8]}


@pytest.mark.parametrize("model", ["table", "linear", "mlp"])
@pytest.mark.parametrize(("name", "first_pays"), [("q_learning", 3), ("sarsa", 2.5)])
def test_learns_the_discounted_values_of_a_probe(name, first_pays, model):
    task, method = Cycle(), make_method(name, model=model, gamma=0.5, **PROBE)
    first = (first_pays + 0.5) / (1 - 0.25)  # v = pay + 0.5 * (1 + 0.5 * v)
    expected = np.array([1, 3]) + 0.5 * (1 + 0.5 * first)
    learned = action_values(task, method, train(task, method, 400_000), 0)
    np.testing.assert_allclose(learned, expected, atol=0.05)


@pytest.mark.parametrize(
    ("name", "criterion", "reward"),
    [("q_learning", "average", 2), ("sarsa", "average", 1.75), ("q_learning", "rvi", 2)],
)
def test_learns_the_reward_rate_of_a_probe(name, criterion, reward):
    method = make_method(name, model="table", criterion=criterion, beta=0.01, **PROBE)
    assert train(Cycle(duration=2.0), method, 400_000).criterion.gain == pytest.approx(
        reward / 2, abs=0.02
    )


@pytest.mark.parametrize("name", ["q_learning", "sarsa"])
@pytest.mark.parametrize(("ending", "value"), [("terminated", 1), ("truncated", 1 / (1 - 0.75))])
def test_bootstraps_through_truncation_but_not_termination(name, ending, value):
    task, method = Corridor(1, ending), make_method(name, model="table", gamma=0.75, **PROBE)
    assert action_values(task, method, train(task, method, 40_000), 0) == pytest.approx(value, 1e-3)
