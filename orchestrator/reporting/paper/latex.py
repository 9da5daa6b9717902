"""Tables, figures and text in LaTeX. Users' text stays text."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator

from orchestrator.reporting.cells import Cell, Table

PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper, textwidth=183mm, vmargin=20mm]{geometry}
\usepackage{array, booktabs, graphicx}
"""
LINES_ON_A_PAGE = 50
LONG_TEXT = 28  # letters, beyond which a column wraps
WRAPPED = r">{\raggedright\arraybackslash}p{%.2f\linewidth}"
_SIGNS = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: "{" + sign + "}" for sign in "[]*"},  # `\\` would take these for its own
    **{sign: f"${sign}$" for sign in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    **{
        letter: "$\\" + unicodedata.name(letter).split()[-1].lower().replace("md", "mbd") + "$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
}


def escaped(text: str) -> str:
    line = re.sub(r"[\s\x00-\x1f]+", " ", text)
    return re.sub("-(?=-)", "-{}", line.translate(str.maketrans(_SIGNS)))


def _stacked(lines: list[str], side: str) -> str:
    return rf"\begin{{tabular}}[{side}]{{@{{}}r@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def _cell(cell: Cell) -> str:
    """An id is left out, since the name says it all."""
    if cell.values and cell.note:
        return _stacked([escaped(cell.text), rf"\scriptsize({escaped(cell.note)})"], "t")
    return escaped(cell.text).replace(r"\_", r"\_\allowbreak{}")


def _pages(table: Table) -> Iterator[list[list[Cell]]]:
    """A float cannot break, so a long table becomes several."""
    rows, lines = list[list[Cell]](), 0
    for row in table.rows:
        own = max(1 + max(bool(cell.note), len(cell.text) // 40) for cell in row)
        if rows and lines + own > LINES_ON_A_PAGE:
            yield rows
            rows, lines = [], 0
        rows.append(row)
        lines += own
    yield rows


def table_floats(table: Table, label: str) -> Iterator[str]:
    is_long = [
        any(len(row[k].text) > LONG_TEXT for row in table.rows) for k in range(len(table.header))
    ]
    kinds = zip(table.numeric, is_long, strict=True)
    columns = "".join("r" if numeric else WRAPPED % 0.3 if long else "l" for numeric, long in kinds)
    header = [
        _stacked(list(map(escaped, textwrap.wrap(name, 16, break_long_words=False))), "b")
        if numeric
        else escaped(name)
        for name, numeric in zip(table.header, table.numeric, strict=True)
    ]
    for number, rows in enumerate(_pages(table)):
        caption = escaped(table.caption) + " (continued)" * bool(number)
        yield "\n".join(
            [
                r"\begin{table*}[htbp]\centering\footnotesize",
                rf"\caption{{{caption}}}"
                + rf"\label{{tab:{label}}}" * (not number)
                + r"\smallskip",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{columns}}}\toprule",
                " & ".join(header) + r" \\ \midrule",
                *(" & ".join(map(_cell, row)) + r" \\[2pt]" for row in rows),
                r"\bottomrule\end{tabular}}",
                *[rf"\par\smallskip {escaped(table.footnote)}"] * bool(table.footnote.strip()),
                "\\end{table*}\n",
            ]
        )


def figure_float(name: str, caption: str) -> str:
    return (
        rf"\begin{{figure}}[htbp]\centering\includegraphics{{{name}.pdf}}"
        rf"\caption{{{escaped(caption)}}}\label{{fig:{name}}}\end{{figure}}"
    )


def document(parts: list[str]) -> str:
    return "\n".join([PREAMBLE + r"\begin{document}", *parts, "\\end{document}\n"])
