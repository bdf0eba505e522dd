"""Share out the error rate among all tests that have ever been planned in a folder.

A *test* is of one pair on one task, at one number of seeds, by one measure and evaluation. A look
that plans new tests gets the next part of `ALPHA`, and splits it evenly among them. A test that is
asked for again keeps its level, so adding a method or task raises the bar for no other.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rlcmp.config.question import Look, Question

ALPHA = 0.05
_FIRST_LOOK_SHARE = 0.6


def look_level(look: int) -> float:
    """The part of `ALPHA` that look number `look` may spend. All parts add up to `ALPHA`.

    >>> [round(look_level(look), 4) for look in (1, 2, 3, 4, 5)]
    [0.03, 0.01, 0.0033, 0.0017, 0.001]
    """
    return ALPHA * (
        _FIRST_LOOK_SHARE if look == 1 else (1 - _FIRST_LOOK_SHARE) / (look * (look - 1))
    )


class Ledger:
    def __init__(self, looks: Sequence[Look]) -> None:
        self._planned_in: dict[Any, dict[frozenset[str], int]] = defaultdict(dict)
        self.tests: list[int] = []
        """How many each look has planned, for the looks that planned any."""
        for look in looks:
            new = 0
            for task, question in look.items():
                pairs = set(map(frozenset, question.pairs()))
                for seeds in question.rounds or [0]:
                    planned = self._planned(task, question, seeds)
                    fresh = pairs - planned.keys()
                    planned.update(dict.fromkeys(fresh, len(self.tests) + 1))
                    new += len(fresh)
            self.tests += [new] * (new > 0)

    def share(
        self, task: str, question: Question, pair: tuple[str, str], seeds: int
    ) -> tuple[float, int]:
        """The level of the look that planned a test, and the number of tests that split it."""
        look = self._planned(task, question, seeds if question.rounds else 0)[frozenset(pair)]
        return look_level(look), self.tests[look - 1]

    def _planned(self, task: str, question: Question, seeds: int) -> dict[frozenset[str], int]:
        # The margin is free: one interval answers for all margins at once.
        return self._planned_in[task, question.verdict.measure, question.evaluation, seeds]
