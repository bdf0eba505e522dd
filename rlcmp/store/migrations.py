"""Read what an earlier format stored. Nothing on disk changes until more is trained there."""

import json
from pathlib import Path
from typing import Any

_BY_CRITERION = ("q_learning", "sarsa", "pqn", "ppo")
_OTHER_METHODS = ("monte_carlo", "genetic", "random_search", "evolution")


def manifest_from_format_1(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Format 2 has the fingerprints in the batches, the rows of `runs.csv`, and whole looks."""
    fields["format_1_fingerprints"] = fields.pop("fingerprints")
    for method in fields["config"]["methods"].values():
        method |= _settings_of_format_1(method)
    fields["config"]["tuning"] = {"search": "random", "across_tasks": False}
    fields["rows"] = _rows_of_last_verdict(fields, folder)
    return fields | _looks_of_format_1(fields["config"], fields["looks"], fields.pop("compared"))


def _looks_of_format_1(
    config: dict[str, Any], counts: list[int], compared: list[list[str]]
) -> dict[str, Any]:
    """A look was then a number of seeds, at which all pairs were compared."""
    methods: dict[str, list[str]] = {}
    for task, method in compared:
        methods.setdefault(task, []).append(method)
    asked = {
        task: {"methods": labels, "verdict": {}, "evaluation": config["tasks"][task]["evaluation"]}
        for task, labels in methods.items()
    }
    return {
        "looks": [{task: x | {"rounds": [n]} for task, x in asked.items()} for n in counts],
        "seeds": {task: dict.fromkeys(labels, counts[-1]) for task, labels in methods.items()},
        "tuned_for": dict.fromkeys(config["tasks"], "final"),
    }


def _settings_of_format_1(method: dict[str, Any]) -> dict[str, Any]:
    """What a built-in method always did then, in the options that now choose it."""
    name, settings = method["name"], dict[str, Any]()
    has_network = method.get("model") != "table"
    if name in _BY_CRITERION:
        settings |= {"normalise_rewards": False, "time_unit": "clock"}
    if has_network and name in (*_BY_CRITERION, *_OTHER_METHODS):
        settings["normalise_observations"] = False
    if has_network and name in ("q_learning", "sarsa"):
        settings["optimizer"] = "rmsprop"
    if name == "ppo":
        settings["early_entropy"] = 0.0
    if "activation" in method and name in ("q_learning", "sarsa", "monte_carlo"):
        settings["layer_norm"] = False
    return settings


def _rows_of_last_verdict(fields: dict[str, Any], folder: Path) -> int:
    """Counted in the batches. With some of them gone, the table has to be taken as it is."""
    if not fields["looks"]:
        return 0
    rows, is_evaluation = 0, fields["trained_in"] != "."
    try:
        for name in fields["batches"]:
            path = folder / fields["trained_in"] / "checkpoints" / name / "batch.json"
            batch = json.loads(path.read_text(encoding="utf-8"))
            kept = {tick for _, _, ticks in batch["policies"] for tick in ticks}
            steps = [
                steps for tick, steps, *_ in batch["scores"] if tick in kept or not is_evaluation
            ]
            for place, (task, method, _, seed, _) in enumerate(batch["runs"]):
                if [task, method] in fields["compared"] and seed < fields["looks"][-1]:
                    rows += len({evaluation[place] for evaluation in steps})
    except (OSError, ValueError):
        return 0
    return rows
