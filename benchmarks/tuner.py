"""Set the adaptive tuner against random search at equal steps, on each method of each question.

    python benchmarks/tuner.py [--trials N]

Scores are of the final runs, from random play (0) to the best of the means (100).
"""

import argparse

from questions import QUESTIONS, outcome
from scipy import stats
from tabulate import tabulate
from timing import machine

from rlcmp.config.settings import Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=Settings.trials)
    parser.add_argument("--questions", nargs="+", choices=QUESTIONS, default=list(QUESTIONS))
    arguments, rows = parser.parse_args(), []
    for name in arguments.questions:
        outcomes = [outcome(name, x, arguments.trials) for x in ("adaptive", "random")]
        floor, top = outcomes[0].random_play, max(x.scores.mean(1).max() for x in outcomes)
        for row, method in enumerate(outcomes[0].methods):
            scores = [100 * (x.scores[row] - floor) / (top - floor) for x in outcomes]
            low, high = stats.ttest_ind(*scores, equal_var=False).confidence_interval()
            cells = [f"{x.mean():.1f} ± {x.std(ddof=1):.1f}" for x in scores]
            rows.append([name, method, *cells, f"{low:.1f} to {high:.1f}"])
    headers = ["question", "method", "adaptive", "random", "gain, 95% interval"]
    print(f"Mean ± deviation; {arguments.trials} trials; {machine()}\n")
    print(tabulate(rows, headers, "github"))


if __name__ == "__main__":
    main()
