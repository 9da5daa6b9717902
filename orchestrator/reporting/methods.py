"""The methods paragraph, fit to paste into a paper."""

from collections.abc import Iterator
from typing import Any

from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.model import Source
from orchestrator.reporting.wording import is_adaptive
from orchestrator.search.racing import CERTAINTY
from orchestrator.stats.names import METRICS
from orchestrator.stats.resampling import resamples_for
from orchestrator.stats.tasks import task_of
from orchestrator.sweep.configuration import later_defaults
from orchestrator.sweep.labels import show
from orchestrator.text import count, listed

SEARCHES = {"grid": "a grid", "random": "random search", "tpe": "TPE (Optuna)"}


def _design(study: dict[str, Any]) -> Iterator[str]:
    found, validation = study["audit"], study["validation"]
    counts = listed([f"{entry['label']}: {entry['images']:,}" for entry in found["classes"]])
    kind = "synthetic chest phantoms" if study["synthetic"] else "chest radiographs"
    # An audit of format 1 counts only by class, which there gives the same.
    total = found.get("images", sum(entry["images"] for entry in found["classes"]))
    by_class = sum(entry["images"] * entry["without_patient"] for entry in found["classes"])
    unknown = found.get("without_patient", round(by_class))
    yield (
        f"We used {total:,} {kind} ({counts}), of which {total - unknown:,} came from "
        f"{count(found['patients'], 'identified patient')}."
    )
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


def _search(source: Source, study: dict[str, Any]) -> Iterator[str]:
    rows = source.recipes
    keys = [key for key in (rows[0] if rows else ()) if "." not in key and key != "source"]
    varied, fixed = [], []
    for key in keys:
        values = sorted({row[key] for row in rows}, key=lambda v: (isinstance(v, str), v))
        texts = list(map(show, values))
        if len(values) > 1:
            varied.append(
                f"{key} ({', '.join(texts) if len(texts) <= 8 else f'{texts[0]} to {texts[-1]}'})"
            )
        elif values[0] not in (0, "[]", later_defaults("").get(key)) or key == "pretrained":
            fixed.append(f"{key} {texts[0]}")
    how = listed([SEARCHES[method] for method in study["methods"]])
    how += f" (seed {study['search_seed']})" * (study["methods"] != ["grid"])
    complete = sum(
        row["status"] == "complete"
        for row in source.configurations
        if row["config_id"] not in source.ensembles
    )
    tried = count(len(rows), "configuration") + f" ({complete:,} complete)" * (complete < len(rows))
    yield f"The study has {tried}" + (f", from {how} over {listed(varied)}." if varied else ".")
    yield f"All used {listed(fixed)}. The weight c applied to the class {study['focus']}."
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


def methods(analysis: Analysis, source: Source) -> str:
    study = source.study
    opening = (
        [*_design(study), *_search(source, study)]
        if study
        else ["These predictions were made elsewhere."]
    )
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
    return " ".join(sentences)
