import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import SEED_STEPS, folder_contents, small_config

import rlcmp

pytestmark = pytest.mark.usefixtures("without_figures")

IDENTITY = ["task", "method", "phase", "seed", "trial", "step"]


def run(config, out="out", **keywords):
    return rlcmp.run(config, out, progress=False, **keywords)


@pytest.fixture
def copy(finished):
    return Path(shutil.copytree(finished.folder, "copy"))


def test_the_table_has_a_row_for_each_run_and_evaluation(finished):
    runs = pd.read_csv(finished.folder / "runs.csv")
    assert list(runs)[:8] == [*IDENTITY, "score", "diverged"]
    rows = {"tune": 2 * 3 * (8 + 2 * 3), "final": 2 * 3 * 3}
    assert runs.groupby("phase").size().to_dict() == rows
    assert set(runs["step"][runs["rung"] == 0]) == {2_960}
    assert set(runs["step"][runs["rung"] != 0]) == {8_000, 16_000, 24_000}
    assert runs["gamma"].isna().equals(runs["method"] == "average")
    comparisons = pd.read_csv(finished.folder / "comparisons.csv")
    assert list(comparisons)[:8] == [
        *("task", "method_a", "method_b", "difference", "low", "high", "p_value", "p_adjusted")
    ]
    means = runs.query("phase == 'final' and step == 24_000").groupby("method")["score"].mean()
    assert comparisons["difference"].item() == pytest.approx(means["average"] - means["discounted"])
    assert (finished.folder / "figures" / "learning_curves.png").stat().st_size > 10_000


def test_in_random_search_each_seed_trains_its_best_trial_again_from_fresh_randomness():
    last = run(small_config(tuning={"search": "random"})).runs.query("step == 24_000")
    assert len(last) == 2 * 3 * (3 + 1)
    tune, final = (last[last["phase"] == phase] for phase in ("tune", "final"))
    best = tune.loc[tune.groupby(["method", "seed"])["score"].idxmax()]
    for name in ("method", "seed", "trial", "learning_rate"):
        assert best[name].tolist() == final[name].tolist()
    assert (best["score"].to_numpy() != final["score"].to_numpy()).all()


def test_the_same_config_gives_the_same_file_and_another_seed_does_not(finished):
    expected = (finished.folder / "runs.csv").read_bytes()
    assert (run(small_config()).folder / "runs.csv").read_bytes() == expected
    other = run(small_config(seed=1), "other").runs
    assert not set(other["learning_rate"]) & set(finished.runs["learning_rate"])


def test_evaluation_settings_and_other_methods_leave_training_alone():
    fixed = {"name": "sarsa", "gamma": 0.9, "learning_rate": 0.5}
    alone = run(small_config(methods={"a": fixed}), "alone")
    both = {"b": {**fixed, "gamma": 0.5}, "a": fixed}
    crowded = run(
        small_config(methods=both, evaluation={"every": 1_111, "steps": 50, "repeats": 2}),
        "crowded",
    )
    assert set(alone.runs["phase"]) == {"final"}
    assert set(crowded.runs["step"] % 80) == {0}
    again = crowded.evaluate({"evaluation.steps": 500}, show_progress=False).runs
    last = "method == 'a' and step == 24_000"
    assert again.query(last)["score"].tolist() == alone.runs.query(last)["score"].tolist()


def test_evaluate_reproduces_the_stored_scores_and_overwrites_nothing(finished, copy, command):
    before = folder_contents(copy)
    assert (
        command("evaluate", copy)[0] == command("evaluate", copy, "--set=evaluation.seed=1")[0] == 0
    )
    first, second = (rlcmp.load(copy / "evaluations" / x).runs for x in ("001", "002"))
    stored = finished.runs.query("phase == 'final'").reset_index(drop=True)
    pd.testing.assert_frame_equal(first, stored)
    assert second[IDENTITY].equals(stored[IDENTITY])
    assert (second["score"] != stored["score"]).mean() > 0.9
    assert before.items() <= folder_contents(copy).items()
    status, _, errors = command("evaluate", copy, "--set", "steps=5")
    assert status == 2 and "evaluation.steps" in errors


