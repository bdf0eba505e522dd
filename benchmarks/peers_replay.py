"""SAC, TD3 and DQN beside rejax: the whole process for 8 seeds, with a cold compilation cache.

    python benchmarks/peers_replay.py [CASE]... [--venv .venv-peers]

Rejax has its own settings for each task. For as many steps, rlcmp runs with its defaults and the
middle of each range; by name alone, where each seed also tunes; and with rejax's sizes and rates.
"""

import argparse
import json
import tempfile
from pathlib import Path

import pandas as pd
from everything import untuned
from peers import peers_python
from tabulate import tabulate
from timing import RLCMP, machine, timed, write_config

RUNS, EPISODES = 8, 128
_PLAIN = {"gamma": 0.99, "anneal": False, "layer_norm": False, "normalise_rewards": False}
_PLAIN |= {"rollout": 1, "n_steps": 1}
_ONE_BY_ONE = _PLAIN | {"workers": 1, "gradient_steps": 1}
_SAC = {"batch_size": 256, "learning_rate": 0.01, "tau": 0.02, "warm_up": 0.0256}
_SAC |= {"temperature": 1.0, "temperature_rate": 0.01}
_TD3 = {"batch_size": 100, "learning_rate": 1e-3, "tau": 0.025, "warm_up": 0.1, "noise": 0.15}
_DQN = {"workers": 10, "gradient_steps": 5, "batch_size": 100, "buffer_size": 50_000}
_DQN |= {"learning_rate": 1e-3, "tau": 0.004, "normalise_observations": False}
CASES = {
    "sac": ("Pendulum-v1", 10_000, _ONE_BY_ONE | _SAC),
    "td3": ("Pendulum-v1", 10_000, _ONE_BY_ONE | _TD3 | {"target_noise": 0.1}),
    "dqn": ("CartPole-v1", 100_000, _PLAIN | _DQN),
}
"""The task, the steps, and rejax's settings in our terms."""


def ours(task: str, steps: int, method: dict) -> tuple[float, float]:
    """Whole seconds, and the mean score."""
    config = {
        "steps": steps,
        "seeds": RUNS,
        "evaluation": {"every": steps, "episodes": EPISODES},
        "tasks": {"t": {"name": "gymnax", "id": task}},
        "methods": {"m": method},
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [*RLCMP, "run", write_config(config, folder), "--out", f"{folder}/out"]
        seconds = timed(command, RLCMP_CACHE_DIR=folder)[0]
        return seconds, pd.read_csv(f"{folder}/out/runs.csv").query("phase == 'final'").score.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--venv", type=Path, default=Path(".venv-peers"))
    arguments, rows = parser.parse_args(), []
    peer = [peers_python(arguments.venv), Path(__file__).with_name("peer_run.py")]
    for name in arguments.cases or CASES:
        task, steps, equal = CASES[name]
        theirs, output = timed([*peer, name, str(RUNS), str(steps)])
        rows.append([name, f"{theirs:.1f} s, {json.loads(output)['score']:.0f}"])
        for method in (untuned({"name": name}), {"name": name}, {"name": name} | equal):
            seconds, score = ours(task, steps, method)
            rows[-1].append(f"{seconds:.1f} s, {score:.0f}: {theirs / seconds:.1f}x")
    headers = ["time, score: ratio", "rejax", "rlcmp's defaults", "with tuning", "equal settings"]
    print(machine(), tabulate(rows, headers, "github"), sep="\n\n")


if __name__ == "__main__":
    main()
