"""What a plan will take, for `--dry_run`."""

from dataclasses import dataclass

from tabulate import tabulate

from rlcmp.experiment.placement import placement
from rlcmp.experiment.plan import Plan
from rlcmp.options.search import Search


@dataclass(frozen=True)
class Estimate:
    runs: int
    """The most, as are the `steps`. With a fixed number of seeds, the least is the same."""
    steps: int
    """Training steps, over all runs."""
    least_runs: int
    least_steps: int
    compilations: int
    """Structures: each compiles once, whatever its numeric hyperparameters."""
    memory_bytes: int
    """For the runs of the largest batch, apart from Python and the libraries."""
    devices: str
    breakdown: str

    def __str__(self) -> str:
        return (
            f"{self.breakdown}\n\nruns: {_span(self.least_runs, self.runs)}\n"
            f"steps: {_span(self.least_steps, self.steps)}\n"
            f"compilations: {self.compilations:,}\n"
            f"memory: about {-(-self.memory_bytes // 10**6):,} MB for the largest batch\n"
            f"devices: {self.devices}"
        )


def estimate(plan: Plan) -> Estimate:
    config, placed = plan.config, placement(plan)
    least, most = plan.least_seeds(), plan.most_seeds()
    rows = []
    for task, method in config.pairs():
        options = config.methods[method].options
        searched = ", ".join(name for name, x in options.items() if isinstance(x, Search))
        seeds = _span(least[task, method], most[task, method])
        sizes = (f"{count:,}" for count in (plan.trials[method], config.tasks[task].steps))
        device = ", ".join(placed.platforms(task, method))
        rows.append([task, method, seeds, *sizes, device, searched or "nothing"])
    headers = ["task", "method", "seeds", "trials", "steps each", "device", "searched"]
    return Estimate(
        plan.total_runs(most),
        plan.total_steps(most),
        plan.total_runs(least),
        plan.total_steps(least),
        len(placed.sites),
        max(map(placed.batch_bytes, placed.sites)),
        str(placed),
        tabulate(rows, headers, disable_numparse=True),
    )


def _span(least: int, most: int) -> str:
    return f"{most:,}" if least == most else f"{least:,} to {most:,}"
