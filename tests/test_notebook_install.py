"""The notebooks' first cell, with pip and the installed distributions mocked."""

import importlib.metadata
import importlib.util
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from helpers import ROOT
from packaging.requirements import Requirement

NOTEBOOKS = [
    [cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    for path in sorted((ROOT / "notebooks").glob("*.ipynb"))
]
GIT = "git+https://example.org/me/rlcmp.git@v1"


class Runtime:
    """Distributions at version 1, of which pip lifts the `upgraded` ones to version 2."""

    def __init__(self, *packages, imported=(), upgraded=("jax",), pip_error=""):
        self.versions = dict.fromkeys(["jax", "numpy", *packages], "1")
        self.imported, self.upgraded, self.pip_error = imported, upgraded, pip_error
        self.requirements, self.variables = [], {}

    def run_cell(self, source=GIT):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(importlib.metadata, "version", self._version)
            patch.setattr(importlib.util, "find_spec", self.versions.get)
            patch.setattr(subprocess, "run", self._pip)
            for name in {"jax", "numpy"} - set(self.imported):
                patch.delitem(sys.modules, name)
            exec(NOTEBOOKS[0][0].replace('SOURCE = ""', f"SOURCE = {source!r}"), self.variables)

    def _version(self, package):
        if package not in self.versions:
            raise importlib.metadata.PackageNotFoundError(package)
        return self.versions[package]

    def _pip(self, command, **_):
        assert command[:4] == [sys.executable, "-m", "pip", "install"]
        self.requirements.append(Requirement(command[-1]))
        if not self.pip_error:
            self.versions |= dict.fromkeys(["rlcmp", *self.upgraded], "2")
        return subprocess.CompletedProcess(command, bool(self.pip_error), stderr=self.pip_error)


def test_all_notebooks_install_alike_and_then_show_the_devices():
    assert len(NOTEBOOKS) == 5 and len({cells[0] for cells in NOTEBOOKS}) == 1
    for _, setup, *_ in NOTEBOOKS:
        assert setup.index("\nimport rlcmp") < setup.index("print(jax.devices())")


@pytest.mark.parametrize(
    ("packages", "extras"),
    [
        ([], set()),
        (["jax-cuda12-plugin", "jax-cuda12-pjrt"], {"cuda12"}),
        (["jax-cuda13-plugin", "jax-cuda13-pjrt"], {"cuda"}),
        (["libtpu"], {"tpu"}),
        (["jax-cuda12-plugin", "libtpu"], {"cuda12", "tpu"}),
    ],
)
def test_the_extra_follows_the_runtimes_plugin(packages, extras):
    (runtime := Runtime(*packages)).run_cell()
    [wanted] = runtime.requirements
    assert (wanted.name, wanted.extras, wanted.url) == ("rlcmp", extras, GIT)


@pytest.mark.parametrize(
    ("source", "ending"),
    [("my copy", "my%20copy"), ("rlcmp-1-py3-none-any.whl", "rlcmp-1-py3-none-any.whl")],
)
def test_a_path_becomes_a_url_that_takes_an_extra(source, ending):
    (runtime := Runtime("libtpu")).run_cell(source)
    [wanted] = runtime.requirements
    assert (wanted.extras, wanted.url) == ({"tpu"}, f"{Path.cwd().as_uri()}/{ending}")


@pytest.mark.parametrize(
    ("imported", "upgraded"), [("jax", "jax"), ("jax", "jax-cuda12-plugin"), ("numpy", "numpy")]
)
def test_upgrading_what_is_loaded_stops_the_cell_until_a_restart(imported, upgraded):
    runtime = Runtime("jax-cuda12-plugin", imported=[imported], upgraded=[upgraded])
    for _ in range(2):
        with pytest.raises(SystemExit, match=f"An older {upgraded} is still loaded. Restart"):
            runtime.run_cell()
    runtime.variables = {}
    runtime.run_cell()
    assert len(runtime.requirements) == 1


def test_a_loaded_jax_that_pip_keeps_needs_no_restart():
    (runtime := Runtime(imported=["jax"], upgraded=[])).run_cell()
    assert len(runtime.requirements) == 1


def test_a_source_is_needed_only_where_rlcmp_is_missing():
    Runtime("rlcmp").run_cell("")
    with pytest.raises(SystemExit, match="Set SOURCE"):
        Runtime().run_cell("")


def test_a_failure_of_pip_is_shown():
    with pytest.raises(SystemExit, match="No such file"):
        Runtime(pip_error="No such file").run_cell()
