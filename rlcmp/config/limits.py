"""How much a report can compare in a few minutes and a few gigabytes."""

from collections.abc import Collection

from rlcmp.errors import InputError

MAX_COMPARISONS = 250_000
"""Pairs of methods, summed over the tasks."""
MAX_COMPARED_SEEDS = 100 * MAX_COMPARISONS
"""Comparisons times seeds, since each comparison goes through all scores of its two methods."""
MAX_LABELS = 1_000
"""Tasks, and also methods."""
MAX_RUNS = 1_000_000
MAX_ROWS = 20_000_000
"""Of `runs.csv`."""
MAX_METRIC_ROWS = 2_000_000
_MAX_SHUFFLED_SEEDS = 250_000


def check_comparisons(comparisons: int, seeds: int) -> None:
    """Raise an `InputError` if that many, of up to `seeds` seeds, would take too long."""
    if comparisons > MAX_COMPARISONS:
        raise InputError(
            f"comparing every two methods on each task makes {comparisons:,} comparisons, and the "
            f"limit is {MAX_COMPARISONS:,}. Compare fewer methods or tasks, "
            "or set verdict.baseline."
        )
    if comparisons * seeds > MAX_COMPARED_SEEDS:
        raise InputError(
            f"{comparisons:,} comparisons allow {MAX_COMPARED_SEEDS // comparisons:,} seeds, "
            f"not {seeds:,}. Use fewer seeds, methods or tasks."
        )


def check_seed_counts(counts: Collection[int]) -> None:
    """Raise an `InputError` if the methods have too many different numbers of seeds.

    Comparisons share the shuffles of their permutation tests only where those numbers agree.
    """
    different = len(set(counts))
    if different * (different - 1) * max(counts) > _MAX_SHUFFLED_SEEDS:
        raise InputError(
            f"the methods have {different:,} different numbers of seeds, up to {max(counts):,}, "
            "which takes too long to compare. Give them the same number, or compare fewer."
        )
