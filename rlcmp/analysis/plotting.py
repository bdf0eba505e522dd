"""What all figures share: colours, a grid of panels, labels that stay text, and saving."""

import functools
import io
import logging
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rlcmp.system.files import replacing

# Okabe and Ito's palette, less its yellow. Past seven methods, dashes and markers tell them apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^DvPX*<>ph"
_WIDE_FONTS = (
    "Noto Sans CJK",
    "Noto Sans SC",
    "Droid Sans Fallback",
    "PingFang",
    "Microsoft YaHei",
)
GREY = "#666666"


@contextmanager
def house_style() -> Iterator[None]:
    """Draw and save inside this. It leaves the user's own matplotlib settings alone."""
    settings: Any = {
        "font.family": _fonts(),
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#e8e8e8",
        "legend.frameon": False,
        "lines.markersize": 4,
        "text.parse_math": False,
        "pdf.fonttype": 42,
        "svg.fonttype": "none",
        "svg.hashsalt": "rlcmp",
    }
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(settings)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def line_style(index: int) -> dict[str, Any]:
    """The colour, dashes and marker of series number `index`."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "linestyle": _DASHES[index // len(COLOURS) % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
    }


def panels(
    titles: Sequence[str], columns: int = 3, height: float = 2.9, width: float | None = None
) -> tuple[Figure, list[Axes]]:
    """A figure with a panel for each title."""
    columns = 2 if len(titles) == 4 and columns == 3 else min(columns, len(titles))
    rows = math.ceil(len(titles) / columns)
    size = width or min(3.4 * columns + 3, 10.5), height * rows + 0.6
    figure = Figure(size, layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(wrapped(title, 110 // columns))
    return figure, axes


def add_legend(figure: Figure, styles: dict[str, dict[str, Any]]) -> None:
    """One legend under all panels, which grows the figure rather than squeezing them."""
    labels = [wrapped(label, 45) for label in styles]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    columns = min(max(int(figure.get_figwidth() / (0.075 * longest + 0.8)), 1), len(labels))
    lines = sum(label.count("\n") + 1 for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(lines / columns))
    handles = [Line2D([], [], **style) for style in styles.values()]
    legend = figure.legend(handles, ["x"] * len(labels), loc="outside lower center", ncols=columns)
    # Set afterwards, since matplotlib drops a label that begins with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def count_axis(panel: Axes, label: str) -> None:
    """Write the x axis as 200k and 1.5M."""
    panel.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    panel.xaxis.set_major_locator(ticker.MaxNLocator(5))
    panel.set_xlabel(label)


def log_axis(panel: Axes, base: int = 10) -> None:
    """A logarithmic x axis whose ticks need no maths text."""
    panel.set_xscale("log", base=base)
    panel.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    panel.xaxis.set_minor_locator(ticker.NullLocator())
    low, high = panel.get_xlim()
    if base == 10 and high < 100 * low:
        multiples = (1, 2, 5) if high < 10 * low else (1, 3)
        panel.xaxis.set_major_locator(ticker.LogLocator(subs=multiples))


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…") if len(text) > width else text


def save(figure: Figure, stem: Path, formats: Sequence[str] = ("png", "pdf")) -> None:
    _freeze_layout(figure)
    for suffix in formats:
        with replacing(stem.with_name(f"{stem.name}.{suffix}")) as scratch:
            metadata = {"CreationDate": None} if suffix == "pdf" else None
            figure.savefig(scratch, format=suffix, dpi=150, metadata=metadata)


def as_svg(figure: Figure) -> bytes:
    """With its text as text, which a browser can show in any script."""
    _freeze_layout(figure)
    figure.savefig(buffer := io.BytesIO(), format="svg", dpi=150, metadata={"Date": None})
    return buffer.getvalue()


def _freeze_layout(figure: Figure) -> None:
    """Lay the figure out once, not once for each format."""
    if (engine := figure.get_layout_engine()) is not None:
        engine.execute(figure)
        figure.set_layout_engine(None)


@functools.cache
def _fonts() -> list[str]:
    installed = sorted({font.name for font in font_manager.fontManager.ttflist})
    wide = [name for name in installed if name.startswith(_WIDE_FONTS)]
    return ["DejaVu Sans", *wide[:1], "sans-serif"]
