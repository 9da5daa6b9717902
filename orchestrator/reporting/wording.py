"""The report's sentences: the answer and the cautions."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.data.audit import alarms
from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.model import Source
from orchestrator.stats.names import METRICS
from orchestrator.sweep.labels import describe
from orchestrator.text import count, listed

CLOSE_SHORTCUT = 0.05  # in AUC


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "undefined"
    return f"{round(value, 3) + 0.0:.3f}".replace("-", "−")


def span(row: Any, key: str) -> str:
    low, high = row[f"{key}_low"], row[f"{key}_high"]
    return "" if low is None or math.isnan(low) else f"{number(low)} to {number(high)}"


def name_of(analysis: Analysis, config_id: str) -> str:
    settings = analysis.source.settings.get(config_id, {})
    if settings.get("backbone") == "ensemble":
        return (
            "the ensemble"
            if len(analysis.source.ensembles) == 1 and "source" not in settings
            else config_id
        )
    return describe(settings, analysis.axes) if "backbone" in settings else config_id


def is_adaptive(sources: Sequence[Source]) -> bool:
    studies = [source.study for source in sources if source.study]
    return any(study["raced"] or "tpe" in study["methods"] for study in studies)


def _against_the_rest(analysis: Analysis) -> Iterator[str]:
    summary = analysis.summary
    second, others = analysis.tables["comparisons"].iloc[1], summary["tied"] - 1
    sign = -analysis.sign  # so that a lead is positive
    low, high = sorted(sign * second[f"difference_{end}"] for end in ("low", "high"))
    lead = abs(second.difference)
    gap = (
        f"The runner-up trails by {'under 0.001' if 0 < lead < 5e-4 else number(lead)} "
        f"({number(low)} to {number(high)})."
    )
    if others:
        yield (
            f"{gap} The data cannot tell {count(others, 'other configuration')} apart from "
            "the leader."
        )
    else:
        yield f"{gap} Every other complete configuration is measurably worse."
    if len(analysis.axes) > 1 and summary["tied"] < len(analysis.ranked):
        yield from _what_mattered(analysis)


def _what_mattered(analysis: Analysis) -> Iterator[str]:
    effects = analysis.tables["effects"]
    clear = (
        effects[(effects.effect_low > 0) | (effects.effect_high < 0)] if len(effects) else effects
    )
    if len(clear) and (share := clear.importance.max()) > 0:
        # Settings that only ever change together have one effect between them.
        axes = list(clear["axis"][clear.importance > share - 1e-9].unique())
        yield (
            f"What mattered most is {' together with '.join(axes)}, which accounts for "
            f"{share:.0%} of the variation in {METRICS[analysis.metric].title}."
        )


def answer(analysis: Analysis, sources: Sequence[Source]) -> Iterator[str]:
    summary, title, total = analysis.summary, METRICS[analysis.metric].title, len(analysis.ranked)
    if analysis.leader is None:
        yield f"No configuration is complete with a defined {title}, so there is no leader."
        return
    best = analysis.ranked.iloc[0]
    ensembles = total - len(analysis.singles)
    which = (
        f"The best of {len(analysis.singles):,} complete configurations"
        + f" and {count(ensembles, 'ensemble')}" * bool(ensembles)
        if total > 1
        else "The one complete configuration"
    )
    also = "auc" if analysis.metric == "accuracy" else "accuracy"
    yield (
        f"{which} is {name_of(analysis, analysis.leader)}. Its {title} is "
        f"{number(summary['score'])} "
        f"(95% interval {span(summary, 'score')}), and its {METRICS[also].title} is "
        f"{number(best[also])}."
    )
    adaptive = is_adaptive(sources)
    if total > 1:
        yield (
            "The best of many scores is optimistic. "
            f"{'Partly corrected' if adaptive else 'Corrected'} "
            f"for that choice, the {title} is {number(summary['corrected'])} "
            f"({span(summary, 'corrected')})."
        )
        yield from _against_the_rest(analysis)
    if adaptive:
        sealed = any(source.study and source.study["test_images"] for source in sources)
        where = "see the sealed test set" if sealed else "seal a test set with validation.test"
        yield (
            "Racing or TPE used these same folds, and no correction can undo that. "
            f"For an unbiased figure, {where}."
        )


def _study_cautions(analysis: Analysis, study: dict[str, Any]) -> Iterator[str]:
    if study["synthetic"]:
        yield "These images are synthetic phantoms. The scores say nothing about real radiographs."
    yield from study["unloaded_weights"]
    found = study["audit"]
    yield from alarms(found)
    closest = max(found["shortcuts"], key=lambda shortcut: shortcut["auc"])
    if analysis.leader and closest["auc"] >= analysis.ranked.auc.iloc[0] - CLOSE_SHORTCUT:
        yield (
            f"A baseline that sees only {closest['sees']} reaches an AUC of "
            f"{number(closest['auc'])}, "
            f"against the leader's {number(analysis.ranked.auc.iloc[0])}."
        )
    if any(entry["without_patient"] for entry in found["classes"]):
        shares = [
            f"{entry['without_patient']:.0%} of {entry['label']}" for entry in found["classes"]
        ]
        yield (
            f"Images without a patient id: {listed(shares)}. They were split by image, so one "
            "person's films may be on both sides of a fold."
        )
    for key, values in study["provenance"].items():
        if len(values) > 1:
            yield f"The results are mixed in {key}: {listed(values)}."
    if study["metric"] != analysis.metric:
        yield (
            f"The study itself ranks by {METRICS[study['metric']].title}, and `export` and "
            "`evaluate` take that leader unless given --config."
        )
    scored = analysis.tables["held_out"]
    for name in study["external"] if analysis.leader else ():
        if analysis.leader not in set(scored.config_id[scored.split == name]):
            yield f"The leader has not been scored on {name}. Run `evaluate` again."
    if study["damaged"]:
        yield (
            f"Left out as damaged: {count(study['damaged'], 'file')}. Resuming computes them again."
        )


def cautions(analysis: Analysis, sources: Sequence[Source]) -> list[str]:
    sentences = []
    states = analysis.summary["configurations"]
    if others := [f"{n:,} {state}" for state, n in states.items() if state != "complete"]:
        sentences.append(f"Not complete, and so not ranked: {listed(others)}.")
    comparisons = analysis.tables["comparisons"]
    if len(comparisons) and (unpaired := int((~comparisons.paired).sum())):
        sentences.append(
            f"Unpaired with the leader: {count(unpaired, 'configuration')}. They did not score the "
            "same images, or do not name them, so a difference may come from the images."
        )
    for source in sources:
        if source.study:
            sentences += _study_cautions(analysis, source.study)
        elif any(block.cohort.images.patient.isna().all() for block in source.blocks):
            sentences.append(f"{source.name} names no patients, so its intervals resample images.")
        if source.patients_in_several_folds:
            sentences.append(
                f"{source.name} has {count(source.patients_in_several_folds, 'patient')} in more "
                "than one fold. Its models trained on patients that they scored, which "
                "flatters them."
            )
    return list(dict.fromkeys(sentences))
