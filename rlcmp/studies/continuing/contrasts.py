"""Average against discounted reward, all else equal: under the thesis's protocol and ours."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from rlcmp.analysis.difference import compare_means
from rlcmp.analysis.ledger import look_level
from rlcmp.results import Results

TOP = 30
CRITERIA = ("average", "discounted")
THESIS_LEVEL = 0.05 / 14
"""Bonferroni's correction over the 14 tests of chapter 4."""


@dataclass(frozen=True, eq=False)
class Contrast:
    """One task, model and learner, with both criteria."""

    results: Results
    task: str
    model: str
    learner: str

    @property
    def title(self) -> str:
        return f"{self.task}, {self.model}, {self.learner}"

    def method(self, criterion: str) -> str:
        return f"{self.model}[{self.learner}, {criterion}]"

    def last(self, criterion: str, phase: str) -> pd.DataFrame:
        """The last evaluation of each run; those of phase "tune" are the thesis's samples."""
        last = self._rows(self.results.findings.evidence.last, criterion, phase)
        return last.sort_values("score", ascending=False, kind="stable")

    def top_curves(self, criterion: str) -> pd.DataFrame:
        """All evaluations of the samples that ended best, told apart by the column `run`."""
        best = self.last(criterion, "tune").head(TOP)[["seed", "trial"]]
        best = best.assign(run=range(len(best)))
        return self._rows(self.results.runs, criterion, "tune").merge(best)

    @cached_property
    def thesis_tests(self) -> dict[str, float]:
        """The thesis's test on the best samples, and the valid test of the same statistic."""
        average, discounted = (self.last(x, "tune")["score"].to_numpy() for x in CRITERIA)
        return {
            "top_average": average[:TOP].mean(),
            "top_discounted": discounted[:TOP].mean(),
            "p_ks": stats.ks_2samp(average[:TOP], discounted[:TOP]).pvalue,
            "p_permutation": top_permutation_p(average, discounted),
        }

    def _rows(self, runs: pd.DataFrame, criterion: str, phase: str) -> pd.DataFrame:
        own = (runs["task"] == self.task) & (runs["method"] == self.method(criterion))
        return runs[own & (runs["phase"] == phase)]


def contrasts_of(results: Results) -> list[Contrast]:
    config = results.findings.evidence.config
    kinds = dict.fromkeys(
        (label.split("[")[0], x["name"]) for label, x in config["methods"].items()
    )
    return [Contrast(results, task, *kind) for task in config["tasks"] for kind in kinds]


def top_distance(a: np.ndarray, b: np.ndarray, axis: int = -1) -> np.ndarray:
    """The Kolmogorov-Smirnov statistic between the `TOP` highest values of each sample."""
    a, b = (np.sort(np.moveaxis(x, axis, -1))[..., -TOP:] for x in (a, b))
    points = np.concatenate([a, b], -1)[..., None]
    below_a, below_b = ((x[..., None, :] <= points).mean(-1) for x in (a, b))
    return np.abs(below_a - below_b).max(-1)


def top_permutation_p(a: np.ndarray, b: np.ndarray, resamples: int = 9_999) -> float:
    """Shuffle the labels over all runs and choose the best again, as the thesis's test does not."""
    random = np.random.default_rng(0)
    return stats.permutation_test(
        (a, b), top_distance, n_resamples=resamples, batch=1000, alternative="greater", rng=random
    ).pvalue


def contrast_table(contrasts: Sequence[Contrast]) -> pd.DataFrame:
    """A row for each contrast. A verdict names the better criterion, and is empty if undecided."""
    rows, level = [], look_level(1) / len(contrasts)
    for contrast in contrasts:
        finals = [contrast.last(x, "final")["score"].to_numpy()[None] for x in CRITERIA]
        test = {
            name: x.item()
            for name, x in compare_means(finals[0], finals[1], level)._asdict().items()
        }
        samples = [contrast.last(x, "tune") for x in CRITERIA]
        rows.append(
            {name: getattr(contrast, name) for name in ("task", "model", "learner")}
            | {"steps": int(samples[0]["step"].max())}
            | {
                f"diverged_{x}": int(runs["diverged"].sum())
                for x, runs in zip(CRITERIA, samples, strict=True)
            }
            | contrast.thesis_tests
            | {f"final_{x}": scores.mean() for x, scores in zip(CRITERIA, finals, strict=True)}
            | test
        )
    table = pd.DataFrame(rows)
    table["p_adjusted"] = np.minimum(table["p_value"] * len(table), 1)
    top_lead = table["top_average"] - table["top_discounted"]
    return table.assign(
        verdict_ks=_verdict(top_lead, table["p_ks"] <= THESIS_LEVEL),
        verdict_permutation=_verdict(top_lead, table["p_permutation"] <= THESIS_LEVEL),
        verdict_ours=_verdict(table["difference"], table["p_adjusted"] <= look_level(1)),
    )


def _verdict(lead: pd.Series, significant: pd.Series) -> pd.Series:
    return pd.Series(np.where(lead > 0, *CRITERIA)).where(significant)
