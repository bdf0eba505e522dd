"""Run the whole study, part by part. Each part resumes, and trains only what is missing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

import rlcmp
from rlcmp.config.source import read_source
from rlcmp.results import Results
from rlcmp.studies.acp import figures, landscape, paper, parameters, tables
from rlcmp.studies.outputs import Outputs
from rlcmp.tasks.acp import Acp


@dataclass(frozen=True)
class Study(Outputs):
    """Each of `PARTS` is a method."""

    overrides: tuple[str, ...] = ()
    """Applied to every experiment, as by `--set`."""
    optimised: tuple[str, ...] = ("evolution", "monte_carlo")
    """Whose parameters to optimise. The grids of q_learning and sarsa want a GPU."""

    def exact(self) -> None:
        """Table 2, Figure 2, the ambiguities and the optima."""
        rows = []
        for sensors in paper.table_1()["sensors"].unique():
            solution = rlcmp.solve(task := Acp(sensors))
            rows.append((sensors, task.ambiguity, solution.score, solution.how.split(";")[0]))
        self._table(
            "optima", pd.DataFrame(rows, columns=["sensors", "ambiguity", "optimum", "proof"])
        )
        facts = pd.DataFrame(landscape.facts().items(), columns=["fact", "value"]).astype(str)
        self._table("table_2", landscape.table_2())
        self._table("policies_on_xoxo", facts)
        self._figure("figure_2", figures.sensor_states)

    def table_1(self) -> None:
        """Table 1, Figures 3 and 4, the preferred moves, and an animation."""
        results = self._run("acp", "table_1")
        evidence, table = results.findings.evidence, tables.table_1(tables.final_scores(results))
        relative = tables.relative_differences(table)
        self._table("table_1", table)
        self._table("table_1_side_by_side", tables.side_by_side(table))
        self._table("relative_differences", relative)
        self._figure("figure_3", figures.learning_curves, evidence)
        self._figure("figure_4", figures.relative_differences, relative, evidence)
        if landscape.TASK in evidence.tasks:
            self._table("preferred_moves", preferences := landscape.preferences(results))
            self._figure("preferred_moves", figures.preferred_moves, preferences, evidence)
        first = evidence.tasks[0]
        task = Acp(evidence.config["tasks"][first]["sensors"])
        animation = rlcmp.animate(task, results.policy(first, "evolution"))
        animation.save(self.folder / "figures" / "epoch.gif")

    def like_for_like(self) -> None:
        """Both sides report their last policy, or both their best."""
        runs = self._run("acp", "table_1"), self._run("acp_swapped", "swapped")
        self._table("like_for_like", tables.like_for_like(*map(tables.final_scores, runs)))

    def exploration(self) -> None:
        """Exploration that falls to nothing at each of the paper's cut-offs."""
        summary = self._run("acp_exploration", "exploration").summary
        self._table("exploration", summary[["method", "seeds", "mean", "low", "high"]])

    def parameters(self) -> None:
        """The coarse-to-fine optimisation, on four working sensors."""
        for method in self.optimised:
            settings = parameters.coarse_to_fine(
                list(paper.SETTINGS[method]), self._grid_runner(method)
            )
            self._table(f"parameters_{method}", settings)

    def _grid_runner(self, method: str) -> Callable[[str, Mapping[str, Any]], Results]:
        def run_grid(stage: str, grids: Mapping[str, Any]) -> Results:
            config = read_source("acp").tables
            config |= {"seeds": parameters.RUNS, "evaluation": {"every": config["steps"]}}
            config |= {"tasks": {"acp": {}}, "methods": {method: config["methods"][method] | grids}}
            return self._run(config, f"parameters_{method}_{stage}")

        return run_grid

    def _run(self, config: Any, name: str) -> Results:
        return rlcmp.run(config, self.folder / name, self.overrides)


PARTS = ("exact", "table_1", "like_for_like", "exploration", "parameters")
