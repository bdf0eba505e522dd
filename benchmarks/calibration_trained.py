"""How often is a default verdict false? Real training, tuning and rounds of seeds included.

    python benchmarks/calibration_trained.py [--seeds 12000]

Two methods have the same options, and so are equally good, but share no random numbers. Seeds are
independent repeats of the whole procedure, so a long experiment cuts into many short ones, each of
which takes seeds until the real analysis wants no more. For a false "equivalent", one side's
scores are then lowered by just the margin.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

import rlcmp
from rlcmp.analysis.comparisons import compare, open_comparisons
from rlcmp.analysis.evidence import Evidence
from rlcmp.config.question import Question, rounds_up_to
from rlcmp.config.settings import Verdict

_SEEDS_AT_ONCE = 4_000


def final_runs(seeds: int, steps: int, folder: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Those of both methods, and what is known of their task."""
    method = {"name": "q_learning", "model": "table"}
    tables = []
    for first in range(0, seeds, _SEEDS_AT_ONCE):
        config = {
            "seed": first,
            "steps": steps,
            "seeds": min(_SEEDS_AT_ONCE, seeds - first),
            "evaluation": {"every": steps, "steps": 2_000, "repeats": 2},
            "tasks": {"queue": {"observability": "low"}},
            "methods": {"a": method, "b": method},
        }
        evidence = rlcmp.run(config, folder / str(first)).findings.evidence
        tables.append(evidence.final.assign(seed=evidence.final["seed"] + first))
    return pd.concat(tables, ignore_index=True), evidence.task_facts


def verdicts(runs: pd.DataFrame, facts: dict[str, Any], verdict: Verdict) -> Iterator[pd.DataFrame]:
    """The last row of `comparisons.csv` of each short experiment."""
    rounds, first = rounds_up_to(verdict.max_seeds), 0
    looks = [{"queue": Question(["a", "b"], verdict, rounds)}]
    while first + rounds[-1] <= runs["seed"].max() + 1:
        for seeds in rounds:
            own = runs[runs["seed"].between(first, first + seeds - 1)]
            evidence = Evidence(own, "", task_facts=facts, looks=looks)
            if open_comparisons(evidence, compared := compare(evidence)).empty:
                break
        first += seeds
        yield compared


def calibrate(seeds: int, verdict: Verdict, folder: str) -> dict[str, pd.Series]:
    """For each short experiment, whether it ended that way."""
    runs, facts = final_runs(seeds, 16_000, Path(folder))
    same = pd.concat(verdicts(runs, facts, verdict))
    margin = same["margin"].mean()
    lowered = runs.assign(score=runs["score"] - margin * (runs["method"] == "b"))
    apart = pd.concat(verdicts(lowered, facts, replace(verdict, margin=margin)))
    return {
        "equally good: a winner, which is false": same["winner"].notna(),
        "equally good: equivalent": same["equivalent"],
        "a margin apart: equivalent, which is false": apart["equivalent"],
        "a margin apart: the wrong winner": apart["winner"] == "b",
        "a margin apart: the right winner": apart["winner"] == "a",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=12_000)
    with tempfile.TemporaryDirectory() as folder:
        endings = calibrate(parser.parse_args().seeds, Verdict(), folder)
    for name, ended in endings.items():
        print(f"{name}: {ended.sum()} of {len(ended)}, {ended.mean():.1%}")


if __name__ == "__main__":
    main()
