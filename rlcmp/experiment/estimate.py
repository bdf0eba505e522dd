"""What a plan will take, for `--dry_run`."""

from dataclasses import dataclass

from tabulate import tabulate

from rlcmp.experiment import capacity
from rlcmp.experiment.plan import Plan
from rlcmp.options.search import Search


@dataclass(frozen=True)
class Estimate:
    runs: int
    steps: int
    """Training steps, over all runs."""
    compilations: int
    """Structures: each compiles once, whatever its numeric hyperparameters."""
    memory_bytes: int
    """For the runs of the largest batch, apart from Python and the libraries."""
    breakdown: str

    def __str__(self) -> str:
        return (
            f"{self.breakdown}\n\nruns: {self.runs:,}\nsteps: {self.steps:,}\n"
            f"compilations: {self.compilations:,}\n"
            f"memory: about {-(-self.memory_bytes // 10**6):,} MB for the largest batch"
        )


def estimate(plan: Plan) -> Estimate:
    config, groups = plan.config, plan.group(plan.first_runs())
    memory = max(capacity.batch_bytes(x.footprint, len(runs)) for x, runs in groups.items())
    rows = []
    for task, method in config.pairs():
        options = config.methods[method].options
        searched = ", ".join(name for name, x in options.items() if isinstance(x, Search))
        size = plan.trials[method], plan.run_count(method), config.tasks[task].steps
        rows.append([task, method, *(f"{count:,}" for count in size), searched or "nothing"])
    headers = ["task", "method", "trials", "runs", "steps each", "searched"]
    runs = sum(plan.run_count(method) for _, method in config.pairs())
    breakdown = tabulate(rows, headers, disable_numparse=True)
    return Estimate(runs, plan.total_steps(), len(groups), memory, breakdown)
