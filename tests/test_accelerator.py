"""The accelerator's path: on a real one if there is any, and else on two CPU devices."""

import json
import os
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import (
    Wander,
    folder_contents,
    signal_in_training,
    small_config,
    small_method,
    write_config,
)
from hypothesis import given
from hypothesis import strategies as st
from jaxlib import xla_client

import rlcmp
from rlcmp.accelerator import devices
from rlcmp.accelerator.options import gpu_options
from rlcmp.config.parsing import parse_config
from rlcmp.config.source import read_source
from rlcmp.cpu import kernel
from rlcmp.engine.evaluation import BLOCK, LAST_STEP, Play
from rlcmp.engine.layout import Layout
from rlcmp.engine.packing import blanks
from rlcmp.engine.programs import Programs
from rlcmp.engine.trainer import Identity, Trainer
from rlcmp.errors import Interrupted
from rlcmp.experiment import hosts, pacing, placement, sites, training
from rlcmp.experiment.assessor import Assessor
from rlcmp.experiment.plan import Plan
from rlcmp.store.records import RunName

pytestmark = pytest.mark.usefixtures("without_figures")
TABLE = {"name": "q_learning", "model": "table", "gamma": 0.9, "workers": 40, "rollout": 2}
PLAIN_MLP = {"model": "mlp", "layer_norm": False}  # A norm over two units magnifies rounding.
TABLES = small_config(methods={"a": TABLE, "b": TABLE | {"name": "sarsa"}})


def card(members=2, streams=1, memory=60 * 10**9):
    return devices.Devices("gpu", devices.cores().members[:members], memory, streams)


@pytest.fixture
def accelerator(monkeypatch):
    if (found := devices.accelerators()) is None:
        found = card()
        # A CPU only stands in, so there is no need to wait for its code to be optimised.
        quickly = {"xla_backend_optimization_level": 0}
        monkeypatch.setattr(kernel, "gpu_options", lambda jaxpr: gpu_options(jaxpr) | quickly)
    monkeypatch.setattr(devices, "accelerators", lambda: found)
    return found


def run(config, out, device):
    return rlcmp.run(config, out, {"device": device}, progress=False)


def shapes(results, key):
    return [batch[key] for batch in results.manifest.batches.values()]


def assert_agree(ours, theirs):
    """Rounding may tip one greedy choice, after which that run is another."""
    pd.testing.assert_frame_equal(*(x.drop(columns="score") for x in (ours, theirs)))
    assert np.isclose(ours["score"], theirs["score"], rtol=1e-4).mean() >= 0.9


def trained(task, method, layout, many_runs=False, cuts=(20,)):
    """The policies, logs and tallies of five runs."""
    trainer = Trainer(task, lambda _: method, {})
    programs = Programs(trainer, layout, Play(2), many_runs=many_runs)
    advance, assess, start, snapshot = (future.result() for future in programs.prepare())
    [slab] = layout.scatter(Identity((np.arange(5, dtype="u4"),) * 2, {}), 5)
    runs, scale = start(slab.arrays), trainer.cost // trainer.tick
    for span in zip((0, *cuts), cuts, strict=False):
        runs = advance(runs, *slab, *scale * np.array([*span, cuts[-1]], "u4"))
    policies = snapshot(runs, slab.arrays)[0]
    blank = blanks(layout.shapes(trainer.outcome_shapes(Play(2))))
    rows = policies, slab.arrays, runs.ticks
    outcomes = assess(blank, rows, slab.live, *np.array([0, 9, 0, LAST_STEP], "u4"))
    log = runs.log._replace(sums=runs.log.sums.total)
    return layout.gather([(policies, log, outcomes.tally)], 5)


