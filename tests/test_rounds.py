"""`seeds = "auto"`, and the error rate of verdicts."""

import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, folder_contents, signal_in_training, small_config, write_config

import rlcmp
from rlcmp.config.settings import Verdict
from rlcmp.errors import Interrupted
from rlcmp.experiment import training

sys.path.append(str(ROOT / "benchmarks"))
import calibration
import calibration_trained

pytestmark = pytest.mark.usefixtures("without_figures")

LEARNER = {"name": "q_learning", "model": "linear", "criterion": "average", "target_period": 800}


def config(**verdict):
    """Two equally good methods, and one that learns nothing."""
    idle = LEARNER | {"learning_rate": 1.0, "beta": 100.0}
    methods = {"a": LEARNER, "b": LEARNER, "idle": idle}
    return small_config(seeds="auto", methods=methods, verdict={"max_seeds": 24} | verdict)


def run(config, out="out"):
    return rlcmp.run(config, out, progress=False)


def seeds_of(results):
    return results.summary["seeds"].tolist()


def test_a_decided_method_stops_while_the_others_go_on_to_the_limit(command):
    status, output, progress = command("run", write_config(config(margin=0)), "--out=out")
    results = rlcmp.load("out")
    assert status == 0 and seeds_of(results)[:2] == [24, 24] and seeds_of(results)[2] < 24
    assert results.comparisons["winner"].fillna("").tolist() == ["", "a", "b"]
    assert "After 16 seeds: 2 of 3 comparisons decided; open: a less b on queue" in progress
    assert "not decided yet" in " ".join(output.split())
    # Rounds change no run, and each seed's tuning stays its own.
    fixed = run(config() | {"seeds": 24}, "fixed").runs
    assert len(results.runs.merge(fixed)) == len(results.runs)

    stored = folder_contents("out/checkpoints")
    pd.testing.assert_frame_equal(run(config(margin=0)).comparisons, results.comparisons)
    wider = run(config(margin=1))
    assert wider.comparisons["equivalent"][0] and "look 2" not in wider.verdict
    assert folder_contents("out/checkpoints") == stored
    again = wider.evaluate({"evaluation.seed": 1}, show_progress=False)
    assert seeds_of(again) == seeds_of(results) and "look 2" in again.verdict
    assert "look 3" in wider.evaluate({"evaluation.seed": 2}, show_progress=False).verdict

    assert seeds_of(run(config(margin=0, max_seeds=36))) == [36, 36, seeds_of(results)[2]]
    with pytest.raises(rlcmp.InputError, match=r"--set verdict\.max_seeds=36"):
        run(config())


def test_it_ends_once_all_is_decided_and_a_method_outside_the_pairs_gets_one_round():
    results = run(config(margin=0.5, pairs=[["a", "b"]], max_seeds=200))
    assert seeds_of(results)[2] == 6 < seeds_of(results)[0] <= 24
    assert results.comparisons["equivalent"].tolist() == [True]


def test_an_interrupted_run_leaves_a_report_of_its_rounds_and_resumes_exactly(monkeypatch, capsys):
    evaluate = training.BatchTraining._evaluate

    def evaluate_and_signal(self):
        evaluate(self)
        if self._batch.phase == "final" and self._batch.runs[0].seed == 10:
            signal_in_training(self)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(training.BatchTraining, "_evaluate", evaluate_and_signal)
        run(config(margin=0))
    assert "not finished" in Path("out/report.html").read_text("utf-8")
    assert pd.read_csv("out/comparisons.csv")["seeds"][0] == 10
    assert seeds_of(rlcmp.load("out"))[:2] == [10, 10] and "not finished" in capsys.readouterr().err
    run(config(margin=0)), run(config(margin=0), "whole")
    for name in ("runs.csv", "metrics.csv", "comparisons.csv"):
        assert Path("out", name).read_bytes() == Path("whole", name).read_bytes()


def test_dry_run_gives_the_least_and_the_most():
    estimate, seed_steps = rlcmp.dry_run(config()), (4 + 4 + 1) * 24_000
    assert (estimate.least_steps, estimate.steps) == (6 * seed_steps, 24 * seed_steps)
    assert "steps: 1,296,000 to 5,184,000" in str(estimate)
    with pytest.raises(rlcmp.InputError, match=r"limit is 1,000,000\. Lower verdict\.max_seeds"):
        rlcmp.dry_run(config(max_seeds=100_000))


def test_real_methods_that_are_equally_good_seldom_get_a_false_verdict():
    endings = calibration_trained.calibrate(640, Verdict(margin=0.2, max_seeds=16), "out")
    for name, ended in endings.items():
        # At 5%, 40 experiments or more stay within 15% over 99 times in 100.
        assert len(ended) >= 40
        assert ended.mean() <= 0.15 if "false" in name or "wrong" in name else ended.mean() > 0.7


@pytest.mark.parametrize(
    ("case", "looks"),
    [
        ("better: success or failure", [(4, 5, 3)]),
        ("better: success or failure", [(4, 5, 10)]),
        ("better: skewed", [(3, 1, "auto")]),
        ("better: normal", calibration.ADDITIONS[0]),
        ("better: normal", calibration.ADDITIONS[2]),
        ("equivalent: skewed", [(2, 1, "auto")]),
        ("equivalent: in 100% and 80%, exactly 0 or 1", [(2, 1, 5)]),
    ],
)
def test_simulated_false_verdicts_stay_within_five_percent(case, looks):
    assert calibration.false_rates(calibration.CASES[case], looks, 1000)[0] <= 0.05


@pytest.mark.parametrize("seeds", [5, 10, 20])
def test_a_false_verdict_from_rare_failures_names_that_assumption(seeds):
    case = calibration.CASES["better: one fails in 5%"]
    assert calibration.false_rates(case, [(2, 1, seeds)], 1000)[1] <= 0.05
