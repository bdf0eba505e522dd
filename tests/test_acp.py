import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlcmp
from rlcmp.exact.graph import unfold
from rlcmp.exact.policy_search import branch_and_bound, every_policy, table_policy

PATTERNS = ["".join(letters) for letters in itertools.product("ox", repeat=4)]


def plain_score(sensors, moves):
    """The task as the paper tells it, in absolute columns. `moves` maps a reading to a move."""
    correct = 0
    for width, drift, left in itertools.product((2, 4), (-2, 2), range(20)):
        agent = 0
        for _ in range(9):
            covered = {(left + i) % 20 for i in range(width)}
            agent += moves[
                tuple(int(x == "o" and (agent + i) % 20 in covered) for i, x in enumerate(sensors))
            ]
            left += drift
        apart = ((left + (width - 1) / 2) - (agent + 1.5)) % 20
        correct += (min(apart, 20 - apart) <= 4.5) == (width == 2)
    return correct / 80 * 100


@pytest.mark.parametrize("sensors", PATTERNS)
def test_scores_agree_exactly_with_a_plain_simulation(sensors):
    task = rlcmp.make_task("acp", sensors=sensors)
    readings = task.observations.readings
    assert jax.vmap(task.observations.index)(readings).tolist() == list(range(len(readings)))
    table = np.random.default_rng(PATTERNS.index(sensors)).integers(21, size=len(readings))
    moves = {tuple(reading): action - 10 for reading, action in zip(readings, table, strict=True)}
    ours = rlcmp.score(task, table_policy(task.observations, table))
    assert ours == pytest.approx(plain_score(sensors, moves), abs=1e-9)


@pytest.mark.parametrize(
    ("sensors", "ambiguity", "optimum"),
    [
        ("oxoo", 92.5, 87.5),
        ("xooo", 95, 85),
        ("xoxo", 95, 77.5),
        ("oxxo", 97.5, 73.75),
        ("xxoo", 100, 72.5),
        ("xoox", 100, 70),
        ("oxxx", 100, 61.25),
        ("xoxx", 100, 60),
    ],
)
def test_ambiguities_and_optima_are_the_papers(sensors, ambiguity, optimum):
    task = rlcmp.make_task("acp", sensors=sensors)
    solution = rlcmp.solve(task)
    assert (task.ambiguity, solution.score) == (ambiguity, optimum)
    assert solution.optimal_among == "deterministic memoryless"
    assert rlcmp.score(task, solution.policy) == optimum


def test_four_sensors_give_nine_readings_of_which_five_are_ambiguous():
    task = rlcmp.make_task("acp")
    ambiguous = [task.is_ambiguous(reading) for reading in task.observations.readings]
    assert (len(ambiguous), sum(ambiguous), task.ambiguity) == (9, 5, 90)


@pytest.mark.parametrize("sensors", ["xoox", "ooxx", "xxxo", "xxxx"])
def test_branch_and_bound_agrees_with_exhaustive_search(sensors):
    task = rlcmp.make_task("acp", sensors=sensors)
    graph = unfold(task)
    found = branch_and_bound(task, graph, 10**9)
    rewards = every_policy(task, graph)
    assert found.proved and found.reward == rewards.max() == rewards[tuple(found.table)]


def test_a_search_cut_short_claims_no_proof():
    task = rlcmp.make_task("acp")
    assert not branch_and_bound(task, unfold(task), 1000).proved


@pytest.mark.parametrize("workers", [1, 3])
def test_training_meets_every_epoch_once_in_each_round(workers):
    class Revealing(type(rlcmp.make_task("acp"))):
        observations = rlcmp.Discrete(80)

        def observe(self, state):
            return state.large * 40 + (state.drift > 0) * 20 + state.offset

    task, key = Revealing(), jax.random.key(0)
    seen = rlcmp.collect(task, rlcmp.start_workers(task, key, workers), lambda *_: 0, key, 9 * 160)[
        1
    ]
    rounds = np.asarray(seen.observation[::9].T).reshape(-1, 80)
    assert (np.sort(rounds) == np.arange(80)).all()
    assert len({tuple(order) for order in rounds}) == len(rounds)


@given(st.text("oxOX0 ", max_size=6))
def test_only_four_letters_make_a_pattern(sensors):
    if sensors.lower() in PATTERNS:
        assert rlcmp.make_task("acp", sensors=sensors).ambiguity >= 90
    else:
        with pytest.raises(rlcmp.InputError, match="four letters"):
            rlcmp.make_task("acp", sensors=sensors)
