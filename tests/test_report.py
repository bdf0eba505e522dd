import base64
import html
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from helpers import evidence_of, folder_contents, small_config
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import rlcmp
from rlcmp.analysis import report, score_figures
from rlcmp.analysis.findings import Findings
from rlcmp.analysis.score_file import read_scores
from rlcmp.analysis.score_questions import look_at_scores
from rlcmp.store.tables import read_csv, write_csv

LABELS = ["<b>x</b>", "=1+1", "a/../b", "$x_1", "é 数", "_$y$", "NA"]
CLEAN = "task,method,seed,score\nt,a,0,1.5\nt,a,1,2.25\nt,b,0,-3\nt,b,1,5e-1\n"


def test_labels_stay_text_everywhere():
    learner = small_config()["methods"]["average"]
    tasks = dict.fromkeys(["../<i>", "@t"], small_config()["tasks"]["queue"])
    results = rlcmp.run(
        small_config(tasks=tasks, methods=dict.fromkeys(LABELS, learner)),
        "deep/out",
        progress=False,
    )
    assert results.summary["method"].tolist() == LABELS * 2
    assert [path.name for path in Path("deep").iterdir()] == ["out"]
    assert callable(results.policy("../<i>", "=1+1"))

    page = (results.folder / "report.html").read_text("utf-8")
    assert "<b>" not in page and "<i>" not in page and all(x in html.unescape(page) for x in LABELS)
    assert not re.search(r'(src|href)="(?!data:)', page) and page.index("Verdict") < page.index(
        "<img"
    )
    images = re.findall(r'base64,([^"]+)"', page)
    assert len(images) == 5
    for image in images:
        assert set(LABELS) <= set(ElementTree.fromstring(base64.b64decode(image)).itertext())
    assert {path.suffix for path in (results.folder / "figures").iterdir()} == {".pdf", ".png"}
    for path in results.folder.rglob("*.csv"):
        assert not re.search(r"(^|,)[=@]", path.read_text("utf-8"), re.M)
    latex, markdown = (
        (results.folder / f"tables/summary.{x}").read_text("utf-8") for x in ("tex", "md")
    )
    assert r"\textless{}b\textgreater{}x" in latex and r"\$x\_1" in latex
    assert r"\<b\>x\</b\>" in markdown and r"\$x\_1" in markdown


@given(st.text("=+-@'a1 ,\"", min_size=1).filter(str.strip))
def test_any_label_comes_back_from_csv(tmp_path_factory, label):
    path = tmp_path_factory.mktemp("labels") / "t.csv"
    write_csv(path, pd.DataFrame({"method": [label], "score": [-1.5]}))
    assert read_csv(path).iloc[0].tolist() == [label, -1.5]


def test_report_redoes_the_same_files_without_jax(finished):
    folder = Path(
        shutil.copytree(
            finished.folder,
            "small",
            ignore=shutil.ignore_patterns("checkpoints", "tables", "*.html"),
        )
    )
    code = "import sys, rlcmp; rlcmp.report('small'); assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    for name in ("report.html", "comparisons.csv", "tables/summary.tex"):
        assert (folder / name).read_bytes() == (finished.folder / name).read_bytes()


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("task,method,seed,score", " Task, METHOD, Seed, Score"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t") + "\t\t\t\n\n",
        ",task,method,seed,score,note\n0,t,a,0,1.5,\n1,t,a,1,2.25,\n2,t,b,0,-3,x\n3,t,b,1,0.5,\n",
    ],
)
def test_score_files_as_people_save_them(saved):
    Path("s.csv").write_bytes(saved.encode())
    table = read_scores(Path("s.csv"))
    assert (table["method"].tolist(), table["score"].tolist()) == (
        ["a", "a", "b", "b"],
        [1.5, 2.25, -3, 0.5],
    )


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (CLEAN.replace("score", "reward"), "no column score"),
        (CLEAN.replace("2.25", "NaN"), "line 3 has the score 'NaN'"),
        (CLEAN.replace("2.25", ""), "line 3 has the score ''"),
        (CLEAN.replace("2.25", "2,25"), "line 3 has 5 cells"),
        (CLEAN.replace("t,a,1", "t,a,0"), "line 3 repeats"),
        (CLEAN.replace("t,a,1", "t,A,1"), "Spell them alike"),
        (CLEAN.replace("t,a,1", "t,a.,1"), "line 3 has the method 'a.', and an earlier line 'a'"),
        (CLEAN.replace("t,a,1", "t,\uff41,1"), "Spell them alike"),
        (CLEAN.replace("t,a,1", "t,a\u200b,1"), "Spell them alike"),
        (CLEAN.replace("t,a,1", "t,\x1b[32ma,1"), "Remove its control characters"),
        ('task,method,seed,score,note\nt,a,0,1,"x\nt,a,1,2,\n', "line 2 opens a quote"),
        (CLEAN.replace("t,a,1", ",a,1"), "line 3 has no task"),
        ("task;method;seed;score\nt;a;0;1,500\n", "line 2 has the score '1,500'"),
        ("task,method,seed,score\n", "no scores"),
        ("", "no column task"),
    ],
)
def test_a_bad_score_file_names_its_line(command, saved, words):
    Path("s.csv").write_text(saved, "utf-8")
    status, _, errors = command("report", "s.csv")
    assert status == 2 and words in errors and not Path("runs").exists()


