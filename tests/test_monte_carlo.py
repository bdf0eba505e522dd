import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Corridor, Wander, action_values, make_method, recording, train

import rlcmp
from rlcmp.engine.collector import Collector
from rlcmp.methods.monte_carlo import partial_returns
from rlcmp.models.table import Table


def test_returns_on_worked_numbers():
    rewards, ended = jnp.array([[1.0, 2, 4, 8]]).T, jnp.array([[False, True, False, False]]).T
    gathered, reach, unfinished = (
        x[:, 0].tolist() for x in partial_returns(rewards, 0 * rewards + 0.5, ended)
    )
    assert (gathered, reach, unfinished) == (
        [2, 2, 8, 8],
        [0, 0, 0.25, 0.5],
        [False, False, True, True],
    )


def test_sample_averages_on_worked_numbers():
    tables = map(Table.params, (jnp.array([[4.0, 9.0]]), jnp.array([[2, 0]], jnp.uint32)))
    samples = (
        jnp.array([[0, 0, 1, 1]]),
        jnp.array([[1.0, 7, 3, 50]]),
        jnp.array([[1, 1, 1, 0]], bool),
    )
    seen, task = rlcmp.Observation(jnp.zeros((1, 4), int)), rlcmp.TaskSpec.of(Corridor())
    values, counts = map(Table.values, rlcmp.average_into_table(task, *tables, seen, *samples))
    assert (values.tolist(), counts.tolist()) == ([[(4 + 4 + 1 + 7) / 4, 3]], [[4, 1]])


def test_a_table_holds_the_mean_return_of_every_visit_also_across_rollouts():
    task, method = (
        Wander(),
        make_method("monte_carlo", model="table", epsilon=0.5, gamma=0.8, workers=2),
    )
    collector = Collector(recording(method), task)
    state, rollouts = collector.init(task, jax.random.key(0)), []

    iterate = jax.jit(lambda *x: collector.iterate(task, *x, rlcmp.Clock.at_start()))

    for key in jax.random.split(jax.random.key(1), 40):
        state, seen = iterate(state, key)
        rollouts.append(seen["transitions"])
    seen, visits = jax.tree.map(lambda *x: np.concatenate(x), *rollouts), {}
    for worker in range(2):
        following = 0.0
        for t in range(np.flatnonzero(seen.ended[:, worker])[-1], -1, -1):
            discount = 0 if seen.ended[t, worker] else 0.8 ** seen.duration[t, worker]
            following = seen.reward[t, worker] + discount * following
            cell = tuple(seen.observation.value[t, worker]), seen.action[t, worker]
            visits.setdefault(cell, []).append(following)
    assert len(visits) > 12
    for (observation, action), samples in visits.items():
        assert action_values(task, method, state.learner, observation)[action] == pytest.approx(
            np.mean(samples), abs=1e-5
        )


def test_a_network_regresses_on_the_returns():
    task, method = Corridor(5), make_method("monte_carlo", model="linear", learning_rate=0.05)
    assert action_values(task, method, train(task, method, 100_000), 0) == pytest.approx(
        3, abs=0.02
    )


def test_it_refuses_a_task_without_episodes():
    with pytest.raises(rlcmp.InputError, match="never ends"):
        rlcmp.dry_run({"tasks": {"queue": {}}, "methods": {"monte_carlo": {}}})
