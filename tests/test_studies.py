import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from PIL import Image
from scipy import stats

import rlcmp
from rlcmp.config.source import read_source
from rlcmp.studies.acp import landscape, paper, parameters, tables
from rlcmp.studies.acp.study import Study as AcpStudy
from rlcmp.studies.continuing import chain, contrasts, distillation
from rlcmp.studies.continuing.study import Study as ContinuingStudy


def test_all_84_cells_of_table_2_and_the_policy_of_the_best_averages():
    table, facts = landscape.table_2(), landscape.facts()
    assert len(table) == 84 and table["agrees"].all()
    assert (facts["optimal policies"], facts["their moves at reading 00"]) == (9, [-6, 6])
    assert facts["moves that are best on average"] == [2, -1, 2, -7]
    assert (facts["score of those moves together"], round(facts["mean score"], 2)) == (51.25, 49.53)


def test_the_shipped_config_has_the_papers_settings():
    methods = read_source("acp").tables["methods"]
    assert all(
        settings.items() <= methods[name].items() for name, settings in paper.SETTINGS.items()
    )


def test_coarse_to_fine_refines_inside_and_at_an_edge():
    def run_grid(stage, grids):
        table = pd.MultiIndex.from_product(
            [x["grid"] for x in grids.values()], names=list(grids)
        ).to_frame(index=False)
        table["score"] = -abs(table["inside"] - 0.34) - abs(table["edge"] - 0.015)
        return SimpleNamespace(findings=SimpleNamespace(evidence=SimpleNamespace(tuning=table)))

    found = parameters.coarse_to_fine(["inside", "edge"], run_grid)
    assert found.groupby("stage").size().to_dict() == {"coarse": 11 * 11, "fine": 11 * 21}
    assert found.query("stage == 'fine'").iloc[0][["inside", "edge"]].tolist() == [0.34, 0.015]


def test_the_bootstrap_test_is_near_the_t_test():
    a, b = np.random.default_rng(1).normal([[0.3], [0]], size=(2, 100))
    assert tables.bootstrap_p(a, b) == pytest.approx(stats.ttest_ind(a, b).pvalue, abs=0.02)


def test_the_acp_study_at_a_small_size():
    study = AcpStudy(
        Path("out"), ("steps=72000", "seeds=3", 'tasks.acp.sensors={compare=["xoxo"]}')
    )
    study.table_1()
    study.like_for_like()
    assert len(pd.read_csv("out/tables/table_1.csv")) == 5
    leads = (
        pd.read_csv("out/tables/like_for_like.csv")
        .set_index(["sensors", "learner", "reported"])["difference"]
        .unstack()
    )
    # The same runs are behind all three, and a best policy is never worse than a last.
    assert (leads["both best"] <= leads["as in the paper"]).all() and (
        leads["both last"] <= leads["as in the paper"]
    ).all()
    assert (leads["both best"] < leads["as in the paper"]).any()
    assert Image.open("out/figures/epoch.gif").n_frames == 10


def test_the_permutation_test_keeps_its_level_where_the_thesis_test_does_not():
    pairs = np.random.default_rng(0).normal(size=(200, 2, 100))
    tops = np.sort(pairs)[..., -30:]
    tests = [stats.ks_2samp(*top) for top in tops]
    assert contrasts.top_distance(pairs[:, 0], pairs[:, 1]) == pytest.approx(
        [x.statistic for x in tests]
    )
    assert np.mean([x.pvalue <= 0.05 for x in tests]) > 0.1
    assert (
        np.mean([contrasts.top_permutation_p(*pair, resamples=199) <= 0.05 for pair in pairs])
        < 0.08
    )


def test_chain_values_are_linear_for_average_reward_and_curved_for_discounting():
    discounted, average = chain.chain_values(4, 0.5)
    assert (discounted.tolist(), average.tolist()) == ([1.875, 1.75, 1.5, 1], [4, 3, 2, 1])


def test_the_linear_fit_recovers_linear_values_however_large():
    screens = distillation.all_screens()
    values = 5000 + screens.reshape(2000, -1) @ np.random.default_rng(0).normal(size=(16, 3)) / 255
    assert distillation.fit_linear(screens, values, jax.random.key(0)).error < 1e-3


def test_the_continuing_study_at_a_small_size():
    small = ("seeds=2", "trials=6", 'tasks.rain.observability={compare=["high"]}')
    study = ContinuingStudy(Path("out"), 0.002, small)
    assert study.seconds_for("thesis_rain_tables") > 0
    study.train("thesis_rain_tables")
    assert study.seconds_for("thesis_rain_tables") == 0
    for chapter in "456":
        study.report(chapter)
    table = pd.read_csv("out/tables/chapter_5.csv")
    assert table["steps"].tolist() == [10_000] * 2 and table[
        ["p_ks", "p_permutation", "p_adjusted"]
    ].notna().all(axis=None)
    assert pd.read_csv("out/tables/chapter_6_pairs.csv")["linear_average"].between(0.05, 0.45).all()


@pytest.mark.parametrize("script", ["acp.py", "continuing.py"])
def test_a_launcher_explains_bad_input(script):
    command = [
        sys.executable,
        ROOT / "launch" / script,
        "--set=sedes=1",
        *["--part=table_1"] * (script == "acp.py"),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "Did you mean 'seeds'" in done.stderr


@pytest.mark.parametrize("name", ["queue", "factory", "rain"])
def test_each_task_is_drawn_and_animated(name):
    task = rlcmp.make_task(name)
    assert rlcmp.render(task, task.reset(jax.random.key(0))).axes
    rlcmp.animate(task, lambda _: 1, steps=3).save("a.gif")
    assert Image.open("a.gif").n_frames == 4
