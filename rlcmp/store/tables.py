"""Write and read the CSV files of an experiment, in which labels stay text."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from rlcmp.errors import InputError
from rlcmp.system.files import replacing

LABEL_COLUMNS = ("task", "method", "method_a", "method_b", "winner", "name")
# A spreadsheet runs a cell that begins like this, unless an apostrophe goes before it.
_FORMULA = re.compile(r"'*[=+\-@]")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    texts = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    risky = [name for name in texts if any(_escape(x) is not x for x in table[name].unique())]
    table = table.assign(**{str(name): table[name].map(_escape) for name in risky})
    with replacing(path) as scratch:
        table.to_csv(scratch, index=False, lineterminator="\n")


def read_csv(path: Path) -> pd.DataFrame:
    """The table that `write_csv` wrote."""
    try:
        table = pd.read_csv(
            path,
            dtype=dict.fromkeys(LABEL_COLUMNS, str),
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Repeat the `rlcmp run` command to write it again."
        ) from None
    for name in table.columns.intersection(list(LABEL_COLUMNS)):
        if any(unescape(label) is not label for label in table[name].unique()):
            table[name] = table[name].map(unescape)
    return table


def unescape(cell: Any) -> Any:
    escaped = isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell)
    return cell[1:] if escaped else cell


def _escape(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
