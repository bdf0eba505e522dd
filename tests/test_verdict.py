import tomllib
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import SEED_STEPS, evidence_of, small_config

import rlcmp
from rlcmp.analysis import comparisons, tuning
from rlcmp.analysis.evidence import Evidence
from rlcmp.analysis.findings import Findings
from rlcmp.analysis.report import verdict_text
from rlcmp.config.question import Question
from rlcmp.config.settings import Verdict

pytestmark = pytest.mark.usefixtures("without_figures")

NOISE = np.array([-2, -1, 0, 1, 2.0])


def text_of(findings):
    text = " ".join(verdict_text(findings).split())
    assert "nan" not in text
    assert findings.comparisons[["difference", "low", "high", "p_adjusted"]].notna().all(axis=None)
    return text


def verdict(a, b, margin=None, random_play=None, **fields):
    fields.setdefault("looks", [{"t": Question(["a", "b"], Verdict(margin=margin))}])
    facts = {} if random_play is None else {"t": {"random_play": random_play}}
    return text_of(
        Findings(evidence_of({("t", "a"): a, ("t", "b"): b}, task_facts=facts, **fields))
    )


@pytest.mark.parametrize(
    ("a", "b", "margin", "words"),
    [
        # The standard error is 1, and the score test reaches z * sqrt(8 / (9 - z**2)) = 2.96.
        (
            NOISE,
            NOISE + 10,
            None,
            "b is better than a: 10 against 0 (score), a difference of 10 (5 seeds, 95% interval "
            "7.04 to 13)",
        ),
        (
            NOISE + 1,
            NOISE,
            None,
            "a against b is not decided yet: 1 against 0 (score), a difference of 1 (5 seeds, 95% "
            "interval -1.96 to 3.96)",
        ),
        (NOISE + 1, NOISE, None, "about 62 seeds would decide it. To test for equivalence, set"),
        (NOISE + 1, NOISE, 4, "a is equivalent to b, within a margin of 4:"),
        (NOISE + 1, NOISE, 3.963, "not decided yet"),
        (NOISE + 10, NOISE, 15, "a is better than b, but by less than the margin of 15"),
        (NOISE, NOISE, None, "No practical number of seeds"),
        ([1], [900], None, "One seed says nothing"),
        ([0.5] * 7, [0.5] * 3, 1, "Every run of a and b scored the same"),
        ([2] * 2, [1] * 2, None, "not decided"),
        ([2] * 5, [1] * 5, None, "a is better than b"),
        ([500, 499, 498], [9, 10, 11], None, "(3 seeds, which give no interval)"),
        ([0.1 + 0.2] * 6, [0.3] * 6, None, "not decided yet: 0.3 against 0.3"),
        (NOISE + 100_010, NOISE + 100_000, None, "100,010 against 100,000"),
    ],
)
def test_each_situation_gets_a_sensible_answer(a, b, margin, words):
    assert words in verdict(a, b, margin)


def test_the_default_margin_is_a_twentieth_of_the_way_from_random_play():
    assert "within a margin of 4.5:" in verdict(NOISE + 100, NOISE + 99, random_play=10)


def test_a_claim_that_missed_failures_could_undo_says_so():
    warning = "This assumes no rare failures: 5 seeds can miss those that strike up to 45%"
    assert warning in verdict(NOISE + 100, NOISE + 95, random_play=0)
    assert "This assumes" not in verdict(NOISE + 100, NOISE + 5, random_play=0)


def test_a_later_look_needs_stronger_evidence():
    looks = [{"t": Question(["a", "b"], rounds=[seeds])} for seeds in (4, 5)]
    assert "a is better" in verdict(NOISE + 4, NOISE, looks=looks[1:])
    assert "not decided" in verdict(NOISE + 4, NOISE, looks=looks)


def test_a_verdict_that_turns_on_diverged_runs_says_so():
    good, failed = np.tile(NOISE, 4) + 100, {("t", "b", seed) for seed in range(10)}
    assert "turns on diverged runs" in verdict(good, [0] * 10 + list(good[:10]), diverged=failed)
    assert "turns on" not in verdict(good + 500, [0] * 10 + list(good[:10]), diverged=failed)
    everything = {("t", method, seed) for method in "ab" for seed in range(3)}
    assert "Every final run diverged" in verdict([0] * 3, [0] * 3, diverged=everything)


@dataclass(frozen=True)
class Alternate(rlcmp.Task):
    """A change of action pays 1, but the last one cannot be seen: random play beats any policy."""

    actions = 2
    observations = rlcmp.Box(0, 1, (1,))

    def reset(self, key):
        return jnp.int32(0)

    def observe(self, last):
        return jnp.ones(1)

    def step(self, last, action, key):
        return rlcmp.Step(action, 1.0 * (action != last))


