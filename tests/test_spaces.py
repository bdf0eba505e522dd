"""Legal-action masks, dict observations and real-valued actions, through every method."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import CONTINUOUS, Corridor, Cycle, action_values, make_method, suited, train
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rlcmp
from rlcmp.config import catalog
from rlcmp.config.settings import Evaluation
from rlcmp.experiment.scoring import chance_score
from rlcmp.numerics import noise

pytestmark = pytest.mark.usefixtures("without_figures")

TD = {"gamma": 0.5, "learning_rate": 0.05, "target_period": 0}
SEARCH = {"population": 24, "fitness_episodes": 8}
OPTIONS = {
    "q_learning": TD,
    "sarsa": TD,
    "monte_carlo": {"gamma": 0.5, "learning_rate": 0.05, "workers": 8},
    "pqn": {"gamma": 0.5, "learning_rate": 0.02},
    "ppo": {"gamma": 0.5, "learning_rate": 0.01, "entropy": 0.03},
    **{x: {"gamma": 0.5, "learning_rate": 0.01, "gradient_steps": 1} for x in ("dqn", *CONTINUOUS)},
    "genetic": SEARCH | {"crossover": 0.5, "mutation": 0.1},
    "random_search": SEARCH,
    "evolution": SEARCH | {"sigma": 1.0, "learning_rate": 0.1},
}


def run(task, name, steps=100_000, **options):
    method = {name: OPTIONS[name] | {"model": "linear"} | options}
    config = {"steps": steps, "seeds": 2, "evaluation": {"every": steps, "steps": 2_000}}
    return rlcmp.run(config | {"tasks": {"t": task}, "methods": method}, progress=False)


def full_scores(results):
    """Of all runs but the short trials."""
    runs = results.runs
    return runs["score"][runs["step"] > runs["step"].max() / 4].to_numpy()


@dataclass(frozen=True)
class Doors(rlcmp.Task):
    """Door i pays i, and one door at random is locked. Only the mask tells which."""

    actions = 4
    observations = rlcmp.Discrete(1)
    horizon = 4

    def reset(self, key):
        return jax.random.randint(key, (), 0, 4)

    def observe(self, locked):
        return 0 * locked

    def legal_actions(self, locked):
        return jnp.arange(4) != locked

    def step(self, locked, door, key):
        return rlcmp.Step(self.reset(key), jnp.where(door == locked, jnp.nan, door))


@pytest.mark.parametrize(
    ("name", "model"),
    [
        *((x, "linear") for x in catalog.METHODS if x not in CONTINUOUS),
        ("sarsa", "table"),
        ("genetic", "table"),
        ("ppo", "gru"),
    ],
)
def test_a_masked_task_is_learned_and_no_illegal_action_taken(name, model):
    results = run(Doors(), name, model=model)  # An illegal action would be an error.
    assert full_scores(results) == pytest.approx(4 * (0.75 * 3 + 0.25 * 2), abs=0.1)
    policy, mask = results.policy("t", name), [True, True, True, False]
    act = (lambda *x: policy.step(policy.init(), *x)[1]) if model == "gru" else policy
    assert act(0, mask) == 2 and act(0, [True] + [False] * 3) == 0
    with pytest.raises(rlcmp.InputError, match="give this policy legal_actions"):
        act(0)


@pytest.mark.parametrize("name", ["q_learning", "sarsa", "pqn"])
@pytest.mark.parametrize("traces", [None, 0.5])
def test_an_illegal_action_is_never_bootstrapped_on(name, traces):
    class Locked(Corridor):
        actions = 3

        def legal_actions(self, state):
            return jnp.array([False, True, False])

    options = {"model": "table", "initial_value": 9, "gamma": 0.5, "learning_rate": 0.2}
    options |= {"normalise_rewards": False} | ({} if traces is None else {"lambda": traces})
    task, method = Locked(10**6), make_method(name, **options)
    # The cells of illegal actions keep their first values, most of them above the true 2.
    values = action_values(task, method, train(task, method, 40_000), 0)
    assert values[1] == pytest.approx(1 / (1 - 0.5), abs=0.02) and values.max() > 3


def test_a_terminal_state_may_have_no_legal_action_and_no_other_may():
    class Shutting(Corridor):
        def legal_actions(self, time):
            return jnp.array([time < 2])

    task, method = Shutting(2), make_method("q_learning", model="table", gamma=1, learning_rate=0.1)
    assert action_values(task, method, train(task, method, 40_000), 0) == pytest.approx(2, abs=0.1)
    with pytest.raises(rlcmp.InputError, match="all false in a state that is not terminal"):
        rlcmp.check_task(Shutting(3))


def test_plain_policies_and_random_play_on_a_masked_task():
    best = rlcmp.score(Doors(), lambda _, legal: jnp.where(legal[3], 3, 2))
    assert best == pytest.approx(11, abs=0.03)
    assert chance_score(rlcmp.TaskSpec.of(Doors()), Evaluation()) == pytest.approx(6, abs=0.05)
    with pytest.raises(rlcmp.InputError, match="chose an illegal action"):
        rlcmp.score(Doors(), lambda _: 3)
    key = jax.random.key(0)
    workers = rlcmp.start_workers(Doors(), key, 3)
    seen = rlcmp.collect(Doors(), workers, lambda _, key, legal: legal.argmax(), key, 20)[1]
    assert (seen.action == ~seen.legal_actions[..., 0]).all() and seen.action.any()


@given(st.lists(st.booleans(), min_size=4, max_size=4).filter(any))
def test_random_and_sampled_actions_are_legal_and_as_likely_as_they_should_be(mask):
    mask, bits = jnp.array(mask), np.linspace(0, 2**32 - 1, 1200).astype("u4")
    random = jax.vmap(rlcmp.TaskSpec.of(Doors()).random_action, (0, None))(bits, mask)
    distribution = rlcmp.Categorical(jnp.where(mask, 0.1, -jnp.inf))
    sampled = jax.vmap(lambda word: distribution.sample(noise.as_key((word, word))))(bits)
    for actions in (random, sampled):
        assert mask[actions].all()
        shares = np.bincount(actions, minlength=4) / 1200
        np.testing.assert_allclose(shares, mask / mask.sum(), atol=0.002)
    assert distribution.entropy() == pytest.approx(np.log(mask.sum()), abs=1e-6)


@dataclass(frozen=True)
class Signals(rlcmp.Task):
    """Action 1 is right if the lamp is lit and the picture bright, and action 0 otherwise."""

    numbered: bool = False

    actions = 2
    horizon = 4

    @property
    def observations(self):
        picture = rlcmp.Levels([[0, 200]]) if self.numbered else rlcmp.Box(0, 200, (3, 3))
        return {"lamp": rlcmp.Discrete(2), "camera": {"picture": picture}}

    def reset(self, key):
        return jax.random.randint(key, (2,), 0, 2)

    def observe(self, state):
        picture = jnp.full((1,) if self.numbered else (3, 3), 200 * state[1])
        return {"lamp": state[0], "camera": {"picture": picture}}

    def step(self, state, action, key):
        return rlcmp.Step(self.reset(key), action == state.min())


@pytest.mark.parametrize(
    ("name", "model"),
    [*((x, "linear") for x in catalog.METHODS), ("sarsa", "table"), ("pqn", "cnn"), ("pqn", "gru")],
)
def test_a_task_with_dict_observations_is_learned(name, model):
    task = suited(Signals(numbered=model != "cnn"), name)
    # A linear softmax can settle on the action that is right three times in four.
    options = {"model": "mlp", "hidden": [16]} if name == "ppo" else {"model": model}
    results = run(task, name, **options)
    assert full_scores(results).min() > 3.99  # A policy that sees only one entry earns 3.
    assert rlcmp.score(task, results.policy("t", name), steps=100) > 3.99


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, features):
        both = jnp.append(features["lamp"], features["camera"]["picture"].mean())
        return nn.tanh(nn.Dense(8)(both))


class Dueling(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, hidden):
        advantages = nn.Dense(self.actions)(hidden)
        return nn.Dense(1)(hidden) + advantages - advantages.mean()


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"torso": Encoder}, {"torso", "Dense_0"}),
        ({"model": "mlp", "hidden": [8], "head": Dueling}, {"Dense_0", "LayerNorm_0", "head"}),
        ({"torso": Encoder, "head": Dueling}, {"torso", "head"}),
    ],
)
def test_a_flax_module_serves_as_torso_or_head(options, names):
    results = run(Signals(), "pqn", **options)
    assert full_scores(results).min() > 3.99
    stored = [name.split("-") for name in results.parameters("t", "pqn")]
    assert {path[1] for path in stored if path[0] == "params"} == names
    policy = results.policy("t", "pqn")
    assert policy({"lamp": 1, "camera": {"picture": np.full((3, 3), 200)}}) == 1
    with pytest.raises(rlcmp.InputError, match=r"has the keys \['lamp'\]"):
        policy({"lamp": 1})


def test_a_flax_cell_serves_as_a_torso_with_memory():
    class Recall(Corridor):
        """The second step pays for repeating what only the first has shown."""

        actions, observations, horizon = 2, rlcmp.Discrete(3), 2

        def reset(self, key):
            return jnp.stack([jax.random.randint(key, (), 0, 2), 0])

        def observe(self, state):
            return jnp.where(state[1] == 0, state[0], 2)

        def step(self, state, action, key):
            return rlcmp.Step(state.at[1].add(1), (state[1] == 1) & (action == state[0]))

    assert run(Recall(), "ppo", 30_000, torso=nn.LSTMCell(4)).runs["score"].min() == 1


@dataclass(frozen=True)
class Aim(rlcmp.Task):
    """The best action is 1000 + 50 x, and then -3. Out of bounds, the reward would be NaN."""

    actions = rlcmp.Box([900, -np.inf], [1100, np.inf])
    observations = rlcmp.Box(-1, 1, (1,))
    horizon = 4

    def reset(self, key):
        return jax.random.uniform(key, (1,), minval=-1)

    def observe(self, x):
        return x

    def step(self, x, action, key):
        miss = ((action[0] - 1000 - 50 * x[0]) / 50) ** 2 + (action[1] + 3) ** 2 / 9
        return rlcmp.Step(self.reset(key), jnp.where(abs(action[0] - 1000) > 100, jnp.nan, -miss))


@pytest.mark.parametrize("name", ["ppo", "evolution", "genetic"])
def test_real_valued_actions_are_learned_within_their_bounds(name):
    # The genetic algorithm's genes end at 1, so it takes a hidden layer to reach -3.
    options = {"model": "mlp", "hidden": [6], "activation": "tanh"} if name == "genetic" else {}
    results = run(Aim(), name, **options | ({"sigma": 0.3} if name == "evolution" else {}))
    assert results.runs["score"].min() > -0.6  # The centre of the box scores -5.3.
    assert results.policy("t", name)([0.0]).tolist() == pytest.approx([1000, -3], rel=0.25)


def test_ppo_does_not_collapse_as_its_gaussian_narrows():
    """With steps of one size, three of four seeds end below -0.2, where the optimum is -0.103."""
    method = {"ppo": {"gamma": 0.96, "learning_rate": 7e-3, "entropy": 0.005}}
    config = {"steps": 200_000, "seeds": 6, "evaluation": {"every": 200_000, "steps": 2_000}}
    results = rlcmp.run(config | {"tasks": {"regulator": {}}, "methods": method}, progress=False)
    assert results.runs["score"].min() > -0.13


def test_random_play_on_a_box_is_uniform_and_where_unbounded_normal():
    expected = -4 * ((4 / 3 + 1 / 3) + (1 + 9) / 9)
    assert chance_score(rlcmp.TaskSpec.of(Aim()), Evaluation()) == pytest.approx(expected, abs=0.1)
    clipped = rlcmp.score(Aim(), lambda _: jnp.array([5000.0, -3]))
    assert clipped == pytest.approx(-4 * (4 + 1 / 3), abs=0.1)


def test_a_gaussian_agrees_with_scipy():
    mean, std = np.array([1.0, -20]), np.array([0.5, 3])
    ours, theirs = rlcmp.Gaussian(jnp.array(mean), jnp.log(std)), stats.norm(mean, std)
    assert ours.log_prob(jnp.array([2.0, -21])) == pytest.approx(
        theirs.logpdf([2, -21]).sum(), 1e-5
    )
    assert ours.entropy() == pytest.approx(theirs.entropy().sum(), 1e-5)
    samples = jax.vmap(ours.sample)(jax.random.split(jax.random.key(0), 5000))
    assert stats.kstest(np.ravel((samples - mean) / std), "norm").pvalue > 0.001


def test_what_cannot_work_is_refused_before_training():
    with pytest.raises(rlcmp.InputError, match=r"actions are a Box\. Use sac, td3, ppo"):
        run(Aim(), "q_learning")
    with pytest.raises(rlcmp.InputError, match=r"must have the shape \[2\]"):
        rlcmp.score(Aim(), lambda _: 0.0)
    for base, members, words in [
        (Aim, {"legal_actions": lambda *_: jnp.ones(2, bool)}, "for discrete actions"),
        (Cycle, {"legal_actions": lambda *_: jnp.ones(3, bool)}, "array of 2 booleans"),
        (Signals, {"observe": lambda _, state: state}, "is no dict"),
        (Signals, {"observations": {"lamp": 2}}, "a dict of those"),
        (Signals, {"reset": lambda *_: jnp.array([2, 0])}, r"observation\['lamp'\] was 2"),
    ]:
        with pytest.raises(rlcmp.InputError, match=words):
            rlcmp.check_task(type("Broken", (base,), members)())
