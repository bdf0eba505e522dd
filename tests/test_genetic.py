from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Corridor, as_shipped, make_method, train
from hypothesis import given
from hypothesis import strategies as st

import rlcmp
from rlcmp.cpu.sorting import descending_order
from rlcmp.engine.trainer import Identity, Trainer
from rlcmp.methods.genetic import breed, mutate, random_genomes
from rlcmp.methods.parts.fitness import PolicySpace
from rlcmp.numerics import noise

pytestmark = pytest.mark.usefixtures("without_figures")


@given(st.lists(st.integers(0, 4), min_size=8, max_size=8))
def test_ranking_is_a_stable_sort(fitness):
    assert (
        descending_order(jnp.array(fitness)).tolist()
        == np.argsort(-np.array(fitness), kind="stable").tolist()
    )


def test_the_better_half_has_two_children_each_crossed_at_one_point():
    genomes, fitness = jnp.arange(6.0)[:, None] * jnp.ones(30), jnp.array([0.0, 5, 1, 4, 2, 3])
    assert (
        breed(genomes, fitness, 0.0, jax.random.key(0)).tolist()
        == genomes[jnp.array([1, 1, 3, 3, 5, 5])].tolist()
    )
    children = np.asarray(breed(genomes, fitness, 1.0, jax.random.key(0)))
    assert children[:, 0].tolist() == [1, 1, 3, 3, 5, 5]
    assert set(children[:, -1]) <= {1, 3, 5}
    assert (np.count_nonzero(np.diff(children), axis=1) == 1).all()


def test_mutation_redraws_genes_at_its_rate():
    genes = np.asarray(mutate(jnp.full((100, 500), 9.0), 0.06, jax.random.key(0)))
    fresh = genes[genes != 9]
    assert (len(fresh) / genes.size, fresh.min(), fresh.max()) == pytest.approx(
        (0.06, -1, 1), abs=0.005
    )


def test_exact_fitness_is_the_score():
    task, method = rlcmp.make_task("acp", sensors="xoxo"), make_method("genetic", model="table")
    genomes = random_genomes(jax.random.key(0), (3, 4 * 21))
    key = jax.random.key(1)
    space = PolicySpace(task, method.architecture)
    fitness, ledger = method.fitness.measure(
        space, genomes, method.fitness.start(space, key)[1], key
    )
    assert fitness.tolist() == pytest.approx(
        [rlcmp.score(task, method.policy(task, x)) for x in genomes]
    )
    assert ledger.steps == 3 * 720


def test_with_exact_fitness_the_result_is_the_best_policy_seen():
    methods = {
        "random_search": {"model": "table"},
        "genetic": {"model": "table", "crossover": 0.2, "mutation": 0.06},
    }
    config = {"steps": 3_600_000, "seeds": 4, "evaluation": {"every": 180_000}, "methods": methods}
    results = rlcmp.run(config | {"tasks": {"acp": {"sensors": "oxxx"}}}, "out", progress=False)
    assert results.runs.groupby(["method", "seed"])["score"].is_monotonic_increasing.all()
    # 5,000 draws among 441 policies all but surely meet the best.
    assert results.summary.set_index("method").loc["random_search", "mean"] == 61.25


@dataclass(frozen=True)
class Lottery(Corridor):
    """Action 0 pays 1. Action 1 pays 3 or -3, so the best score ever seen is always its."""

    actions = 2
    horizon = 1

    def step(self, state, action, key):
        return rlcmp.Step(state, jnp.where(action == 0, 1.0, 3.0 * jax.random.rademacher(key, ())))


@pytest.mark.parametrize("name", ["genetic", "random_search"])
def test_with_noisy_fitness_the_result_is_not_the_luckiest(name):
    task, options = Lottery(), {"crossover": 0.2, "mutation": 0.3} if name == "genetic" else {}
    method = make_method(name, model="table", population=12, **options)
    trainer, total = Trainer(task, lambda _: method, {}), jnp.uint32(16 * 150)

    def champion(seed):
        identity = Identity(noise.words(jax.random.key(seed)), {})
        run = trainer.advance(trainer.start(identity), identity, jnp.uint32(0), total, total)
        return trainer.snapshot(run, identity)[0]["value"]

    champions = as_shipped(jax.vmap(champion), jnp.arange(40))
    assert (champions.argmax(1) == 0).mean() >= 0.9


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_it_searches_networks_on_a_continuing_task(model):
    options = {
        "model": model,
        "hidden": [4],
        "crossover": 0.5,
        "mutation": 0.1,
        "fitness_steps": 500,
        "population": 50,
    }
    task, method = rlcmp.make_task("queue", lookahead=1), make_method("genetic", **options)
    assert method.steps_per_iteration(task) == (50 + 4) * 500
    assert (
        rlcmp.score(task, method.policy(task, method.snapshot(train(task, method, 10**6)))) > 2.55
    )


def test_a_budget_below_one_generation_is_refused():
    methods = {"genetic": {"model": "table", "population": 50}}
    with pytest.raises(rlcmp.InputError, match="generation takes 36,000"):
        rlcmp.dry_run({"steps": 35_000, "tasks": {"acp": {}}, "methods": methods})
