"""Count the fused operations in each workload's training loop, batched as for an accelerator.

    python benchmarks/fusions.py

On a GPU each is a kernel launch. Without one this counts what the CPU's compiler makes of the
same program, which is a guide and no timing.
"""

import re
from unittest import mock

import jax
import jax.numpy as jnp
from tabulate import tabulate
from workloads import WORKLOADS, Workload

from rlcmp.config.parsing import parse_config
from rlcmp.config.source import read_source
from rlcmp.experiment.plan import Plan

RUNS = 1024


def loop_fusions(workload: Workload) -> list[int]:
    """For each loop, innermost first, the fusions in its own body."""
    with mock.patch("jax.default_backend", lambda: "gpu"):
        plan = Plan(parse_config(read_source(workload.config(1, workload.steps))))
        [structure] = plan.group(plan.first_runs())
    trainer = structure.trainer
    rows = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((RUNS, *x.shape), x.dtype),
        (trainer.run_shapes, trainer.identity_shapes),
    )
    advance = jax.jit(jax.vmap(trainer.advance, (0, 0, None, None, None)))
    text = advance.lower(*rows, *[jnp.uint32(0)] * 3).compile().as_text()
    bodies = set(re.findall(r"body=(%[\w.-]+)", text))
    return [x.count(" fusion(") for x in text.split("\n\n") if x.split(" ", 1)[0] in bodies]


if __name__ == "__main__":
    counts = [(name, " + ".join(map(str, loop_fusions(x)))) for name, x in WORKLOADS.items()]
    print(tabulate(counts, ["workload", "fusions, innermost loop first"], "github"))
