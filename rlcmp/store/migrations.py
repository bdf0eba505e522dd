"""Read what an earlier format stored. Nothing on disk changes until more is trained there."""

import json
from pathlib import Path
from typing import Any


def manifest_from_format_1(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Format 2 moved the fingerprints into the batches, and counts the rows of `runs.csv`."""
    fields["format_1_fingerprints"] = fields.pop("fingerprints")
    return fields | {"rows": _rows_of_last_verdict(fields, folder)}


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
