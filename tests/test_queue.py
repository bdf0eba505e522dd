import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import REFERENCE
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rlcmp
from rlcmp.config.settings import Evaluation
from rlcmp.experiment.scoring import chance_score
from rlcmp.tasks.queue import QueueState, freed_servers

POLICIES = {
    "always_accept": lambda seen: 1,
    "accept_priority_4_up_if_a_server_is_free": lambda seen: (seen[0] >= 4) & (seen[-1] > 0),
    "accept_only_priority_8": lambda seen: seen[0] == 8,
}


@pytest.mark.parametrize("name", REFERENCE["queue"])
def test_fixed_policies_score_as_in_the_original_simulator(name):
    task, reference = rlcmp.make_task("queue"), REFERENCE["queue"][name]
    if name == "random":
        score = chance_score(rlcmp.TaskSpec.of(task), Evaluation(steps=500_000, repeats=16))
    else:
        score = rlcmp.score(task, POLICIES[name], steps=500_000, repeats=16)
    # Four times the reference's steps have half its standard error.
    combined = reference["standard_error"] * 1.25**0.5
    assert score == pytest.approx(reference["reward_per_step"], abs=4 * combined)


def test_freed_servers_are_binomial():
    quantiles = (np.arange(20_000) + 0.5) / 20_000
    for busy in range(11):
        ours = freed_servers(jnp.float32(busy), jnp.asarray(quantiles, jnp.float32))
        assert np.mean(ours != stats.binom.ppf(quantiles, busy, 0.06)) < 2e-4


step = jax.jit(rlcmp.make_task("queue").step)


@given(st.integers(0, 4**10 - 1), st.integers(0, 10), st.integers(0, 1), st.integers(0, 2**31 - 1))
def test_a_step_moves_the_line_up_and_pays_for_what_is_served(line, busy, action, seed):
    task, state = rlcmp.make_task("queue"), QueueState(jnp.uint32(line), jnp.float32(busy))
    outcome = step(state, action, jax.random.key(seed))
    before, after = task.observe(state), task.observe(outcome.state)
    assert before[1:10].tolist() == after[:9].tolist()
    assert 0 <= after[-1] <= 10
    if action == 0:
        assert outcome.reward == 0 and after[-1] >= before[-1]
    else:
        assert outcome.reward == before[0] or (
            outcome.reward == -1 and before[-1] == after[-1] == 0
        )


@pytest.mark.parametrize(
    ("observability", "seen", "size"),
    [("high", [8, 1, 2, 6], 704), ("medium", [8, 1, 2, 1], 128), ("low", [1, 0, 0, 1], 16)],
)
def test_tabular_variants(observability, seen, size):
    task = rlcmp.make_task("queue", observability=observability)
    assert task.observe(QueueState(jnp.uint32(0b010011), jnp.float32(4))).tolist() == seen
    everything = jnp.array(list(itertools.product(*task.observations.levels)))
    assert jax.vmap(task.observations.index)(everything).tolist() == list(range(size))


def test_it_starts_half_busy_and_the_longest_line_still_shows_its_end():
    task = rlcmp.make_task("queue", lookahead=16)
    seen = jax.vmap(lambda key: task.observe(task.reset(key)))(
        jax.random.split(jax.random.key(0), 99)
    )
    assert set(seen[:, -1].tolist()) == {5}
    assert set(seen[:, 0].tolist()) == set(seen[:, 15].tolist()) == {1, 2, 4, 8}
