"""PPO and PQN by name alone on MinAtar Breakout, beside rejax with settings made for the game.

python benchmarks/breakout.py [--steps 1000000] [--seeds 8] [--trials 4] [--venv .venv-peers]
"""

import argparse
import json
import tempfile
from pathlib import Path

from peers import peers_python
from scipy import stats
from tabulate import tabulate
from timing import machine, timed

import rlcmp

METHODS = ("ppo", "pqn")


def with_interval(scores: list[float]) -> str:
    low, high = stats.ttest_1samp(scores, 0).confidence_interval()
    return f"{(low + high) / 2:.1f} ± {(high - low) / 2:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--venv", type=Path, default=Path(".venv-peers"))
    arguments = parser.parse_args()
    config = {key: vars(arguments)[key] for key in ("steps", "seeds", "trials")} | {
        "tuning": {"search": "random"},  # So that any one trial is a full run of any setting.
        "evaluation": {"every": arguments.steps, "episodes": 200},
        "tasks": {"breakout": {"name": "gymnax", "id": "Breakout-MinAtar"}},
        "methods": {name: {} for name in METHODS},
    }
    with tempfile.TemporaryDirectory() as folder:
        ours = rlcmp.run(config, folder).runs.groupby(["method", "phase"])["score"].agg(list)
    peer = [peers_python(arguments.venv), Path(__file__).with_name("peer_breakout.py")]
    rows = []
    for name in METHODS:
        theirs = json.loads(timed([*peer, name, str(arguments.seeds), str(arguments.steps)])[1])
        rows.append([name, *map(with_interval, (ours[name, "final"], ours[name, "tune"], theirs))])
    headers = ["mean ± its 95% interval", "rlcmp", "rlcmp, any one trial", "rejax"]
    print(machine(), tabulate(rows, headers, "github"), sep="\n\n")


if __name__ == "__main__":
    main()
