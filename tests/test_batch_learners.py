import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ROOT, Corridor, Cycle, Wander, make_method, on, recording, reward_unit, train

import rlcmp
from rlcmp import Terms, clipped_objective, lambda_returns
from rlcmp.engine.collector import Collector
from rlcmp.methods.parts.minibatches import permutations
from rlcmp.methods.ppo import Sample
from rlcmp.numerics import noise

pytestmark = pytest.mark.usefixtures("without_figures")


def column(*values):
    return jnp.array(values)[:, None]


def test_lambda_returns_on_worked_numbers():
    terms = Terms(column(1.0, 2, 3, 4), column(0.0, 0, 0, 0), column(0.5, 0.5, 0.5, 0.5))
    returns = lambda_returns(
        terms, column(10.0, 20, 30, 40), column(False, True, False, False), 0.25
    )
    # The second step is truncated, and the last ends the rollout: both bootstrap in full.
    assert returns[:, 0].tolist() == [1 + 0.5 * (7.5 + 3), 12, 3 + 0.5 * (22.5 + 6), 24]


def test_the_clipped_objective_on_worked_numbers():
    gained = clipped_objective(
        jnp.array([1.5, 1.5, 0.5, 0.5, 1.1]), jnp.array([2.0, -2, 2, -2, 2]), 0.2
    )
    np.testing.assert_allclose(gained, [2.4, -3, 1, -1.6, 2.2], 1e-6)


def test_losses_on_worked_numbers():
    ppo, distribution = (
        on(Cycle(), make_method("ppo", entropy=0.04, early_entropy=0.06)),
        rlcmp.Categorical(jnp.log(jnp.array([1, 3]))),
    )
    entropy = -(0.25 * np.log(0.25) + 0.75 * np.log(0.75))
    # The ratios 0.5 and 1.5 are clipped to 0.8 and 1.2.
    for action, advantage, target, expected in [
        (0, -1, 0, 0.5 * 9 + 0.8),
        (1, 1, 4, 0.5 * 1 - 1.2),
    ]:
        sample = Sample(None, action, False, np.log(0.5), advantage, target)
        loss, metrics = ppo.loss(distribution, 3.0, sample)
        assert loss == pytest.approx(expected - 0.1 * entropy)
        assert metrics["entropy"] == pytest.approx(entropy)
    assert make_method("pqn").loss(jnp.array([2.0, 1]), jnp.array([0.0, 4])).mean() == 0.5 * 13 / 2


@pytest.mark.parametrize(
    ("progress", "anneal", "weight"), [(0, True, 5.4), (1 / 8, False, 1.65), (1 / 2, True, 0.1)]
)
def test_the_entropy_schedule_on_worked_numbers(progress, anneal, weight):
    ppo = make_method("ppo", entropy=0.4, anneal=anneal).bound_to(None, rlcmp.Clock(0, progress))
    assert ppo.entropy_weight() == pytest.approx(weight)


def test_actions_are_sampled_by_their_chances_and_shuffles_are_permutations():
    distribution = rlcmp.Categorical(jnp.log(jnp.array([0.2, 0.5, 0.3])))
    words = ((np.arange(1000) + 0.5) / 1000 * 2**32).astype("u4")
    actions = jax.vmap(lambda word: distribution.sample(noise.as_key((word, word))))(words)
    assert np.bincount(actions).tolist() == [200, 500, 300]
    orders = np.asarray(permutations(jax.random.key(0), 3, 50))
    assert (np.sort(orders) == np.arange(50)).all() and len(np.unique(orders, axis=0)) == 3


def test_unrolling_a_memory_gives_what_the_agent_saw_also_across_episode_ends():
    task, key = Wander(), jax.random.key(0)
    method = make_method("pqn", model="gru", hidden=[5, 4], workers=4, rollout=9, learning_rate=0)
    collector, clock = Collector(recording(method), task), rlcmp.Clock.at_start()

    @jax.jit
    def both():
        under_way = collector.iterate(task, collector.init(task, key), key, clock).state
        seen = collector.iterate(task, under_way, key, clock).metrics["transitions"]
        network = on(task, method).network
        values = network.unroll(under_way.learner.params, seen.observation, seen.ended)
        return jnp.take_along_axis(values, seen.action[..., None], -1)[..., 0], seen.extras["value"]

    np.testing.assert_allclose(*both(), atol=1e-5)


