"""rlcmp beside rejax and evosax on CartPole: 16 runs, the same settings, the same jax and gymnax.

    python benchmarks/peers.py [--venv .venv-peers]

The peers are installed into their own virtualenv. "Whole" is the process from start to exit with
a cold compilation cache, which for rlcmp includes checkpoints and the report. "Steady" leaves
start-up and compilation out. rlcmp counts only live steps, and evosax also those after an
episode's end, so with the same budget rlcmp runs at least as many generations.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import pandas as pd
from tabulate import tabulate
from timing import RLCMP, machine, run_seconds, timed, write_config

RUNS, GYMNAX = 16, "0.0.9"
_SHARED = {"epochs": 5, "gamma": 0.99, "learning_rate": 7.5e-4, "anneal": False}
_SHARED |= {"max_gradient_norm": 0.5, "normalise_observations": False, "normalise_rewards": False}
_PPO = {
    "name": "ppo",
    "workers": 5,
    "rollout": 100,
    "minibatches": 5,
    "lambda": 0.95,
    "entropy": 0.01,
    "early_entropy": 0.0,
}
PPO_ON_CARTPOLE = _PPO | _SHARED
PPO_ON_BREAKOUT = PPO_ON_CARTPOLE | {"workers": 32, "rollout": 32, "epochs": 4, "minibatches": 4}
PPO_ON_BREAKOUT |= {"learning_rate": 2.567e-4, "max_gradient_norm": 1.0, "gamma": 0.995}
_PQN = {"name": "pqn", "workers": 16, "rollout": 128, "minibatches": 16}
_PQN |= {"lambda": 0.9, "epsilon_fraction": 0.3}
_ES = {"name": "evolution", "population": 64, "sigma": 0.3, "learning_rate": 0.1}
_ES |= {"fitness_episodes": 1, "normalise_observations": False}
CASES = {
    "ppo": (100_000, 3, PPO_ON_CARTPOLE),
    "pqn": (131_072, 3, _PQN | _SHARED),
    "open_es": (30 * 64 * 500, 30, _ES),
}
"""Steps, the multiple of them that gives a steady slope, and the method."""


def peers_python(venv: Path) -> Path:
    python = venv / "bin" / "python"
    if not python.exists():  # Rejax needs dm-tree, which has no build for Python 3.15 yet.
        subprocess.run(["python3.14", "-m", "venv", venv], check=True)
    pins = [f"jax=={metadata.version('jax')}", f"gymnax=={GYMNAX}", "rejax==0.1.3", "evosax==0.3.2"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *pins], check=True)
    return python


def ours(steps: int, multiple: int, method: dict) -> tuple[float, float, float]:
    """Whole seconds, steady steps a second, and the mean score."""

    def config(steps: int) -> dict:
        task = {"name": "gymnax", "id": "CartPole-v1"}
        evaluation = {"every": steps, "steps": 500, "repeats": 16}
        return {
            "steps": steps,
            "seeds": RUNS,
            "evaluation": evaluation,
            "tasks": {"t": task},
            "methods": {"m": method},
        }

    with tempfile.TemporaryDirectory() as folder:
        out, cache = Path(folder, "out"), {"RLCMP_CACHE_DIR": folder}
        whole = timed([*RLCMP, "run", write_config(config(steps), folder), "--out", out], **cache)[
            0
        ]
        short, long = (run_seconds(config(steps * x), **cache) for x in (1, multiple))
        return (
            whole,
            RUNS * steps * (multiple - 1) / (long - short),
            pd.read_csv(out / "runs.csv")["score"].mean(),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--venv", type=Path, default=Path(".venv-peers"))
    arguments = parser.parse_args()
    if metadata.version("gymnax") != GYMNAX:
        sys.exit(
            f"rejax needs gymnax {GYMNAX}, and both sides must match: pip install gymnax=={GYMNAX}"
        )
    python, rows = peers_python(arguments.venv), []
    for name in arguments.cases or CASES:
        size = [str(RUNS), str(CASES[name][0])]
        seconds, output = timed([python, Path(__file__).with_name("peer_run.py"), name, *size])
        peer, (whole, rate, score) = json.loads(output), ours(*CASES[name])
        rates = peer["steps_per_second"] / 1e6, rate / 1e6
        rows.append(
            [
                name,
                seconds,
                whole,
                seconds / whole,
                *rates,
                rates[1] / rates[0],
                peer["score"],
                score,
            ]
        )
    headers = [
        "",
        "whole, s: peer",
        "rlcmp",
        "ratio",
        "steady, M steps/s: peer",
        "rlcmp",
        "ratio",
        "score: peer",
        "rlcmp",
    ]
    print(machine(), tabulate(rows, headers, "github", floatfmt=".3g"), sep="\n\n")


if __name__ == "__main__":
    main()
