"""Draws the report's charts and flows with Matplotlib, at a journal's column widths."""

import io
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import AutoLocator, LogLocator, MaxNLocator, NullFormatter

from orchestrator.reporting.charts.chart import COLOURS, Chart, Series
from orchestrator.reporting.data_tables import Box, Flow

ONE_COLUMN, TWO_COLUMNS, TALLEST = 89 / 25.4, 183 / 25.4, 225 / 25.4  # inches
LETTER, LINE = 0.056, 0.12  # in inches, a letter's generous width and a line of text
DPI = 300
FEW, LONGEST_NAME = 5, 26  # of columns and of letters, in one column of a page
STYLE = {
    "font.size": 7,
    "text.parse_math": False,  # users' text stays text
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "legend.frameon": False,
}
DASHES, SYMBOLS = ("-", "--", ":", "-."), "oDs^P"
SHADES = LinearSegmentedColormap.from_list("", ["#f7fbff", "#005a8d"]).with_extremes(bad="#f1f3f5")


def _wrapped(texts: Sequence[Any], inches: float) -> list[str]:
    return [textwrap.fill(str(text), max(8, int(inches / LETTER))) for text in texts]


def _lines(texts: Sequence[str]) -> list[int]:
    return [text.count("\n") + 1 for text in texts]


def _errors(values: Any, low: Any, high: Any) -> np.ndarray | None:
    return None if low is None else np.abs(np.array([low, high], float) - np.array(values, float))


def _plot(axes: Axes, series: Series, index: int, rows: Any = None) -> Any:
    """With `rows`, its values run across."""
    y, errors = np.array(series.y, float), _errors(series.y, series.low, series.high)
    places = {"x": y, "y": rows, "xerr": errors}
    if rows is None:
        across = _errors(series.x, series.x_low, series.x_high)
        places = {"x": series.x, "y": y, "xerr": across, "yerr": errors}
    return axes.errorbar(
        **places,
        color=COLOURS[index % len(COLOURS)],
        linestyle="none" if series.style == "marks" else DASHES[index % len(DASHES)],
        marker="" if series.style == "line" else SYMBOLS[index % len(SYMBOLS)],
        elinewidth=0.7,
        capsize=1.5,
    )


def _legend(axes: Axes, handles: list[Any], chart: Chart, width: float) -> float:
    """Returns its height."""
    names = _wrapped([series.name for series in chart.series], width - 0.6)
    across = max(1, int(width / (0.45 + LETTER * max(map(len, names)))))
    axes.figure.legend(handles, names, loc="outside upper center", ncols=across, columnspacing=1)
    return LINE * 1.3 * math.ceil(sum(_lines(names)) / across)


def _plane(axes: Axes, chart: Chart, width: float) -> float:
    handles = [_plot(axes, series, index) for index, series in enumerate(chart.series)]
    axes.set(xlabel=chart.x, ylabel=chart.y)
    if chart.diagonal:
        axes.plot([0, 1], [0, 1], ":", color="#aab4be", linewidth=0.7, zorder=0)
    if chart.unit:
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    if chart.x == "epoch":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if chart.log:
        axes.set(xscale="log", yscale="log", ylim=chart.range)
        # The default labels are written as mathematics.
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(AutoLocator() if high < 8 * low else LogLocator(subs=(1, 3)))
        if len(rates := {x for series in chart.series for x in series.x}) <= FEW:
            axes.set_xticks(sorted(rates))
    return (3.1 if chart.unit else 2.3) + _legend(axes, handles, chart, width)


def _bars(axes: Axes, chart: Chart, width: float) -> float:
    names, step = chart.series[0].x, 0.8 / len(chart.series)
    rows = np.arange(len(names)) - 0.4 + step / 2
    handles = [
        axes.barh(rows + index * step, np.array(one.y, float), step, color=COLOURS[index])
        for index, one in enumerate(chart.series)
    ]
    return _name_rows(axes, chart, width) + _legend(axes, handles, chart, width)


def _name_rows(axes: Axes, chart: Chart, width: float) -> float:
    names = _wrapped(chart.series[0].x, width / 2.4)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=chart.y, xlim=chart.range, ylim=(len(names) - 0.5, -0.5))
    return 0.55 + len(names) * (0.08 + LINE * max(_lines(names)))


def _levels(axes: Axes, chart: Chart, width: float) -> float:
    handles = [_plot(axes, one, i, np.arange(len(one.x))) for i, one in enumerate(chart.series)]
    return _name_rows(axes, chart, width) + _legend(axes, handles, chart, width)


def _ranking(axes: Axes, chart: Chart, width: float) -> float:
    """Its rows are placed in inches, each under its own name."""
    (series,), depth, rows = chart.series, 0.0, []

    def label(text: str, colour: str) -> float:
        (lines,) = _wrapped([text], width - 0.2)
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5, "alpha": 0.8}
        place: dict[str, Any] = {
            "transform": axes.get_yaxis_transform(),
            "va": "top",
            "in_layout": False,
        }
        axes.text(0, depth, lines, color=colour, bbox=backing, **place)
        return LINE * _lines([lines])[0]

    if chart.baseline:
        depth += label(f"Dashed: {chart.baseline[0]}", COLOURS[1]) + 0.06
        axes.axvline(chart.baseline[1], color=COLOURS[1], linestyle="--", zorder=0)
    for name in series.x:
        depth += label(name, "black") + 0.16
        rows.append(depth - 0.11)
    _plot(axes, series, 0, rows)
    axes.set(xlabel=chart.y, xlim=chart.range, ylim=(depth, 0), yticks=[])
    axes.spines.left.set_visible(False)
    return depth + 0.45


