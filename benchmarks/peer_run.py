"""Train agents with a peer library, as `peers.py` and others ask. Prints one JSON line.

python peer_run.py ppo|ppo_breakout|pqn|sac|td3|dqn|open_es RUNS STEPS
"""

import json
import sys
import time

import jax
import jax.numpy as jnp

SHARED = {"env": "CartPole-v1", "skip_initial_evaluation": True, "num_epochs": 5, "gamma": 0.99}
SHARED |= {"learning_rate": 7.5e-4, "max_grad_norm": 0.5}

# From rejax's own configs for these tasks.
_PENDULUM = {"env": "Pendulum-v1", "num_envs": 1, "buffer_size": 10_000, "num_epochs": 1}
_PENDULUM |= {"normalize_observations": True}
REPLAYING = {
    "sac": _PENDULUM
    | {"fill_buffer": 256, "batch_size": 256, "learning_rate": 0.01, "polyak": 0.98}
    | {"agent_kwargs": {"activation": "swish"}, "max_grad_norm": jnp.inf},
    "td3": _PENDULUM
    | {"fill_buffer": 1000, "batch_size": 100, "learning_rate": 1e-3, "polyak": 0.95}
    | {"max_grad_norm": 100, "exploration_noise": 0.3, "target_noise": 0.2},
    "dqn": {"agent": "DuelingQNetwork", "num_envs": 10, "buffer_size": 50_000, "fill_buffer": 5000}
    | {"batch_size": 100, "max_grad_norm": 10, "learning_rate": 1e-3, "polyak": 0.98}
    | {"exploration_fraction": 0.5},
}


def rejax_parts(name, steps):
    """The function that trains one run, and the one that scores its result."""
    import rejax
    from peer_breakout import SETTINGS

    if name == "ppo":
        own = {"num_envs": 5, "num_steps": 100, "num_minibatches": 5}
        own |= {"agent_kwargs": {"activation": "tanh"}}
    elif name in REPLAYING:
        own = REPLAYING[name]
    elif name == "ppo_breakout":
        own = SETTINGS["ppo"] | {"env": "Breakout-MinAtar"}
    else:
        own = {"num_envs": 16, "num_steps": 128, "num_minibatches": 16, "exploration_fraction": 0.3}
    build = getattr(rejax, name.removesuffix("_breakout").upper()).create
    algorithm = build(total_timesteps=steps, eval_freq=steps, **SHARED | own)
    silent = algorithm.replace(eval_callback=lambda *_: ())

    def score(state):
        return algorithm.eval_callback(algorithm, state, state.rng)[1].mean()

    return lambda key: (silent.train(key)[0], steps), score


def evosax_parts(steps):
    import flax.linen as nn
    import gymnax
    import optax
    from evosax.algorithms import Open_ES

    env, settings = gymnax.make("CartPole-v1")
    network = nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(2)])

    def episode(params, key):
        def step(carry, key):
            observation, state, live = carry
            action = network.apply(params, observation).argmax()
            observation, state, reward, done, _ = env.step(key, state, action, settings)
            return (observation, state, live * (1 - done)), live * reward

        keys = jax.random.split(key, 501)
        return jax.lax.scan(step, (*env.reset(keys[0], settings), 1.0), keys[1:])[1].sum()

    def train(key):
        keys = jax.random.split(key, steps // (64 * 500) + 1)
        params = network.init(keys[0], jnp.zeros(4))
        strategy = Open_ES(64, params, optimizer=optax.adam(0.1), std_schedule=lambda _: 0.3)

        def generation(state, key):
            ask, play, tell = jax.random.split(key, 3)
            population, state = strategy.ask(ask, state, strategy.default_params)
            returns = jax.vmap(episode, (0, None))(population, play)
            return strategy.tell(tell, population, -returns, state, strategy.default_params)[
                0
            ], None

        start = strategy.init(keys[0], params, strategy.default_params)
        return strategy.get_mean(jax.lax.scan(generation, start, keys[1:])[0]), steps

    def score(params):
        return jax.vmap(episode, (None, 0))(params, jax.random.split(jax.random.key(1), 32)).mean()

    return train, score


def main():
    name, runs, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    train, score = evosax_parts(steps) if name == "open_es" else rejax_parts(name, steps)
    keys = jax.random.split(jax.random.PRNGKey(0), runs)
    compiled = jax.jit(jax.vmap(train)).lower(keys).compile()
    started = time.perf_counter()
    results, steps = jax.block_until_ready(compiled(keys))
    rate = int(steps.sum()) / (time.perf_counter() - started)
    print(
        json.dumps(
            {"steps_per_second": rate, "score": float(jax.jit(jax.vmap(score))(results).mean())}
        )
    )


if __name__ == "__main__":
    main()
