"""How often is a method declared different from itself? Real training, tuning included.

    python benchmarks/calibration.py [--pairs 1000]

Seeds are independent repeats of the whole procedure, so a long experiment of two identical
methods cuts into independent pairs. Each pair then goes through the real analysis, once for each
look as its seeds grow. For the power, one side's scores are raised by their standard deviation.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import rlcmp
from rlcmp.analysis.comparisons import compare
from rlcmp.analysis.evidence import Evidence

_MOST_RUNS = 200_000


def final_runs(pairs: int, seeds: int, trials: int, steps: int, folder: Path) -> list[pd.DataFrame]:
    """For each pair, the final runs of both methods."""
    method = {"name": "q_learning", "model": "linear", "criterion": "average", "target_period": 0}
    at_once, tables = _MOST_RUNS // (2 * seeds * (trials + 1)), []
    for first in range(0, pairs, at_once):
        config = {
            "seed": first,
            "steps": steps,
            "seeds": min(at_once, pairs - first) * seeds,
            "trials": trials,
            "evaluation": {"every": steps, "steps": 500, "repeats": 2},
            "tasks": {"queue": {"lookahead": 1}},
            "methods": {"a": method, "b": method},
        }
        final = rlcmp.run(config, folder / str(first)).findings.evidence.final
        tables += [
            runs.assign(seed=runs["seed"] % seeds)
            for _, runs in final.groupby(final["seed"] // seeds)
        ]
    return tables


def calibrate(
    pairs: int, looks: Sequence[int], trials: int, steps: int, folder: str
) -> dict[str, float]:
    tables = final_runs(pairs, looks[-1], trials, steps, Path(folder))
    deviation = pd.concat(tables)["score"].std()

    def verdicts(look: int, lift: float = 0) -> pd.DataFrame:
        each = (runs[runs["seed"] < looks[look - 1]] for runs in tables)
        lifted = (x.assign(score=x["score"] + lift * (x["method"] == "a")) for x in each)
        return pd.concat([compare(Evidence(runs, "", look=look)) for runs in lifted])

    by_look = [verdicts(look) for look in range(1, len(looks) + 1)]
    first = by_look[0]
    return {
        "raw p <= 0.05, first look": (first["p_value"] <= 0.05).mean(),
        "permutation p <= 0.05, first look": (first["p_permutation"] <= 0.05).mean(),
        "interval covers 0": ((first["low"] <= 0) & (first["high"] >= 0)).mean(),
        "a winner at the first look": first["winner"].notna().mean(),
        "a winner at any look": np.any([x["winner"].notna() for x in by_look], 0).mean(),
        "raw p <= 0.05 at any look": np.any([x["p_value"] <= 0.05 for x in by_look], 0).mean(),
        "one deviation found, first look": (verdicts(1, deviation)["winner"] == "a").mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=1000)
    with tempfile.TemporaryDirectory() as folder:
        rates = calibrate(parser.parse_args().pairs, [20, 25, 30, 35, 40], 4, 4000, folder)
    for name, rate in rates.items():
        print(f"{name}: {rate:.1%}")


if __name__ == "__main__":
    main()
