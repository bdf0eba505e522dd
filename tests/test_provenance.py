"""A sample never mixes runs of different code, and folders of format 1 stay whole."""

import json
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, folder_contents, small_config

import rlcmp
from rlcmp.config import catalog
from rlcmp.custom import syntax
from rlcmp.custom.sources import survey
from rlcmp.experiment import fingerprints, provenance
from rlcmp.methods.q_learning import QLearning
from rlcmp.tasks.queue import Queue

pytestmark = pytest.mark.usefixtures("without_figures")

SARSA = {"sarsa": {"model": "linear", "gamma": 0.9, "learning_rate": 0.1}}
SCRIPT = """
import sys
import jax.numpy as jnp, numpy as np, rlcmp
from rlcmp.experiment import fingerprints

fingerprints.jax_in_use = lambda: sys.argv[1]
PAY = float(np.loadtxt("pay.txt"))

class Mine(rlcmp.Task):
    actions, observations = 1, rlcmp.Discrete(1)
    def reset(self, key): return jnp.int32(0)
    def observe(self, state): return state
    def step(self, state, action, key): return rlcmp.Step(state, 1 * PAY)

config = {"steps": 80, "seeds": 2, "tasks": {"t": Mine()}, "methods": SARSA}
try:
    (rlcmp.run if sys.argv[1] == "old" else rlcmp.dry_run)(config, "out")
except rlcmp.InputError as error:
    sys.exit(str(error))
""".replace("SARSA", repr(SARSA))


def run(config, out="out"):
    return rlcmp.run(config, out, progress=False)


def finals(results):
    return results.runs.query("phase == 'final'").reset_index(drop=True)


@pytest.fixture
def copy(finished):
    return Path(shutil.copytree(finished.folder, "out"))


def edit_module(name):
    text = syntax._module_text
    return syntax, "_module_text", lambda module: text(module) + "edited" * (module == name)


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        ((Queue, "version", 2), "tasks.queue: its version was 1, and is now 2"),
        ((QLearning, "version", 3), "methods.average on tasks.queue: its version was 2"),
        (edit_module("rlcmp.methods.parts.criteria"), "methods.average .*rlcmp's own code"),
    ],
)
def test_a_changed_built_in_takes_no_more_seeds_but_still_opens(copy, monkeypatch, patch, words):
    monkeypatch.setattr(*patch)
    before = folder_contents(copy)
    with pytest.raises(rlcmp.InputError, match=words):
        run(small_config(seeds=4))
    assert folder_contents(copy) == before
    stored = finals(run(small_config()))
    pd.testing.assert_frame_equal(rlcmp.evaluate(copy, progress=False).runs, stored)


def test_what_a_built_in_task_computes_counts_and_other_methods_do_not(copy, monkeypatch):
    monkeypatch.setattr(*edit_module("rlcmp.methods.ppo"))
    assert rlcmp.dry_run(small_config(seeds=4), copy).runs == 88
    monkeypatch.setattr("rlcmp.tasks.queue.FREE_PROBABILITY", 0.5)
    with pytest.raises(rlcmp.InputError, match=r"tasks\.queue: its code or data has changed"):
        rlcmp.dry_run(small_config(seeds=4), copy)


def test_another_version_of_a_suite_is_refused_and_all_versions_of_jax_are_kept(monkeypatch):
    config = {"steps": 80, "seeds": 1, "evaluation": {"steps": 5}, "methods": SARSA}
    config["tasks"] = {"gymnax": {"id": "Catch-bsuite"}}
    run(config)
    libraries = provenance.libraries("cpu")
    monkeypatch.setattr(provenance, "libraries", lambda _: libraries | {"jax": "9.9"})
    versions = run(config | {"seeds": 2}).manifest.versions
    assert versions["jax"] == f"{jax.__version__} and 9.9"
    assert versions["gymnax"] == metadata.version("gymnax")
    batches = [json.loads(x.read_text()) for x in sorted(Path().glob("out/*/*/batch.json"))]
    assert [x["libraries"][0]["jax"] for x in batches] == [jax.__version__, "9.9"]
    monkeypatch.setattr(fingerprints.metadata, "version", lambda _: "7.0")
    with pytest.raises(rlcmp.InputError, match=r"it had gymnax \S+, and now has 7\.0"):
        run(config | {"seeds": 3})


def test_under_another_jax_a_running_script_and_its_data_count():
    def errors(jax_version, pay, script):
        Path("pay.txt").write_text(pay)
        Path("script.py").write_text(script)
        command = [sys.executable, "script.py", jax_version]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.stderr if done.returncode else ""

    assert not errors("old", "1", SCRIPT)
    grown = "# More seeds.\n" + SCRIPT.replace('"seeds": 2', '"seeds": 4')
    assert not errors("new", "1", grown)
    assert "tasks.t: its code or data has changed" in errors("new", "100", grown)
    assert "tasks.t: its code" in errors("new", "1", grown.replace("1 * PAY", "100 * PAY"))


