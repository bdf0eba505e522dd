"""What a verdict is asked of one task: which methods, compared how, and at how many seeds."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rlcmp.config.settings import Evaluation, Verdict

_FIRST_ROUND = 6
"""With fewer seeds, the permutation test cannot reach the level of a round."""


@dataclass(frozen=True)
class Question:
    methods: list[str]
    verdict: Verdict = Verdict()
    rounds: list[int] = field(default_factory=list)
    """The numbers of seeds at which a pair may be tested. With none, it takes all that it has."""
    evaluation: Evaluation = Evaluation()

    def pairs(self) -> list[tuple[str, str]]:
        if self.verdict.pairs is not None:
            return [(a, b) for a, b in self.verdict.pairs]
        if (baseline := self.verdict.baseline) is not None:
            return [(method, baseline) for method in self.methods if method != baseline]
        return list(itertools.combinations(self.methods, 2))

    @property
    def count(self) -> int:
        """Of `pairs`, which may be too many to list."""
        is_all = self.verdict.pairs is None and self.verdict.baseline is None
        return math.comb(len(self.methods), 2) if is_all else len(self.pairs())

    @property
    def compared(self) -> set[str]:
        """The methods that are in any pair."""
        if self.verdict.pairs is not None:
            return {method for pair in self.verdict.pairs for method in pair}
        return set(self.methods) if len(self.methods) > 1 else set()

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> "Question":
        verdict, evaluation = Verdict(**table["verdict"]), Evaluation(**table["evaluation"])
        return cls(table["methods"], verdict, table["rounds"], evaluation)


Look = dict[str, Question]
"""All that one command asked, by task."""


def rounds_up_to(max_seeds: int) -> list[int]:
    """Each has half as many seeds again. Finer rounds would each get less of the error rate.

    >>> rounds_up_to(200)
    [6, 10, 16, 24, 36, 54, 82, 124, 200]
    """
    rounds, seeds = [], _FIRST_ROUND
    while seeds < 0.85 * max_seeds:
        rounds.append(seeds)
        seeds = 2 * math.ceil(0.75 * seeds)
    return [*rounds, max_seeds]
