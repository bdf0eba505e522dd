"""What the benchmarks share: running the command, and naming the machine."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlcmp.options.toml_text import toml_value
from rlcmp.system.cores import usable_cores

RLCMP = [sys.executable, "-m", "rlcmp"]


def plain_environment(**more: str) -> dict[str, str]:
    """The environment without what `import rlcmp` added, as a user's shell would have it."""
    dropped = ("JAX_NUM_CPU_DEVICES", "PYTHONDONTWRITEBYTECODE")
    return {key: value for key, value in os.environ.items() if key not in dropped} | more


def write_config(config: Mapping[str, Any], folder: str | Path) -> Path:
    path = Path(folder, "config.toml")
    path.write_text("".join(f"{key} = {toml_value(value)}\n" for key, value in config.items()))
    return path


def timed(command: list[Any], status: int = 0, **environment: str) -> tuple[float, str]:
    """The seconds that a whole process takes, and its output."""
    started = time.perf_counter()
    done = subprocess.run(
        command, env=plain_environment(**environment), capture_output=True, text=True
    )
    if done.returncode != status:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return time.perf_counter() - started, done.stdout


def run_seconds(
    config: Mapping[str, Any], python: str = sys.executable, **environment: str
) -> float:
    """The seconds that `rlcmp run` takes, into a new folder, as installed for `python`."""
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-P", "-m", "rlcmp", "run", write_config(config, folder)]
        command += ["--out", Path(folder, "out")]
        return timed(command, **environment)[0]


def baseline(workload: str, runs: int, steps: int) -> dict[str, Any]:
    script = Path(__file__).with_name("plain_jax.py")
    seconds, output = timed(
        [sys.executable, script, workload, f"--runs={runs}", f"--steps={steps}"]
    )
    return json.loads(output) | {"process_seconds": seconds}


def machine() -> str:
    code = "import jax; print(f'jax {jax.__version__} on {jax.devices()[0].device_kind}')"
    info = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    processor = next((x.split(": ")[1] for x in info if "model name" in x), platform.processor())
    library = timed([sys.executable, "-c", code])[1].strip()
    return f"{usable_cores()} cores of {processor}, Python {platform.python_version()}, {library}"