def test_a_restored_policy_acts_and_scores_as_stored(finished):
    task, results = rlcmp.make_task("queue", lookahead=2), rlcmp.load(finished.folder)
    for seed, step in [(1, None), (2, 8_000)]:
        policy = results.policy("queue", "average", seed=seed, step=step)
        assert int(policy([8, 1, 5])) in (0, 1)
        row = f"method == 'average' & phase == 'final' & seed == {seed} & step == {step or 24_000}"
        assert rlcmp.score(task, policy) == pytest.approx(
            results.runs.query(row)["score"].item(), abs=0.3
        )
    for keywords, words in [
        ({"step": 5}, "8000, 16000"),
        ({"seed": 3}, "0 to 2"),
        ({"trial": 0}, "keep_"),
    ]:
        with pytest.raises(rlcmp.InputError, match=words):
            results.policy("queue", "average", **keywords)


@pytest.mark.parametrize(("keep", "steps"), [("last", {24_000}), ("all", {8_000, 16_000, 24_000})])
def test_tuning_policies_are_kept_on_request(keep, steps):
    results = run(small_config(keep_tuning=keep))
    again = results.evaluate(show_progress=False).runs.query("phase == 'tune'")
    assert set(again["step"]) == steps | {2_960}
    assert len(again.merge(results.runs, on=[*IDENTITY, "score"])) == 6 * (8 + 2 * len(steps))
    assert callable(results.policy("queue", "average", seed=2, trial=1))


def test_diverged_runs_score_as_chance_stay_in_the_counts_and_harm_no_other():
    learner = {
        "name": "q_learning",
        "criterion": "average",
        "learning_rate": 0.5,
        "target_period": 800,
    }
    methods = {
        "sound": {**learner, "beta": 0.01},
        "mixed": {**learner, "beta": {"grid": [100.0, 0.01]}},
        "doomed": {**learner, "beta": 100.0},
    }
    results = run(small_config(methods=methods))
    runs, summary = results.runs, results.summary.set_index("method")
    assert runs["diverged"].equals(runs["beta"] == 100)
    assert runs[runs["diverged"]]["score"].to_numpy() == pytest.approx(1.65, abs=0.2)
    assert summary["seeds"].tolist() == [3, 3, 3] and summary["diverged"].tolist() == [0, 0, 3]
    assert results.comparisons[["difference", "low", "high", "p_adjusted"]].notna().all(axis=None)
    assert "3 of 3 of doomed" in " ".join(results.verdict.split())
    alone = run(small_config(methods={"sound": methods["sound"]}), "alone").runs
    assert alone["score"].tolist() == runs.query("method == 'sound'")["score"].tolist()


def test_a_folder_with_another_experiment_is_left_alone(copy, command):
    before = folder_contents(copy)
    with pytest.raises(rlcmp.InputError, match=r"tasks\.queue\.steps: stored 24000, now 32000"):
        run(small_config(steps=32_000), copy)
    assert command("run", "quickstart", "--out", copy)[0] == 2
    assert folder_contents(copy) == before
    Path("mine").mkdir()
    Path("mine/runs.csv").write_text("precious")
    assert command("run", "quickstart", "--out", "mine")[0] == 2
    assert folder_contents("mine") == {Path("mine/runs.csv"): b"precious"}


def test_the_manifest_says_how_the_results_were_made(finished):
    manifest = json.loads((finished.folder / "manifest.json").read_text())
    assert manifest["format_version"] == 2
    assert manifest["config"]["methods"]["average"]["beta"] == {"log_uniform": [0.003, 1.0]}
    assert {"jax", "rlcmp"} <= set(manifest["versions"]) and manifest["devices"]
    assert sum(batch["runs"] for batch in manifest["batches"].values()) == 6 * (8 + 2 + 1)


def test_results_show_themselves(finished):
    assert "Verdict on queue" in repr(finished)
    assert "<img" in finished._repr_html_()


def test_an_offline_evaluation_reports_what_training_spent(finished, copy):
    budgets = rlcmp.load(copy).evaluate(show_progress=False).findings.budgets
    assert budgets[["trials", "total_steps"]].to_numpy().tolist() == [[3, 3 * SEED_STEPS]] * 2


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (lambda seen: 7, "outside 0 to 1"),
        (lambda seen: 0.9, "one whole number"),
        (lambda seen: seen, "one whole number"),
        (lambda seen: 1 if seen[0] > 2 else 0, "cannot branch"),
    ],
)
def test_score_explains_a_faulty_policy(policy, words):
    with pytest.raises(rlcmp.InputError, match=words):
        rlcmp.score(rlcmp.make_task("queue"), policy, steps=10)


def test_a_restored_policy_refuses_other_observations(finished):
    with pytest.raises(rlcmp.InputError, match=r"has the shape \[2\], and .* the shape \[3\]"):
        finished.policy("queue", "average")([1, 2])
