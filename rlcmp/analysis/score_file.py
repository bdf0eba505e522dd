"""Read a CSV file of scores from any other tool."""

import csv
import re
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pandas as pd

from rlcmp.analysis import score_cells
from rlcmp.config import limits
from rlcmp.config.columns import RUN_COLUMNS
from rlcmp.errors import InputError, located
from rlcmp.system.files import read_users_text

MAX_BYTES = 500_000_000
_NEEDED = ("task", "method", "seed", "score")
_OPTIONAL = ("step", "phase", "diverged")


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
        if "diverged" in table:
            table["diverged"] = score_cells.truths(table["diverged"])
        _refuse_repeats(table)
        _refuse_too_many(table)
    step, diverged = table.get("step", 0), table.get("diverged", False)
    table = table.assign(phase="final", trial=0, step=step, diverged=diverged)
    return table[list(RUN_COLUMNS)]


def _read_cells(path: Path) -> tuple[pd.DataFrame, str]:
    """The known columns as text, indexed by line number, and the separator."""
    text = read_users_text(path, MAX_BYTES)
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    rows = _rows(text, separator)
    first, header = next(rows, (1, []))
    header = [name.strip().lower() for name in header]
    known = _known_columns(header, first)
    width = max(place for place, name in enumerate(header) if name) + 1
    last = max(known.values())
    lines = []
    cells: dict[str, list[str]] = {name: [] for name in known}
    for line, row in rows:
        if len(row) <= last or "".join(row[width:]).strip():
            raise InputError(
                f"line {line} has {len(row)} cells, and the header {width}. "
                f"Put quotes around any cell that holds {separator!r}."
            )
        lines.append(line)
        for name, place in known.items():
            cell = row[place].strip()
            # All but the scores repeat, and one copy of each saves gigabytes on a large file.
            cells[name].append(cell if name == "score" else sys.intern(cell))
    return pd.DataFrame(cells, index=lines, dtype=object), separator


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line on which it starts."""
    lines = chain((match[0] for match in re.finditer(r".*\n|.+", text)), ["\n"])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = end = 0
    try:
        for row in reader:
            start, end = end + 1, reader.line_num
            if "".join(row).strip():
                yield start, row
    except csv.Error as error:
        raise InputError(f"line {end + 1}: {error}. Check its quotes.") from None
    if row:  # The added blank line went into a cell, as did every line since the quote.
        raise InputError(f"line {start} opens a quote that is never closed. Close or remove it.")


def _known_columns(header: list[str], line: int) -> dict[str, int]:
    """The place of each column that is read."""
    for name in (*_NEEDED, *_OPTIONAL):
        if header.count(name) > 1:
            raise InputError(f"line {line} names the column {name} twice. Remove one.")
    if missing := [name for name in _NEEDED if name not in header]:
        raise InputError(
            f"line {line} has no column {missing[0]}. The first line must name the columns task, "
            f"method, seed and score, and may name step; it has: {', '.join(header)[:200]}."
        )
    return {name: header.index(name) for name in (*_NEEDED, *_OPTIONAL) if name in header}


def _refuse_repeats(table: pd.DataFrame) -> None:
    keys = [name for name in ("task", "method", "seed", "step") if name in table]
    if (repeated := table.duplicated(keys)).any():
        raise InputError(
            f"line {repeated.idxmax()} repeats the {', '.join(keys)} of an earlier line. "
            "Give each run its own seed, and each of its evaluations its own step."
        )


def _refuse_too_many(table: pd.DataFrame) -> None:
    seeds = table.groupby(["task", "method"])["seed"].nunique()
    limits.check_seed_counts(seeds)
    for name, count, most in (
        ("tasks", table["task"].nunique(), limits.MAX_LABELS),
        ("methods", table["method"].nunique(), limits.MAX_LABELS),
        ("runs", seeds.sum(), limits.MAX_RUNS),
    ):
        if count > most:
            raise InputError(
                f"there are {count:,} {name}, and the limit is {most:,}. Split the file."
            )