def _grid(axes: Axes, chart: Chart, width: float) -> float:
    """Rectangles, since an image would be a bitmap in the PDF."""
    columns, each = chart.series[0].x, width * 0.62 / len(chart.series[0].x)
    size = min(
        7,
        7
        * each
        / LETTER
        / max(len(w) for s in chart.series for t in s.text for w in (*t.split(), "0")),
    )
    for row, series in enumerate(chart.series):
        for column, (shade, text) in enumerate(
            zip(np.array(series.y, float), series.text, strict=True)
        ):
            edge = COLOURS[4] if series.marked and series.marked[column] else "none"
            look = {"facecolor": SHADES(shade), "edgecolor": edge, "linewidth": 1.4}
            axes.add_patch(Rectangle((column - 0.47, row - 0.44), 0.94, 0.88, **look))
            ink = "white" if shade > 0.55 else "black"
            axes.text(
                column, row, text, ha="center", va="center", color=ink, size=size, in_layout=False
            )
    names = _wrapped([series.name for series in chart.series], width * 0.32)
    is_crowded = any(LETTER * len(word) > each for name in columns for word in name.split())
    slant: dict[str, Any] = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    )
    axes.set_xticks(range(len(columns)), _wrapped(columns, 1.6 if is_crowded else each), **slant)
    axes.set_yticks(range(len(names)), names)
    axes.set(
        xlabel=chart.x,
        ylabel=chart.y,
        xlim=(-0.5, len(columns) - 0.5),
        ylim=(len(names) - 0.5, -0.5),
    )
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    lines = max(_lines([*names, *(text for one in chart.series for text in one.text)]))
    return 0.55 + 0.5 * is_crowded + len(names) * (0.1 + LINE * lines)


def _flow(axes: Axes, flow: Flow, width: float) -> float:
    """Placed in inches: a stem runs down the left, with a branch to each box on the right."""
    depth, stem, indent = 0.04, 0.35, 0.75
    arrow = {"arrowstyle": "-|>", "color": "black", "linewidth": 0.6, "shrinkA": 0, "shrinkB": 0}

    def box(lines: Box, left: float, colour: str = "white") -> tuple[float, float]:
        nonlocal depth
        heading, *rest = _wrapped(lines, (width - left - 0.3) * 0.92)
        top, height = depth, 0.1 + LINE * sum(_lines([heading, *rest]))
        span = width - indent - 0.04
        axes.add_patch(
            Rectangle((left, top), span, height, facecolor=colour, edgecolor="black", linewidth=0.6)
        )
        axes.text(left + 0.07, top + 0.06, heading, va="top", weight="bold")
        axes.text(left + 0.07, top + 0.06 + LINE * _lines([heading])[0], "\n".join(rest), va="top")
        depth += height + 0.14
        return top, top + height

    def branch(lines: Box) -> float:
        middle = sum(box(lines, indent)) / 2
        axes.annotate("", (indent, middle), (stem, middle), arrowprops=arrow)
        return middle

    _, start = box(flow.found, 0.02)
    branch(flow.left_out)
    top, bottom = box(flow.analysed, 0.02, "#eef6fb")
    axes.annotate("", (stem, top), (stem, start), arrowprops=arrow)
    axes.plot([stem, stem], [bottom, max([bottom, *map(branch, flow.parts)])], "k-", linewidth=0.6)
    axes.set(xlim=(0, width), ylim=(depth - 0.1, 0))
    axes.set_axis_off()
    return depth


_KINDS: dict[str, Callable[[Axes, Any, float], float]] = {
    "plane": _plane,
    "bars": _bars,
    "levels": _levels,
    "ranking": _ranking,
    "grid": _grid,
    "flow": _flow,
}


def drawn(item: Chart | Flow) -> Iterator[tuple[str, bytes]]:
    """Each kind of file. The caption is left to the manuscript."""
    kind, is_wide = "flow", False
    if isinstance(item, Chart):
        kind, first = item.kind, item.series[0]
        names = [one.name for one in item.series] if kind == "grid" else first.x
        is_wordy = kind in ("grid", "levels", "bars") and max(map(len, names)) > LONGEST_NAME
        is_wide = is_wordy or (kind == "grid" and len(first.x) > FEW)
    width, files = TWO_COLUMNS if is_wide else ONE_COLUMN, {}
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure(layout="constrained")
        figure.set_size_inches(width, min(TALLEST, _KINDS[kind](figure.add_subplot(), item, width)))
        for extension, stamp in (("pdf", "CreationDate"), ("png", "Software")):
            files[extension] = content = io.BytesIO()
            figure.savefig(content, format=extension, dpi=DPI, metadata={stamp: None})
            figure.set_layout_engine("none")  # it is half of the time
    yield from ((extension, content.getvalue()) for extension, content in files.items())
