"""From the scores of many pairs [pairs, seeds] to their answers: better, equivalent, or neither."""

from typing import NamedTuple

import numpy as np

from rlcmp.analysis.difference import Difference, compare_means, unseen_share
from rlcmp.analysis.ledger import ALPHA

MARGIN_SHARE = 0.05
_SEEDS_FOR_RARE_FAILURES = 16
"""A failure in one run of five shows among this many 97 times in 100."""


class Decision(NamedTuple):
    test: Difference
    has_winner: np.ndarray
    is_equivalent: np.ndarray
    is_fragile: np.ndarray
    """Whether it is decided, but would not be if failures too rare to have shown did occur."""


def decide(
    a: np.ndarray,
    b: np.ndarray,
    level: np.ndarray | float,
    margin: np.ndarray | float,
    random_play: np.ndarray | float,
    p_permutation: np.ndarray | None = None,
) -> Decision:
    """Both answers are read off one interval. A `margin` or `random_play` may be NaN: unknown."""
    test = compare_means(a, b, level, random_play, p_permutation)

    def answers(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (low > 0) | (high < 0), (low >= -margin) & (high <= margin)

    has_winner, is_equivalent = answers(test.low, test.high)
    missed = unseen_share(min(a.shape[-1], b.shape[-1]), ALPHA)
    loss_a, loss_b = (missed * np.abs(x.mean(-1) - random_play) for x in (a, b))
    still_wins, is_still_equivalent = answers(test.low - loss_a, test.high + loss_b)
    is_fragile = (has_winner & ~still_wins) | (is_equivalent & ~is_still_equivalent)
    return Decision(test, has_winner, is_equivalent, is_fragile)


def wants_more_seeds(
    is_decided: np.ndarray, is_fragile: np.ndarray, seeds: np.ndarray | int
) -> np.ndarray:
    """The rule of `seeds = "auto"`, which stops early only on a lead that failures cannot undo."""
    return ~is_decided | (is_fragile & (seeds < _SEEDS_FOR_RARE_FAILURES))
