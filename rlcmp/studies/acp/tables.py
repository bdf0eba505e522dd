"""Table 1, the data of Figure 4, and the comparison in which both sides report alike."""

import numpy as np
import pandas as pd
from scipy import stats

from rlcmp.analysis.difference import compare_means
from rlcmp.analysis.ledger import look_level
from rlcmp.results import Results
from rlcmp.studies.acp import paper
from rlcmp.tasks.acp import Acp

Scores = dict[tuple[str, str], np.ndarray]
"""Final scores by sensor pattern and method."""


def final_scores(results: Results) -> Scores:
    config, final = results.findings.evidence.config, results.findings.evidence.final
    return {
        (config["tasks"][task]["sensors"], str(method)): scores.to_numpy()
        for (task, method), scores in final.groupby(["task", "method"], sort=False)["score"]
    }


def bootstrap_p(a: np.ndarray, b: np.ndarray) -> float:
    """The two-sided bootstrap test of Cohen (1995): both samples are drawn from their pool."""
    pool, random = np.concatenate([a, b]), np.random.default_rng(0)

    def gap(a: np.ndarray, b: np.ndarray, axis: int) -> np.ndarray:
        return np.abs(a.mean(axis) - b.mean(axis))

    draws = [lambda size: random.choice(pool, size)] * 2
    return stats.monte_carlo_test((a, b), draws, gap, alternative="greater").pvalue


def table_1(scores: Scores) -> pd.DataFrame:
    rows = [
        {
            "sensors": sensors,
            "ambiguity": Acp(sensors).ambiguity,
            "method": method,
            "mean": values.mean(),
            "deviation": values.std(ddof=1),
            "maximum": values.max(),
            **{
                f"p_against_{other}": bootstrap_p(values, scores[sensors, other])
                for other in ("evolution", "q_learning")
                if other != method
            },
        }
        for (sensors, method), values in scores.items()
    ]
    printed = paper.table_1()
    return pd.DataFrame(rows).merge(printed, on=["sensors", "method"], suffixes=("", "_in_paper"))


def side_by_side(table: pd.DataFrame) -> pd.DataFrame:
    """`table_1` with a column for each method: mean ± deviation, maximum, and then the paper's."""

    def cell(row: pd.Series) -> str:
        marks = "".join(
            mark
            for mark, x in (("¹", "evolution"), ("²", "q_learning"))
            if row[f"p_against_{x}"] >= 0.05
        )
        ours, theirs = (
            f"{row['mean' + x]:.1f} ± {row['deviation' + x]:.1f}, {row['maximum' + x]:g}"
            for x in ("", "_in_paper")
        )
        return f"{ours}{marks} ({theirs})"

    cells = table.assign(cell=table.apply(cell, axis="columns"))
    wide = cells.pivot_table("cell", ["sensors", "ambiguity"], "method", "first", sort=False)
    return wide.reset_index()


def relative_differences(table: pd.DataFrame) -> pd.DataFrame:
    """Figure 4: evolution's lead, as a share of the room between chance and its best run."""
    evolution = table[table["method"] == "evolution"].set_index("sensors")
    others = table[table["method"] != "evolution"].copy()
    for suffix in ("", "_in_paper"):
        lead = others["sensors"].map(evolution[f"mean{suffix}"]) - others[f"mean{suffix}"]
        room = others["sensors"].map(evolution[f"maximum{suffix}"]) - 50
        others[f"relative{suffix}"] = lead / room
    groups = others.groupby(["method", "ambiguity"], sort=False)
    return groups[["relative", "relative_in_paper"]].mean().reset_index()


def like_for_like(as_in_paper: Scores, swapped: Scores) -> pd.DataFrame:
    """Evolution's lead over each learner, under each way of choosing the policy to report.

    Args:
        as_in_paper: evolution reports its best policy, and a learner its last.
        swapped: evolution reports its last, and a learner its best.
    """
    ways = {
        "as in the paper": (as_in_paper, as_in_paper),
        "both last": (swapped, as_in_paper),
        "both best": (as_in_paper, swapped),
    }
    tables = []
    for way, (evolved, learned) in ways.items():
        keys = [key for key in learned if key[1] in paper.LEARNERS]
        a = np.stack([evolved[sensors, "evolution"] for sensors, _ in keys])
        b = np.stack([learned[key] for key in keys])
        test = compare_means(a, b, look_level(1) / len(keys))
        table = pd.DataFrame(keys, columns=["sensors", "learner"]).assign(**test._asdict())
        table["p_adjusted"] = np.minimum(test.p_value * len(keys), 1)
        ahead = table["learner"].where(test.difference < 0, "evolution")
        table["winner"] = ahead.where(table["p_adjusted"] <= look_level(1))
        table.insert(0, "reported", way)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)