@pytest.mark.parametrize(
    ("task", "name", "options"),
    [
        ("acp", "sarsa", {"model": "table", "workers": 1, "rollout": 1, "lambda": 0.5}),
        ("acp", "q_learning", {"model": "table", "workers": 1, "rollout": 1}),
        ("acp", "monte_carlo", {"model": "table"}),
        ("acp", "genetic", {"model": "table"}),
        ("queue", "genetic", {}),
        ("factory", "q_learning", {"criterion": "average", "beta": 0.001} | PLAIN_MLP),
        ("rain", "sarsa", PLAIN_MLP | {"model": "cnn"}),
        (Wander(), "q_learning", {"model": "table"}),
        (Wander(), "evolution", {"fitness_episodes": 2}),
        (Wander(), "ppo", {}),
        ("regulator", "td3", {"layer_norm": False, "n_steps": 2}),
        (Wander(), "pqn", {"model": "gru", "learning_rate": 1e-4}),
    ],
)
@pytest.mark.jax_version
def test_all_ways_of_batching_runs_agree(task, name, options, accelerator):
    task = rlcmp.make_task(task) if isinstance(task, str) else task
    method, cores = small_method(name, **options), Layout(devices.cores().members, 3)
    expected = trained(task, method, cores)
    others = [trained(task, method, Layout(accelerator.members[:1], 6, accelerator.platform))]
    if options.get("model") != "cnn" and name not in ("ppo", "pqn", "evolution", "td3"):
        others.append(trained(task, method, cores, many_runs=True))
    close = partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4)
    for other in others:
        jax.tree.map(close, expected, other)


def test_fused_updates_do_not_depend_on_where_segments_end(accelerator):
    method = small_method("q_learning", model="table", workers=1, rollout=1, learning_rate=0.3)
    layout = Layout(accelerator.members[:1], 5, accelerator.platform)
    whole, cut = (
        trained(rlcmp.make_task("acp"), method, layout, cuts=x) for x in [(999,), (1, 4, 205, 999)]
    )
    jax.tree.map(np.testing.assert_array_equal, whole, cut)


def test_an_experiment_gives_the_cpus_results_and_opens_without_the_accelerator(
    accelerator, monkeypatch
):
    expected, results = run(TABLES, "cpu", "cpu"), run(TABLES, "other", accelerator.platform)
    assert set(shapes(results, "platform")) == {accelerator.platform}
    assert len(set(shapes(results, "width"))) == 1
    assert_agree(results.runs, expected.runs)
    final = results.runs.query("phase == 'final'")["score"].tolist()
    assert results.evaluate(show_progress=False).runs["score"].tolist() == final
    monkeypatch.setattr(devices, "accelerators", lambda: None)
    again = rlcmp.evaluate("other", progress=False).runs["score"]
    np.testing.assert_allclose(again, final, rtol=1e-5)
    assert run(TABLES, "other", "auto").runs.equals(results.runs)


@pytest.mark.jax_version
def test_side_streams_change_no_result(accelerator, monkeypatch):
    """Without a GPU, other clients of the CPU stand in for those of the streams."""
    if (found := accelerator).members[0].platform == "cpu":
        found, clients = card(1, streams=3), [xla_client.make_cpu_client() for _ in range(3)]
        monkeypatch.setattr(sites, "stream_of", lambda x, n: clients[n].devices()[0] if n else x)
    config, tables = TABLES | {"methods": TABLES["methods"] | {"c": TABLE | {"workers": 4}}}, []
    for streams in (1, found.streams):
        monkeypatch.setattr(devices, "accelerators", partial(found._replace, streams=streams))
        results = run(config, f"out-{len(tables)}", found.platform)
        tables += [results.runs, results.evaluate(show_progress=False).runs]
    assert tables[0].equals(tables[2]) and tables[1].equals(tables[3])


def test_resuming_is_exact_with_snapshots_that_wait(accelerator, monkeypatch):
    expected = run(TABLES, "whole", accelerator.platform)
    take, waiting = training.BatchTraining._take_snapshot, []

    def take_and_signal(self):
        take(self)
        if self._tick == 200 and self._batch.phase == "final" and not waiting:
            waiting.extend(self._waiting)
            signal_in_training(self)

    monkeypatch.setattr(training.BatchTraining, "_take_snapshot", take_and_signal)
    with pytest.raises(Interrupted):
        run(TABLES, "out", accelerator.platform)
    assert waiting == [100, 200]
    results = run(TABLES, "out", accelerator.platform)
    assert results.runs.equals(expected.runs)
    assert Path("out/metrics.csv").read_bytes() == Path("whole/metrics.csv").read_bytes()