PROBE = {"model": "table", "learning_rate": 0.05, "gamma": 0.75, "rollout": 8}


def worth(task, method, state):
    network = on(task, method).network
    result = network(state.params, rlcmp.Observation(jnp.int32(0), memory=network.initial_memory))
    return reward_unit(state) * (result.critic if isinstance(method, rlcmp.Ppo) else result.max())


@pytest.mark.parametrize("name", ["pqn", "ppo"])
@pytest.mark.parametrize(("ending", "value"), [("terminated", 1), ("truncated", 4)])
def test_bootstraps_through_truncation_but_not_termination(name, ending, value):
    task, method = Corridor(1, ending), make_method(name, **PROBE)
    assert worth(task, method, train(task, method, 40_000)) == pytest.approx(value, abs=0.02)


@pytest.mark.parametrize("name", ["pqn", "ppo"])
@pytest.mark.parametrize("criterion", ["discounted", "centered", "average", "rvi"])
def test_learns_the_values_and_policy_of_a_probe(name, criterion):
    nearly_greedy = {"entropy": 0.001} if name == "ppo" else {"lambda": 0.0}
    task, method = (
        Cycle(),
        make_method(name, criterion=criterion, beta=0.05, **PROBE, **nearly_greedy),
    )
    state = train(task, method, 100_000)
    assert on(task, method).policy(method.snapshot(state))(jnp.int32(0)) == 1
    if criterion in ("average", "rvi"):
        assert state.criterion.gain == pytest.approx(2, abs=0.03)
    else:
        uncentered = worth(task, method, state) + state.criterion.gain / (1 - 0.75)
        assert uncentered == pytest.approx((3 + 0.75) / (1 - 0.75**2), abs=0.05)


@pytest.mark.parametrize(
    ("name", "options", "steps"),
    [
        ("pqn", {"learning_rate": 0.01, "gamma": 0.9, "epsilon": 0.3, "lambda": 0.5}, 100_000),
        ("ppo", {"learning_rate": 0.005, "gamma": 0.9, "entropy": 0.05}, 60_000),
        ("genetic", {"crossover": 0.5, "mutation": 0.03, "fitness_episodes": 8}, 600_000),
        ("evolution", {"strategy": "snes", "sigma": 1.0, "fitness_episodes": 8}, 600_000),
    ],
)
def test_memory_solves_the_t_maze_where_no_memoryless_policy_passes_a_half(name, options, steps):
    task = {"name": "pomdp", "file": str(ROOT / "configs/t_maze.pomdp"), "horizon": 10}
    config = {
        "steps": steps,
        "seeds": 3,
        "evaluation": {"every": steps, "steps": 500},
        "tasks": {"maze": task},
    }
    results = rlcmp.run(
        config | {"methods": {name: {"model": "gru", "hidden": [8], **options}}}, progress=False
    )
    best = results.runs.loc[results.runs["score"].idxmax()]
    policy = results.policy("maze", name, int(best["seed"]))
    assert best["score"] == rlcmp.score(rlcmp.make_task(task.pop("name"), **task), policy, 500) == 1
    assert policy.step(policy.init(), 0)[1] == 0


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ({"name": "sarsa", "model": "gru"}, "works with pqn, ppo"),
        ({"name": "monte_carlo", "model": "gru"}, "works with pqn, ppo"),
        ({"name": "monte_carlo", "criterion": "average"}, "unknown key 'criterion'"),
        ({"name": "evolution", "criterion": "average"}, "unknown key 'criterion'"),
        ({"name": "ppo", "minibatches": 7}, "must divide workers x rollout, which is 512"),
        ({"name": "pqn", "model": "gru", "minibatches": 32}, "must divide workers, which is 16"),
        ({"name": "pqn", "model": "gru", "hidden": []}, "width of its memory"),
        ({"name": "evolution", "population": 7}, "even number"),
        ({"name": "evolution", "strategy": "cma_es", "hidden": [999]}, "sep_cma_es"),
    ],
)
def test_invalid_pairings_get_a_clear_error(method, words):
    with pytest.raises(rlcmp.InputError, match=words):
        rlcmp.dry_run({"tasks": {"acp": {}}, "methods": {"m": method}})
