"""Compare the CPU's fast path with plain `jax.vmap` on generated programs.

    python benchmarks/differential.py [--first 1000] [--programs 2000]

The tests run the seeds below 200. Run this before adding a version to `TESTED_JAX`.
"""

import argparse
import os
import sys
from pathlib import Path

os.environ["RLCMP_FAST_CPU"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import jax
from random_programs import compare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--programs", type=int, default=2000)
    arguments, failed = parser.parse_args(), 0
    for seed in range(arguments.first, arguments.first + arguments.programs):
        try:
            compare(seed)
        except Exception as error:
            failed += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:300]}")
        if seed % 100 == 0:
            jax.clear_caches()  # Compiled programs hold memory maps, which can run out.
    print(f"jax {jax.__version__}: {arguments.programs - failed} of {arguments.programs} agree.")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