def test_later_rounds_are_trained_ahead_and_change_no_verdict(accelerator):
    config = TABLES | {"seeds": "auto", "verdict": {"max_seeds": 36, "margin": 0.5}}
    config["methods"] = {x: TABLE | {"learning_rate": 0.1} for x in "ab"}
    expected, results = run(config, "cpu", "cpu"), run(config, "other", accelerator.platform)
    assert 6 < expected.runs["seed"].nunique() < 36 and shapes(results, "runs") == [2 * 36]
    assert_agree(results.runs, expected.runs)
    assert len(pd.read_csv("other/metrics.csv")) == len(pd.read_csv("cpu/metrics.csv"))
    columns = ["winner", "equivalent", "level"]
    assert results.comparisons[columns].equals(expected.comparisons[columns])

    for folder, changes in [("cpu", {}), ("other", {"verdict": {"max_seeds": 24, "margin": 0.5}})]:
        stored = folder_contents(f"{folder}/checkpoints")
        run(config | changes, folder, accelerator.platform)
        assert folder_contents(f"{folder}/checkpoints") == stored


def test_running_out_of_memory_halves_the_width(accelerator, monkeypatch, capsys):
    config = small_config(seeds=16, methods={"a": TABLE | {"learning_rate": 0.1}})
    expected, train = run(config, "cpu", "cpu"), training.BatchTraining._train

    def train_within(most, error):
        def limited(self, ticks):
            if self._layout.width > most and self._tick >= 100:
                raise error("RESOURCE_EXHAUSTED: Out of memory")
            train(self, ticks)

        return limited

    monkeypatch.setattr(training.BatchTraining, "_train", train_within(4, ValueError))
    results = run(config, "out", accelerator.platform)
    assert shapes(results, "width") == [4] and capsys.readouterr().err.count("takes half") == 2
    assert_agree(results.runs, expected.runs)
    monkeypatch.setattr(
        training.BatchTraining, "_train", train_within(0, jax.errors.JaxRuntimeError)
    )
    with pytest.raises(rlcmp.InputError, match=r"for a single run.*device=cpu"):
        run(config | {"seeds": 2}, "never", accelerator.platform)


def test_the_compilers_analysis_narrows_a_batch_before_it_runs(accelerator, monkeypatch):
    config = small_config(seeds=16, methods={"a": TABLE | {"learning_rate": 0.1}})
    real, sizes = Programs.peak_bytes, []

    def a_fifth_of_the_memory_for_each(self):
        sizes.append(real(self))
        return self.layout.width * accelerator.memory // 5

    monkeypatch.setattr(Programs, "peak_bytes", a_fifth_of_the_memory_for_each)
    assert shapes(run(config, "out", accelerator.platform), "width") == [4]
    assert len(sizes) == 2 and sizes[0] > sizes[1] > 0


@pytest.fixture(scope="module")
def long_evaluation():
    config = {"tasks": {"wander": Wander()}, "evaluation": {"steps": 5 * BLOCK + 7, "repeats": 2}}
    config["methods"] = {"a": TABLE | {"learning_rate": 0.1}}
    plan = Plan(parse_config(read_source(config, {"device": "cpu", "seeds": 3})))
    [(structure, [run])] = plan.group(plan.first_runs()).items()
    site = placement.placement(plan).sites[structure]
    policies = jax.tree.map(lambda x: x[None], blanks(structure.trainer.policy_shapes))
    return Assessor(structure, site, site.layout(1)), {5: policies}, plan.identities([run])


@given(stride=st.integers(1, 5))
def test_an_evaluation_does_not_depend_on_its_segments(long_evaluation, stride):
    assessor, *arguments = long_evaluation
    tallies = []
    for blocks in (stride, 99):
        assessor._pace = pacing.Pace()
        assessor._pace.stride, assessor._pace.timed = blocks, lambda _, work: work()
        tallies += assessor.play(*arguments)
    assert tallies[0] == tallies[1] and tallies[0].clock > 2 * 5 * BLOCK / 4


def test_a_signal_ends_an_evaluation_between_segments(long_evaluation):
    assessor, *arguments = long_evaluation
    stop, segments = threading.Event(), []
    assessor._pace = pacing.Pace()
    assessor._pace.timed = lambda blocks, work: (segments.append(blocks), stop.set(), work())[-1]
    with pytest.raises(Interrupted):
        assessor.play(*arguments, stop)
    assert segments == [1]


def placed(config, monkeypatch, found, **overrides):
    monkeypatch.setattr(devices, "accelerators", lambda: found)
    return placement.Placement(Plan(parse_config(read_source(config, overrides))))


