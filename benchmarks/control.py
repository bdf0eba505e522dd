"""Methods by name alone on classic control and the regulator, beside the scores to reach.

    python benchmarks/control.py [--seeds 8] [--out runs/control]

Each seed tunes, by default. On the regulator the aim is 95% of the way from random play to the
optimum. The same command resumes.
"""

import argparse
from pathlib import Path

from tabulate import tabulate
from timing import machine

import rlcmp
from rlcmp.config.settings import Evaluation
from rlcmp.experiment.scoring import chance_score

REGULATOR_SHARE = 0.95
CASES = [
    ("Pendulum-v1", "sac", 20_000, -170),
    ("Pendulum-v1", "td3", 20_000, -170),
    ("Pendulum-v1", "ppo", 300_000, -200),
    ("MountainCarContinuous-v0", "genetic", 500_000, 90),
    ("MountainCarContinuous-v0", "evolution", 500_000, 90),
    ("CartPole-v1", "dqn", 200_000, 475),
    ("Acrobot-v1", "dqn", 200_000, -100),
    ("regulator", "sac", 20_000, None),
    ("regulator", "td3", 20_000, None),
    ("regulator", "ppo", 300_000, None),
    ("regulator", "evolution", 1_000_000, None),
    ("regulator", "genetic", 1_000_000, None),
    ("regulator", "random_search", 100_000_000, None),
]
"""The task, the method, its steps and the aim."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--out", type=Path, default=Path("runs/control"))
    arguments, rows = parser.parse_args(), []
    regulator = rlcmp.make_task("regulator")
    chance = chance_score(rlcmp.TaskSpec.of(regulator), Evaluation())
    for task, method, steps, aim in CASES:
        config = {
            "steps": steps,
            "seeds": arguments.seeds,
            "evaluation": {"steps": 4_000},
            "tasks": {task: {} if task == "regulator" else {"name": "gymnax", "id": task}},
            "methods": {method: {}},
        }
        results = rlcmp.run(config, arguments.out / f"{task}-{method}", progress=False)
        if aim is None:
            aim = chance + REGULATOR_SHARE * (rlcmp.solve(regulator).score - chance)
        scores = results.findings.evidence.final["score"]
        rows.append([task, method, f"{steps:,}", scores.mean(), scores.min(), aim])
    headers = ["task", "method", "steps", "mean", "worst seed", "aim"]
    print(f"{arguments.seeds} seeds; {machine()}\n")
    print(tabulate(rows, headers, "github", floatfmt=".4g", disable_numparse=[2]))


if __name__ == "__main__":
    main()
