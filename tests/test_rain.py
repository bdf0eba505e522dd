import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import REFERENCE

import rlcmp
from rlcmp.config.settings import Evaluation
from rlcmp.experiment.scoring import chance_score
from rlcmp.tasks.rain import RainState


def chase_lowest_reachable(screen):
    agent = jnp.argmax(screen[-1] == 178.5)
    across, up = jnp.arange(10) - agent, jnp.arange(9, 0, -1)[:, None]
    height = jnp.where((screen[:-1] == 255) & (abs(across) <= up), up, 99).min(0)
    return jnp.where(height.min() < 99, 1 + jnp.sign(across[height.argmin()]), 1)


POLICIES = {
    "stay": lambda _: 1,
    "always_left": lambda _: 0,
    "chase_lowest_reachable": chase_lowest_reachable,
}


@pytest.mark.parametrize("name", REFERENCE["rain"])
def test_fixed_policies_score_as_in_the_original_simulator(name):
    task, reference = rlcmp.make_task("rain"), REFERENCE["rain"][name]
    if name == "random":
        score = chance_score(rlcmp.TaskSpec.of(task), Evaluation(steps=200_000))
    else:
        score = rlcmp.score(task, POLICIES[name], steps=200_000)
    combined = reference["standard_error"] * 1.25**0.5
    assert score == pytest.approx(reference["reward_per_step"], abs=5 * combined)


def test_a_step_on_worked_numbers():
    task, state = rlcmp.make_task("rain", size=3), RainState(jnp.array([0, 2, 1]), jnp.int32(1))
    assert task.observe(state).tolist() == [[255, 0, 0], [0, 0, 255], [0, 178.5, 0]]
    outcomes = [task.step(state, action, jax.random.key(0)) for action in range(3)]
    assert [(int(x.state.column), float(x.reward)) for x in outcomes] == [(0, 0), (1, 0), (2, 1)]
    assert task.observe(outcomes[0].state)[1:].tolist() == [[255, 0, 0], [178.5, 0, 255]]
    assert task.step(outcomes[0].state, 0, jax.random.key(0)).state.column == 0


@pytest.mark.parametrize(
    ("observability", "size"), [("high", 2000), ("medium", 1024), ("low", 432)]
)
def test_a_table_has_one_row_for_each_screen_that_can_occur(observability, size):
    task = rlcmp.make_task("rain", observability=observability)
    states = np.array(list(itertools.product(*[range(5)] * 4, range(4))))
    screens = np.unique(jax.vmap(task.observe)(RainState(states[:, :4], states[:, 4])), axis=0)
    assert task.observations.size == size
    assert sorted(jax.vmap(task.observations.index)(screens).tolist()) == list(range(size))


def test_a_table_over_the_full_screen_is_refused_with_its_size():
    with pytest.raises(rlcmp.InputError, match="707,384,307,300 cells"):
        rlcmp.dry_run({"tasks": {"rain": {}}, "methods": {"sarsa": {"model": "table"}}})
