import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import REFERENCE, as_shipped
from scipy import stats

import rlcmp
from rlcmp.engine.evaluation import play_steps
from rlcmp.engine.policy import agent_of, random_agent
from rlcmp.numerics import noise
from rlcmp.tasks.factory import CAPACITIES, FactoryState
from rlcmp.tasks.sampling import AliasTable, erlang, uniforms

STEPS, REPEATS = 40_000, 16


def emptiest(maintain_after):
    def policy(seen):
        return jnp.where(seen[5] > maintain_after, 5, jnp.argmin(seen[:5] / np.array(CAPACITIES)))

    return policy


AGENTS = {
    "random": None,
    "always_maintain": lambda _: 5,
    "always_product_1": lambda _: 0,
    "emptiest_never_maintain": emptiest(np.inf),
    "emptiest_maintain_after_100": emptiest(100),
    "emptiest_maintain_after_200": emptiest(200),
}


@pytest.mark.parametrize("demand", ["poisson_gaps", "poisson_process"])
@pytest.mark.parametrize("name", AGENTS)
def test_fixed_policies_score_as_in_the_original_simulator(name, demand):
    task, reference = (
        rlcmp.make_task("factory", demand=demand),
        REFERENCE[f"factory_{demand}"][name],
    )
    spec = rlcmp.TaskSpec.of(task)
    agent = random_agent(spec) if name == "random" else agent_of(spec, AGENTS[name])
    tally = as_shipped(
        lambda key: play_steps(spec, agent, key, STEPS, REPEATS).tally, jax.random.key(0)
    )
    reward, time = (float(total) / (STEPS * REPEATS) for total in tally[:2])
    combined = 5 * (1 + reference["steps"] / (STEPS * REPEATS)) ** 0.5
    assert reward == pytest.approx(
        reference["reward_per_step"], abs=combined * reference["standard_error"] + 1e-3
    )
    assert time == pytest.approx(
        reference["time_per_step"], abs=combined * reference["time_standard_error"]
    )


def test_the_clock_decides_what_reward_is_averaged_over():
    scores = [
        rlcmp.score(rlcmp.make_task("factory", clock=x), lambda _: 5, 2000)
        for x in ("decisions", "time")
    ]
    assert scores == pytest.approx([-500, -500 / 30], rel=0.01)


@pytest.mark.parametrize(
    ("observability", "seen", "size"),
    [
        ("high", [30, 15, 100], 31 * 21 * 101),
        ("medium", [6, 3, 10], 7 * 5 * 11),
        ("low", [3, 1, 3], 4 * 3 * 4),
    ],
)
def test_tabular_variants(observability, seen, size):
    task = rlcmp.make_task("factory", observability=observability)
    state = FactoryState(jnp.array([30.0, 15.0]), jnp.ones(2), jnp.float32(1), jnp.float32(5000))
    assert (task.observe(state).tolist(), task.observations.size, task.actions) == (seen, size, 3)


def test_real_valued_observations_do_not_suit_a_table():
    config = {"tasks": {"factory": {}}, "methods": {"sarsa": {"model": "table"}}}
    with pytest.raises(rlcmp.InputError, match="real-valued"):
        rlcmp.dry_run(config)


@pytest.mark.parametrize("shape", [1, 2, 6, 8])
def test_gamma_draws(shape):
    draws = erlang(uniforms(jax.random.key(shape), jnp.arange(200_000), shape))
    assert stats.kstest(np.asarray(draws, float), stats.gamma(shape).cdf).pvalue > 1e-3


def test_alias_draws():
    chances = np.random.default_rng(0).dirichlet(np.ones(8), size=2)
    chances[1] = [0.5, 0, 0, 0.125, 0.125, 0.25, 0, 0]
    words = noise.words(jax.random.key(0), jnp.arange(400_000))[0]
    for row, expected in enumerate(chances):
        shares = np.bincount(AliasTable(chances).draw(jnp.int32(row), words), minlength=8) / len(
            words
        )
        np.testing.assert_allclose(shares, expected, atol=0.003)
        assert not shares[expected == 0].any()
