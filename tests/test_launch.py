"""The shell scripts in launch/, with real processes on this machine and a stand-in for Slurm."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
from helpers import ROOT, small_config, write_config

import rlcmp


def environment(**more):
    path = os.pathsep.join([str(Path.cwd()), str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | {"PATH": path} | more


def on_two_hosts(config):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    script = ROOT / "launch/multi_host.sh"
    command = [script, "127.0.0.1,127.0.0.1", write_config(config), "--out=out"]
    return subprocess.check_output(
        command, env=environment(RLCMP_PORT=port), text=True, timeout=300
    )


def test_two_hosts_agree_with_one_which_can_then_evaluate_and_extend_their_work(finished):
    output = on_two_hosts(small_config())
    results = rlcmp.load("out")
    assert output.count("Verdict on queue") == 1 and len(results.manifest.devices) == 4
    pd.testing.assert_frame_equal(results.runs, finished.runs)
    final = results.runs.query("phase == 'final'").reset_index(drop=True)
    pd.testing.assert_frame_equal(results.evaluate(show_progress=False).runs, final)
    assert rlcmp.run(small_config(seeds=4), "out", progress=False).runs["seed"].max() == 3


def test_two_hosts_go_through_the_same_rounds_of_seeds_as_one():
    config = small_config(seeds="auto", verdict={"margin": 0, "max_seeds": 16})
    config["methods"]["discounted"] = config["methods"]["average"]
    assert on_two_hosts(config).count("Verdict on queue") == 1
    alone = rlcmp.run(config, "alone", progress=False)
    assert alone.summary["seeds"].tolist() == [16, 16]
    pd.testing.assert_frame_equal(rlcmp.load("out").runs, alone.runs)


def test_the_sweep_script_runs_and_its_checkpoints_open_on_another_device_count(finished):
    command = [
        ROOT / "launch/gpu_sweep.sh",
        "sweep",
        write_config(small_config()),
        "--",
        "--noprogress",
    ]
    subprocess.run(
        command, env=environment(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="3"), check=True
    )
    results = rlcmp.evaluate("sweep/config", progress=False)
    assert len(results.manifest.devices) == 3
    assert (
        results.runs["score"].tolist() == finished.runs.query("phase == 'final'")["score"].tolist()
    )


def test_the_slurm_script_checkpoints_and_requeues_when_time_runs_out():
    Path("scontrol").write_text('#!/bin/sh\necho "$@" > requeued\n')
    Path("scontrol").chmod(0o755)
    command = [
        ROOT / "launch/slurm.sh",
        write_config(small_config(steps=10**10, evaluation={})),
        "--out=out",
    ]
    states = "out/checkpoints/*/state-*[0-9]"
    with subprocess.Popen(command, env=environment(SLURM_JOB_ID="42")) as job:
        while not (earlier := list(Path().glob(states))) and job.poll() is None:
            time.sleep(0.05)
        time.sleep(0.5)  # Training goes on past the timer's checkpoint.
        job.send_signal(signal.SIGUSR1)
    assert Path("requeued").read_text() == "requeue 42\n"
    assert set(Path().glob(states)) - set(earlier)
