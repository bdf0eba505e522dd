"""Check and time rlcmp on an accelerator, beside this machine's CPU, plain JAX and rejax.

    pip install ".[test,cuda]" rejax==0.1.3 gymnax==0.0.9    # rejax needs Python 3.14 or earlier
    python benchmarks/accelerator.py [tests|workloads|peers|commands]...

It is sized for ten minutes on an H100. With no accelerator it does the same on the CPU, at a small
size. Each part is a process of its own, with a cold compilation cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from peers import PPO_ON_BREAKOUT, PPO_ON_CARTPOLE
from tabulate import tabulate
from timing import RLCMP, machine, plain_environment, timed, write_config
from workloads import WORKLOADS

from rlcmp.system.cores import usable_cores

HERE = Path(__file__).resolve().parent
PEER_CASES = {
    "ppo": ("CartPole-v1", 500_000, PPO_ON_CARTPOLE),
    "ppo_breakout": ("Breakout-MinAtar", 512_000, PPO_ON_BREAKOUT),
}
SMALL_CNN_STUDY = ["steps=80000", "evaluation.every=40000", "evaluation.steps=500"]


class Timer:
    """Compiles a config's programs in the background, and later times them."""

    def __init__(self, config: dict[str, Any], device: str, graphs: bool = True) -> None:
        from rlcmp.config.parsing import parse_config
        from rlcmp.config.source import read_source
        from rlcmp.experiment.assessor import Assessor
        from rlcmp.experiment.placement import placement
        from rlcmp.experiment.plan import Plan

        self._plan = Plan(parse_config(read_source(config | {"device": device})))
        [(self.structure, [run])] = self._plan.group(self._plan.first_runs()).items()
        self._runs = [run._replace(seed=seed) for seed in range(config["seeds"])]
        site = placement(self._plan).sites[self.structure]
        self._assessor = Assessor(self.structure, site, site.layout(len(self._runs)))
        with mock.patch.dict(os.environ, RLCMP_CUDA_GRAPHS=str(int(graphs))):
            self.compiling = self._assessor.programs.prepare()

    def steps_per_second(self) -> float:
        from rlcmp.experiment.stopwatch import seconds_for_each

        return self.structure.entry.steps / seconds_for_each(self._plan, self._assessor, self._runs)

    def estimates(self) -> list[float]:
        """The same by the rule for placing work, on the accelerator and on the cores."""
        from rlcmp.experiment.cost import Seconds, training_work

        run, steps = Seconds.of(training_work(self.structure)), self.structure.entry.steps
        on_accelerator = run.launching / len(self._runs) + run.computing
        return [steps / on_accelerator, steps * usable_cores() / run.on_core]


def tests(platform: str) -> None:
    command = [sys.executable, "-m", "pytest", "-q", f"-n{max(usable_cores() // 2, 2)}"]
    environment = plain_environment(XLA_PYTHON_CLIENT_PREALLOCATE="false")
    subprocess.run(
        [*command, HERE.parent / "tests/test_accelerator.py"], env=environment, check=True
    )


def workloads(platform: str) -> None:
    import jax
    import plain_jax

    runs, timers, baselines = 64 if platform == "cpu" else 1024, {}, {}
    keys, compilers = jax.random.split(jax.random.key(0), runs), ThreadPoolExecutor()
    for name, train in plain_jax.WORKLOADS.items():
        config = WORKLOADS[name].config(runs, WORKLOADS[name].steps)
        ways = [(platform, True), (platform, False), ("cpu", True)]
        timers[name] = [Timer(config, *way) for way in ways]
        steps = WORKLOADS[name].baseline_steps // (10 if name.startswith("acp") else 1)
        lowered = jax.jit(jax.vmap(partial(train, steps))).lower(keys)
        baselines[name] = steps, compilers.submit(lowered.compile)
    compilers.shutdown()
    for program in (x for own in timers.values() for timer in own for x in timer.compiling):
        program.result()
    rows = []
    for name, (steps, program) in baselines.items():
        seconds = []
        for _ in range(2):
            started = time.perf_counter()
            program.result()(keys).block_until_ready()
            seconds.append(time.perf_counter() - started)
        rates = [*(timer.steps_per_second() for timer in timers[name]), runs * steps / min(seconds)]
        guesses = zip(timers[name][0].estimates(), rates[::2], strict=True)
        ratios = rates[0] / rates[3], *(guess / rate for guess, rate in guesses)
        rows.append([name, *(x / 1e6 for x in rates), *ratios])
    headers = [f"{runs} runs, M steps/s", platform, "without graphs", "its cores", "plain JAX"]
    headers += ["rlcmp / plain", f"rule's guess / {platform}", "guess / cores"]
    print(tabulate(rows, headers, "github", floatfmt=".4g"))


