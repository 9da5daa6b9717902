"""Reads COVIDx lists: lines of patient, file, label and perhaps source, with no header."""

import re
from collections import Counter

from orchestrator.data.decode import EXTENSIONS
from orchestrator.data.tables import Table
from orchestrator.errors import InputError
from orchestrator.storage import Location
from orchestrator.text import decode_text

LINE = re.compile(rf"(.+?)\s+(\S+\.(?:{'|'.join(EXTENSIONS)}))\s+(\S.*)", re.I)
SOURCES = {"cohen", "fig1", "actmed", "sirm", "ricord", "rsna", "stonybrook", "bimcv"}


def _divide(endings: set[str], file: Location) -> dict[str, list[str]]:
    """The label and source in each line's ending. A space may divide them or lie in the label."""
    cut = {ending: [*ending.rsplit(None, 1), ""][:2] for ending in endings}
    heads, lasts = (Counter(words) for words in zip(*cut.values(), strict=True))
    # A column of sources shows in that every label shares a last word with another.
    shared = {head for head, last in cut.values() if lasts[last] > 1}
    all_have_sources = "" not in lasts and shared == set(heads)
    divided = {}
    for ending, (head, last) in sorted(cut.items()):
        if "\t" in ending or ending.split()[0] in ("positive", "negative"):
            parts = ending.split("\t" if "\t" in ending else None, 1)
            divided[ending] = [*map(str.strip, parts), ""][:2]
        elif not last or all_have_sources or last.casefold() in SOURCES:
            divided[ending] = [head, last]
        elif heads[head] == 1:
            divided[ending] = [ending, ""]
        else:
            raise InputError(
                f"{file}: '{ending}' could be one label, or the label '{head}' and a source. "
                "Save the list as CSV, with the header patient,image,label,source."
            )
    return divided


def read_covidx(file: Location) -> Table | None:
    if not file.name.casefold().endswith(".txt"):
        return None
    lines = {}
    for number, line in enumerate(decode_text(file.read(), file).splitlines(), 1):
        if match := LINE.fullmatch(line.strip()):
            lines[number] = match.groups()
        elif line.strip():
            raise InputError(
                f"{file}, line {number}, is not 'patient file label'. Mend it, or add a header."
            )
    divided = _divide({ending for *_, ending in lines.values()}, file) if lines else {}
    rows = [[patient, image, *divided[ending]] for patient, image, ending in lines.values()]
    spaced = sorted({label for label, _ in divided.values() if " " in label})
    notes = tuple(f"'{label}' in {file.name} is read as one label." for label in spaced)
    return Table(["patient", "image", "label", "source"], rows, list(lines), notes)
