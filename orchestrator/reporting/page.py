"""One HTML file that works offline."""

import math
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd

from orchestrator.data.classes import choose_focus
from orchestrator.reporting import figures, findings, reliance, sections, wording
from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.methods import methods
from orchestrator.reporting.model import Source
from orchestrator.stats.names import METRICS
from orchestrator.sweep.labels import show
from orchestrator.text import count, duration, listed

MOST_ROWS = 20_000


def _setting(value: Any) -> Any:
    if pd.isna(value):
        return None
    return float(show(float(value))) if type(value) in (int, float) else show(value)


def _status(state: str, tied: bool, folds: int, epoch: Any) -> str:
    if state == "complete":
        return "tied" if tied else state
    return f"{state}, {count(folds, 'fold') if pd.isna(epoch) else count(epoch, 'epoch')}"


def _leaderboard(analysis: Analysis) -> dict[str, Any]:
    board = analysis.board.head(MOST_ROWS)
    metrics = list(dict.fromkeys([analysis.metric, *analysis.source.task.metrics.headline]))
    columns = {
        key: figures.plain_numbers(board[[key, f"{key}_low", f"{key}_high"]]) for key in metrics
    }
    ranks = {name: rank for rank, name in enumerate(analysis.ranked.config_id, 1)}
    differences = analysis.tables["comparisons"].set_index("config_id")
    differences = differences.reindex(
        board.config_id, columns=["difference", "difference_low", "difference_high"]
    )
    ties = board.tied & differences.difference_low.notna().to_numpy()
    axes = analysis.axes
    if analysis.source.ensembles and "backbone" not in axes:  # that column names an ensemble
        axes = ["backbone", *axes]
    return {
        "ids": board.config_id.tolist(),
        "named": all("backbone" in row for row in analysis.source.settings.values()),
        "ranks": [ranks.get(name) for name in board.config_id],
        "status": list(map(_status, board.status, ties, board.folds_done, board.stopped_epoch)),
        "axes": [
            {"name": axis, "values": list(map(_setting, board[axis].tolist()))} for axis in axes
        ],
        "metrics": [
            {"name": METRICS[key].title, "sign": METRICS[key].sign, "values": columns[key]}
            for key in metrics
        ],
        "deviations": figures.plain_numbers(board.get(f"{analysis.metric}_sd", [])),
        "differences": figures.plain_numbers(differences),
    }


def render_page(analysis: Analysis, sources: Sequence[Source]) -> str:
    studies = [source.study for source in sources if source.study]
    classes = analysis.source.classes
    focus = studies[0]["focus"] if studies else choose_focus(dict.fromkeys(classes, 0), None)
    seconds = math.fsum(study["seconds"] for study in studies)
    details = figures.details(analysis)
    drawn = {
        "effects": list(figures.axis_effects(analysis)),
        "rates": list(figures.loss_against_rate(analysis)),
        "fractions": list(figures.learning_curve(analysis)),
        "weight": list(figures.weight_effects(analysis, focus)),
        "contributions": list(figures.contributions(analysis)),
    }
    data = {
        "classes": classes,
        "curve": METRICS[analysis.source.task.metrics.curve].title,
        "metric": METRICS[analysis.metric].title,
        "specificity": analysis.options.specificity,
        "board": _leaderboard(analysis),
        "details": list(details.items()),
        "figures": drawn,
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("orchestrator.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    assets = files("orchestrator.reporting") / "templates"
    return environment.get_template("page.html").render(
        title=analysis.source.name,
        synthetic=any(study["synthetic"] for study in studies),
        answer=list(wording.answer(analysis, sources)),
        cautions=wording.cautions(analysis, sources),
        total=len(analysis.board),
        most_rows=MOST_ROWS,
        detailed=figures.most_details(analysis),
        comparable=len(details),
        drawn=drawn,
        entangled=listed(wording.entangled(analysis)),
        adaptive=listed(wording.adaptive_methods(sources)),
        dropping=any(study["dropped_by"] for study in studies),
        occlusion=list(reliance.occlusion(analysis)),
        decisions=[
            table
            for name in analysis.tables["calibrated"].config_id.unique()
            for table in reliance.decisions(analysis, name)
        ],
        findings=list(findings.findings(analysis)),
        sites=list(findings.sites(analysis)),
        repeats=list(findings.repeats(analysis)),
        ensembles=list(sections.ensembles(analysis)),
        backbones=list(sections.backbones(analysis)),
        subgroups=list(sections.subgroups(analysis)),
        held_out=list(sections.held_out(analysis, sources)),
        data_tables=list(sections.data(analysis, sources)),
        times=list(sections.times(analysis)),
        run_time=duration(seconds),
        problems=[*sections.rungs(analysis), *sections.problems(analysis)],
        galleries=[study["gallery"] for study in studies if study["gallery"]],
        methods=[(source.name, methods(analysis, source)) for source in sources],
        data=data,
        style=(assets / "page.css").read_text("utf-8"),
        scripts=[
            (files("plotly") / "package_data/plotly.min.js").read_text("utf-8"),
            *(
                (assets / f"{name}.js").read_text("utf-8")
                for name in ("figures", "compare", "board")
            ),
        ],
    )
