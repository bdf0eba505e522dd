"""Run the examples in the manual, the docstrings and the notebooks."""

import doctest
import importlib
import pkgutil
import re
import shlex
from pathlib import Path

import nbclient
import nbformat
import pytest
from helpers import ROOT

import rlcmp

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The examples of two pages work together, in test_custom.py and test_learners.py.
EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{language}")
    for page in PAGES
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.S)
    if page.name not in ("custom.md", "learners.md")
    and (language in ("python", "toml") or ("--dry_run" in code and "rlcmp run" in code))
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_an_example_runs(language, code, command):
    if language == "python":
        exec(code, {})
    elif language == "toml":
        Path("example.toml").write_text(code, "utf-8")
        assert rlcmp.dry_run("example.toml").runs > 0
    else:
        assert all(command(*shlex.split(line)[1:])[0] == 0 for line in code.splitlines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_docstring_examples():
    names = [
        x.name for x in pkgutil.walk_packages(rlcmp.__path__, "rlcmp.") if "__main__" not in x.name
    ]
    outcomes = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(x.attempted for x in outcomes) > 5 and not any(x.failed for x in outcomes)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_a_notebook_runs_at_a_small_size(path, monkeypatch):
    monkeypatch.setenv("RLCMP_SMALL_NOTEBOOKS", "1")
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=Path.cwd(), timeout=300)
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert any("image/png" in data or "<img" in data.get("text/html", "") for data in shown)
