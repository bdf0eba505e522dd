"""Kill a sweep at random moments, resume it each time, and compare with an uninterrupted one.

    python benchmarks/kills.py [--kills 30]

When a sweep finishes before the kills run out, it is compared, and another begins.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import RLCMP, plain_environment, timed, write_config

CONFIG = {
    "steps": 3_000_000,
    "verdict": {"margin": 0, "max_seeds": 24},
    "evaluation": {"every": 500_000, "steps": 2_000},
    "tasks": {"queue": {"lookahead": 3}},
    "methods": {
        "sarsa": {"model": {"compare": ["table", "linear"]}, "criterion": "average"},
        "genetic": {"population": 16},
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    wanted, kills, sweeps, moments = parser.parse_args().kills, 0, 0, random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        whole, broken = Path(folder, "whole"), Path(folder, "broken")
        command = [*RLCMP, "run", write_config(CONFIG, folder), "--noprogress", "--out"]
        timed([*command, whole])
        while kills < wanted or broken.exists():
            process = subprocess.Popen(
                [*command, broken], env=plain_environment(), stdout=subprocess.DEVNULL
            )
            try:
                status = process.wait(moments.uniform(1, 7) if kills < wanted else None)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
                kills += 1
                continue
            if status or (broken / "runs.csv").read_bytes() != (whole / "runs.csv").read_bytes():
                sys.exit(f"After {kills} kills: exit status {status}, or runs.csv differs.")
            timed([*RLCMP, "evaluate", broken])
            shutil.rmtree(broken)
            sweeps += 1
    print(
        f"{kills} kills over {sweeps} sweeps: each runs.csv is identical to the uninterrupted one."
    )


if __name__ == "__main__":
    main()
