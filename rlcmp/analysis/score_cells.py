"""Turn a score file's columns of text, indexed by line number, into labels and numbers."""

import re
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd

from rlcmp.errors import InputError, notify
from rlcmp.store.tables import unescape

# Either a number with three decimals, or one whose thousands are grouped.
_AMBIGUOUS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
# An exponent needs its sign, or the hash 12e3 would be a number.
_NUMERIC_SEED = re.compile(r"[+-]?\d{1,40}([.,]\d*)?([eE]\+\d\d?)?")
_TRUTHS = dict.fromkeys(("true", "yes", "1", "1.0"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "0", "0.0", ""), False)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_INVISIBLE = re.compile(r"[\s\xad\u200b-\u200f\u2060\ufeff]")


def labels(cells: pd.Series) -> pd.Series:
    if (cells == "").any():
        line = (cells == "").idxmax()
        raise InputError(f"line {line} has no {cells.name}. Fill it in on every line.")
    written = cells.drop_duplicates()
    composed = written.str.normalize("NFC")  # An accent can be a character of its own.
    spellings: dict[str, str] = {}
    for line, label in composed.items():
        if _CONTROL.search(label):
            raise InputError(
                f"line {line} has the {cells.name} {label!r}. Remove its control characters."
            )
        if (first := spellings.setdefault(_as_it_looks(label), label)) != label:
            raise InputError(
                f"line {line} has the {cells.name} {label!r}, and an earlier line {first!r}. "
                "Spell them alike, or set them further apart."
            )
    return cells.map(dict(zip(written, composed.map(unescape), strict=True))).astype(str)


def seeds(cells: pd.Series) -> pd.Series:
    """Labels, in which a whole number has one spelling: 7, 07 and 7.0 are the same seed."""
    written = cells.drop_duplicates()
    plain = written.map(_plain_seed)
    if (unsure := written.str.fullmatch(_AMBIGUOUS) & plain.duplicated(keep=False)).any():
        raise _grouping_error(written, unsure)
    return labels(cells.map(dict(zip(written, plain, strict=True))))


def truths(cells: pd.Series) -> pd.Series:
    """Yes or no, as tools spell them. An empty cell is a no."""
    values = cells.str.lower().map(_TRUTHS)
    if (bad := values.isna()).any():
        raise InputError(f"{_first(cells, bad)}. Write true or false.")
    return values.astype(bool)


def numbers(cells: pd.Series, separator: str) -> pd.Series:
    """The scores or the steps. `separator` is the file's, which hints at its decimal mark."""
    text = cells.str.replace("−", "-")
    marked = text[text.str.contains("[.,]")]
    points = not marked.str.contains(",", regex=False).all()
    if separator != "," and not points:
        text = text.str.replace(",", ".")
    values = pd.to_numeric(text, errors="coerce")
    if (bad := ~np.isfinite(values.astype(float))).any():
        cure = " Give a failed run the score of random play." * (cells.name == "score")
        raise InputError(
            f"{_first(cells, bad)}. Write a finite number, with a decimal point and no grouping."
            + cure
        )
    # One cell such as 0.125 or 2.5 would show what the mark means in the whole column.
    if len(marked) and (unsure := marked.str.fullmatch(_AMBIGUOUS)).all():
        _check_decimals(cells, unsure, separator, points=points)
    # pandas' own parser can be off in the last digit.
    return values if values.dtype.kind == "i" and cells.name == "step" else text.map(float)


def _check_decimals(cells: pd.Series, unsure: pd.Series, separator: str, *, points: bool) -> None:
    """Refuse the `unsure` cells, such as 1.234, unless the file bears out their decimals."""
    # If every cell is such, a wrong reading changes their scale but not their order.
    alike = len(unsure) == len(cells)
    is_score = cells.name == "score"
    if separator == "," and (is_score or alike):
        return  # Where points group thousands, commas mark decimals and do not separate cells.
    if not (points and is_score and alike):
        raise _grouping_error(cells, unsure)
    notify(f"{_first(cells, unsure)}. Points are read as decimal points, not as grouping.")


def _as_it_looks(label: str) -> str:
    """The same for labels that a reader would take for one."""
    return _INVISIBLE.sub("", unicodedata.normalize("NFKC", label)).casefold().rstrip(".")


def _plain_seed(seed: str) -> str:
    if not _NUMERIC_SEED.fullmatch(seed):
        return seed
    value = Decimal(seed.replace(",", "."))  # A float would merge 64-bit seeds.
    return str(int(value)) if value == int(value) else seed


def _grouping_error(cells: pd.Series, unsure: pd.Series) -> InputError:
    cell = cells[unsure.idxmax()]
    return InputError(
        f"{_first(cells, unsure)}, which may have decimals or grouped thousands. Write the column "
        f"without grouping ({re.sub('[.,]', '', cell)}), or with a fourth decimal ({cell}0)."
    )


def _first(cells: pd.Series, chosen: pd.Series) -> str:
    line = chosen.idxmax()
    return f"line {line} has the {cells.name} {cells[line]!r}"
