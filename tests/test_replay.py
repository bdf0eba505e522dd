"""The replay buffer, and the learners on it: DQN, SAC and TD3."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Cycle, make_method, on, reward_unit, signal_in_training, train
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import rlcmp
from rlcmp import Observation, Pair, Terms
from rlcmp.config.settings import Evaluation
from rlcmp.errors import Interrupted
from rlcmp.experiment import training
from rlcmp.experiment.scoring import chance_score
from rlcmp.models.heads import BoundedAction

pytestmark = pytest.mark.usefixtures("without_figures")
WORKERS, ROLLOUT, ROWS, N_STEPS = 3, 2, 8, 3
REPLAY = rlcmp.Replay(buffer_size=ROWS * WORKERS, batch_size=600, n_steps=N_STEPS)
REGULATOR = rlcmp.make_task("regulator", masses=1)


@jax.jit
def sampled_after(updates, ended, was_greedy):
    """Step t of worker w sees 10 t + w, earns that plus 0.25, and then sees that plus 0.5."""
    first = Observation(jnp.zeros(WORKERS))
    task = rlcmp.TaskSpec.of(Cycle())

    def add(number, buffer):
        times = number * ROLLOUT + jnp.arange(ROLLOUT)
        seen, over = 10.0 * times[:, None] + jnp.arange(WORKERS), ended[times]
        before, after = Observation(seen), Observation(seen + 0.5)
        steps = rlcmp.Transition(before, seen.astype(int), seen + 0.25, seen, over, over, after)
        steps = steps._replace(extras={"was_greedy": was_greedy[times]})
        return REPLAY.add(buffer, steps, rlcmp.Clock(jnp.uint32(number), 0.0))

    buffer = jax.lax.fori_loop(0, updates, add, REPLAY.init(task, first, ROLLOUT))
    clock = rlcmp.Clock(jnp.uint32(updates - 1), 0.0)
    return REPLAY.sample(buffer, ROLLOUT, clock, jax.random.key(updates))


@given(updates=st.integers(1, 12), seed=st.integers(0, 99))
def test_samples_are_of_the_latest_steps_and_stop_where_an_episode_or_the_record_ends(
    updates, seed
):
    ended, explored = np.random.default_rng(seed).random((2, 24, WORKERS)) < 0.2
    batch, now = jax.device_get(sampled_after(updates, ended, ~explored)), updates * ROLLOUT
    times, workers = np.divmod(batch.observation.value.astype(int), 10)
    kept = {(t, w) for t in range(max(now - ROWS, 0), now) for w in range(WORKERS)}
    assert set(zip(times, workers, strict=True)) == kept
    assert stats.chisquare(np.unique(batch.action, return_counts=True)[1]).pvalue > 1e-4
    for place, (time, worker) in enumerate(zip(times, workers, strict=True)):
        last = time
        while last + 1 < min(time + N_STEPS, now) and not ended[last, worker]:
            if explored[last + 1, worker]:
                break
            last += 1
        own = 10 * np.arange(time, last + 1) + worker
        assert batch.steps.reward[batch.counts[:, place], place].tolist() == list(own + 0.25)
        assert batch.next_observation.value[place] == own[-1] + 0.5


def test_n_step_terms_on_worked_numbers():
    counts = jnp.array([[True, True, True], [True, True, False], [True, False, False]])
    rewards, discounts = (
        jnp.tile(jnp.array(x)[:, None], 3) for x in ([1, 2.0, 8], [0.5, 0.25, 0.5])
    )
    batch = rlcmp.Batch(None, None, None, None, counts)
    joined = batch.joined(Terms(rewards, jnp.ones((3, 3)), discounts))
    assert joined.reward.tolist() == [1 + 0.5 * 2 + 0.125 * 8, 2, 1]
    assert joined.discount.tolist() == [0.0625, 0.125, 0.5]


def test_a_squashed_gaussian_has_the_density_of_its_draws():
    policy = rlcmp.SquashedGaussian(jnp.array([0.4]), jnp.log(jnp.array([0.7])), 1000.0, 50.0)
    normal = np.linspace(-6, 6, 2001)
    actions, log_probs = jax.vmap(policy.at)(normal[:, None])
    unit = np.tanh(0.4 + 0.7 * normal)
    np.testing.assert_allclose(actions[:, 0], 1000 + 50 * unit, rtol=1e-6)
    expected = stats.norm(0.4, 0.7).logpdf(np.arctanh(unit)) - np.log(1 - unit**2)
    np.testing.assert_allclose(log_probs, expected, atol=1e-4)
    assert integrate.trapezoid(np.exp(log_probs), unit) == pytest.approx(1, abs=1e-3)
    assert np.isfinite(policy._replace(mean=jnp.array([40.0])).at(0.0)[1])
    drawn = jax.vmap(policy.sample)(jax.random.split(jax.random.key(0), 3000))[:, 0]
    assert stats.kstest(np.arctanh((drawn - 1000) / 50), stats.norm(0.4, 0.7).cdf).pvalue > 0.001


def with_networks(name, task, networks, **options):
    learner = on(task, make_method(name, **options))
    vars(learner).update(networks)
    return learner


@pytest.mark.parametrize(("double", "expected"), [(True, 5), (False, 9)])
def test_dqns_targets_on_worked_numbers(double, expected):
    learner = with_networks("dqn", Cycle(), {"network": lambda params, _: params}, double=double)
    state = SimpleNamespace(params=jnp.array([1.0, 3.0]), target=jnp.array([9.0, 5.0]))
    assert learner.bootstrap_value(state, None) == expected
    assert learner.loss(1.0, 4.0) == 4.5


SLOPES = rlcmp.TwinCritics(lambda slope, observation, action: slope * action[0])


def test_the_critics_loss_on_worked_numbers():
    batch = rlcmp.Batch(Observation(jnp.zeros(2)), jnp.array([[1.0], [2.0]]), None, None, None)
    gradient, values, metrics = SLOPES.gradient((2.0, 4.0), batch, jnp.array([3.0, 4.0]))
    # The errors are -1 and 0, and 1 and 4.
    assert np.ravel(gradient).tolist() == [-0.5, 4.5] and values.tolist() == [3, 6]
    assert metrics["loss"] == (0.5 + 0 + 0.5 + 8) / 4


def test_td3s_losses_on_worked_numbers():
    def actor(action, _):
        return BoundedAction(jnp.array([action]), jnp.array([-9 * action, 2.0]))

    networks = {"actor": actor, "critics": SLOPES}
    learner = with_networks("td3", REGULATOR, networks, target_noise=0.2)
    state = SimpleNamespace(params=Pair(0.0, (7.0, 7.0)), target=Pair(0.5, (3.0, 2.0)))
    values = [learner.bootstrap_value(state, None, normal) for normal in (0, 1, -9)]
    # The box's half-width is 1.1, and a draw counts up to 2.5.
    assert values == pytest.approx([2 * 0.5, 2 * (0.5 + 0.22), 3 * (0.5 - 0.55)], abs=1e-6)
    at_the_edge = SimpleNamespace(params=state.params, target=Pair(1.0, (3.0, 2.0)))
    assert learner.bootstrap_value(at_the_edge, None, 2) == pytest.approx(2.2, abs=1e-6)
    assert learner.actor_loss(Pair(0.5, (3.0, 2.0)), None) == pytest.approx(0.01 * 2**2 / 2 - 1.5)


def test_sacs_soft_value_on_worked_numbers():
    def actor(mean, _):
        return rlcmp.SquashedGaussian(jnp.array([mean]), jnp.zeros(1), 0.0, 2.0)

    learner = with_networks("sac", REGULATOR, {"actor": actor, "critics": SLOPES})
    value, log_prob = learner.soft_value(Pair(np.log(2) - 1, (3.0, 5.0)), 0.1, None, 1.0)
    # tanh(log 2) is 0.6.
    value, log_prob = float(value), float(log_prob)
    assert log_prob == pytest.approx(-0.5 - np.log(2 * np.pi) / 2 - np.log(0.64), 1e-5)
    assert value == pytest.approx(3 * 1.2 - 0.1 * log_prob, 1e-5)


@dataclass(frozen=True)
class Rooms(rlcmp.Task):
    """Room 0 ends the episode, room 1 is cut short, and room 2 leads to room 0 in twice the time.

    The best action earns 1: it is 1 or, on a `Box`, the room's own point in it.
    """

    actions: object = 2
    observations = rlcmp.Discrete(3)
    horizon = 9

    def reset(self, key):
        return jax.random.randint(key, (), 0, 3)

    def observe(self, room):
        return room

    def step(self, room, action, key):
        reward = action if self.actions == 2 else 1 - ((action[0] - 5100 - 200 * room) / 500) ** 2
        return rlcmp.Step(room % 2, reward, 1.0 + (room == 2), room == 0, room == 1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dqn", {"epsilon": 0.02, "epsilon_fraction": 0.05}),
        ("td3", {"target_noise": 0.02, "noise": 0.5, "warm_up": 0.3}),
        ("sac", {"temperature": 1e-4, "temperature_rate": 0, "warm_up": 0.3}),
    ],
)
def test_values_are_right_at_termination_at_truncation_and_over_durations(name, options):
    task = Rooms() if name == "dqn" else Rooms(rlcmp.Box(4800, 5800, (1,)))
    options |= {"hidden": [16], "activation": "tanh"}  # A smooth critic has a sharp best action.
    options |= {"gamma": 0.5, "time_unit": "clock", "learning_rate": 0.01}
    learner = on(task, make_method(name, gradient_steps=4, buffer_size=30_000, **options))
    state, rooms = train(task, learner, 30_000), jnp.arange(3)
    actions = jax.vmap(learner.policy(learner.snapshot(state)))(rooms)
    if name == "dqn":
        values = jax.vmap(lambda x: learner.network(state.params, Observation(x)).max())(rooms)
        assert actions.tolist() == [1, 1, 1]
    else:
        critics = jax.vmap(lambda x, a: learner.critics(state.params.critic, Observation(x), a))
        values = critics(rooms, actions).mean(1)
        np.testing.assert_allclose(actions[:, 0], [5100, 5300, 5500], atol=40)
    np.testing.assert_allclose(values * reward_unit(state), [1, 2, 1.25], atol=0.03)


class Ledge(Rooms):
    """Leaving at once earns 1. Action 0 leads on, where it earns 2, and all others cost 5."""

    def reset(self, key):
        return jnp.int32(0)

    def step(self, room, action, key):
        reward = jnp.where(room == 0, action != 0, jnp.where(action == 0, 2, -5))
        return rlcmp.Step(jnp.int32(1), reward, 1.0, (room == 1) | (action != 0))


def test_n_step_targets_do_not_learn_the_cost_of_exploring():
    learner = on(task := Ledge(4), make_method("dqn", hidden=[16], gamma=0.99, learning_rate=0.01))
    policy = learner.policy(train(task, learner, 30_000).params)
    assert learner.replay.n_steps > 1 and (policy(0), policy(1)) == (0, 0)


def test_a_critic_mixes_the_action_in_and_ignores_an_element_that_cannot_move():
    task = Rooms(rlcmp.Box([-1, 0], [1, 0]))
    network = on(task, make_method("td3", hidden=[])).critics.network
    params, seen = network.init(jax.random.key(0)), Observation(jnp.int32(0))
    slopes = [jax.grad(network, 2)(params, seen, jnp.array([x, 0])) for x in (-0.5, 0.5)]
    assert slopes[0][0] != slopes[1][0] and slopes[0][1] == slopes[1][1] == 0


def test_average_reward_sac_nears_the_regulators_optimum_at_its_target_entropy():
    method = {"name": "sac", "criterion": "average", "beta": 0.01, "learning_rate": 5e-3}
    config = {"steps": 16_000, "seeds": 2, "evaluation": {"every": 8_000, "steps": 20_000}}
    config |= {"tasks": {"t": REGULATOR}, "methods": {"m": method | {"hidden": [32]}}}
    results = rlcmp.run(config, "whole", progress=False)
    chance, best = (
        chance_score(rlcmp.TaskSpec.of(REGULATOR), Evaluation()),
        rlcmp.solve(REGULATOR).score,
    )
    assert (results.findings.evidence.final["score"].min() - chance) / (best - chance) > 0.95
    last = results.metrics.query("step == 16_000").groupby("name")["value"].mean()
    assert last["entropy"] == pytest.approx(-1, abs=0.2)


def test_resuming_is_exact_and_a_restored_policy_scores_the_same_in_a_new_process(monkeypatch):
    method = {"gamma": 0.9, "learning_rate": 5e-3, "hidden": [4], "buffer_size": 500}
    config = {"steps": 1920, "seeds": 2, "evaluation": {"every": 640, "steps": 200}}
    config |= {"tasks": {"regulator": {}}, "methods": {"td3": method}}
    whole, take = rlcmp.run(config, "whole", progress=False), training.BatchTraining._take_snapshot
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(
            training.BatchTraining, "_take_snapshot", lambda x: (take(x), signal_in_training(x))
        )
        rlcmp.run(config, "out", progress=False)
    assert list(Path("out").rglob("state-20"))
    assert rlcmp.run(config, "out", progress=False).runs.equals(whole.runs)
    assert any("observation_statistics" in name for name in whole.parameters("regulator", "td3"))
    subprocess.run([sys.executable, "-m", "rlcmp", "evaluate", "out"], check=True)
    [again] = Path("out/evaluations").iterdir()
    assert rlcmp.load(again).runs["score"].equals(rlcmp.load("out").runs["score"])


def test_a_buffer_counts_in_the_memory_of_a_run():
    def needed(size):
        methods = {"dqn": {"buffer_size": size}}
        return rlcmp.dry_run({"seeds": 1, "trials": 1, "tasks": {"queue": {}}, "methods": methods})

    assert needed(10**6).memory_bytes > 10**6 * 2 * 11 * 4
    with pytest.raises(rlcmp.InputError, match=r"one run needs about.*buffer_size"):
        needed(2 * 10**9)


def test_the_first_checkpoint_of_a_large_state_waits_until_it_is_worth_its_time(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(training.time, "monotonic", lambda: now[0])
    small, large = training.CheckpointTimer(10**4), training.CheckpointTimer(10**9)
    now[0] = 60.0
    assert small.is_due() and not large.is_due()


@pytest.mark.parametrize(
    ("task", "method", "words"),
    [
        (Rooms(), {"name": "sac"}, "for real-valued actions.*Use dqn"),
        (Rooms(), {"name": "td3"}, "for real-valued actions.*Use dqn"),
        (Rooms(rlcmp.Box(0, np.inf, (1,))), {"name": "sac"}, "finite bounds.*or use ppo"),
        (Rooms(rlcmp.Box(0, np.inf, (1,))), {"name": "td3"}, "finite bounds.*or use ppo"),
        (REGULATOR, {"name": "dqn"}, "actions are a Box. Use sac, td3, ppo"),
        (REGULATOR, {"name": "sac", "model": "gru"}, "a model with memory works with"),
        (Rooms(), {"name": "dqn", "buffer_size": 31}, "must hold a rollout.*32"),
    ],
)
def test_what_cannot_work_is_refused_with_what_would(task, method, words):
    with pytest.raises(rlcmp.InputError, match=words):
        rlcmp.dry_run({"tasks": {"t": task}, "methods": {"m": method}})


@pytest.mark.parametrize("masses", [1, 3])
def test_the_regulators_optimum_is_what_its_policy_earns_and_nearby_gains_earn_less(masses):
    task = rlcmp.make_task("regulator", masses=masses)
    solution, (drift, push, kick) = rlcmp.solve(task), task.dynamics
    assert rlcmp.score(task, solution.policy, 100_000) == pytest.approx(solution.score, rel=0.02)
    gains = np.array([solution.policy(x) for x in 1e-3 * np.eye(2 * masses)], float).T / 1e-3

    def long_run(gains):
        covariance = np.zeros_like(drift)
        for _ in range(2000):
            covariance = (closed := drift + push @ gains) @ covariance @ closed.T + kick @ kick.T
        forces = np.diag(gains @ covariance @ gains.T)
        assert 5 * np.sqrt(forces.max()) < task.actions.high.min()
        return -np.trace(covariance) - 0.5 * forces.sum()

    assert long_run(gains) == pytest.approx(solution.score, rel=1e-5)
    nudges = np.random.default_rng(0).normal(0, 0.01, (5, *gains.shape))
    assert max(long_run(gains + nudge) for nudge in nudges) < solution.score


def test_one_mass_moves_by_its_springs_its_damping_and_the_force():
    drift, push, _ = REGULATOR.dynamics
    velocity = 2 + 0.2 * (-2 * 0.5 * 1 - 0.2 * 2 + 0.5)
    assert drift @ [1, 2] + push @ [0.5] == pytest.approx([1 + 0.2 * velocity, velocity])
    step = REGULATOR.step(jnp.array([1.0, 2.0]), jnp.array([0.5]), jax.random.key(0))
    assert step.reward == -(1 + 4 + 0.5 * 0.25)
