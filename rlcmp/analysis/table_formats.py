"""Tables for people: rounded, and as Markdown or LaTeX in which labels stay text."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tabulate import tabulate

from rlcmp.analysis.wording import number
from rlcmp.store.tables import write_csv
from rlcmp.system.files import write_text

MAX_ROWS = 2_000
"""Longer tables are cut here; their CSV files are whole."""
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # At the start of a row these extend its \\.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "∞": r"$\infty$",
}


def write_table(table: pd.DataFrame, folder: Path, name: str) -> None:
    """As CSV, Markdown and LaTeX."""
    write_csv(folder / f"{name}.csv", table)
    write_text(folder / f"{name}.md", as_markdown(table))
    write_text(folder / f"{name}.tex", as_latex(table))


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """`table` as text, with spaces in its headings."""
    text = table.head(MAX_ROWS).astype(object).map(_cell)
    return text.rename(columns=lambda name: str(name).replace("_", " "))


def is_numeric(table: pd.DataFrame) -> list[bool]:
    return [pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes]


def as_markdown(table: pd.DataFrame) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", text)

    text = readable(table).map(escape)
    sides = ["right" if numeric else "left" for numeric in is_numeric(table)]
    rows, headers = text.to_numpy().tolist(), [escape(name) for name in text.columns]
    return tabulate(rows, headers, "pipe", disable_numparse=True, colalign=sides) + "\n"


def as_latex(table: pd.DataFrame) -> str:
    """A `tabular`, which needs the package booktabs."""

    def row(cells: Any) -> str:
        return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

    text, sides = readable(table), "".join("lr"[numeric] for numeric in is_numeric(table))
    head = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", row(text.columns), r"\midrule"]
    return "\n".join([*head, *map(row, text.to_numpy()), r"\bottomrule", "\\end{tabular}\n"])


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float):
        return number(value) if math.isfinite(value) else "∞" if value > 0 else "-∞"
    return " ".join(str(value).splitlines())
