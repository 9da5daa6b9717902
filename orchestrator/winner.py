"""The part of the Python API that uses a study's winner. Like the rest, it imports late."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from orchestrator.api import many, open_study, report_options
from orchestrator.notebook import usual_observer
from orchestrator.progress import Observer

if TYPE_CHECKING:
    import pandas as pd

    from orchestrator.inference.loaded import LoadedModel
    from orchestrator.inference.model import Model
    from orchestrator.reporting.reader import Report
    from orchestrator.sweep.overrides import Overrides, PathLike


def evaluate(
    study: PathLike,
    data: PathLike | pd.DataFrame,
    *,
    name: str | None = None,
    configs: Sequence[str] = (),
    overrides: Overrides = (),
    other_patients: bool = False,
    trust_code: bool = False,
    observer: Observer | None = None,
) -> Report:
    """Scores an external set with the leader, each backbone's best and `configs`."""
    from orchestrator.data import dataframes
    from orchestrator.inference import external
    from orchestrator.run.retraining import choose, give_weights
    from orchestrator.study.store import Store

    store, observer = Store.open(study), observer or usual_observer()
    with dataframes.as_file(None, data) as (_, data, table):
        name, root = (name or "external", ".") if table else (name, None)
        wanted = external.prepare(store, data, name, overrides, root)
    ledger, chosen = choose(store, many(configs), finalists=True)
    give_weights(ledger, chosen, observer, trust_code=trust_code)
    external.evaluate_set(ledger, chosen, wanted, observer, other_patients=other_patients)
    return open_study(study)


def export(
    study: PathLike,
    out: PathLike,
    *,
    config: str | None = None,
    sensitivity: Mapping[str, float] | Iterable[str] = (),
    calibrate: bool = True,
    refit: bool = False,
    onnx: bool = False,
    trust_code: bool = False,
    observer: Observer | None = None,
) -> str:
    """Writes the leader, or `config`, as a model folder. Returns the configuration's id."""
    from orchestrator.inference import export as exporting
    from orchestrator.inference.card import model_card
    from orchestrator.reporting.build import evidence_for
    from orchestrator.run.retraining import choose, give_weights
    from orchestrator.stats.decisions import Wishes
    from orchestrator.storage import Location
    from orchestrator.study.store import Store
    from orchestrator.sweep.configuration import Configuration

    store, observer = Store.open(study), observer or usual_observer()
    exporting.check_destination(folder := Location.of(out))
    wanted = exporting.parse_sensitivities(sensitivity, store.info["classes"])
    exporting.check_sensitivities(store.folds, wanted)
    wishes = Wishes(wanted, calibrate, averaged=store.folds.count > 1 and not refit)
    ledger, (chosen,) = choose(store, [config] if config else [])
    if onnx:
        from orchestrator.inference.onnx import check_exportable, write_onnx

        check_exportable(Configuration(ledger.settings[one]) for one in ledger.members(chosen))
    give_weights(ledger, [chosen], observer, trust_code=trust_code, refit=refit)
    model = exporting.prepare_model(ledger, chosen, wishes, refit=refit)
    if model.familiar is None:
        observer.notice(
            "This model cannot tell unfamiliar pictures. For one that can, resume the study "
            "within reach of its images, and export again."
        )

    def finish() -> None:
        if onnx:
            write_onnx(_open(out, False, trust_code, observer), folder / "model.onnx")

    evidence = evidence_for(store, report_options(store.read_sweep()), chosen, wishes)
    card = model_card(ledger, chosen, model, evidence)
    exporting.export_model(ledger, chosen, model, wishes, card, folder, finish)
    if wanted:
        with suppress(OSError):  # for the study's report, unless the study is read-only
            asked = {"config_id": chosen, "time": time.time()} | wishes._asdict()
            ledger.record("wishes", asked)
    return chosen


def _open(model: PathLike, fast: bool, trust_code: bool, observer: Observer | None) -> Model:
    from orchestrator.inference.model import Model
    from orchestrator.storage import Location

    opened = Model.from_folder(Location.of(model), trust_code=trust_code)
    opened.fast, opened.observer = fast, observer or usual_observer()
    return opened


def load_model(
    model: PathLike,
    *,
    fast: bool = False,
    trust_code: bool = False,
    observer: Observer | None = None,
) -> LoadedModel:
    """Its `predict` takes paths, arrays and PIL images."""
    from orchestrator.inference.loaded import LoadedModel

    return LoadedModel(_open(model, fast, trust_code, observer))


def predict(
    model: PathLike,
    images: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    masks: PathLike | None = None,
    fast: bool = False,
    trust_code: bool = False,
    observer: Observer | None = None,
) -> pd.DataFrame:
    """The fold ensemble's probabilities, also written to `out` (.csv or .parquet) if given.

    `fast` computes in 16 bits where the processor has them, so that machines no longer agree.
    """
    from orchestrator.inference import prediction
    from orchestrator.storage import Location

    if file := None if out is None else Location.of(out):
        prediction.check_table_name(file)
    opened = _open(model, fast, trust_code, observer)
    files = prediction.gather(many(images), opened.observer)
    table = prediction.predict_files(opened, files, prediction.find_masks(opened, files, masks))
    if file:
        prediction.write_predictions(table, file)
    return table


def explain(
    model: PathLike,
    images: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    label: str | None = None,
    masks: PathLike | None = None,
    trust_code: bool = False,
    observer: Observer | None = None,
) -> pd.DataFrame:
    """Writes Grad-CAM overlays and feature maps. Returns their names beside the probabilities."""
    from orchestrator.inference.explanation import explain_files
    from orchestrator.inference.prediction import find_masks, gather
    from orchestrator.storage import Location

    opened = _open(model, False, trust_code, observer)
    files = gather(many(images), opened.observer)
    return explain_files(opened, files, find_masks(opened, files, masks), Location.of(out), label)
