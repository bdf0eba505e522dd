"""Say what the comparisons show, in plain words."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from rlcmp.analysis.comparisons import is_decided, is_hopeless
from rlcmp.analysis.difference import ROUNDING, unseen_share
from rlcmp.analysis.evidence import Evidence
from rlcmp.analysis.ledger import ALPHA
from rlcmp.analysis.wording import digits_to_tell, listed, number

_MOST_SEEDS = 100_000
_MOST_SUBJECTS = 6


def task_verdict(
    evidence: Evidence, task: str, summary: pd.DataFrame, comparisons: pd.DataFrame
) -> list[str]:
    """Sentences on the comparisons that were asked for, or else on those of the highest mean."""
    ranked = summary[summary["task"] == task].sort_values("mean", ascending=False, kind="stable")
    pairs, unit = comparisons[comparisons["task"] == task], evidence.measured_in(task)
    leader: Any = next(ranked[ranked["diverged"] < ranked["seeds"]].itertuples(), None)
    if leader is None:
        return [
            "Every final run diverged, so there is nothing to compare. "
            "Lower the learning rate and other step sizes, or their ranges."
        ]
    if pairs.empty:
        why = "has no rival" if len(ranked) == 1 else "no comparison was asked for here"
        sentences = [f"{leader.method} scores {number(leader.mean)} ({unit}), and {why}."]
    else:
        groups = list(_by_subject(evidence, task, leader.method, pairs))[:_MOST_SUBJECTS]
        sentences = [x for rivals in groups for x in _answers(rivals, unit)]
        told = pd.concat(groups)
        sentences += _cure(evidence, task, told[~is_decided(told) & ~is_hopeless(evidence, told)])
        sentences += _caveats(told)
        if len(others := pairs.drop(told.index)):
            decided = is_decided(others).sum()
            sentences.append(f"Other comparisons decided: {decided:,} of {len(others):,}.")
    failed: Any = ranked[ranked["diverged"] > 0]
    if len(failed):
        counts = [f"{x.diverged} of {x.seeds} of {x.method}" for x in failed.itertuples()]
        scores = evidence.final["score"][
            evidence.final["diverged"] & (evidence.final["task"] == task)
        ]
        sentences.append(
            f"Final runs that diverged: {listed(counts)}. They count as {number(scores.mean())}, "
            "which is no more than random play or the worst healthy run."
        )
    if ceiling := evidence.ceiling(task):
        sentences.append(f"The {ceiling[0]} is {number(ceiling[1])}.")
    return sentences


def error_rate(evidence: Evidence) -> str:
    """What the reader may conclude from the verdicts."""
    looks = len(evidence.ledger.tests)
    scope = "comparisons, rounds of seeds and later additions" if evidence.config else "comparisons"
    promise = (
        f"The intervals hold together, over all {scope}, so the chance of any false verdict is "
        f"within {ALPHA:.0%}. Where methods differ at all, that assumes that neither has rare "
        "runs, far from its usual scores, which the seeds have missed."
    )
    if not evidence.config:
        promise += " It also assumes that the numbers of seeds were fixed beforehand."
    return f"This is look {looks} at these runs. {promise}" if looks > 1 else promise


def standing(comparisons: pd.DataFrame, still_open: pd.DataFrame) -> str:
    """One line, for between two rounds."""
    line = f"{is_decided(comparisons).sum():,} of {len(comparisons):,} comparisons decided"
    if still_open.empty:
        return f"{line}."
    pair: Any = next(still_open.itertuples())
    state = "open" if pair.seeds_needed > 0 else "to be confirmed"
    more = f", and {len(still_open) - 1:,} more" * (len(still_open) > 1)
    return (
        f"{line}; {state}: {pair.method_a} less {pair.method_b} on {pair.task}, "
        f"{_with_interval(pair)}{more}."
    )


def _by_subject(
    evidence: Evidence, task: str, leader: str, pairs: pd.DataFrame
) -> Iterator[pd.DataFrame]:
    """Groups of comparisons, each with one `method_a`."""
    verdict = evidence.questions[task].verdict
    if verdict.pairs is None and verdict.baseline is None:
        own, turned = (pairs[pairs[side] == leader] for side in ("method_a", "method_b"))
        yield pd.concat([own, _turned(turned)])
    else:
        pairs = pairs.sort_values("mean_a", ascending=False, kind="stable")
        yield from (group for _, group in pairs.groupby("method_a", sort=False))


def _turned(pairs: pd.DataFrame) -> pd.DataFrame:
    """With the methods in each other's places."""
    sides = {"method_a": "method_b", "mean_a": "mean_b", "low": "high"}
    pairs = pairs.rename(columns=sides | {b: a for a, b in sides.items()})
    return pairs.assign(**{name: -pairs[name] for name in ("difference", "low", "high")})


