"""Read a CSV file of scores from any other tool."""

import csv
import io
from pathlib import Path

import pandas as pd

from rlcmp.analysis import score_cells
from rlcmp.errors import InputError, located
from rlcmp.files import read_users_text
from rlcmp.manifest import RUN_COLUMNS

MAX_BYTES = 500_000_000
_NEEDED = ("task", "method", "seed", "score")
_OPTIONAL = ("step", "phase")


def read_scores(path: Path) -> pd.DataFrame:
    """The scores in `path`, as a table like `runs.csv` in which every run is final."""
    with located(str(path)):
        table, separator = _read_cells(path)
        if "phase" in table and set(table["phase"]) <= {"tune", "final"}:
            table = table[table["phase"] == "final"]  # One of our own `runs.csv`.
        if table.empty:
            raise InputError("there are no scores under the header.")
        for name in ("task", "method"):
            table[name] = score_cells.labels(table[name])
        table["seed"] = score_cells.seeds(table["seed"])
        for name in table.columns.intersection(["score", "step"]):
            table[name] = score_cells.numbers(table[name], separator)
        _refuse_repeats(table)
    step = table.get("step", 0)
    table = table.assign(phase="final", trial=0, step=step, diverged=False)
    return table[list(RUN_COLUMNS)]


def _read_cells(path: Path) -> tuple[pd.DataFrame, str]:
    """The known columns as text, indexed by line number, and the separator."""
    text = read_users_text(path, MAX_BYTES)
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = {reader.line_num: row for row in reader if "".join(row).strip()}  # noqa: B035
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}. Check its quotes.") from None
    first = next(iter(rows), 1)
    header = [name.strip().lower() for name in rows.pop(first, [])]
    for name in (*_NEEDED, *_OPTIONAL):
        if header.count(name) > 1:
            raise InputError(f"line {first} names the column {name} twice. Remove one.")
    if missing := [name for name in _NEEDED if name not in header]:
        raise InputError(
            f"line {first} has no column {missing[0]}. The first line must name the columns task, "
            f"method, seed and score, and may name step; it has: {', '.join(header)[:200]}."
        )
    width = max(place for place, name in enumerate(header) if name) + 1
    known = {name: header.index(name) for name in (*_NEEDED, *_OPTIONAL) if name in header}
    for line, row in rows.items():
        if len(row) <= max(known.values()) or any(cell.strip() for cell in row[width:]):
            raise InputError(
                f"line {line} has {len(row)} cells, and the header {width}. "
                f"Put quotes around any cell that holds {separator!r}."
            )
    cells = {name: [row[place].strip() for row in rows.values()] for name, place in known.items()}
    return pd.DataFrame(cells, index=list(rows), dtype=object), separator


def _refuse_repeats(table: pd.DataFrame) -> None:
    keys = [name for name in ("task", "method", "seed", "step") if name in table]
    if (repeated := table.duplicated(keys)).any():
        raise InputError(
            f"line {repeated.idxmax()} repeats the {', '.join(keys)} of an earlier line. "
            "Give each run its own seed, and each of its evaluations its own step."
        )
