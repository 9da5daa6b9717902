"""What a reader must know before believing the answer."""

from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.data.audit import alarms
from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.model import Source
from orchestrator.reporting.occlusion import still_found
from orchestrator.reporting.phrases import MOST_CLASSES_LISTED, number, span
from orchestrator.stats.names import METRICS
from orchestrator.text import count, listed

CLOSE_SHORTCUT = 0.05  # in AUC


def without_the_chest(analysis: Analysis, name: str | None) -> Iterator[str]:
    if found := [
        f"{label} (AUC {number(row.auc)}, {span(row, 'auc')})"
        for label, row in still_found(analysis.tables["occlusion"], name)
    ]:
        who = "the leader" if name == analysis.leader else "it"
        yield (
            f"With the chest hidden, {who} still finds {listed(found[:MOST_CLASSES_LISTED])}. "
            "So it reads something other than the lungs."
        )


def external_cautions(study: dict[str, Any]) -> Iterator[str]:
    for name, facts in study["external"].items():
        if facts["is_stale"]:
            yield f"{name} was scored before repeats were added. Run `evaluate` again."
        if own := facts["picture_in_study"]:
            yield (
                f"The scores on {name} include {count(own, 'image')} of the study's own, which "
                "flatters them. Run `evaluate` again to leave those out."
            )


def _study_cautions(analysis: Analysis, study: dict[str, Any]) -> Iterator[str]:
    if study["synthetic"]:
        yield "These images are synthetic phantoms. The scores say nothing about real radiographs."
    yield from study["unloaded_weights"]
    found = study["audit"]
    yield from alarms(found)
    closest = max(found["shortcuts"], key=lambda shortcut: shortcut["auc"] or 0)
    if analysis.leader and (closest["auc"] or 0) >= analysis.ranked.auc.iloc[0] - CLOSE_SHORTCUT:
        yield (
            f"A baseline that sees only {closest['sees']} reaches an AUC of "
            f"{number(closest['auc'])}, "
            f"against the leader's {number(analysis.ranked.auc.iloc[0])}."
        )
    if any(entry["without_patient"] for entry in found["classes"]):
        shares = [
            f"{entry['without_patient']:.0%} of {entry['label']}" for entry in found["classes"]
        ]
        if len(shares) > MOST_CLASSES_LISTED and "images" in found:
            shares = [f"{found['without_patient'] / found['images']:.0%}"]
        yield (
            f"Images without a patient id: {listed(shares)}. They were split by image, so one "
            "person's films may be on both sides of a fold."
        )
    for key, values in study["provenance"].items():
        if len(values) > 1:
            yield f"The results are mixed in {key}: {listed(values)}."
    if (own := study["sweep"].search.metric) != analysis.metric:
        yield (
            f"The study itself ranks by {METRICS[own].title}, and `export` and "
            "`evaluate` take that leader unless given --config."
        )
    scored = analysis.tables["held_out"]
    for name in study["external"] if analysis.leader else ():
        if analysis.leader not in set(scored.config_id[scored.split == name]):
            yield f"The leader has not been scored on {name}. Run `evaluate` again."
    yield from external_cautions(study)
    if study["damaged"]:
        yield (
            f"Left out as damaged: {count(study['damaged'], 'file')}. Resuming computes them again."
        )


def _reader_cautions(analysis: Analysis) -> Iterator[str]:
    title, films = METRICS[analysis.metric].title, analysis.tables["reader_films"]
    if hard := sorted(analysis.hard - set(analysis.ranked.config_id)):
        yield f"Not ranked, since hard labels have no {title}: {listed(hard)}."
    for row in films.drop_duplicates("reader").itertuples() if len(films) else ():
        if not row.shared:
            yield f"{row.reader} shares no image with the model, so is not compared as a reader."
        elif row.unscored:
            yield f"Left out, as not scored: {count(row.unscored, 'film')} that {row.reader} read."
    for reader, rows in analysis.tables["readers"].groupby("reader"):
        if (rows.score == 1).all():
            yield f"{reader} agrees with every label. If it is the truth itself, leave it out."


def _comparison_cautions(analysis: Analysis) -> Iterator[str]:
    if (rows := analysis.tables["comparisons"]).empty:
        return
    if unpaired := int((~rows.paired).sum()):
        yield (
            f"Unpaired with the leader: {count(unpaired, 'configuration')}. They share too few "
            "images with it, or do not name them, so a difference may come from the images."
        )
    if len(partly := rows[rows.config_id.isin(analysis.partly_paired)]):
        fewest, most = partly.shared_images.agg(["min", "max"])
        yield (
            f"Compared with the leader only on the {f'{fewest:,} to ' * (fewest < most)}{most:,} "
            f"images that they share with it: {count(len(partly), 'configuration')}. The ranking "
            "takes each on all its own images."
        )
        if ahead := list(map(analysis.name, analysis.ahead)):
            yield f"On the shared images, the leader is measurably behind {ahead[0]}" + (
                f" and {len(ahead) - 1:,} more." if ahead[1:] else "."
            )


def cautions(analysis: Analysis, sources: Sequence[Source]) -> list[str]:
    sentences = list(without_the_chest(analysis, analysis.leader))
    states = analysis.summary["configurations"]
    if others := [f"{n:,} {state}" for state, n in states.items() if state != "complete"]:
        sentences.append(f"Not complete, and so not ranked: {listed(others)}.")
    sentences += [*_reader_cautions(analysis), *_comparison_cautions(analysis)]
    for source in sources:
        if source.study:
            sentences += _study_cautions(analysis, source.study)
        elif any(block.cohort.images.patient.isna().all() for block in source.blocks):
            sentences.append(f"{source.name} names no patients, so its intervals resample images.")
        elif any(block.cohort.images.patient.isna().any() for block in source.blocks):
            sentences.append(
                f"{source.name} has images without a patient id. They are resampled one by one."
            )
        if source.patients_in_several_folds:
            sentences.append(
                f"{source.name} has {count(source.patients_in_several_folds, 'patient')} in more "
                "than one fold. Its models trained on patients that they scored, which "
                "flatters them."
            )
    return list(dict.fromkeys(sentences))