def _answers(pairs: pd.DataFrame, unit: str) -> Iterator[str]:
    """A sentence for each kind of answer among `pairs`, with the figures of the nearest rival."""
    pairs = pairs.sort_values("difference", key=abs, kind="stable")
    side = (pairs["winner"] == pairs["method_a"]).astype(int).where(pairs["winner"].notna(), -1)
    kinds: Any = pairs.groupby([side, "equivalent"])
    for (wins, is_equivalent), group in reversed(list(kinds)):
        pair, rivals = next(group.itertuples()), listed(list(group["method_b"]))
        margin = number(pair.margin, _digits(pair))
        if wins < 0 and is_equivalent:
            claim = f"{pair.method_a} is equivalent to {rivals}, within a margin of {margin}"
        elif wins < 0:
            claim = f"{pair.method_a} against {rivals} is not decided yet"
        else:
            claim = f"{pair.method_a} is {'better' if wins else 'worse'} than {rivals}"
            claim += f", but by less than the margin of {margin}" * bool(is_equivalent)
        digits = digits_to_tell(pair.mean_a, pair.mean_b, least=4) if pair.difference else 4
        nearest = f" for {pair.method_b}, the nearest" * (len(group) > 1)
        yield (
            f"{claim}: {number(pair.mean_a, digits)} against {number(pair.mean_b, digits)} "
            f"({unit}){nearest}, a difference of {_with_interval(pair)}."
        )


def _cure(evidence: Evidence, task: str, undecided: pd.DataFrame) -> list[str]:
    if undecided.empty:
        return []
    if not evidence.is_finished:
        return ["The experiment is not finished: repeat its command to go on."]
    easiest: Any = next(undecided.sort_values("seeds_needed", kind="stable").itertuples())
    runs = evidence.final[evidence.final["task"] == task]
    scores = runs["score"][runs["method"].isin([easiest.method_a, easiest.method_b])]
    if easiest.seeds < 2:
        return ["One seed says nothing of chance. Use more."]
    if scores.max() - scores.min() <= ROUNDING * scores.abs().max():
        return [
            f"Every run of {easiest.method_a} and {easiest.method_b} scored the same, within "
            "rounding, which does not rule out rare failures. A harder task or a smaller budget "
            "might set them apart."
        ]
    if easiest.seeds_needed <= _MOST_SEEDS:
        digits = max(len(str(seeds := int(easiest.seeds_needed))) - 2, 0)
        rounded = math.ceil(seeds / 10**digits) * 10**digits
        which = "it" if len(undecided) == 1 else f"{easiest.method_a} against {easiest.method_b}"
        cure = f"If the difference is as observed, about {rounded:,} seeds would decide {which}"
        cure += ": raise verdict.max_seeds." if evidence.config.get("seeds") == "auto" else "."
    else:
        cure = "No practical number of seeds would show a difference that small."
    return [cure, *["To test for equivalence, set verdict.margin."] * math.isnan(easiest.margin)]


def _caveats(pairs: pd.DataFrame) -> Iterator[str]:
    if len(fragile := pairs[pairs["turns_on_rare_failures"]]):
        seeds = int(fragile["seeds"].min())
        yield (
            f"This assumes no rare failures: {seeds:,} seeds can miss those that strike up to "
            f"{number(100 * float(unseen_share(seeds, ALPHA)), 2)}% of a method's runs."
        )
    turning: Any = pairs[pairs["turns_on_diverged"]]
    if names := [f"{x.method_a} against {x.method_b}" for x in turning.itertuples()]:
        yield (
            f"The result of {listed(names)} turns on diverged runs: "
            "without them it would be another."
        )


def _digits(pair: Any) -> int:
    """Enough to see on which side of the margin the interval ends."""
    sizes = (abs(x) for x in (pair.low, pair.high, pair.margin) if not math.isnan(x))
    return digits_to_tell(*sizes, least=3)


def _with_interval(pair: Any) -> str:
    difference, low, high = (
        number(x, _digits(pair)) for x in (pair.difference, pair.low, pair.high)
    )
    interval = (
        "which give no interval" if low[1:] == high == "∞" else f"95% interval {low} to {high}"
    )
    return f"{difference} ({pair.seeds:,} seed{'s' * (pair.seeds > 1)}, {interval})"
