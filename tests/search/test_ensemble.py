from dataclasses import replace

import numpy as np
import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.data.phantoms import make_phantoms
from orchestrator.models.backbone import Backbone
from orchestrator.search.ensembles import choose_ensemble, complementary
from orchestrator.stats.metrics import Fold
from orchestrator.stats.tasks import Task
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from tests.support import Notices, assert_same_predictions, probabilities, tiny_sweep, trained

ENSEMBLE = ["search.ensemble=true"]


def ensemble_of(report):
    table = report.table("ensembles")
    (name,) = set(table.config_id)
    return name, table.groupby("fold").member.agg(list)


@pytest.mark.parametrize("metric", ["auc", "accuracy", "log_loss"])
def test_a_weaker_model_with_other_errors_beats_a_copy_of_the_best(metric):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=2000)
    shared, other, useless = random.normal(size=(3, 2000))
    signal = labels - 0.5
    logits = np.array([signal + 1.1 * shared, signal + shared, signal + 1.3 * other, 9 * useless])
    positive = 1 / (1 + np.exp(-2 * logits))
    chosen = complementary(
        Task(("a", "b")), [Fold(labels, np.stack([1 - positive, positive], 2))], metric
    )
    assert chosen[:2] == [1, 2] and 3 not in chosen


def test_the_ensemble_is_a_row_that_averages_its_members(study, phantoms, tmp_path, here):
    before = orchestrator.open_study(study)
    effects, board = before.table("effects"), before.leaderboard
    report = orchestrator.resume(study, overrides=ENSEMBLE)
    name, members = ensemble_of(report)
    assert not here and members.map(len).between(2, 5).all()
    row = report.leaderboard.set_index("config_id").loc[name]
    assert (row.status, row.folds_done, row.backbone) == ("complete", 3, "ensemble")
    assert row.auc_low < row.auc < row.auc_high and row.parameters > board.parameters.min()
    assert report.table("effects").equals(effects)
    assert report.leaderboard.pretrained.dropna().tolist() == [False] * 16
    table = report.predictions.query("split == 'validation'").set_index("image")
    for fold, some in members.items():
        rows = table[table.fold == fold]
        mean = rows[rows.config_id.isin(some)].filter(like="p_").groupby("image").mean()
        assert_same_predictions(rows[rows.config_id == name].filter(like="p_").sort_index(), mean)

    outside = make_phantoms(tmp_path / "outside", patients=4, size=64, seed=1)
    report = orchestrator.evaluate(study, outside, other_patients=True)
    orchestrator.export(study, tmp_path / "model", config=name, calibrate=False)
    for split, folder in (("test", phantoms), ("outside", outside)):
        scored = probabilities(report, name, split).loc[name]
        predicted = orchestrator.predict(tmp_path / "model", folder).set_index("image")
        assert_same_predictions(predicted.filter(like="p_").loc[scored.index], scored)
    assert f"| AUC | {row.auc:.3f}" in (tmp_path / "model/README.md").read_text()
    assert ensemble_of(orchestrator.resume(study))[0] == name
    both = orchestrator.report([study, study / "report/predictions.parquet"], tmp_path / "both")
    assert ensemble_of(both)[0] == f"study/{name}"


def test_members_on_one_frozen_backbone_run_it_once(phantoms, tmp_path, here, monkeypatch):
    sweep = tiny_sweep(phantoms, lr=[1e-3, 1e-2])
    report = orchestrator.run(sweep, tmp_path / "study", overrides=ENSEMBLE)
    orchestrator.export(
        tmp_path / "study", tmp_path / "model", config=ensemble_of(report)[0], calibrate=False
    )
    seen, output = [], Backbone.output
    monkeypatch.setattr(Backbone, "output", lambda self, x: seen.append(len(x)) or output(self, x))
    assert len(orchestrator.predict(tmp_path / "model", phantoms)) == sum(seen)


def test_a_folds_members_do_not_depend_on_its_predictions(study):
    honest = choose_ensemble(ledger := Ledger(Store.open(study), "auc"))["members"]
    cheat = next(name for name in ledger.settings if all(name not in some for some in honest))
    truth = ledger.folds.labels[ledger.folds.rows(0)]
    for name in ledger.settings:  # in fold 0 one is now always right, and the rest always wrong
        (result,) = stored = ledger.trainings(name, 0)
        stored[0] = replace(result, fetch_validation=np.eye(3)[(truth + (name != cheat)) % 3].view)
    changed = choose_ensemble(ledger)["members"]
    assert changed[0] == honest[0] and all(cheat in some for some in changed[1:])


def test_members_keep_their_weights_and_old_ensembles_stay(phantoms, tmp_path, here):
    sweep = tiny_sweep(phantoms, trainable="all", lr=[1e-4, 1e-3, 3e-3, 1e-2], epochs=1)
    settings = [*ENSEMBLE, "resources.keep=0"]
    report = orchestrator.run(sweep, study := tmp_path / "study", overrides=settings, images=True)
    name, _ = ensemble_of(report)
    before = probabilities(report, name)
    orchestrator.export(study, tmp_path / "model", config=name, calibrate=False)
    assert len(trained(here)) == 4 * 3
    wider = orchestrator.resume(study, overrides=["training.trainable=head", "training.epochs=30"])
    assert_same_predictions(probabilities(wider, name), before, 0)


def test_what_an_ensemble_needs(phantoms, tmp_path, here):
    with pytest.raises(InputError, match=r"search\.ensemble.*validation\.folds"):
        orchestrator.run(
            tiny_sweep(phantoms), tmp_path, overrides=[*ENSEMBLE, "validation.folds=1"]
        )
    notices = Notices()
    report = orchestrator.run(tiny_sweep(phantoms), tmp_path, overrides=ENSEMBLE, observer=notices)
    assert len(report.leaderboard) == 1 and "no ensemble" in notices.text
