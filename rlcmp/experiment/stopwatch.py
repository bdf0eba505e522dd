"""Estimate how long a plan takes on this machine, by timing a little of each structure."""

import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rlcmp.engine.evaluation import LAST_STEP
from rlcmp.experiment.assessor import Assessor
from rlcmp.experiment.compile_cache import enable_compile_cache
from rlcmp.experiment.placement import placement
from rlcmp.experiment.plan import Plan
from rlcmp.store.records import RunName

_SAMPLE_SECONDS = 0.1


def estimate_seconds(plan: Plan) -> float:
    """Training and evaluation of the first round. What this compiles is cached for the real run."""
    enable_compile_cache()
    seconds = 0.0
    seeds = plan.least_seeds()
    runs = [
        x for pair in seeds for n in range(seeds[pair]) for x in plan.settings_of_seed(*pair, n)
    ]
    settings = Counter((run.task, run.method) for run in runs)
    for structure, group in plan.group(runs).items():
        pairs = ((run.task, run.method) for run in group)
        worth = sum(seeds[pair] * (plan.trials[pair[1]] + 1) / settings[pair] for pair in pairs)
        site = placement(plan).site(structure)
        assessor = Assessor(structure, site, site.layout(len(group)))
        seconds += worth * seconds_for_each(plan, assessor, group)
    return seconds


def seconds_for_each(plan: Plan, assessor: Assessor, runs: list[RunName]) -> float:
    """Of `runs` that train together, compilation apart."""
    structure, layout = assessor.structure, assessor.layout
    runs, total = runs[: layout.slab_size], structure.evaluation_ticks[-1]
    advance, assess, start, snapshot = (future.result() for future in assessor.programs.prepare())
    [slab] = layout.scatter(identities := plan.identities(runs), len(runs))
    policies = layout.gather([snapshot(start(slab.arrays), slab.arrays)[0]], len(runs))
    rows = policies, identities, np.zeros(len(runs), np.uint32)
    [played] = assessor.programs.evaluation_layout.scatter(rows, len(runs))

    def train(ticks: int) -> Any:
        return advance(start(slab.arrays), *slab, *np.array([0, ticks, total], np.uint32))

    def evaluate(steps: int) -> Any:
        scalars = np.array([0, steps, 0, LAST_STEP], np.uint32)
        return assess(assessor.blank_outcomes, *played, *scalars)

    entry, iteration = structure.entry, structure.iteration_steps // structure.trainer.tick
    evaluation = _extrapolate(evaluate, 1 if entry.play.by_episode else entry.evaluation.steps)
    evaluations = math.ceil(len(structure.evaluation_ticks) / assessor.snapshots)
    return (_extrapolate(train, total, least=iteration) + evaluation * evaluations) / len(runs)


def _extrapolate(work: Callable[[int], Any], amount: int, least: int = 1) -> float:
    """The seconds that `work(amount)` would take, from the first part long enough to time."""
    part = least
    while True:
        started = time.perf_counter()
        jax.block_until_ready(work(part))
        seconds = time.perf_counter() - started
        if part == amount or (seconds >= _SAMPLE_SECONDS and part > least):
            return seconds * amount / part
        part = min(math.ceil(part * 3), amount)
