"""Count the steps until 4 in 5 repeats of a comparison have decided rightly.

    python benchmarks/verdict_cost.py [--trials N]

A repeat draws its seeds from a long experiment, whose own means are then the truth. A winner is
right if its mean is the higher, and "equivalent" if the means are within the margin. All procedures
get the default one's margin and today's learners. The two rivals tune by 16 random trials, and are
told in advance the fewest seeds with which they get there:

- 0.1.0: Welch's test at 3%, or its 95% interval within the margin;
- AdaStop (Mathieu et al. 2024): groups of 5 seeds, at 5%. It has no margin, so where it ends
  without a winner, it too may use that interval.
"""

import argparse
import math
import warnings

import numpy as np
from questions import QUESTIONS, Outcome, outcome
from scipy import stats
from tabulate import tabulate
from timing import machine

from rlcmp.analysis.decision import decide, wants_more_seeds
from rlcmp.analysis.ledger import Ledger
from rlcmp.config.question import Question, rounds_up_to
from rlcmp.config.settings import Settings, Verdict

REPEATS, RIGHT = 1000, 0.8
MOST_SEEDS = 10_000
GROUP, PERMUTATIONS, ADASTOP_REPEATS = 5, 2000, 200


class Repeats:
    """Scores `a` and `b` [repeats, seeds], drawn from those of an experiment."""

    def __init__(self, trained: Outcome, margin: float) -> None:
        random = np.random.default_rng(0)
        self.a, self.b = (random.choice(x, (REPEATS, MOST_SEEDS)) for x in trained.scores)
        self.truth = trained.scores[0].mean() - trained.scores[1].mean()
        self.trained, self.margin = trained, margin

    def is_right(self, lead: np.ndarray, is_equivalent: np.ndarray) -> np.ndarray:
        """`lead` is 1 or -1 where there is a winner, and else 0."""
        is_wrong = (lead != 0) & (lead != np.sign(self.truth))
        is_wrong |= is_equivalent & (abs(self.truth) > self.margin)
        return ((lead != 0) | is_equivalent) & ~is_wrong

    def welch(self, seeds: int) -> tuple[np.ndarray, np.ndarray]:
        """0.1.0's lead, and whether its interval is within the margin."""
        a, b = self.a[:, :seeds], self.b[:, :seeds]
        difference, varies = a.mean(1) - b.mean(1), (np.ptp(a, axis=1) + np.ptp(b, axis=1)) > 0
        p_value = np.full(len(a), 2 / math.comb(2 * seeds, seeds))  # Its rule where neither varies.
        reach = np.abs(difference)
        if varies.any():
            test = stats.ttest_ind(a[varies], b[varies], axis=1, equal_var=False)
            p_value[varies], reach[varies] = test.pvalue, np.abs(test.confidence_interval()).max(0)
        return np.sign(difference) * (p_value <= 0.03), reach <= self.margin


def auto_seeds(repeats: Repeats) -> float:
    """The round by which enough repeats have ended rightly, if need be with `max_seeds` raised."""
    first, raised = (rounds_up_to(most) for most in (Verdict.max_seeds, MOST_SEEDS))
    rounds = first + [seeds for seeds in raised if seeds > first[-1]]
    looks = [{"task": Question(["a", "b"], rounds=x)} for x in (first, rounds)]
    ledger, going, right = Ledger(looks), np.arange(REPEATS), 0
    for seeds in rounds:
        a, b = repeats.a[going, :seeds], repeats.b[going, :seeds]
        level = np.divide(*ledger.share("task", looks[-1]["task"], ("a", "b"), seeds))
        answer = decide(a, b, level, repeats.margin, repeats.trained.random_play)
        lead = np.sign(answer.test.difference) * answer.has_winner
        goes_on = wants_more_seeds(
            answer.has_winner | answer.is_equivalent, answer.is_fragile, seeds
        )
        right += repeats.is_right(lead, answer.is_equivalent)[~goes_on].sum()
        if right >= RIGHT * REPEATS:
            return seeds
        going = going[goes_on]
    return math.inf


def fixed_seeds(repeats: Repeats) -> float:
    counts = np.unique(np.geomspace(2, MOST_SEEDS, 200).round().astype(int)).tolist()
    return next(
        (n for n in counts if repeats.is_right(*repeats.welch(n)).mean() >= RIGHT), math.inf
    )


def adastop_seeds(repeats: Repeats) -> float:
    for groups in np.unique(np.geomspace(1, MOST_SEEDS // GROUP, 40).round().astype(int)):
        a, b = (x[:ADASTOP_REPEATS, : groups * GROUP] for x in (repeats.a, repeats.b))
        lead = adastop(a, b)
        is_equivalent = repeats.welch(groups * GROUP)[1][:ADASTOP_REPEATS] & (lead == 0)
        if repeats.is_right(lead, is_equivalent).mean() >= RIGHT:
            return groups * GROUP
    return math.inf


def adastop(a: np.ndarray, b: np.ndarray, level: float = 0.05) -> np.ndarray:
    """The lead of each repeat. Scores are permuted within groups, and `level` is spent evenly."""
    random, groups = np.random.default_rng(0), a.shape[1] // GROUP
    sums = np.zeros((len(a), PERMUTATIONS))  # The first permutation is the real one.
    has_crossed, lead = np.zeros(sums.shape, bool), np.zeros(len(a))
    for group in range(groups):
        signs = np.tile(np.repeat([1.0, -1.0], GROUP), (PERMUTATIONS, 1))
        signs[1:] = random.permuted(signs[1:], axis=1)
        sums += np.hstack([x[:, group * GROUP :][:, :GROUP] for x in (a, b)]) @ signs.T
        sizes = np.where(has_crossed, np.inf, np.abs(sums))
        kept = PERMUTATIONS - int(level * (group + 1) / groups * PERMUTATIONS) - 1
        crosses = sizes > np.partition(sizes, kept)[:, [kept]] * (1 + 1e-9)
        lead = np.where(crosses[:, 0] & ~has_crossed[:, 0], np.sign(sums[:, 0]), lead)
        has_crossed |= crosses
    return lead


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=Settings.trials)
    parser.add_argument("--questions", nargs="+", choices=QUESTIONS, default=list(QUESTIONS))
    warnings.filterwarnings("ignore", "Precision loss")  # Of samples that repeat one score.
    arguments, rows, gains = parser.parse_args(), [], []
    for name in arguments.questions:
        trained = outcome(name, "adaptive", arguments.trials)
        ours, theirs = (Repeats(x, trained.margin) for x in (trained, outcome(name, "random", 16)))
        seeds = np.array([auto_seeds(ours), fixed_seeds(theirs), adastop_seeds(theirs)])
        steps = seeds * [x.trained.steps for x in (ours, theirs, theirs)]
        gains.append(steps[1:] / steps[0])
        cells = (f"{x / 1e6:,.0f}M ({n:g})" for x, n in zip(steps, seeds, strict=True))
        rows.append([name, f"{abs(ours.truth) / ours.margin:.1f}", *cells, *gains[-1]])
    rows.append(["geometric mean", *[""] * 4, *stats.gmean(gains)])
    headers = ["question", "gap, in margins", "rlcmp", "0.1.0", "AdaStop"]
    print(f"Steps, and seeds in brackets; {arguments.trials} trials; {machine()}\n")
    print(tabulate(rows, [*headers, "0.1.0 / rlcmp", "AdaStop / rlcmp"], "github", ".1f"))


if __name__ == "__main__":
    main()
