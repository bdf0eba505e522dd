import gc
import os
import tempfile

import pytest
from hypothesis import settings

# Two devices wherever the tests run, and a compilation cache that is not the user's own.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="rlcmp-tests-")
    os.environ["RLCMP_CACHE_DIR"] = _cache.name

gc.set_threshold(200_000)  # As the command does.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def without_figures(monkeypatch):
    """For tests that never look at them: drawing takes longer than their training."""
    from rlcmp.analysis import plotting

    monkeypatch.setattr(plotting, "save", lambda *_: None)
    monkeypatch.setattr(plotting, "as_svg", lambda _: b"")


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A small tuned experiment. Tests that change its folder work on a copy."""
    from helpers import small_config

    import rlcmp

    return rlcmp.run(small_config(), tmp_path_factory.mktemp("finished") / "small", progress=False)


@pytest.fixture
def command(capsys):
    """Run the command in this process: its exit status, output and errors."""
    from rlcmp.cli import execute

    def run(*arguments):
        capsys.readouterr()
        status = execute([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
