"""Run every method by its name alone on varied tasks, and print how much of each it learns.

    python benchmarks/learning.py [--tasks A B] [--methods C D] [--trials N] [--python PYTHON]

A score is placed between random play (0) and the best that is known (1). The same command resumes.
`--python` trains with the rlcmp that is installed for another interpreter.
"""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from suite_tasks import House, Insurance, Taxi
from tabulate import tabulate
from timing import machine, timed, write_config

import rlcmp
from rlcmp.config.catalog import METHODS
from rlcmp.config.parsing import parse_config
from rlcmp.config.settings import Settings
from rlcmp.config.source import read_source
from rlcmp.experiment.scoring import chance_score

HERE = Path(__file__).resolve().parent
FLOOR, SOLVED = 0.1, 0.8


class Case(NamedTuple):
    task: dict[str, Any]
    steps: int
    best: float


def _pomdp(name: str, **options: Any) -> dict[str, Any]:
    return {"name": "pomdp", "file": str(HERE.parent / "configs" / f"{name}.pomdp"), **options}


def _gymnax(name: str) -> dict[str, Any]:
    return {"name": "gymnax", "id": name}


def _own(name: str) -> dict[str, Any]:
    return {"name": f"{HERE / 'suite_tasks.py'}:{name}"}


CASES = {
    # Optima, from `rlcmp solve`. Those of acp and t_maze are among policies without memory.
    "queue": Case({"name": "queue"}, 300_000, 2.7515),
    "rain": Case({"name": "rain", "size": 4}, 200_000, 0.4130),
    "acp": Case({"name": "acp"}, 300_000, 87.5),
    "river_swim": Case(_pomdp("river_swim"), 200_000, 0.06688),
    "two_loop": Case(_pomdp("two_loop"), 100_000, 0.4),
    "t_maze": Case(_pomdp("t_maze", horizon=10), 100_000, 0.5),
    "machine": Case(_own("Machine"), 200_000, -165.4),
    # The best in the RL Zoo's table of trained agents (Raffin 2020).
    "cartpole": Case(_gymnax("CartPole-v1"), 200_000, 500),
    "acrobot": Case(_gymnax("Acrobot-v1"), 300_000, -69.1),
    "mountain_car": Case(_gymnax("MountainCar-v0"), 500_000, -100.8),
    # The most that an episode can pay.
    "catch": Case(_gymnax("Catch-bsuite"), 200_000, 1),
    "deep_sea": Case(_gymnax("DeepSea-bsuite"), 200_000, 0.99),
    # With real-valued actions. The regulator has an optimum, and the other two are the Zoo's.
    "regulator": Case({"name": "regulator"}, 100_000, -0.10315),
    "pendulum": Case(_gymnax("Pendulum-v1"), 100_000, -152),
    "mountain_car_continuous": Case(_gymnax("MountainCarContinuous-v0"), 200_000, 94.7),
    # Held out: no default was chosen on these.
    "house": Case(_own("House"), 200_000, House.optimum()),
    "insurance": Case(_own("Insurance"), 300_000, Insurance.optimum()),
    "taxi": Case(_own("Taxi"), 200_000, Taxi.optimum()),
}


def placed_scores(name: str, methods: list[str], arguments: argparse.Namespace) -> pd.DataFrame:
    """The last score of each method's final runs on one task, from 0 to 1."""
    case = CASES[name]
    config = {
        "steps": case.steps,
        "seeds": arguments.seeds,
        "trials": arguments.trials,
        "evaluation": {"every": case.steps, "steps": 5_000},
        "tasks": {name: case.task},
    }
    if arguments.search:
        config["tuning"] = {"search": arguments.search}
    entry = parse_config(read_source(config), needs_methods=False).tasks[name]
    config["methods"] = {x: {} for x in methods if _suits(x, config)}
    if not config["methods"]:
        return pd.DataFrame()
    (folder := arguments.out / name).mkdir(parents=True, exist_ok=True)
    timed(
        [
            arguments.python,
            "-P",
            "-m",
            "rlcmp",
            "run",
            write_config(config, folder),
            "--out",
            folder,
        ]
    )
    runs = pd.read_csv(folder / "runs.csv").query("phase == 'final'")
    chance = chance_score(rlcmp.TaskSpec.of(entry.task), entry.evaluation)
    return runs.assign(score=(runs["score"] - chance) / (case.best - chance))


def _suits(method: str, config: dict[str, Any]) -> bool:
    try:
        return bool(rlcmp.dry_run(config | {"methods": {method: {}}}, "runs/none"))
    except rlcmp.InputError:
        return False


def cell(scores: pd.Series) -> str:
    stuck = (scores < FLOOR).sum() if scores.max() >= SOLVED else 0
    return f"{scores.mean():.2f}" + f" ({stuck})" * bool(stuck)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=Settings.trials)
    parser.add_argument("--search", choices=["adaptive", "random"])
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    arguments = parser.parse_args()
    runs = pd.concat(placed_scores(name, arguments.methods, arguments) for name in arguments.tasks)
    scores = runs.groupby(["task", "method"])["score"]
    table = scores.agg(cell).unstack(fill_value="").reindex(arguments.tasks).dropna()
    table.loc["mean"] = scores.mean().groupby("method").mean().map("{:.2f}".format)
    print(f"{arguments.seeds} seeds of {arguments.trials} trials; {machine()}\n")
    print(
        tabulate(
            table[[x for x in arguments.methods if x in table]],
            "keys",
            "github",
            disable_numparse=True,
        )
    )
    print(f"\nIn brackets: seeds below {FLOOR}, where another seed reaches {SOLVED}.")


if __name__ == "__main__":
    main()
