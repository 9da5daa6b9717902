"""Writes `paper/`: each table and figure, the methods, and a document that sets them all."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from orchestrator.errors import InputError
from orchestrator.reporting import board
from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.cells import Table, as_csv, csv_file
from orchestrator.reporting.contents import Contents, Item, Section
from orchestrator.reporting.paper import latex
from orchestrator.reporting.paper.drawing import drawn
from orchestrator.reporting.sections import by_class
from orchestrator.storage import Location
from orchestrator.text import slug

ROWS_TYPESET = 15
LIST_OF_FILES = "files.json"


def _sections(analysis: Analysis, contents: Contents) -> Iterator[Section]:
    leading: list[Item] = [board.table(analysis, ROWS_TYPESET), *contents.leaders]
    yield Section("leaderboard", "Leaderboard", leading, "")
    for name in filter(None, dict.fromkeys([analysis.leader, *analysis.options.named])):
        suffix = f" {name}" * (name != analysis.leader)
        items: list[Item] = [
            *by_class(analysis, name, "validation", "Held-out scores"),
            *contents.details.charts(name),
        ]
        renamed = [replace(item, name=item.name + suffix) for item in items]
        yield Section(
            name, f"In detail: {analysis.name(name)}", renamed, "Curves are averaged over folds."
        )
    yield from contents.sections


def _files(analysis: Analysis, contents: Contents) -> Iterator[tuple[str, bytes]]:
    paragraphs = contents.methods.values()
    yield "methods.txt", "\n\n".join([*paragraphs, ""]).encode()
    yield "methods.tex", "\n\n".join([*map(latex.escaped, paragraphs), ""]).encode()
    parts, used = [r"\section*{Methods}\input{methods}"], Counter(["methods", "main"])
    for section in _sections(analysis, contents):
        parts.append(
            rf"\clearpage\section*{{{latex.escaped(section.heading)}}}{latex.escaped(section.note)}"
        )
        for item in section.items:
            used[name := slug(item.name.encode("ascii", "ignore").decode())] += 1
            name += f"--{used[name]}" * (used[name] > 1)
            if isinstance(item, Table):
                yield f"{name}.csv", as_csv(item)
                yield f"{name}.tex", "".join(latex.table_floats(item, name)).encode()
                parts.append(rf"\input{{{name}}}")
            else:
                yield from ((f"{name}.{kind}", content) for kind, content in drawn(item))
                parts.append(latex.figure_float(name, item.title))
    yield "main.tex", latex.document(parts).encode()
    rows = board.rows(analysis)  # all of them, in place of the few that are typeset
    yield "leaderboard.csv", csv_file([list(rows), *rows.itertuples(index=False)])


def write_paper(folder: Location, analysis: Analysis, contents: Contents) -> None:
    """It replaces or removes only what it wrote itself, since a manuscript may live here too."""
    files, listing = dict(_files(analysis, contents)), folder / LIST_OF_FILES
    ours = set(listing.read_json() if listing.exists() else ()) & set(present := folder.files())
    if taken := sorted((files.keys() & present.keys()) - ours):
        raise InputError(
            f"--paper would replace {folder / taken[0]}. Move it, or give another --out."
        )
    listing.write_json(sorted(ours | files.keys()))
    for name, content in files.items():
        (folder / name).write(content, durable=False)
    for name in ours - files.keys():
        (folder / name).delete()
    listing.write_json(sorted(files))
