"""The methods paragraph, fit to paste into a paper."""

import math
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

from orchestrator.reporting import recipes
from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.data_tables import totals
from orchestrator.reporting.model import Source
from orchestrator.reporting.phrases import patients
from orchestrator.reporting.readers import results as readers
from orchestrator.reporting.splits import USED
from orchestrator.reporting.wording import is_adaptive
from orchestrator.search.racing import CERTAINTY
from orchestrator.stats.names import METRICS
from orchestrator.stats.resampling import resamples_for
from orchestrator.stats.tasks import task_of
from orchestrator.text import count, listed

MOST_VALUES = 8
SEARCHES = {"random": "random search", "tpe": "TPE (Optuna)"}


def _design(source: Source, study: dict[str, Any]) -> Iterator[str]:
    found, validation = study["audit"], study["validation"]
    used = totals(source).loc[USED]
    counts = listed([f"{entry['label']}: {entry['images']:,}" for entry in found["classes"]])
    kind = "synthetic chest phantoms" if study["synthetic"] else "chest radiographs"
    ids = count(used.patients, "identified patient")
    known = f"of which {used.images - used.without_patient:,} came from {ids}"
    yield f"We used {used.images:,} {kind} ({counts}), {known if used.patients else 'with no ids'}."
    if reasons := found["exclusions"]:
        why = "; ".join(f"{reason}: {files:,}" for reason, files in reasons.items())
        yield f"We left out {count(sum(reasons.values()), 'further file')} ({why})."
    if study["test_images"]:
        yield (
            f"A test set of {count(study['test_images'], 'image')} was sealed before any training."
        )
    folds, sites = validation["folds"], len(study.get("fold_names", ()))
    how = f"{sites or folds}-fold cross-validation" if folds != 1 else "one held-out split"
    how += f", repeated {repeats} times" if (repeats := validation.get("repeats", 1)) > 1 else ""
    made = f"stratified by {task_of(study).noun}"
    if study["given_validation"] or sites:
        made = f"leaving out each {folds} in turn" if sites else "as given with the data"
    kept = "Images of one identified patient, and copies" if found["patients"] else "Copies"
    yield f"Models were compared by {how}, {made} (seed {validation['seed']})."
    held = "were not all kept" if found["leaked"] else "were kept"
    yield f"{kept} of one image{',' * bool(found['patients'])} {held} together."


def _values(key: str, settings: list[dict[str, Any]]) -> str:
    """Of one axis, in order."""
    if all(type(one[key]) in (int, float) for one in settings):
        settings = sorted(settings, key=itemgetter(key))
    texts = list(dict.fromkeys(filter(None, (recipes.value(key, one) for one in settings))))
    if len(texts) > MOST_VALUES and type(settings[0][key]) in (int, float):
        return f"{len(texts):,} values from {texts[0]} to {texts[-1]}"
    return ("; " if any(" " in text for text in texts) else ", ").join(texts)


def _recipes(source: Source, study: dict[str, Any], best: str | None) -> Iterator[str]:
    """It is called a grid only if it has every combination."""
    if not (settings := list(study["recipes"].values())):
        return
    texts = {
        k: [recipes.value(k, one) for one in settings] for k in recipes.SETTINGS if k in settings[0]
    }
    varied = [key for key, own in texts.items() if len({*own} - {None}) > 1]
    combinations = len(set(zip(*texts.values(), strict=True)))
    how = "a list of recipes that differ in"
    if searches := [SEARCHES[method] for method in study["methods"] if method != "grid"]:
        chosen = ["a list of recipes"] * ("grid" in study["methods"])
        how = f"{listed([*chosen, *searches])} (seed {study['sweep'].search.seed}) over"
    elif len(settings) == combinations == math.prod(len(set(texts[key])) for key in varied):
        how = "a grid over"
    ensembles = source.ensembles
    singles = (row for row in source.configurations if row["config_id"] not in ensembles)
    tried = count(len(settings), "configuration")
    if (complete := sum(row["status"] == "complete" for row in singles)) < len(settings):
        tried += f" ({complete:,} complete)"
    axes = [f"{recipes.SETTINGS[key][0]} ({_values(key, settings)})" for key in varied]
    yield f"The study has {tried}" + f", from {how} {listed(axes)}" * bool(axes) + "."

    def described(one: dict[str, Any], keys: Iterable[str]) -> list[str]:
        said = ((key, recipes.value(key, one)) for key in keys)
        return [recipes.phrase(key, text) for key, text in said if text and text != "none"]

    common = [key for key, own in texts.items() if len(set(own)) == 1]
    common = [key for key in common if not recipes.goes_unsaid(key, settings[0][key])]
    verb = "began with" if any(one["then"] for one in settings) else "used"
    yield f"{'All' if settings[1:] else 'It'} {verb} {_series(described(settings[0], common))}."
    if best and varied:
        yield f"The best of them had {_series(described(study['recipes'][best], varied))}."
    if any(phase.get("c", 1) != 1 for one in settings for phase in (one, *one["then"])):
        yield f"The weight c multiplied the loss's term for {study['focus']}, where present."