def peers(platform: str) -> None:
    import pandas as pd

    runs, share, rows = (*((4, 10) if platform == "cpu" else (256, 1)), [])
    configs = {
        name: {
            "steps": steps // share,
            "seeds": runs,
            "evaluation": {"every": steps, "episodes": 128},
            "tasks": {"t": {"name": "gymnax", "id": task}},
            "methods": {"m": method},
        }
        for name, (task, steps, method) in PEER_CASES.items()
    }
    for name, config in configs.items():
        size = [str(runs), str(config["steps"])]
        theirs, output = timed([sys.executable, HERE / "peer_run.py", name, *size])
        peer = json.loads(output)
        with tempfile.TemporaryDirectory() as folder:
            command = [*RLCMP, "run", write_config(config, folder), "--out", f"{folder}/out"]
            ours, score = timed(command)[0], pd.read_csv(f"{folder}/out/runs.csv")["score"].mean()
        rows.append([name, theirs, ours, theirs / ours, peer["score"], score])
        rows[-1].append(peer["steps_per_second"] / 1e6)
    # Only now does this process take the accelerator. Like rejax's, its rate is of training.
    for row, config in zip(rows, configs.values(), strict=True):
        least = config["evaluation"] | {"episodes": 1}
        rate = Timer(config | {"evaluation": least}, platform).steps_per_second() / 1e6
        row += [rate, rate / row[-1]]
    headers = [f"{runs} seeds", "whole, s: rejax", "rlcmp", "ratio", "score: rejax", "rlcmp"]
    headers += ["steady, M steps/s: rejax", "rlcmp", "ratio"]
    print(tabulate(rows, headers, "github", floatfmt=".3g"))


def commands(platform: str) -> None:
    cases = {"quickstart": [], "thesis_rain_cnn": SMALL_CNN_STUDY}
    cases["thesis_rain_cnn"] += ["seeds=2", "trials=2"] * (platform == "cpu")
    rows = []
    for config, overrides in cases.items():
        seconds = []
        for device in ("auto", "cpu"):
            with tempfile.TemporaryDirectory() as folder:
                command = [*RLCMP, "run", config, f"--out={folder}/out", f"--set=device={device}"]
                command += [f"--set={x}" for x in overrides]
                seconds.append(timed(command, RLCMP_CACHE_DIR=folder)[0])
        rows.append([" ".join([config, *overrides]), *seconds, seconds[1] / seconds[0]])
    print(tabulate(rows, ["whole process, s", "auto", "cpu", "ratio"], "github", floatfmt=".3g"))


PARTS = {part.__name__: part for part in (tests, workloads, peers, commands)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--platform", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.platform:
        from rlcmp.experiment.compile_cache import enable_compile_cache

        enable_compile_cache()
        return PARTS[arguments.parts[0]](arguments.platform)
    platform = timed([sys.executable, "-c", "import jax; print(jax.default_backend())"])[1].strip()
    print(machine(), flush=True)
    failed = []
    for part in arguments.parts or PARTS:
        started = time.perf_counter()
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, __file__, part, "--platform", platform]
            done = subprocess.run(command, env=plain_environment(RLCMP_CACHE_DIR=cache))
        failed += [part] * bool(done.returncode)
        print(f"\n{part} took {time.perf_counter() - started:.0f} s\n", flush=True)
    return sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