def test_sizes_decide_what_goes_to_the_gpu(monkeypatch):
    fixed = {"name": "q_learning", "learning_rate": 0.01, "gamma": 0.9}
    config = {"steps": 10**6, "seeds": 50, "tasks": {"rain": {}}, "evaluation": {"steps": 100}}
    config["methods"] = {model: fixed | {"model": model} for model in ("linear", "cnn")}
    both = placed(config, monkeypatch, card(1))
    assert [both.platforms("rain", x) for x in ("linear", "cnn")] == [["cpu"], ["gpu"]]
    assert str(both) == "1 × cpu and 2 CPU cores"
    small = placed(config, monkeypatch, card(1), steps=1000)
    assert str(small) == "2 CPU cores, which suit this size better than 1 × cpu"
    assert str(placed(config, monkeypatch, card(1), device="cpu")) == "2 CPU cores"
    assert placed(config, monkeypatch, card(1, memory=10**6)).platforms("rain", "cnn") == ["cpu"]


def test_small_structures_get_a_stream_each_and_large_ones_all_gpus(monkeypatch):
    config = TABLES | {"device": "gpu"}
    for found, queues in [(card(1), 1), (card(2), 2), (card(1, streams=8), 2)]:
        assert len({x.queue for x in placed(config, monkeypatch, found).sites.values()}) == queues
    config |= {"seeds": 5000, "methods": {"pqn": {}}}
    [site] = placed(config, monkeypatch, card(2, streams=8)).sites.values()
    assert (len(site.devices), site.stream) == (2, 0)


def test_a_structure_that_only_a_later_seed_has_gets_a_site(monkeypatch):
    method = TABLE | {"learning_rate": 0.1, "workers": {"choice": [1, 2]}}
    config = TABLES | {"seeds": 1, "trials": 1, "methods": {"a": method}, "device": "gpu"}
    placing = placed(config, monkeypatch, card())
    runs = (RunName("queue", "a", "final", seed, 0) for seed in range(20))
    [later] = placing._plan.group(runs).keys() - placing.sites.keys()
    assert placing.site(later).platform == "gpu"


def test_a_device_that_is_not_there_is_refused(command, monkeypatch):
    monkeypatch.setattr(devices, "accelerators", lambda: None)
    status, _, errors = command("run", write_config(TABLES), "--set", "device=GPU")
    assert status == 2 and 'device is "gpu"' in errors and "[cuda]" in errors
    assert not Path("runs").exists()


def test_a_gpu_that_jax_cannot_use_gets_a_warning(command, monkeypatch):
    monkeypatch.setattr(devices, "accelerators", lambda: None)
    monkeypatch.setattr(devices, "_has_nvidia_gpu", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    dry_run = "run", write_config(TABLES), "--dry_run"
    _, output, errors = command(*dry_run)
    assert "devices: 2 CPU cores" in output and "JAX cannot use it" in errors
    assert not command(*dry_run, "--set", "device=cpu")[2]


def test_a_list_of_platforms_keeps_the_cpu():
    code = "import rlcmp, jax; print(jax.config.jax_platforms)"
    for script in (code, f"import jax; {code}"):
        environment = os.environ | {"JAX_PLATFORMS": "cuda"}
        shown = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
        assert shown == "cuda,cpu\n"


@pytest.mark.parametrize(("nodes", "visible"), [("4", "all"), ("2", "0")])
def test_slurms_only_task_on_a_node_gets_all_its_gpus(nodes, visible, monkeypatch):
    chosen = {}
    monkeypatch.setattr(jax.config, "update", chosen.__setitem__)
    monkeypatch.setattr(
        jax.distributed, "initialize", lambda: chosen.update(jax_cuda_visible_devices="0")
    )
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", nodes)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    hosts.join("auto", None, None)
    assert chosen["jax_cuda_visible_devices"] == visible


def test_only_sums_in_an_open_order_are_made_deterministic():
    def options(function):
        return json.dumps(gpu_options(jax.make_jaxpr(function)(jax.numpy.zeros(3), np.arange(2))))

    assert "nondeterministic" in options(lambda x, at: x.at[at].add(1))
    assert "nondeterministic" not in options(lambda x, at: x.at[at].set(1))
