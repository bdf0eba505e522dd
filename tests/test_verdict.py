import sys
import tomllib

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, evidence_of, small_config

import rlcmp
from rlcmp.analysis import comparisons, tuning
from rlcmp.analysis.evidence import Evidence
from rlcmp.analysis.findings import Findings
from rlcmp.analysis.report import verdict_text

sys.path.append(str(ROOT / "benchmarks"))
import calibration

pytestmark = pytest.mark.usefixtures("without_figures")

NOISE = np.array([-2, -1, 0, 1, 2.0])


def verdict(a, b, **fields):
    findings = Findings(evidence_of({("t", "a"): a, ("t", "b"): b}, **fields))
    text = " ".join(verdict_text(findings).split())
    assert "nan" not in text and not findings.comparisons[
        ["difference", "low", "high", "p_adjusted"]
    ].isna().any(axis=None)
    return text


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        (
            NOISE,
            NOISE + 10,
            "b is better than a: 10 against 0 (score), a difference of 10 (95% interval 7.69 to "
            "12.3)",
        ),
        (
            NOISE + 1,
            NOISE,
            "cannot tell a from b: 1 against 0 (score), a difference of 1 (95% interval -1.31 to "
            "3.31)",
        ),
        (
            NOISE + 1,
            NOISE,
            "not make them equal. If the observed difference is real, about 61 seeds",
        ),
        (NOISE, NOISE, "No practical number of seeds"),
        ([1], [900], "one seed says nothing"),
        ([0.1] * 7, [0.1] * 3, "every one of their runs scored 0.1"),
        ([2] * 2, [1] * 2, "cannot tell"),
        ([2] * 5, [1] * 5, "a is better than b"),
    ],
)
def test_each_situation_gets_a_sensible_answer(a, b, words):
    assert words in verdict(a, b)


def test_a_later_look_needs_stronger_evidence():
    assert "a is better" in verdict(NOISE + 3, NOISE)
    assert "cannot tell" in verdict(NOISE + 3, NOISE, look=2)


def test_a_verdict_that_turns_on_diverged_runs_says_so():
    good, failed = np.tile(NOISE, 4) + 100, {("t", "b", seed) for seed in range(10)}
    assert "turns on diverged runs" in verdict(good, [0] * 10 + list(good[:10]), diverged=failed)
    assert "turns on" not in verdict(good + 500, [0] * 10 + list(good[:10]), diverged=failed)
    everything = {("t", method, seed) for method in "ab" for seed in range(3)}
    assert "Every final run diverged" in verdict([0] * 3, [0] * 3, diverged=everything)


def test_holm_runs_across_the_whole_experiment():
    scores = {(task, method): NOISE + 3 * (method == "a") for task in "xyz" for method in "ab"}
    table = Findings(evidence_of(scores)).comparisons
    assert (
        table["p_adjusted"].to_numpy() == pytest.approx(3 * table["p_value"])
        and table["winner"].isna().all()
    )


def test_the_best_of_some_trials_on_worked_numbers():
    runs = pd.DataFrame({"seed": 0, "trial": range(3), "score": [6.0, 0, 3]})
    assert tuning.best_of_trials(runs) == pytest.approx([3, (3 + 6 + 6) / 3, 6])


def tuned_evidence(score_of):
    """Twenty seeds of sixteen trials, in which only `rate` matters."""
    random, rows = np.random.default_rng(0), []
    for seed in range(20):
        trials = [
            {"rate": 10 ** random.uniform(-4, 0), "other": random.uniform()} for _ in range(16)
        ]
        trials = [
            x | {"trial": i, "seed": seed, "score": score_of(x["rate"])}
            for i, x in enumerate(trials)
        ]
        rows += [x | {"phase": "tune"} for x in trials] + [
            max(trials, key=lambda x: x["score"]) | {"phase": "final"}
        ]
    method = {"name": "m", "rate": {"log_uniform": [1e-4, 1]}, "other": {"uniform": [0, 1]}}
    return Evidence(
        pd.DataFrame(rows).assign(task="t", method="m", step=1, diverged=False),
        "",
        {"methods": {"m": method}},
    )