def load(source, name):
    Path(f"{name}.py").write_text(source)
    return catalog.find("task", f"{name}.py:Mine").target


SOURCE = '''
import enum, functools, json, pathlib, types, typing
import flax.linen as nn, jax, numpy as np, optax

TABLE = np.array([1, 2])
UNUSED = data = 3
SETTINGS, RULE = types.SimpleNamespace(x=101), optax.sgd(103.0)

class Kind(enum.Enum):
    BIG = 105

class Prices(typing.NamedTuple):
    pay: int = 109

class Net(nn.Module):
    @property
    def width(self):
        return 111

@jax.jit
def helper(x, shift=4):
    return x + shift

def scaled(factor):
    return lambda x: factor * x

class Mine:
    """Words."""
    _secret = 5
    double = staticmethod(scaled(6))

    def __init__(self):
        self._pay = 7

    def step(self):
        data = json.loads((pathlib.Path(__file__).parent / "data.json").read_text())
        return helper(TABLE) + self._secret + self._pay + self.more + self.double(data)

    @classmethod
    def rest(cls):
        return 113, SETTINGS, RULE, Kind.BIG, Prices, Net, cls.__hidden, [helper, scaled, helper]

    __hidden = 115

    @functools.cached_property
    def more(self):
        return 8
'''


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        *((f"{digit}", "9", True) for digit in (2, 4, 5, 6, 7, 8)),
        *((f"{number}", "9", True) for number in (101, 103, 105, 109, 111, 113, 115)),
        ("x + shift", "x - shift", True),
        ("data = 3", "data = 9\n\n# A remark.", False),
        ("Words.", "Other words.", False),
    ],
)
def test_the_digest_of_sources_covers_what_the_code_reaches_and_no_more(old, new, counts):
    Path("data.json").write_text("1")
    before, after = load(SOURCE, "before")(), load(SOURCE.replace(old, new), "after")()
    before.step()
    assert (survey([before]) != survey([after])) == counts


def test_the_digest_of_sources_copes_with_odd_objects():
    class Settings:
        def __getattr__(self, name):
            return {}[name]

    class Endless(dict):
        def items(self):
            raise RuntimeError

    def factory(noisy):
        if noisy:
            deviation = 1.0
        return lambda: noisy and deviation

    assert survey([Settings(), factory(False), rlcmp.Sarsa()]).users != "unknown"
    assert survey([Endless()]).users == "unknown"


def test_the_digest_of_sources_covers_a_file_that_the_code_reads():
    task, digests = load(SOURCE, "mine")(), []
    for text in ("1", "2"):
        Path("data.json").write_text(text)
        digests.append(survey([task]).users)
    assert digests[0] != digests[1]


def test_the_digest_of_sources_names_outside_packages_and_reads_arrays():
    import gymnax

    assert "gymnax" in survey([[gymnax.make("CartPole-v1")[0]]]).packages
    stay = np.ones((1, 1, 1))
    things = [rlcmp.FiniteTask(stay, [[1]]), rlcmp.FiniteTask(stay, [[2]]), jnp.ones(2)]
    things += [jax.random.key(0), jax.random.key(1), pd.DataFrame({"a": [1, "x"]})]
    assert len({survey([thing]).users for thing in things}) == len(things)


@pytest.mark.jax_version
@pytest.mark.parametrize("name", ["format_1", "format_1_own_code"])
def test_a_folder_of_format_1_loads_reports_restores_and_evaluates(name):
    folder = Path(shutil.copytree(ROOT / "tests/data" / name, "out"))
    stored = folder_contents(folder)
    results = rlcmp.report(folder)
    assert results.manifest.rows == len(pd.read_csv(folder / "runs.csv"))
    again = rlcmp.evaluate(folder, progress=False).runs  # It also lists options added since.
    pd.testing.assert_frame_equal(again[finals(results).columns], finals(results))
    for task, method in results.manifest.seeds_of_pairs():
        assert results.policy(task, method, seed=1) is not None
    assert stored.items() <= folder_contents(folder).items()


def test_more_is_not_trained_into_a_folder_of_format_1_whose_methods_have_changed():
    config = rlcmp.load(shutil.copytree(ROOT / "tests/data/format_1", "out")).manifest.config
    stored = folder_contents("out")
    with pytest.raises(rlcmp.InputError, match="its version was 1, and is now 2"):
        run(config | {"seeds": 3})
    assert folder_contents("out") == stored


def test_a_folder_of_format_1_still_knows_the_users_code():
    shutil.copytree(ROOT / "tests/data/format_1_own_code", "out")
    Path("out/mine.py").write_text(Path("out/mine.py").read_text().replace("3 *", "4 *"))
    with pytest.raises(rlcmp.InputError, match="its code or data has changed"):
        rlcmp.evaluate("out")
