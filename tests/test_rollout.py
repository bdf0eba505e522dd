from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Corridor, Cycle

import rlcmp
from rlcmp.engine.policy import agent_of
from rlcmp.engine.rollout import collect, start_workers


@dataclass(frozen=True)
class Counter(Corridor):
    observations = rlcmp.Discrete(51)
    actions = 60

    def observe(self, state):
        return state


class CountsItsSteps:
    def init(self):
        return jnp.int32(0)

    def step(self, memory, observation):
        return memory + 1, memory


def experience(task, policy, steps, workers=2):
    task, key = rlcmp.TaskSpec.of(task), jax.random.key(0)
    start = start_workers(task, agent := agent_of(task, policy), key, workers)
    return collect(task, agent, start, key, steps)[1]


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_an_episode_end_resets_task_and_memory_and_keeps_the_last_observation(ending, workers):
    seen = experience(Counter(3, ending), CountsItsSteps(), 7, workers)
    assert (
        seen.observation.value[:, 0].tolist() == seen.action[:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    )
    assert seen.next_observation.value[:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert seen.ended[:, 0].tolist() == [False, False, True] * 2 + [False]
    assert bool(seen.terminated.any()) == (ending == "terminated")


def test_the_horizon_truncates():
    seen = experience(Counter(1000), lambda _: 0, 60)
    assert np.flatnonzero(seen.ended[:, 0]).tolist() == [49]
    assert not seen.terminated.any()


def test_a_continuing_task_scores_reward_for_each_unit_of_time():
    assert rlcmp.score(Cycle(), lambda _: 1, steps=10) == 2
    assert rlcmp.score(Cycle(duration=4.0), lambda _: 1, steps=10) == 0.5


def test_long_evaluations_lose_no_precision():
    score = rlcmp.score(Cycle(0.1), lambda _: 0, steps=200_000_000, repeats=1)
    assert score == pytest.approx(10, 1e-6)


@pytest.mark.parametrize(("steps", "repeats"), [(50_000, 200), (7, 9_999)])
@pytest.mark.parametrize("horizon", [None, 3_000])
def test_wide_evaluations_lose_no_precision(steps, repeats, horizon):
    members = {"step": lambda _, state, *x: rlcmp.Step(state, 1000.01), "horizon": horizon}
    score = rlcmp.score(type("Rich", (Cycle,), members)(), lambda _: 0, steps, repeats)
    assert score == pytest.approx(1000.01 * (horizon or 1), 1e-6)


def test_an_episode_under_way_is_played_to_its_end():
    assert rlcmp.score(Corridor(30), lambda _: 0, steps=7) == 30
    assert rlcmp.score(Corridor(30), lambda _: 0, steps=100) == 30


def test_a_distant_horizon_costs_nothing():
    task = type("Patient", (Corridor,), {"horizon": 10**9})(3)
    assert rlcmp.score(task, lambda _: 0, steps=10, repeats=1000) == 3


def test_memory_is_carried_through_an_evaluation():
    class Alternates(CountsItsSteps):
        def step(self, memory, observation):
            return memory + 1, memory % 4 == 0

    assert rlcmp.score(Cycle(), Alternates(), steps=400) == 1.5
