"""Run the thesis's experiments at any size, and report on the largest of each that is finished."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

import rlcmp
from rlcmp.config.parsing import parse_config
from rlcmp.config.source import read_source
from rlcmp.experiment.plan import Plan
from rlcmp.experiment.stopwatch import estimate_seconds
from rlcmp.store.manifest import FILE_NAME, read_manifest
from rlcmp.studies.continuing import distillation, figures
from rlcmp.studies.continuing.contrasts import Contrast, contrast_table, contrasts_of
from rlcmp.studies.outputs import Outputs

CHAPTERS = {
    "4": ("thesis_queue", "thesis_factory", "thesis_rain", "thesis_rain_cnn"),
    "5": ("thesis_queue_tables", "thesis_factory_tables", "thesis_rain_tables"),
    "6": ("thesis_rain_tables",),
}
"""The shipped configs that each chapter needs."""
_FEWEST_EVALUATION_STEPS = 500


@dataclass(frozen=True)
class Study(Outputs):
    scale: float = 1.0
    """Multiplies the steps of training and evaluation, and the target network's period."""
    overrides: tuple[str, ...] = ()

    def seconds_for(self, name: str) -> float:
        """An estimate for training config `name` on this machine; 0 if it is finished."""
        plan = Plan(parse_config(read_source(self._config(name), self.overrides)))
        return 0.0 if _is_finished(self._folder(name)) else estimate_seconds(plan)

    def train(self, name: str) -> None:
        rlcmp.run(self._config(name), self._folder(name), self.overrides)

    def report(self, chapter: str) -> None:
        contrasts = [x for name in CHAPTERS[chapter] for x in self._contrasts(name)]
        if contrasts:
            {"4": self._chapter_4, "5": self._chapter_5, "6": self._chapter_6}[chapter](contrasts)

    def _chapter_4(self, contrasts: list[Contrast]) -> None:
        self._table("chapter_4", contrast_table(contrasts))
        for task in dict.fromkeys(contrast.task for contrast in contrasts):
            own = [contrast for contrast in contrasts if contrast.task == task]
            self._figure(f"figure_4_{task}", figures.top_curves, own)
            self._figure(f"appendix_b_{task}", figures.random_search, own)

    def _chapter_5(self, contrasts: list[Contrast]) -> None:
        self._table("chapter_5", contrast_table(contrasts))
        self._figure("figure_5_1", figures.observability, contrasts)

    def _chapter_6(self, contrasts: list[Contrast]) -> None:
        pairs = pd.concat([distillation.distil(x) for x in contrasts if x.task == "rain[high]"])
        self._table("chapter_6_pairs", pairs)
        wins = pairs.assign(average_ahead=pairs["linear_average"] > pairs["linear_discounted"])
        self._table("chapter_6", wins.groupby("learner", sort=False).mean().reset_index())
        self._figure("figure_6_1", figures.chain)
        self._figure("figure_6_2", figures.distillation, pairs)

    def _config(self, name: str) -> dict[str, Any]:
        config = read_source(name).tables
        evaluation = config["evaluation"]
        config["steps"], evaluation["every"] = (
            self._scaled(config["steps"]),
            self._scaled(evaluation["every"]),
        )
        evaluation["steps"] = max(self._scaled(evaluation["steps"]), _FEWEST_EVALUATION_STEPS)
        for method in config["methods"].values():
            if method["model"] != "table":
                method["target_period"] = self._scaled(40_000)
        return config

    def _scaled(self, steps: int) -> int:
        return max(round(steps * self.scale), 1)

    def _folder(self, name: str) -> Path:
        return self.folder / f"{name}@{self.scale:g}"

    def _contrasts(self, name: str) -> list[Contrast]:
        finished = [path for path in self.folder.glob(f"{name}@*") if _is_finished(path)]
        largest = max(finished, key=lambda path: float(path.name.split("@")[1]), default=None)
        return [] if largest is None else contrasts_of(rlcmp.load(largest))


def _is_finished(folder: Path) -> bool:
    return (folder / FILE_NAME).is_file() and read_manifest(folder).complete