def test_sensitivity_edges_and_recommendations_follow_the_landscape():
    peaked = Findings(tuned_evidence(lambda rate: -abs(np.log10(rate) + 2)))
    assert peaked.sensitivity["variance_explained"].tolist() == pytest.approx([0.9, 0], abs=0.08)
    assert not peaked.notices
    assert tomllib.loads(peaked.recommended)["methods"]["m"]["rate"] == pytest.approx(0.01, rel=0.2)
    [notice] = Findings(tuned_evidence(lambda rate: rate)).notices
    assert "rate at the edge of its range, near 1." in notice


def test_recommended_settings_run_untuned_and_budgets_are_counted(finished):
    recommended = tomllib.loads((finished.folder / "tables/recommended.toml").read_text())
    assert rlcmp.dry_run(small_config() | recommended).runs == 2 * 3
    assert finished.findings.budgets.iloc[0, 2:].tolist() == [3, 3, 24_000, 12 * 24_000, 0]
    assert finished.summary["gap_to_optimum"].to_numpy() == pytest.approx(
        2.730945 - finished.summary["mean"], abs=1e-5
    )


def test_unequal_tuning_budgets_are_pointed_out():
    grid = {"gamma": {"grid": [0.5, 0.9]}, "learning_rate": 0.5, "target_period": 800}
    config = small_config()
    config["methods"]["discounted"] = {"name": "q_learning", **grid}
    notices = rlcmp.run(config, progress=False).findings.notices
    assert "Trials for each seed: 3 for average; 2 for discounted" in notices[0]


def test_identical_methods_are_seldom_called_different():
    rates = calibration.calibrate(pairs=60, looks=[20, 30], trials=2, steps=800, folder="out")
    # At the stated rates, 60 pairs pass each of these bounds at least 99 times in 100.
    assert rates["raw p <= 0.05, first look"] <= 8 / 60
    assert rates["a winner at any look"] <= 8 / 60
    assert rates["interval covers 0"] >= 52 / 60
    assert rates["one deviation found, first look"] >= 40 / 60


def test_recommendations_survive_mixed_columns_long_floats_and_searched_models():
    config, rates = small_config(), np.logspace(-3.5, -2.5, 3).tolist()
    config["methods"]["average"] |= {
        "epsilon": {"uniform": [0.01, 0.3]},
        "learning_rate": {"grid": rates},
    }
    config["methods"]["discounted"] |= {"model": {"grid": ["linear"]}}
    methods = tomllib.loads(rlcmp.run(config, progress=False).findings.recommended)["methods"]
    assert (
        0.01 <= methods["average"]["epsilon"] <= 0.3
        and methods["average"]["learning_rate"] in rates
    )
    assert 0.01 <= methods["discounted"]["learning_rate"] <= 10


@pytest.mark.parametrize(
    ("steps", "openings"),
    [
        (
            [100_000, 2_000, 2_000],
            [
                "On t, 2 of 3 runs of b stop at step 2,000, while its longest reaches 100,000. "
                "Those early scores enter the verdict.",
                "On t, runs used unequal steps: on average from 34,667 for b to 100,000 for a.",
            ],
        ),
        ([100_000, 94_000, 93_000], ["On t, 2 of 3 runs of b stop between steps 93,000 and 94,0"]),
        ([100_000, 100_000, 90_000], ["On t, 1 of 3 runs of b stops at step 90,000,"]),
        ([2_000] * 3, ["On t, runs used unequal steps: on average from 2,000 for b to 100,000"]),
        ([100_000, 99_100, 99_800], []),
    ],
)
def test_runs_that_stop_early_are_pointed_out(steps, openings):
    runs = evidence_of({("t", "a"): [1, 2, 3], ("t", "b"): [1, 2, 3]}).runs
    notices = Findings(Evidence(runs.assign(step=[100_000] * 3 + steps), "test")).notices
    assert len(notices) == len(openings) and all(map(str.startswith, notices, openings))


def test_comparing_in_chunks_changes_nothing(monkeypatch):
    random = np.random.default_rng(0)
    evidence = evidence_of({("t", f"m{x}"): random.normal(x, size=9 + x % 2) for x in range(6)})
    whole = comparisons.compare(evidence)
    monkeypatch.setattr(comparisons, "_CHUNK_SCORES", 40)
    pd.testing.assert_frame_equal(comparisons.compare(evidence), whole)
