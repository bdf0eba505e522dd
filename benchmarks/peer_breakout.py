"""Train agents on MinAtar Breakout with rejax, in the peers' virtualenv. Prints one JSON line.

python peer_breakout.py ppo|pqn SEEDS STEPS
"""

import json
import sys

import jax
import rejax
from rejax.evaluate import evaluate

EPISODES = 200
# From rejax's own benchmark on this game. It has none for PQN, so those are purejaxql's.
SETTINGS = {
    "ppo": {"num_envs": 32, "num_steps": 32, "num_epochs": 4, "num_minibatches": 4}
    | {"learning_rate": 2.567e-4, "max_grad_norm": 1, "gamma": 0.995, "gae_lambda": 0.95}
    | {"ent_coef": 0.01, "agent_kwargs": {"activation": "tanh"}},
    "pqn": {"num_envs": 128, "num_steps": 32, "num_epochs": 2, "num_minibatches": 32}
    | {"learning_rate": 5e-4, "max_grad_norm": 10, "gamma": 0.99, "td_lambda": 0.65}
    | {"eps_start": 1.0, "eps_end": 0.05, "exploration_fraction": 0.1},
}


def main():
    name, seeds, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    algorithm = (
        getattr(rejax, name.upper())
        .create(
            env="Breakout-MinAtar",
            total_timesteps=steps,
            eval_freq=steps,
            skip_initial_evaluation=True,
            **SETTINGS[name],
        )
        .replace(eval_callback=lambda *_: ())
    )

    @jax.jit
    def score(key):
        state = algorithm.train(key)[0]
        act, env, settings = algorithm.make_act(state), algorithm.env, algorithm.env_params
        return evaluate(act, state.rng, env, settings, EPISODES)[1].mean()

    print(json.dumps([float(score(jax.random.PRNGKey(seed))) for seed in range(seeds)]))


if __name__ == "__main__":
    main()