def test_no_method_gains_by_diverging_also_in_a_report_of_its_runs():
    methods = {
        label: {"name": "q_learning", "gamma": 0.9, "learning_rate": rate}
        for label, rate in [("healthy", 0.01), ("broken", 1e38)]
    }
    config = {"steps": 5_000, "seeds": 20, "evaluation": {"steps": 1_000}, "methods": methods}
    trained = rlcmp.run(config | {"tasks": {"t": Alternate()}}, "out", progress=False)
    assert (
        rlcmp.run(config | {"tasks": {"t": Alternate()}, "seeds": "auto"}).summary["seeds"][0] == 6
    )
    for results in (trained, rlcmp.report("out/runs.csv")):
        [pair] = results.comparisons.itertuples()
        assert pair.winner != "broken" and not pair.equivalent and pair.difference >= 0
        assert results.summary["diverged"].tolist() == [0, 20]


def test_the_error_rate_is_shared_among_the_comparisons_that_are_asked_for():
    scores = {(task, method): NOISE + 4.5 * (method == "a") for task in "xy" for method in "abc"}
    evidence_of(scores).runs.to_csv("scores.csv", index=False)
    for overrides, pairs in [
        ({}, ["xab", "xac", "xbc", "yab", "yac", "ybc"]),
        ({"verdict.baseline": "C"}, ["xac", "xbc", "yac", "ybc"]),
        ({"verdict.pairs": [["b", "a"]]}, ["xba", "yba"]),
        ({"verdict.baseline": "c", "tasks.y.verdict.pairs": []}, ["xac", "xbc"]),
    ]:
        table = rlcmp.report("scores.csv", overrides=overrides).comparisons
        assert (table["task"] + table["method_a"] + table["method_b"]).tolist() == pairs
        expected = np.minimum(len(pairs) * table["p_value"], 1)
        assert table["p_adjusted"].tolist() == pytest.approx(expected.tolist())
        assert table["winner"].notna().any() == (len(pairs) == 2)


def test_the_area_weighs_each_evaluation_by_the_steps_before_it():
    curves = {"fast": [8, 8, 8], "slow": [0, 0, 10]}
    rows = [
        ("t", method, seed, step, score + seed / 100)
        for method, curve in curves.items()
        for seed in range(6)
        for step, score in zip([100, 200, 400], curve, strict=True)
    ]
    pd.DataFrame(rows, columns=["task", "method", "seed", "step", "score"]).to_csv("scores.csv")
    assert rlcmp.report("scores.csv").comparisons["winner"].item() == "slow"
    by_area = rlcmp.report("scores.csv", overrides={"verdict.measure": "area"})
    assert by_area.summary["mean"].tolist() == pytest.approx([8.025, 5.025])
    assert "fast is better than slow" in by_area.verdict and "over training" in by_area.verdict


def test_the_area_favours_neither_fewer_evaluations_nor_a_late_divergence():
    rows = [
        ("t", method, seed, step, step + seed, (method, step) == ("broken", 1000))
        for method, every in [("dense", 100), ("sparse", 500), ("broken", 500)]
        for seed in range(2)
        for step in range(every, 1001, every)
    ]
    table = pd.DataFrame(rows, columns=["task", "method", "seed", "step", "score", "diverged"])
    table.assign(score=table["score"].mask(table["diverged"], 7)).to_csv("scores.csv")
    results = rlcmp.report("scores.csv", overrides={"verdict.measure": "area"})
    assert results.summary["mean"].tolist() == [750.5, 750.5, 7]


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


def test_only_a_setting_whose_rerun_worked_is_recommended():
    evidence = tuned_evidence(lambda rate: 5 - abs(np.log10(rate) + 2))
    runs, is_final = evidence.runs, evidence.runs["phase"] == "final"
    works = runs["rate"] >= runs["rate"][is_final].quantile(0.7)
    failing = replace(evidence, runs=runs.assign(score=runs["score"].mask(is_final & ~works, 3)))
    rate = tomllib.loads(Findings(failing).recommended)["methods"]["m"]["rate"]
    assert np.isclose(runs["rate"][is_final & works], rate, rtol=0.005).any()
    all_failed = replace(evidence, runs=runs.assign(score=runs["score"].mask(is_final, 3)))
    assert not Findings(all_failed).recommended
    assert not Findings(tuned_evidence(lambda rate: 1.0)).recommended


def test_recommended_settings_run_untuned_and_budgets_are_counted(finished):
    recommended = tomllib.loads((finished.folder / "tables/recommended.toml").read_text())
    assert rlcmp.dry_run(small_config() | recommended).runs == 2 * 3
    assert finished.findings.budgets.iloc[0, 2:].tolist() == [3, 3, 24_000, 3 * SEED_STEPS, 0]
    assert finished.summary["gap_to_optimum"].to_numpy() == pytest.approx(
        2.730945 - finished.summary["mean"], abs=1e-5
    )


def test_unequal_tuning_budgets_are_pointed_out():
    grid = {"gamma": {"grid": [0.5, 0.9]}, "learning_rate": 0.5, "target_period": 800}
    config = small_config()
    config["methods"]["discounted"] = {"name": "q_learning", **grid}
    notices = rlcmp.run(config, progress=False).findings.notices
    assert "Trials for each seed: 3 for average; 2 for discounted" in notices[0]


def test_recommendations_survive_mixed_columns_long_floats_and_searched_models():
    config, rates = small_config(), np.logspace(-1.4, -0.6, 3).tolist()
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
