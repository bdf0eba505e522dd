"""Write the findings out: `report.html`, `comparisons.csv`, the figures and the tables."""

import base64
import textwrap
from collections.abc import Iterator
from pathlib import Path

import jinja2
from matplotlib.figure import Figure
from tabulate import tabulate

from rlcmp.analysis import plotting, score_figures, table_formats, tuning_figures
from rlcmp.analysis.findings import Findings
from rlcmp.store.tables import write_csv
from rlcmp.system.files import write_text

_SHOWN_ROWS = 60
_SHOWN_NOTICES = 5
_PAGE_PAIRS = 20_000


def write_report(findings: Findings, folder: Path) -> None:
    write_csv(folder / "comparisons.csv", findings.comparisons)
    for name, table in findings.tables().items():
        table_formats.write_table(table, folder / "tables", name)
    if findings.recommended:
        write_text(folder / "tables" / "recommended.toml", findings.recommended + "\n")
    images = {}
    with plotting.house_style():
        for name, figure in _figures(findings):
            plotting.save(figure, folder / "figures" / name)
            images[name] = _embedded(figure)
    write_text(folder / "report.html", _render("report.html", findings, images))


def notebook_html(findings: Findings) -> str:
    """The verdict, the summary and the first figure."""
    with plotting.house_style():
        images = {"first": _embedded(next(_figures(findings))[1])}
    return _render("notebook.html", findings, images)


def terminal_text(findings: Findings) -> str:
    """The summary, and then the verdict."""
    headers = ["task", "method", "seeds", "mean", "deviation", "diverged"]
    summary = findings.summary[headers]
    shown = table_formats.readable(summary.head(_SHOWN_ROWS))
    sides = ["left"] * 2 + ["right"] * 4
    table = tabulate(shown.to_numpy().tolist(), headers, disable_numparse=True, colalign=sides)
    more = f"\n(and {len(summary) - _SHOWN_ROWS} more rows)" * (len(summary) > _SHOWN_ROWS)
    return f"{table}{more}\n\n{verdict_text(findings)}"


def verdict_text(findings: Findings) -> str:
    paragraphs = [f"Verdict on {task}: {' '.join(x)}" for task, x in findings.verdicts.items()]
    paragraphs += [f"Note: {notice}" for notice in findings.notices[:_SHOWN_NOTICES]]
    if (more := len(findings.notices) - _SHOWN_NOTICES) > 0:
        paragraphs.append(f"The report has {more} more such notes.")
    paragraphs += filter(None, [findings.error_rate])
    wrapper = textwrap.TextWrapper(100, break_long_words=False, break_on_hyphens=False)
    return "\n\n".join(map(wrapper.fill, paragraphs))


def _figures(findings: Findings) -> Iterator[tuple[str, Figure]]:
    evidence = findings.evidence
    if evidence.runs["step"].any():
        yield "learning_curves", score_figures.learning_curves(evidence)
    yield "final_scores", score_figures.final_scores(findings)
    if len(findings.across_tasks):
        yield "across_tasks", score_figures.across_tasks(findings)
    if len(evidence.tuning):
        yield "tuning_budget", tuning_figures.tuning_budget(evidence)
        if (figure := tuning_figures.sensitivity(evidence)) is not None:
            yield "sensitivity", figure


def _embedded(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(plotting.as_svg(figure)).decode()


def _render(template: str, findings: Findings, images: dict[str, str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rlcmp.analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "formats": table_formats,
        "max_panels": score_figures.MAX_PANELS,
        "task_panels": score_figures.task_panels(findings.evidence),
        "pairs_per_task": _PAGE_PAIRS // len(findings.evidence.tasks),
    }
    return environment.get_template(template).render(findings=findings, images=images)
