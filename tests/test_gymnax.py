import subprocess
import sys
from importlib import metadata

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rlcmp
from rlcmp.custom.random_play import play_at_random
from rlcmp.numerics import noise


def play(task, act, steps):
    key = jax.random.key(0)
    return jax.jit(
        lambda: rlcmp.collect(task, rlcmp.start_workers(task, key, 4), act, key, steps)[1]
    )()


# MNISTBandit downloads its images.
@pytest.mark.parametrize("name", [x for x in gymnax.registered_envs if "MNIST" not in x])
def test_every_environment_steps_as_in_gymnax(name):
    env, params = gymnax.make(name)
    if name == "SimpleBandit-bsuite" and metadata.version("gymnax") == "0.0.9":
        pytest.skip("gymnax 0.0.9 cannot step this environment itself")
    task = rlcmp.make_task("gymnax", id=name)
    spec = rlcmp.TaskSpec.of(task)
    (_, states), keys, played = play_at_random(spec)
    assert played.observe.shape[2:] == task.observations.shape and not played.fault.any()

    def their_step(state, key):
        action = spec.random_action(noise.words(key)[0])
        return env.step_env(noise.fold_in(key, 1), state, action, params)

    # From each state that the fast path met, gymnax's own step under plain vmap gives the same.
    observations, _, rewards, dones, _ = jax.jit(jax.vmap(their_step))(states, keys)
    np.testing.assert_allclose(played.observe[:, 1], observations, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(played.step.reward, rewards.ravel().astype(float), atol=1e-5)
    assert ((played.step.terminated | played.step.truncated) >= dones.ravel()).all()
    assert (played.step.terminated <= dones.ravel()).all()


def test_cartpole_moves_as_in_gymnax_and_a_fall_terminates():
    task, (env, params) = rlcmp.make_task("gymnax", id="cartpole-v1"), gymnax.make("CartPole-v1")
    key = jax.random.key(0)
    state = task.reset(key)
    np.testing.assert_allclose(
        task.observe(task.step(state, 1, key).state), env.step_env(key, state[1], 1, params)[0]
    )
    seen = play(task, lambda *_: 1, 30)
    assert seen.ended.any() and (seen.ended == seen.terminated).all()


def test_a_time_limit_truncates_and_keeps_the_true_last_observation():
    seen = play(
        rlcmp.make_task("gymnax", id="CartPole-v1", max_steps_in_episode=3), lambda *_: 1, 4
    )
    assert seen.ended[:, 0].tolist() == [False, False, True, False] and not seen.terminated.any()
    # Three pushes have given the cart speed, which a new episode's has not.
    assert (seen.next_observation[2, :, 1] > 0.5).all() and (
        jnp.abs(seen.observation[3, :, 1]) < 0.06
    ).all()


@pytest.mark.skipif(sys.version_info < (3, 15), reason="Imports cannot be deferred")
def test_gymnax_loads_its_drawing_libraries_only_when_they_are_used():
    code = """
import sys, rlcmp
rlcmp.make_task("gymnax", id="CartPole-v1")
assert "seaborn" not in sys.modules and sys.get_lazy_imports() == "normal"
assert sys.modules["gymnax.environments.misc.pong"].sns.color_palette()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_parameters_are_checked():
    with pytest.raises(rlcmp.InputError, match="Did you mean 'gravity'"):
        rlcmp.make_task("gymnax", id="CartPole-v1", gravty=5)
    assert rlcmp.make_task("gymnax", id="Catch-bsuite", rows=6).observations.shape == (6, 5)


@pytest.mark.parametrize(
    ("name", "parameters", "words"),
    [
        ("DeepSea-bsuite", {"randomize_actions": True}, "randomize_actions: it has no effect"),
        ("CartPole-v1", {"masscart": 100}, "no effect.*total_mass"),
        ("CartPole-v1", {"length": 2}, "together with polemass_length"),
        ("MemoryChain-bsuite", {"num_bits": 3}, "gymnax's own code .* fails"),
    ],
)
@pytest.mark.skipif(metadata.version("gymnax") != "0.0.9", reason="These faults are that version's")
def test_a_parameter_without_its_effect_is_refused(name, parameters, words):
    with pytest.raises(rlcmp.InputError, match=words):
        rlcmp.make_task("gymnax", id=name, **parameters)
    with pytest.raises(rlcmp.InputError, match=words):
        rlcmp.dry_run({"tasks": {"gymnax": {"id": name, **parameters}}, "methods": {"ppo": {}}})
