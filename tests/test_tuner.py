"""The tuner, on landscapes whose scores are given by a formula, and in real training."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import small_config

import rlcmp
from rlcmp.config.parsing import parse_config
from rlcmp.config.source import read_source
from rlcmp.experiment.plan import Plan
from rlcmp.experiment.trials import _halton
from rlcmp.experiment.tuner import Tuner
from rlcmp.store.batch import Batch, Scores

pytestmark = pytest.mark.usefixtures("without_figures")

METHOD = {"name": "sarsa", "model": "linear", "gamma": {"uniform": [0, 1]}, "learning_rate": 0.1}


def tuned(curve, measure="final", **changes):
    """Each final run's gamma, where `curve(gamma, run, is_short)` gives its scores."""
    config = small_config(**{"seeds": 30, "trials": 8, "methods": {"m": METHOD}} | changes)
    plan, batches, steps = Plan(parse_config(read_source(config))), [], 0
    tuner = Tuner(plan, dict.fromkeys(plan.look, measure), lambda _: 0.0)
    for runs in tuner.stages(plan.least_seeds(), batches):
        steps += sum(map(plan.steps, runs))
        for run in runs:
            points = curve(plan.options(run)["gamma"], run, plan.is_short(run))
            scores = [
                Scores(step, [step], [0.0 if math.isnan(x) else x], [math.isnan(x)])
                for step, x in enumerate(points, 1)
            ]
            batches.append(Batch(Path(), [run], 1, 1, scores))
    assert steps == plan.total_steps(plan.least_seeds())
    return np.array([plan.options(run)["gamma"] for run in runs])


def peak(gamma, run, is_short):
    return [1 - 2 * abs(gamma - 0.3)]


@pytest.mark.parametrize("trials", [1, 2, 3, 4, 5, 10, 16, 17])
def test_each_budget_is_spent_exactly(trials):
    assert len(tuned(peak, trials=trials, seeds=2)) == 2


def test_it_comes_nearer_to_a_peak_than_random_search_on_the_same_steps():
    assert np.abs(tuned(peak) - 0.3).max() <= 1 / 64
    assert np.abs(tuned(peak, tuning={"search": "random"}) - 0.3).max() > 1 / 16


def test_a_slow_starter_can_win():
    def reversed_at_first(gamma, run, is_short):
        return [1 - gamma if is_short else gamma]

    # The best of 6 evenly spread wildcards, where all promoted settings are below a quarter.
    assert tuned(reversed_at_first, trials=16).min() > 0.75
    assert tuned(reversed_at_first).min() > 0.5


def test_a_slow_starter_in_a_list_wins_by_its_many_full_runs():
    def curve(gamma, run, is_short):
        return [0.92 if gamma == 0.5 else 0.5 if is_short else 1.0]

    method = METHOD | {"gamma": {"choice": [0.5, 0.9]}}
    assert tuned(curve, trials=16, methods={"m": method}).tolist() == [0.9] * 30


def test_an_evaluation_lists_the_settings_that_were_trained():
    results = rlcmp.run(small_config(methods={"sarsa": {"model": "table"}}), progress=False)
    final = results.runs.query("phase == 'final'").reset_index(drop=True)
    pd.testing.assert_frame_equal(results.evaluate(show_progress=False).runs, final)


def test_one_lucky_evaluation_does_not_win():
    def curve(gamma, run, is_short):
        return [0.5] if is_short else [0.9] * 3 if gamma < 0.5 else [0.2, 0.2, 1.0]

    assert tuned(curve).max() < 0.5
    assert tuned(curve, tuning={"search": "random"}).min() > 0.5


def test_trials_are_rated_by_the_measure_of_the_verdict():
    def curve(gamma, run, is_short):
        return [0.5] if is_short else [0.8] * 3 if gamma < 0.5 else [0.0, 0.5, 1.0]

    assert tuned(curve).min() > 0.5 > tuned(curve, "area").max()


@pytest.mark.parametrize("search", ["adaptive", "random"])
def test_a_diverged_trial_loses_even_to_a_healthy_one_below_random_play(search):
    def curve(gamma, run, is_short):
        return [math.nan if gamma > 0.7 else -5.0]

    assert tuned(curve, tuning={"search": search}).max() <= 0.7


def test_across_tasks_each_counts_alike_whatever_its_unit():
    def curve(gamma, run, is_short):
        centre, unit = {"small": (0.2, 1), "large": (0.8, 1000)}[run.task]
        return [unit * (1 - (gamma - centre) ** 2)]

    tasks = {label: {"name": "queue"} for label in ("small", "large")}
    apart = tuned(curve, tasks=tasks).reshape(2, -1)
    assert apart.mean(1) == pytest.approx([0.2, 0.8], abs=0.03)
    first, second = tuned(curve, tasks=tasks, tuning={"across_tasks": True}).reshape(2, -1)
    assert first.tolist() == second.tolist() == pytest.approx([0.5] * 30, abs=0.07)


def test_the_sequence_of_settings_is_haltons():
    assert [_halton(index, 2, 0) for index in range(4)] == [0, 1 / 2, 1 / 4, 3 / 4]
    assert [_halton(index, 3, 0) for index in range(4)] == pytest.approx([0, 1 / 3, 2 / 3, 1 / 9])
    # Stored trials get their settings from it, so its scrambling is part of the format.
    assert _halton(1, 3, 2**63 + 1) == pytest.approx((1 / 2 + 2 / 3) % 1)


def test_one_setting_serves_all_tasks_in_real_training_and_no_task_can_be_added():
    tasks = {"queue": {"lookahead": {"compare": [1, 2]}}}
    config = small_config(tasks=tasks, methods={"m": METHOD}, tuning={"across_tasks": True})
    findings = rlcmp.run(config, "out", progress=False).findings
    final = findings.evidence.final
    assert findings.recommended.count("[methods.") == 1
    assert len(final) == 6 and final.groupby("seed")["gamma"].nunique().tolist() == [1] * 3
    with pytest.raises(rlcmp.InputError, match=r"methods\.m\.tasks: stored"):
        rlcmp.run(config, "out", {"tasks.more.name": "queue"})


def test_a_budget_too_small_for_short_runs_goes_to_full_ones():
    results = rlcmp.run(small_config(steps=800, methods={"m": METHOD}), progress=False)
    assert results.findings.evidence.tuning["step"].tolist() == [800] * 3 * 3
