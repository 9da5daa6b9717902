"""The report's sentences: the answer and the cautions."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.data.audit import alarms
from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.model import Source
from orchestrator.reporting.occlusion import still_found
from orchestrator.stats.metrics import FEWEST_PATIENTS
from orchestrator.stats.names import METRICS
from orchestrator.sweep.labels import describe
from orchestrator.text import count, listed

CLOSE_SHORTCUT = 0.05  # in AUC
MOST_CLASSES_LISTED = 6
ADAPTIVE = {"halving": "halving", "race": "racing", "tpe": "TPE"}
ALONE = "Every other complete configuration is measurably worse."


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "undefined"
    return f"{round(value, 3) + 0.0:.3f}".replace("-", "−")


def span(row: Any, key: str) -> str:
    low, high = row[f"{key}_low"], row[f"{key}_high"]
    return "" if low is None or math.isnan(low) else f"{number(low)} to {number(high)}"


def name_of(analysis: Analysis, config_id: str, without: str = "") -> str:
    axes = [axis for axis in analysis.axes if axis != without]
    settings = analysis.source.settings.get(config_id, {})
    if settings.get("backbone") == "ensemble":
        return (
            "the ensemble"
            if len(analysis.source.ensembles) == 1 and "source" not in settings
            else config_id
        )
    return describe(settings, axes) if "backbone" in settings else config_id


def adaptive_methods(sources: Sequence[Source]) -> list[str]:
    """Those that used held-out scores to decide what was trained."""
    studies = [source.study for source in sources if source.study]
    used = {name for study in studies for name in (*study["dropped_by"], *study["methods"])}
    return [title for name, title in ADAPTIVE.items() if name in used]


def is_adaptive(sources: Sequence[Source]) -> bool:
    return bool(adaptive_methods(sources))


def _against_the_rest(analysis: Analysis) -> Iterator[str]:
    summary = analysis.summary
    comparisons = analysis.tables["comparisons"]
    second, rivals = comparisons.iloc[1], comparisons.iloc[1:]
    unknown = int(rivals.difference_low.isna().sum())
    others = summary["tied"] - 1 - unknown
    sign = -analysis.sign  # so that a lead is positive
    low, high = sorted(sign * second[f"difference_{end}"] for end in ("low", "high"))
    lead = abs(second.difference)
    gap = f"The runner-up trails by {'under 0.001' if 0 < lead < 5e-4 else number(lead)}"
    said = [gap + ("." if math.isnan(low) else f" ({number(low)} to {number(high)}).")]
    if others:
        said.append(
            f"The data cannot tell {count(others, 'other configuration')} apart from the leader."
        )
    if unknown:
        said.append(f"Not compared, for want of patients: {count(unknown, 'configuration')}.")
    yield " ".join(said if said[1:] else [*said, ALONE])
    if len(analysis.axes) > 1 and summary["tied"] < len(analysis.ranked):
        yield from _what_mattered(analysis)


def _what_mattered(analysis: Analysis) -> Iterator[str]:
    effects = analysis.tables["effects"]
    if effects.empty:
        return
    clear = effects[(effects.effect_low > 0) | (effects.effect_high < 0)]
    for axis, share in clear.groupby("axis").importance.first().nlargest(1).items():
        # Its own share must exceed all that any other setting could claim.
        rivals = effects.loc[effects["axis"] != axis, ["importance", "apparent_importance"]]
        if not (rivals >= share).any(axis=None):
            yield (
                f"What mattered most is {axis}, which accounts for "
                f"{share:.0%} of the variation in {METRICS[analysis.metric].title}."
            )
            return
    if entangled(analysis):
        yield "Several settings change together here, so none can be said to have mattered most."


def entangled(analysis: Analysis) -> list[str]:
    """The settings whose effects these configurations cannot separate."""
    effects = analysis.tables["effects"]
    return list(effects["axis"][effects.undefined != ""].unique())


def _what_it_spans(analysis: Analysis) -> Iterator[str]:
    summary, task, title = analysis.summary, analysis.source.task, METRICS[analysis.metric].title
    covered, classes = summary["covered"], task.classes
    if left := [name for name in classes if name not in covered]:
        names = listed(left if len(left) < 6 else [*left[:4], f"{len(left) - 4} more"])
        why = "Too rare to score" if set(left).isdisjoint(analysis.covered) else "Undefined"
        yield (
            f"Means over the {task.plural} cover {len(covered)} of {len(classes)}. {why}, and "
            f"left out: {names}."
        )
    elif not task.essential:
        yield f"Means cover {f'all {len(classes)} {task.plural}' if classes[1:] else classes[0]}."
    for kind, opening in (
        ("repeats", "The score is the mean of"),
        ("sites", "The score differs between"),
    ):
        if spread := summary.get(kind):
            yield (
                f"{opening} {spread['count']} {kind}, whose {title} runs from "
                f"{number(spread['lowest'])} to {number(spread['highest'])}, with a standard "
                f"deviation of {number(spread['sd'])}. The interval leaves that out: it is for "
                + ("other patients at these same sites." if kind == "sites" else "other patients.")
            )


def answer(analysis: Analysis, sources: Sequence[Source]) -> Iterator[str]:
    summary, title, total = analysis.summary, METRICS[analysis.metric].title, len(analysis.ranked)
    if analysis.leader is None:
        yield f"No configuration is complete with a defined {title}, so there is no leader."
        if analysis.metric == "auc" and (analysis.board.status == "complete").any():
            pooled = analysis.source.task.metrics.curve
            yield f"AUC needs two classes within a fold. --metric {pooled} pools the folds."
        return
    best = analysis.ranked.iloc[0]
    ensembles = total - len(analysis.singles)
    which = (
        f"The best of {len(analysis.singles):,} complete configurations"
        + f" and {count(ensembles, 'ensemble')}" * bool(ensembles)
        if total > 1
        else "The one complete configuration"
    )
    first, second = analysis.source.task.metrics.headline[:2]
    also = first if analysis.metric == second else second
    ends = span(summary, "score")
    yield (
        f"{which} is {name_of(analysis, analysis.leader)}. Its {title} is "
        f"{number(summary['score'])}{f' (95% interval {ends})' if ends else ''}, "
        f"and its {METRICS[also].title} is "
        f"{number(best[also])}."
    )
    yield from _what_it_spans(analysis)
    adaptive = is_adaptive(sources)
    if summary["corrected"] is None:
        counted = " in the rarest class" * bool(METRICS[analysis.metric].by_class)
        yield (
            f"That {title} rests on under {FEWEST_PATIENTS} patients{counted}, or a few have most "
            "of the images. So it has no interval"
            + ", and the order of the configurations may be chance" * (total > 1)
            + "."
        )
    elif total > 1:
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
            f"These same folds steered {listed(adaptive_methods(sources))}, and no correction "
            f"can undo that. For an unbiased figure, {where}."
        )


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
    if study["metric"] != analysis.metric:
        yield (
            f"The study itself ranks by {METRICS[study['metric']].title}, and `export` and "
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


def cautions(analysis: Analysis, sources: Sequence[Source]) -> list[str]:
    sentences = list(without_the_chest(analysis, analysis.leader))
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
