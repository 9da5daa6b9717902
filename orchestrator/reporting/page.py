"""One HTML file that works offline."""

import base64
from collections.abc import Sequence
from dataclasses import asdict
from importlib.resources import files
from typing import Any

import jinja2

from orchestrator.reporting import board
from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.cells import Table, as_csv
from orchestrator.reporting.charts.chart import COLOURS
from orchestrator.reporting.charts.details import MOST_MARKS, Details, size_on_page
from orchestrator.reporting.contents import Contents
from orchestrator.reporting.model import Source
from orchestrator.stats.names import METRICS
from orchestrator.text import slug

# Plotly takes 5 MB, and the page should stay small enough to mail.
MOST_BYTES_OF_DATA = 5_800_000
ROWS_WITHOUT_SCRIPTS = 50
SCRIPTS = ("page", "state", "charts", "search", "board", "compare")


def _comparison(details: Details, ids: list[str], room: int) -> dict[str, Any]:
    analysis, specificity = details.analysis, details.analysis.options.specificity
    found = details.within(ids, room)
    titles = {key: metric.title for key, metric in METRICS.items()}
    titles |= {
        "f1": "F1",
        "sensitivity_at_specificity": f"sensitivity at {specificity} specificity",
    }
    has_repeats = analysis.source.has_repeats
    return {
        "details": [found.get(name) for name in ids],
        "grids": list(details.grids),
        "kinds": [{"chart": asdict(chart), "lines": lines} for chart, lines in details.kinds],
        "classes": analysis.source.classes,
        "noun": analysis.source.task.noun,
        "focus": analysis.focus,
        "measures": [titles.get(key, key) for key in analysis.source.task.metrics.by_class],
        "folds": [f"repeat {r}, " * has_repeats + f"fold {fold}" for r, fold in details.folds],
        "confusion": details.confusion_title,
        "mostMarks": MOST_MARKS,
    }


def _csv_link(table: Table) -> str:
    return f"data:text/csv;base64,{base64.b64encode(as_csv(table)).decode()}"


def render_page(analysis: Analysis, sources: Sequence[Source], contents: Contents) -> str:
    studies = [source.study for source in sources if source.study]
    stored = filter(None, (study["gallery"] for study in studies))
    galleries = [gallery | {"name": analysis.name(gallery["config_id"])} for gallery in stored]
    charts = {"answer": contents.leaders} | {one.id: one.charts for one in contents.sections}
    data: dict[str, Any] = {
        "colours": COLOURS,
        "board": board.data(analysis),
        "charts": {name: list(map(asdict, some)) for name, some in charts.items()},
    }
    room = MOST_BYTES_OF_DATA - size_on_page([data, galleries])
    data["comparison"] = _comparison(contents.details, data["board"]["ids"], room)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("orchestrator.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {"csv_link": _csv_link, "slug": slug}
    assets = files("orchestrator.reporting") / "templates"
    return environment.get_template("page.html").render(
        title=analysis.source.name,
        synthetic=any(study["synthetic"] for study in studies),
        answer=contents.answer,
        cautions=contents.cautions,
        total=len(analysis.board),
        fixed_board=board.table(analysis, ROWS_WITHOUT_SCRIPTS),
        comparable=sum(map(bool, data["comparison"]["details"])),
        sections=contents.sections,
        galleries=galleries,
        methods=contents.methods.items(),
        data=data,
        style=(assets / "page.css").read_text("utf-8"),
        scripts=[
            (files("plotly") / "package_data/plotly.min.js").read_text("utf-8"),
            *((assets / f"{name}.js").read_text("utf-8") for name in SCRIPTS),
        ],
    )
