"""Writes a first sweep file: what the data holds, then a preset's settings."""

import json
import os
import re
from pathlib import Path

from orchestrator.data.classes import check_classes, choose_focus
from orchestrator.data.listing import list_images
from orchestrator.errors import InputError, suggest
from orchestrator.sweep.load import load_sweep, presets
from orchestrator.sweep.overrides import Overrides
from orchestrator.text import count


def _quoted(text: str) -> str:
    """JSON's strings are YAML's too."""
    return json.dumps(text, ensure_ascii=False)


def write_starter(
    data: str | os.PathLike[str], preset: str, file: Path, overrides: Overrides
) -> Path:
    if preset not in presets():
        raise InputError(f"--preset: '{preset}' is not a preset. {suggest(preset, presets())}")
    if file.exists():
        raise InputError(f"{file} exists already. Give --out another name.")
    sweep = load_sweep(presets()[preset], data, overrides)
    listing = list_images(sweep.data, sweep.base)
    images = listing.images
    check_classes(listing.task)
    counts = listing.counts
    path = str(data) if "://" in str(data) else os.path.relpath(sweep.data.path or "", file.parent)
    lines = [
        "data:",
        f"  path: {_quoted(path)}  # relative to this file",
        f"  task: {listing.task.name}",
        *(f"  # {_quoted(label)}: {count(number, 'image')}" for label, number in counts.items()),
        *(f"  # {' '.join(note.split())}" for note in (*listing.notes, *listing.merged)),
        "  # To select or merge labels: classes: "
        f"{{name: [{_quoted(next(iter(counts)))}, ...], ...}}",
        f"  focus: {_quoted(choose_focus(counts, None))}  # the class that c weighs",
        f"  # Names give the patient for {images.named_patient.notna().mean():.0%} of the images.",
        "  patient: auto  # or a manifest's column, or a regular expression on the path",
    ]
    file.parent.mkdir(parents=True, exist_ok=True)
    rest = re.sub(r"(?m)^data:\n(  .*\n)*", "", presets()[preset].read_text("utf-8"))
    file.write_text("\n".join(lines) + "\n\n" + rest, "utf-8")
    return file
