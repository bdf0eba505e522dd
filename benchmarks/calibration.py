"""How often has an experiment any false verdict? Simulated scores, and the real rules.

    python benchmarks/calibration.py [--experiments 2000]

Each cell is the worst rate over 2 to 10 methods on 1 to 10 tasks. Where that is above 5%, the rate
in brackets is of false verdicts which do not say that they assume no rare failures. Random play
scores 0.
"""

import argparse
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from tabulate import tabulate

from rlcmp.analysis.decision import decide, wants_more_seeds
from rlcmp.analysis.ledger import Ledger
from rlcmp.config.question import Look, Question, rounds_up_to
from rlcmp.config.settings import Verdict

Draw = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
Size = tuple[int, int, int | Literal["auto"]]
"""The methods, tasks and seeds of one look."""
FAMILIES = ((2, 1), (4, 5), (10, 1), (2, 10), (10, 10))
SEEDS = (3, 5, 10, 20, 50, 200, "auto")
ADDITIONS: list[list[Size]] = [
    *([(methods, 1, seeds) for methods in range(2, 11)] for seeds in (20, "auto")),
    [(2, tasks, 20) for tasks in range(1, 11)],
    [(2, 1, seeds) for seeds in (5, 10, 15, 20, 30, 40, 60, "auto")],
]


def normal(mean: float, deviation: float = 0.1) -> Draw:
    return lambda random, shape: random.normal(mean, deviation, shape)


def skewed(mean: float) -> Draw:
    return lambda random, shape: mean + 0.1 * (1 - random.exponential(1, shape))


def success(chance: float, noise: float = 0.01) -> Draw:
    return lambda random, shape: random.normal(random.random(shape) < chance, noise)


class Case(NamedTuple):
    """The methods take turns to draw as `first` and as `second`, whose mean is lower by `gap`."""

    first: Draw
    second: Draw
    gap: float = 0


CASES = {
    "better: normal": Case(normal(1), normal(1)),
    "better: skewed": Case(skewed(1), skewed(1)),
    "better: success or failure": Case(success(0.5), success(0.5)),
    "better: the same, exactly 0 or 1": Case(success(0.5, 0), success(0.5, 0)),
    "better: both fail in 5%": Case(success(0.95), success(0.95)),
    "better: normal, one tenth as wide": Case(normal(1), normal(1, 0.01)),
    "better: skewed, against narrow": Case(skewed(1), normal(1, 0.01)),
    "better: one fails in 5%": Case(success(0.95), normal(0.95, 0.01)),
    "equivalent: normal": Case(normal(1), normal(0.8), 0.2),
    "equivalent: skewed": Case(skewed(1), skewed(0.8), 0.2),
    "equivalent: success in 70% and 50%": Case(success(0.7), success(0.5), 0.2),
    "equivalent: in 100% and 80%, exactly 0 or 1": Case(success(1, 0), success(0.8, 0), 0.2),
    "equivalent: one fails in 5%": Case(success(1), success(0.95), 0.05),
}


def false_rates(case: Case, sizes: Sequence[Size], experiments: int) -> np.ndarray:
    """The share with a false verdict at any look, and with one that names no assumption."""
    random, looks = np.random.default_rng(0), [_look(*size) for size in sizes]
    methods, tasks, _ = sizes[-1]
    shape = (experiments, tasks, looks[-1]["0"].rounds[-1])
    scores = np.stack([case[method % 2](random, shape) for method in range(methods)], axis=2)
    ledger, is_false = Ledger(looks), np.zeros((2, experiments), bool)
    for look in looks:
        for task, question in look.items():
            is_false |= _false_verdicts(case, scores[:, int(task)], task, question, ledger)
    return is_false.mean(1)


def _look(methods: int, tasks: int, seeds: int | str) -> Look:
    rounds = rounds_up_to(Verdict.max_seeds) if seeds == "auto" else [seeds]
    question = Question(list(map(str, range(methods))), rounds=rounds)
    return dict.fromkeys(map(str, range(tasks)), question)


def _false_verdicts(
    case: Case, scores: np.ndarray, task: str, question: Question, ledger: Ledger
) -> np.ndarray:
    """Take `scores` [experiments, methods, seeds] through the rounds. Gives [2, experiments]."""
    pairs = question.pairs()
    first, second = np.array(pairs, int).T
    goes_on = np.ones(scores.shape[:2], bool)
    is_false = np.zeros((2, len(scores), len(pairs)), bool)
    for seeds in question.rounds:
        rows, tested = np.nonzero(goes_on[:, first] & goes_on[:, second])
        levels = np.array([np.divide(*ledger.share(task, question, x, seeds)) for x in pairs])
        a, b = (scores[rows, side[tested], :seeds] for side in (first, second))
        # The permutation test is slow on true winners, and has no say in equivalence.
        answer = decide(a, b, levels[tested], case.gap, 0, np.zeros(len(a)) if case.gap else None)
        is_apart = (first - second)[tested] % 2 == 1
        errs = answer.is_equivalent & is_apart if case.gap else answer.has_winner
        is_false[:, rows, tested] = errs, errs & ~answer.is_fragile
        is_open = wants_more_seeds(
            answer.has_winner | answer.is_equivalent, answer.is_fragile, seeds
        )
        goes_on[:] = False
        for side in (first, second):
            goes_on[rows[is_open], side[tested][is_open]] = True
    return is_false.any(-1)


def cell(case: Case, histories: Sequence[Sequence[Size]], experiments: int) -> str:
    # A large family takes far longer.
    pairs = [math.comb(methods, 2) * tasks for *_, (methods, tasks, _) in histories]
    rates = [
        false_rates(case, sizes, min(experiments, 45 * experiments // count))
        for sizes, count in zip(histories, pairs, strict=True)
    ]
    raw, unwarned = (f"{100 * rate:.1f}" for rate in np.max(rates, axis=0))
    return raw if float(raw) <= 5 else f"{raw} ({unwarned})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=2000)
    experiments = parser.parse_args().experiments
    columns = [[[(*family, seeds)] for family in FAMILIES] for seeds in SEEDS]
    rows = [
        [name, *(cell(case, x, experiments) for x in [*columns, ADDITIONS])]
        for name, case in CASES.items()
    ]
    headers = ["false verdict, in %", *map(str, SEEDS), "additions"]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