def _series(phrases: list[str]) -> str:
    if any(", " in one or " and " in one for one in phrases) and phrases[1:]:
        return f"{'; '.join(phrases[:-1])}; and {phrases[-1]}"
    return listed(phrases)


def _search(source: Source, study: dict[str, Any]) -> Iterator[str]:
    if len(source.tables["rungs"]):
        rungs = [
            f"{row.went_on} of {row.configurations} after {row.trained}"
            for row in source.tables["rungs"].itertuples()
        ]
        yield f"Successive halving kept the best {listed(rungs)}."
    if "race" in study["dropped_by"]:
        yield (
            f"After each fold, those that the leader beat in {CERTAINTY:.0%} of paired "
            "resamples were dropped"
            + ", unless an ensemble might need them" * bool(source.ensembles)
            + "."
        )
    if source.ensembles:
        yield (
            "An ensemble averaged the probabilities of a few complete configurations, chosen for "
            "each fold by forward selection on the other folds (Caruana et al., 2004)."
        )
        if is_adaptive([source]):
            yield "Which configurations were complete depended on all folds."
    made = study["provenance"]
    versions = [
        f"{key[11:]} {'/'.join(v)}" for key, v in made.items() if key.startswith("version of ")
    ]
    for key, values in made.items():
        if key.startswith("weights of ") and (revision := values[0].partition(", of ")[2]):
            yield f"The {key} were those of {revision}."
    if versions:
        yield (
            f"Training ran on {listed(made['device'])} in {listed(made['precision'])}, with "
            f"{listed(versions)}."
        )


def _further_tests(source: Source, study: dict[str, Any]) -> Iterator[str]:
    counts = totals(source)
    sets = ["the sealed test set"] * any(block.split == "test" for block in source.blocks)
    for name, facts in study["external"].items():
        row, lost, known = counts.loc[name], facts["left_out"], facts["picture_in_study"]
        about = [count(row.images, "image"), patients(row.patients, row.without_patient)]
        about += [f"{count(lost, 'further file')} left out"] * bool(lost)
        about += [f"{known:,} also in the study"] * bool(known)
        sets.append(f"the external set {name} ({'; '.join(about)})")
    if sets:
        is_mean = study["validation"]["folds"] != 1 or source.has_repeats
        models = "the mean of their fold models" if is_mean else "their models"
        yield f"The finalists were then scored on {listed(sets)}, by {models}."
        if not any(facts["picture_in_study"] for facts in study["external"].values()):
            yield "Those images had no part in training or ranking."
    for row in source.tables["occlusion"].head(1).itertuples():
        yield (
            f"To look for shortcuts, {row.images:,} held-out images were scored again with the "
            f"chest, found by {row.chest}, blacked out."
        )


def methods(analysis: Analysis, source: Source) -> str:
    study = source.study
    opening, closing = ["These predictions were made elsewhere."], list[str]()
    if study:
        own = (name for name in analysis.singles.config_id if name in source.settings)
        best = next((name.rpartition("/")[2] for name in own), None)
        opening = [*_design(source, study), *_recipes(source, study, best), *_search(source, study)]
        closing = list(_further_tests(source, study))
    closing += [readers.METHOD] * (not analysis.tables["readers"].empty)
    resamples = resamples_for(max((len(one.cohort.images) for one in source.blocks), default=0))
    sentences = [
        *opening,
        f"Configurations were ranked by {METRICS[analysis.metric].title}.",
        source.task.method,
        *["Scores are means over the repeats, resampled together."] * source.has_repeats,
        f"Standard errors come from {resamples:,} bootstrap resamples of patients (or of images, "
        "where none is known). The 95% intervals are Wilson's at the effective sample size "
        "(log-normal for losses, normal for differences), with Student's t for the number of "
        "patients. They hold the trained models fixed, and so leave out the variation from "
        "training again.",
    ]
    if len(analysis.ranked) > 1 and analysis.summary["corrected"] is not None:
        sentences.append(
            "Differences from the leader have intervals for multiple comparisons with the best, "
            "and a configuration is tied where its interval includes zero. "
            f"The leader's score was {'partly ' * is_adaptive([source])}corrected for "
            "selection by BBC-CV (Tsamardinos et al., 2018)."
        )
    return " ".join([*sentences, *closing])