def test_another_tools_curves_get_a_report_on_their_last_step(command):
    random = np.random.default_rng(0)
    rows = [
        ("t", method, f"run{seed}", step + seed, level * step / 100 + random.normal())
        for method, level in (("slow", 1), ("fast", 9))
        for seed in range(6)
        for step in (300, 100, 200)
    ]
    pd.DataFrame(rows, columns=["task", "method", "seed", "step", "score"]).to_csv("s.csv")
    for _ in range(2):
        status, output, _ = command("report", "s.csv")
        assert status == 0 and "fast is better than slow" in output
    assert pd.read_csv("runs/s/comparisons.csv")["difference"].item() == pytest.approx(-24, abs=1.5)
    assert Path("runs/s/figures/learning_curves.pdf").is_file()


def test_a_score_file_never_overwrites_an_experiment(finished, command):
    Path("s.csv").write_text(CLEAN)
    before = folder_contents(finished.folder)
    assert command("report", "s.csv", "--out", finished.folder)[0] == 2
    assert folder_contents(finished.folder) == before
    again = rlcmp.report(finished.folder / "runs.csv", "elsewhere")
    assert again.comparisons["p_value"].item() == pytest.approx(
        finished.comparisons["p_value"].item()
    )


def read_columns(separator=",", **columns):
    """Read a file of one method on one task, whose cells are as given."""
    rows = len(next(iter(columns.values())))
    table = {"task": "t", "method": "a", "seed": range(rows), "score": "1"} | columns
    pd.DataFrame(table).to_csv("s.csv", sep=separator, index=False)
    return read_scores(Path("s.csv"))


@pytest.mark.parametrize(
    ("separator", "name", "cells", "words"),
    [
        (";", "step", ["500", "50.000"], "line 3 has the step '50.000', which may have decimals"),
        (",", "step", ["500", "50.000"], "without grouping (50000)"),
        (";", "step", ["5000", "50.000"], "line 3 has the step '50.000'"),
        (";", "step", ["50.000", "100.000"], "line 2 has the step '50.000'"),
        (";", "step", ["500", "1.000.000"], "line 3 has the step '1.000.000'"),
        ("\t", "step", ["500", "50,000"], "without grouping (50000)"),
        (";", "score", ["987", "1.234"], "(1234), or with a fourth decimal (1.2340)"),
        ("\t", "score", ["-987", "−1.234"], "line 3 has the score '−1.234'"),
        (";", "score", ["987", "+1,234"], "line 3 has the score '+1,234'"),
        (";", "score", ["1.234", "2,5"], "line 3 has the score '2,5'"),
        (";", "score", ["2,5", "1.234,5"], "line 3 has the score '1.234,5'"),
        (";", "seed", ["1", "1.000"], "line 3 has the seed '1.000'"),
    ],
)
def test_a_number_that_may_be_grouped_is_refused(separator, name, cells, words):
    with pytest.raises(rlcmp.InputError, match=re.escape(words)):
        read_columns(separator, **{name: cells})


@pytest.mark.parametrize(
    ("separator", "name", "cells", "values"),
    [
        (",", "score", ["987", "1.234"], [987, 1.234]),
        (";", "score", ["987", "1.2340"], [987, 1.234]),
        (";", "score", ["987", "1.234", "0.125"], [987, 1.234, 0.125]),
        (";", "score", ["987", "1,234", "2,5"], [987, 1.234, 2.5]),
        (",", "step", ["100.000", "200.000"], [100, 200]),
        (";", "step", ["500.000", "1000.000"], [500, 1000]),
        (";", "step", ["500.0", "5e4"], [500, 50_000]),
        (",", "step", ["1", str(10**20)], [1, 1e20]),
    ],
)
def test_ordinary_numbers_are_read_without_a_word(capsys, separator, name, cells, values):
    assert read_columns(separator, **{name: cells})[name].tolist() == values
    assert not capsys.readouterr().err


