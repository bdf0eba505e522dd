"""Choose each seed's setting, in stages that each wait for the scores of the last.

Adaptive tuning gives many settings a short run. Its full runs then go to the best of those and, if
there are more than two, half of them to *wildcards* from the rest, in case of slow starters.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rlcmp.config.settings import SHORT_RUNS_IN_ONE
from rlcmp.experiment.plan import Plan, Seeds
from rlcmp.store.batch import Batch
from rlcmp.store.records import RunName

_MOST_HANDICAP = 0.1
"""Of the way from random play to the best trial. A slow starter that gains more still wins."""
_JUMP_CREDIT = 0.25


class Repeat(NamedTuple):
    """One choice of a setting."""

    tasks: tuple[str, ...]
    method: str
    seed: int

    def runs(self, trial: int) -> list[RunName]:
        return [RunName(task, self.method, "tune", self.seed, trial) for task in self.tasks]


class Tuner:
    """
    Args:
        measures: by task, what trials are rated by.
        random_play: its score on a task, or NaN.
    """

    def __init__(
        self, plan: Plan, measures: Mapping[str, str], random_play: Callable[[str], float]
    ) -> None:
        self._plan, self._measures, self._random_play = plan, measures, random_play
        self._ratings: dict[RunName, float] = {}
        self._diverged: set[RunName] = set()
        # Each round asks again for the seeds of the earlier ones.
        choices: Any = self._short_trials, self._full_trials, self._winner
        self._choices = list(map(cache, choices))

    def stages(self, seeds: Seeds, batches: list[Batch]) -> Iterator[list[RunName]]:
        """All runs that those `seeds` need. Each list must be in `batches` before the next."""
        repeats = {
            pair: [Repeat(self._plan.tuned_on(*pair), pair[1], seed) for seed in range(count)]
            for pair, count in seeds.items()
        }
        distinct = dict.fromkeys(x for own in repeats.values() for x in own)
        *rungs, winner = self._choices
        for trials in rungs:
            yield [run for x in distinct for trial in trials(x) for run in x.runs(trial)]
            self._rate(batches)
        yield [
            RunName(task, method, "final", x.seed, winner(x))
            for (task, method), own in repeats.items()
            for x in own
        ]

    def _short_trials(self, repeat: Repeat) -> list[int]:
        return [
            trial
            for trial in range(self._plan.short_trials[repeat.method])
            if all(self._plan.structure(run).short_run_fits for run in repeat.runs(trial))
        ]

    def _full_trials(self, repeat: Repeat) -> list[int]:
        """Those of the promoted settings, the best first, and then those of the wildcards."""
        settings, short = self._plan.short_trials[repeat.method], self._short_trials(repeat)
        full = self._plan.trials[repeat.method] - math.ceil(len(short) / SHORT_RUNS_IN_ONE)
        if not short:
            return [settings + x for x in range(full)]
        has_wildcards = full > 2 or len(short) < settings
        promoted = self._ranked(repeat, self._joint_ratings(repeat, short))
        promoted = promoted[: full - full // 2 * has_wildcards]
        # The first settings are spread over the space, as any beginning of the sequence is.
        others = (x for x in range(settings) if x not in promoted)
        wildcards = sorted(others, key=lambda x: (self._has_diverged(repeat, x), x in short))
        return [settings + x for x in (promoted + wildcards)[:full]]

    def _winner(self, repeat: Repeat) -> int:
        """The best full trial, less what its short run lacked: an unstable setting may be lucky."""
        trials, settings = self._full_trials(repeat), self._plan.short_trials[repeat.method]
        ratings = self._joint_ratings(repeat, trials)
        short = self._joint_ratings(repeat, self._short_trials(repeat))
        for trial, alike in self._alike(repeat, trials).items():
            ratings[trial] += max(short.get(trial - settings, 0), -_MOST_HANDICAP) / len(alike)
        return self._ranked(repeat, ratings)[0] if trials else 0

    def _ranked(self, repeat: Repeat, ratings: Mapping[int, float]) -> list[int]:
        """The best first, and those that diverged last. Equals keep their order."""
        return sorted(ratings, key=lambda x: (self._has_diverged(repeat, x), -ratings[x]))

    def _has_diverged(self, repeat: Repeat, trial: int) -> bool:
        return not self._diverged.isdisjoint(repeat.runs(trial))

    def _joint_ratings(self, repeat: Repeat, trials: list[int]) -> dict[int, float]:
        """The mean over the tasks, on each of which the best is 0 and random play about -1."""
        if not trials:
            return {}
        ratings = np.array([[self._ratings[run] for run in repeat.runs(x)] for x in trials])
        if self._plan.is_adaptive[repeat.method] or len(repeat.tasks) > 1:
            best = ratings.max(0)
            random_play = np.array([self._random_play(task) for task in repeat.tasks])
            scale = np.fmax(np.abs(best - random_play), best - np.median(ratings, 0))
            ratings = (ratings - best) / np.where(scale > 0, scale, np.ptp(ratings, 0) + 1e-300)
        joint = dict(zip(trials, ratings.mean(1).tolist(), strict=True))
        groups = self._alike(repeat, trials).items()
        return {trial: sum(joint[x] for x in alike) / len(alike) for trial, alike in groups}

    def _alike(self, repeat: Repeat, trials: list[int]) -> dict[int, list[int]]:
        """Lists may give one setting several trials, and the luckiest should not speak for it."""
        if not self._plan.is_adaptive[repeat.method]:
            return {trial: [trial] for trial in trials}
        settings = {x: repr(self._plan.options(repeat.runs(x)[0])) for x in trials}
        groups = defaultdict(list)
        for trial, setting in settings.items():
            groups[setting].append(trial)
        return {trial: groups[setting] for trial, setting in settings.items()}

    def _rate(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            if batch.phase != "tune" or batch.runs[0] in self._ratings:
                continue
            scores = np.array([x.score for x in batch.scores])
            if self._measures[batch.runs[0].task] == "area":
                steps = np.diff([x.step for x in batch.scores], axis=0, prepend=0)
                ratings = (scores * steps).sum(0) / np.maximum(steps.sum(0), 1)
            elif self._plan.config.tuning.search == "adaptive":
                ratings = steady_score(scores)
            else:
                ratings = scores[-1]
            self._ratings.update(zip(batch.runs, ratings.tolist(), strict=True))
            last = zip(batch.runs, batch.scores[-1].diverged, strict=True)
            self._diverged.update(run for run, diverged in last if diverged)


def steady_score(scores: np.ndarray) -> np.ndarray:
    """The last of `scores` [evaluations, ...], less most of any jump above the trend before it.

    >>> steady_score(np.array([[1, 1, 5], [2, 1, 5], [3, 5, 0]])).tolist()
    [3.0, 2.0, 0.0]
    """
    if len(scores) < 3:
        return scores[-1]
    earlier, before, last = scores[-3:]
    jump = np.maximum(last - before - np.maximum(before - earlier, 0), 0)
    return last - (1 - _JUMP_CREDIT) * jump
