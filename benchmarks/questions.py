"""Real comparisons, which the benchmarks of the tuner and of a verdict's cost share.

Seeds are independent repeats of the whole procedure, tuning included. So a long experiment is a
sample of all that a short one could give, and both benchmarks read the same folders.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rlcmp
from rlcmp.config.source import read_source

FOLDER = Path("runs/questions")
THESIS_RANGES = {
    "learning_rate": {"log_uniform": [1e-5, 1e2]},
    "gamma": {"one_minus_log_uniform": [1e-5, 1.0]},
    "beta": {"log_uniform": [8e-4, 8e3]},
}
CRITERIA = {"name": "q_learning", "criterion": {"compare": ["discounted", "average"]}}


class Question(NamedTuple):
    """Two methods on one task."""

    task: dict[str, Any]
    steps: int
    methods: dict[str, Any]
    seeds: int


QUESTIONS = {
    "queue, linear, wide": Question(
        {"name": "queue"},
        1_000_000,
        {"linear": CRITERIA | THESIS_RANGES | {"model": "linear"}},
        128,
    ),
    "queue, the thesis's": Question(
        {"name": "queue"},
        5_000_000,
        {"linear": read_source("thesis_queue").tables["methods"]["linear"] | CRITERIA},
        128,
    ),
    "queue, tables, wide": Question(
        {"name": "queue", "observability": "low"},
        1_000_000,
        {"table": CRITERIA | THESIS_RANGES | {"model": "table"}},
        128,
    ),
    "rain, linear, wide": Question(
        {"name": "rain", "size": 4},
        1_000_000,
        {"linear": CRITERIA | THESIS_RANGES | {"model": "linear"}},
        128,
    ),
    # Without annealing, the step sizes that end best are those that start slowest.
    "queue, slow starters": Question(
        {"name": "queue", "lookahead": 1},
        300_000,
        {
            "table": {
                "name": {"compare": ["q_learning", "sarsa"]},
                "model": "table",
                "anneal": False,
                "learning_rate": {"log_uniform": [0.001, 10.0]},
            }
        },
        128,
    ),
    "acp, tables": Question(
        {"name": "acp"},
        300_000,
        {"genetic": {"model": "table"}, "q_learning": {"model": "table"}},
        128,
    ),
    "queue, evolution": Question(
        {"name": "queue"},
        1_000_000,
        {"evolution": {"model": "linear"}, "genetic": {"model": "linear"}},
        128,
    ),
    "cartpole, networks": Question(
        {"name": "gymnax", "id": "CartPole-v1"}, 100_000, {"ppo": {}, "pqn": {}}, 40
    ),
    "machine, networks": Question(
        {"name": f"{Path(__file__).resolve().with_name('suite_tasks.py')}:Machine"},
        100_000,
        {"ppo": {}, "pqn": {}},
        40,
    ),
}


class Outcome(NamedTuple):
    methods: list[str]
    scores: np.ndarray
    """[methods, seeds]"""
    steps: float
    """Of one seed of both methods, tuning included."""
    margin: float
    random_play: float


def outcome(name: str, search: str, trials: int) -> Outcome:
    """Train that question with that tuner, unless an earlier call has."""
    question = QUESTIONS[name]
    config = {
        "steps": question.steps,
        "seeds": question.seeds,
        "trials": trials,
        "tuning": {"search": search},
        "evaluation": {"steps": 10_000},
        "tasks": {"task": question.task},
        "methods": question.methods,
    }
    folder = FOLDER / re.sub(r"[ ']", "_", name.replace(", ", "-")) / f"{search}-{trials}"
    findings = rlcmp.run(config, folder, progress=False).findings
    final = findings.evidence.final.pivot(index="method", columns="seed", values="score")
    return Outcome(
        list(final.index),
        final.to_numpy(),
        findings.budgets["total_steps"].sum() / question.seeds,
        findings.comparisons["margin"].item(),
        findings.evidence.random_play("task"),
    )
