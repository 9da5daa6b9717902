"""The report's sentences: the answer, the cautions and the methods paragraph."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.data.audit import alarms
from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.model import Source
from orchestrator.stats.names import METRICS
from orchestrator.stats.resampling import RESAMPLES
from orchestrator.sweep.labels import describe, show
from orchestrator.text import count

CLOSE_SHORTCUT = 0.05  # in AUC
SEARCHES = {"grid": "a full grid", "random": "random search", "tpe": "TPE (Optuna)"}


def number(value: float | None, signed: bool = False) -> str:
    if value is None or math.isnan(value):
        return "undefined"
    return f"{round(value, 3) + 0.0:{'+' if signed else ''}.3f}".replace("-", "−")


def span(row: Any, key: str, signed: bool = False) -> str:
    low, high = row[f"{key}_low"], row[f"{key}_high"]
    return (
        "" if low is None or math.isnan(low) else f"{number(low, signed)} to {number(high, signed)}"
    )


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def name_of(analysis: Analysis, config_id: str) -> str:
    settings = analysis.source.settings.get(config_id, {})
    return describe(settings, analysis.axes) if "backbone" in settings else config_id


def is_adaptive(sources: Sequence[Source]) -> bool:
    studies = [source.study for source in sources if source.study]
    return any(study["raced"] or "tpe" in study["methods"] for study in studies)


def _against_the_rest(analysis: Analysis) -> Iterator[str]:
    summary, title = analysis.summary, METRICS[analysis.metric].title
    second, others = analysis.tables["comparisons"].iloc[1], summary["tied"] - 1
    gap = (
        f"The runner-up's {title} differs by {number(second.difference, True)} "
        f"({span(second, 'difference', True)})."
    )
    if others:
        yield (
            f"{gap} The data cannot tell {count(others, 'other configuration')} apart from "
            "the leader."
        )
    else:
        yield f"{gap} Every other complete configuration is measurably worse."
    effects = analysis.tables["effects"]
    if len(analysis.axes) > 1 and len(effects) and effects.importance.notna().any():
        top = effects.loc[effects.importance.idxmax()]
        yield (
            f"The setting that mattered most is {top['axis']}: it accounts for "
            f"{top.importance:.0%} "
            f"of the variation in {title}."
        )


def answer(analysis: Analysis, sources: Sequence[Source]) -> Iterator[str]:
    summary, title, total = analysis.summary, METRICS[analysis.metric].title, len(analysis.ranked)
    if analysis.leader is None:
        yield f"No configuration is complete with a defined {title}, so there is no leader."
        return
    best = analysis.ranked.iloc[0]
    which = (
        f"The best of {total:,} complete configurations"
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
        yield (
            "Racing or TPE used these same folds, and no correction can undo that. For an unbiased "
            "figure, use a sealed test set (validation.test)."
        )


def _study_cautions(analysis: Analysis, study: dict[str, Any]) -> Iterator[str]:
    if study["synthetic"]:
        yield "These images are synthetic phantoms. The scores say nothing about real radiographs."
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
    return list(dict.fromkeys(sentences))


def _design(study: dict[str, Any]) -> Iterator[str]:
    found, validation = study["audit"], study["validation"]
    counts = listed([f"{entry['label']}: {entry['images']:,}" for entry in found["classes"]])
    kind = "synthetic chest phantoms" if study["synthetic"] else "chest radiographs"
    total = sum(entry["images"] for entry in found["classes"])
    unknown = round(sum(entry["images"] * entry["without_patient"] for entry in found["classes"]))
    yield (
        f"We used {total:,} {kind} ({counts}), of which {total - unknown:,} came from "
        f"{count(found['patients'], 'identified patient')}."
    )
    if study["test_images"]:
        yield (
            f"A test set of {count(study['test_images'], 'image')} was sealed before any training."
        )
    how = (
        f"{validation['folds']}-fold cross-validation"
        if validation["folds"] > 1
        else "one held-out split"
    )
    given = validation["folds"] == 1 and validation["test"] == "given"
    yield (
        f"Models were compared by {how}, {'as given with the data or else ' * given}stratified "
        "by class "
        f"(seed {validation['seed']}). Images of one patient, and copies of one image, were "
        "kept together."
    )


def _search(source: Source, study: dict[str, Any]) -> Iterator[str]:
    rows = list(source.settings.values())
    keys = [key for key in (rows[0] if rows else ()) if "." not in key and key != "source"]
    varied, fixed = [], []
    for key in keys:
        values = sorted({row[key] for row in rows}, key=lambda v: (isinstance(v, str), v))
        texts = list(map(show, values))
        if len(values) > 1:
            varied.append(
                f"{key} ({', '.join(texts) if len(texts) <= 8 else f'{texts[0]} to {texts[-1]}'})"
            )
        elif values[0] not in (0, "[]") or key == "pretrained":
            fixed.append(f"{key} {texts[0]}")
    how = listed([SEARCHES[method] for method in study["methods"]])
    yield f"We tried {count(len(rows), 'configuration')}" + (
        f", by {how} over {listed(varied)}." if varied else "."
    )
    yield f"All used {listed(fixed)}. The weight c applied to the class {study['focus']}."
    if study["raced"]:
        yield "After each fold, those that the leader beat in 99% of paired resamples were dropped."
    made = study["provenance"]
    versions = [
        f"{key[11:]} {'/'.join(v)}" for key, v in made.items() if key.startswith("version of ")
    ]
    if versions:
        yield (
            f"Training ran on {listed(made['device'])} in {listed(made['precision'])}, with "
            f"{listed(versions)}."
        )


def methods(analysis: Analysis, source: Source) -> str:
    study = source.study
    opening = (
        [*_design(study), *_search(source, study)]
        if study
        else ["These predictions were made elsewhere."]
    )
    return " ".join(
        [
            *opening,
            f"Configurations were ranked by {METRICS[analysis.metric].title}. AUC is the macro "
            "one-against-rest value averaged over folds; accuracy, kappa and the confusion "
            "matrices "
            f"pool the held-out predictions. The 95% intervals come from {RESAMPLES:,} bootstrap "
            "resamples of patients within folds. They hold the trained models fixed, and so leave "
            "out the variation from training again. Configurations tied with the leader form a 95% "
            "model confidence set (Hansen et al., 2011), and the leader's score was corrected for "
            "selection by BBC-CV (Tsamardinos et al., 2018).",
        ]
    )