def test_scores_that_all_have_three_decimals_are_read_with_a_note(capsys):
    assert read_columns("\t", score=["195.312", "20.000"])["score"].tolist() == [195.312, 20]
    assert "line 2 has the score '195.312'. Points are read as decimal" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("written", "seeds"),
    [
        (["0", "0.0", "-0", "0,00", "00"], ["0"] * 5),
        (["100000", "1e+05"], ["100000"] * 2),
        ([f"{2**64 - 1}.0", f"{2**64 - 2}"], [f"{2**64 - 1}", f"{2**64 - 2}"]),
        (["1.1", "1.10", "0e1", "0e2", "run1"], ["1.1", "1.10", "0e1", "0e2", "run1"]),
        (["1.000", "2.000"], ["1", "2"]),
    ],
)
def test_a_whole_number_is_one_seed_however_it_is_written(written, seeds):
    assert read_columns(seed=written, step=range(len(written)))["seed"].tolist() == seeds


def test_an_accent_is_the_same_composed_or_not():
    assert read_columns(method=["caf\xe9", "cafe\u0301"])["method"].tolist() == ["caf\xe9"] * 2


def test_a_seed_cannot_count_twice_under_two_spellings():
    with pytest.raises(rlcmp.InputError, match="line 3 repeats"):
        read_columns(seed=["0", "0.0"])


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"method": range(5_000)}, "5,000 methods, and the limit is 1,000"),
        ({"method": range(708)}, "250,278 comparisons, and the limit is 250,000. Compare"),
        ({"task": range(1_001)}, "1,001 tasks, and the limit is 1,000"),
        ({"method": range(1_001), "task": np.arange(1_001) // 2}, "1,001 methods, and the limit"),
        ({"method": [*range(500), *[0] * 200]}, "124,750 comparisons allow 200 seeds, not 201"),
        ({"method": np.repeat(range(64), range(1, 65))}, "64 different numbers of seeds"),
    ],
)
def test_a_file_with_too_much_to_compare_is_refused(columns, words):
    with pytest.raises(rlcmp.InputError, match=words):
        look_at_scores(read_columns(**columns), ())


def test_the_limit_counts_the_pairs_that_are_asked_for_on_every_task():
    def scores(*sizes):
        methods = [method for size in sizes for method in range(size)]
        return read_columns(task=np.repeat(range(len(sizes)), sizes), method=methods)

    look_at_scores(scores(707, 29, 7, 2, 2, 1), ())  # 249,571 + 406 + 21 + 1 + 1
    with pytest.raises(rlcmp.InputError, match="250,001 comparisons"):
        look_at_scores(scores(707, 29, 7, 2, 2, 2), ())
    assert look_at_scores(scores(1000), {"verdict.baseline": "0"})["0"].count == 999
    code = "import sys, rlcmp.config.limits; assert not {'jax', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.usefixtures("without_figures")
def test_a_page_with_many_methods_shows_fewer_panels_and_pairs(monkeypatch):
    monkeypatch.setattr(score_figures, "_MAX_CURVES", 8)
    monkeypatch.setattr(report, "_PAGE_PAIRS", 15)
    findings = Findings(evidence_of({(task, x): [0, 1] for task in "tuv" for x in "abcd"}))
    report.write_report(findings, Path())
    page = Path("report.html").read_text("utf-8")
    assert "the first 2 of the tasks" in page and page.count("The first 5 of 6 rows") == 3
    assert len(score_figures.final_scores(findings).axes) == 2
    assert len(read_csv(Path("comparisons.csv"))) == 18


@pytest.mark.parametrize("shift", [0, 0.5])
def test_a_long_curve_is_thinned_between_its_ends(shift):
    steps = np.concatenate([np.arange(5_000.0), np.arange(5_000.0) + shift])
    runs = pd.DataFrame({"seed": np.repeat([0, 1], 5_000), "step": steps, "score": 2 * steps})
    score_figures.draw_curve(panel := Figure().add_subplot(), runs[::-1], {"color": "black"})
    x, y = panel.lines[0].get_data()
    assert (len(x), x[0], x[-1]) == (500, shift, 4_999) and y == pytest.approx(2 * x)
