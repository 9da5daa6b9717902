import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import orchestrator
from orchestrator import InputError
from orchestrator.search import ensembles
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from orchestrator.training import augmentation
from tests.findings import SITES, findings_sweep
from tests.in_process import without_ray
from tests.support import assert_same_predictions, tiny_sweep, trained


def changed(findings, folder, change):
    change(pd.read_csv(findings)).to_csv(folder / "manifest.csv", index=False)
    sweep = findings_sweep(folder / "manifest.csv") | {"validation": {"folds": "site"}}
    sweep["data"]["root"] = str(findings.parent)
    return sweep


def test_site_folds_expose_a_shortcut_that_random_folds_miss(findings, tmp_path, here):
    sweep = findings_sweep(findings, epochs=6, lr=1e-3)
    by_patient = orchestrator.run(sweep, tmp_path / "random")
    by_site = orchestrator.run(sweep, tmp_path / "sites", overrides=["validation.folds=Site"])
    random, sites = (report.classes.set_index("label").auc for report in (by_patient, by_site))
    assert random["Referred"] > 0.72 and sites["Referred"] < 0.62 and sites["Mass"] > 0.8

    table, rows = by_site.table("sites").set_index("site"), by_site.predictions
    site = pd.read_csv(findings).set_index("image").site[rows.image].to_numpy()
    assert (np.array(list(SITES))[rows.fold] == site).all()
    west = rows[site == "west"]
    expected = sk.roc_auc_score(west.filter(like="y_").astype(int), west.filter(like="p_"))
    assert table.auc.tolist() == pytest.approx(by_site.folds.auc.tolist())
    assert table.auc["west"] == pytest.approx(expected)
    assert table.auc_low["west"] < expected < table.auc_high["west"]
    assert by_site.summary["sites"]["sd"] == pytest.approx(table.auc.std())
    assert "score differs between 3 sites" in " ".join(by_site.summary["answer"])


def test_a_site_may_lack_a_class_and_a_class_may_have_one_site(findings, tmp_path, here):
    def one_class(table):
        label = np.where(table.Mass & (table.site != "north"), "mass", "clear")
        return table.assign(label=np.where(table.Bands & (table.site == "west"), "bands", label))

    sweep = changed(findings, tmp_path, one_class)
    report = orchestrator.run(
        sweep, tmp_path / "study", overrides=["data.task=multiclass", "search.race=true"]
    )
    north = report.table("sites").set_index("site").loc["north"]
    assert np.isnan(north.auc) and "only one class" in north.undefined and north.log_loss > 0
    assert report.summary["score"] == pytest.approx(orchestrator.status(tmp_path / "study").score)
    assert "Found at one site only: bands." in " ".join(report.summary["cautions"])
    assert report.table("sites").covered.tolist() == [0, 2, 3]
    here.clear()
    halving = {"data.task": "multiclass", "search.halving": True, "training.trainable": 1}
    orchestrator.run(sweep, tmp_path / "halved", overrides=halving | {"training.c": [1, 2, 50]})
    assert [stack.fold for stack in here].count(1) == 3  # north alone judged none


def test_the_users_own_folds_are_kept_and_cannot_change(findings, tmp_path, here):
    def numbered(shift):
        return lambda table: table.assign(site=(table.patient.str[3:].astype(int) + shift) % 11)

    sweep = changed(findings, tmp_path, numbered(0))
    rows = orchestrator.run(sweep, tmp_path / "study").predictions
    assert (rows.patient.str[3:].astype(int) % 11 == rows.fold).all()
    with pytest.raises(InputError, match=r"the site of .* was 0 and is now 1"):
        orchestrator.run(changed(findings, tmp_path, numbered(1)), tmp_path / "study")


@pytest.mark.parametrize(
    ("site", "words"),
    [
        (
            lambda t: t.site.mask(t.image.str.endswith("00000_1.png"), "west"),
            "patient s0p0: .* north, .* west",
        ),
        (lambda t: t.site.mask(t.index == 0), "have no 'site'"),
        (lambda t: "one", "has 1 value"),
    ],
)
def test_unusable_folds_are_refused_by_name(findings, tmp_path, site, words):
    with pytest.raises(InputError, match=words):
        orchestrator.check(changed(findings, tmp_path, lambda table: table.assign(site=site)))


def test_a_picture_at_two_sites_is_refused_by_name(findings, tmp_path):
    def with_copy(table):
        copy = shutil.copy(findings.parent / table.image[0], tmp_path / "copy.png")
        return pd.concat(
            [table, table[:1].assign(image=str(copy), patient="new", site="elsewhere")]
        )

    with pytest.raises(InputError, match=r"one picture: .*copy\.png is in elsewhere"):
        orchestrator.check(changed(findings, tmp_path, with_copy))


def repeated(phantoms, repeats):
    sweep = tiny_sweep(phantoms, lr=[1e-2, 1e-1], c=[1, 3], augmentation="light")
    return sweep | {
        "validation": {"folds": 2, "repeats": repeats, "test": 0.2},
        "search": {"ensemble": True},
    }


@pytest.fixture(scope="module")
def thrice(phantoms, tmp_path_factory):
    with without_ray():
        return orchestrator.run(repeated(phantoms, 3), tmp_path_factory.mktemp("thrice"))


def test_scores_are_means_over_repeats_with_other_folds(thrice):
    leader, rows = thrice.leaderboard.iloc[0], thrice.predictions
    rows = rows[(rows.config_id == leader.config_id) & (rows.split == "validation")]
    folds = rows.pivot(index="image", columns="repeat", values="fold")
    assert folds.notna().all(axis=None) and (folds.corr().abs() < 0.6).sum(axis=None).sum() == 6
    assert rows.groupby(["repeat", "patient"]).fold.nunique().max() == 1
    said = rows.filter(like="p_").idxmax(axis=1).str[2:]
    kappas = [
        sk.cohen_kappa_score(part.label, said[part.index]) for _, part in rows.groupby("repeat")
    ]
    assert (leader.kappa, leader.kappa_sd) == pytest.approx(
        (np.mean(kappas), np.std(kappas, ddof=1))
    )
    assert thrice.classes.query(
        "config_id == @leader.config_id and split == 'validation'"
    ).support.sum() == len(folds)
    for name in ("folds", "history", "confusion", "ensembles", "repeats"):
        assert set(thrice.table(name)["repeat"]) == {0, 1, 2}
    assert "mean of 3 repeats" in " ".join(thrice.summary["answer"])


def test_a_patient_is_resampled_once_for_all_repeats(thrice, tmp_path):
    once = thrice.predictions.query("repeat == 0 and split == 'validation'")
    once.to_parquet(tmp_path / "once.parquet")
    pd.concat(once.assign(repeat=r) for r in (1, 2, 3, 4)).to_parquet(tmp_path / "copied.parquet")
    one, copied = (
        orchestrator.report(file, tmp_path / file.stem) for file in sorted(tmp_path.iterdir())
    )
    ends = (report.leaderboard.filter(regex="_low|_high") for report in (one, copied))
    pd.testing.assert_frame_equal(*ends, atol=1e-5)


def test_more_repeats_train_only_the_new_ones(phantoms, tmp_path, here, thrice, monkeypatch):
    real, epochs = augmentation.augmentation_draws, set()
    monkeypatch.setattr(
        augmentation, "augmentation_draws", lambda s, e, r: epochs.add(e) or real(s, e, r)
    )
    assert "repeat" not in orchestrator.run(repeated(phantoms, 1), tmp_path).predictions
    raised = orchestrator.resume(tmp_path, overrides=["validation.repeats=3"])
    assert len(trained(here)) == len(set(trained(here))) == 4 * 6 and len(epochs) == 3 * 2
    keys = ["config_id", "split", "repeat", "image"]
    assert_same_predictions(
        *(r.predictions.set_index(keys).filter(like="p_").sort_index() for r in (raised, thrice))
    )
    (tmp_path / "images.parquet").unlink()
    assert orchestrator.resume(tmp_path).summary["score"] == raised.summary["score"]
    assert len(trained(here)) == 4 * 6
    with pytest.raises(InputError, match="repeats was 3"):
        orchestrator.resume(tmp_path, overrides=["validation.repeats=2"])
    leader = orchestrator.export(tmp_path, tmp_path / "model", calibrate=False)
    sealed = raised.predictions.query(f"config_id == {leader!r} and split == 'test'").set_index(
        "image"
    )
    found = orchestrator.predict(tmp_path / "model", phantoms).set_index("image").loc[sealed.index]
    assert_same_predictions(found.filter(like="p_"), sealed.filter(like="p_"))


def test_no_repeat_chooses_anothers_ensemble(thrice, monkeypatch):
    ledger, seen = Ledger(Store.open(thrice.folder.parent.uri), "auc"), []
    real = ensembles.complementary
    monkeypatch.setattr(ensembles, "complementary", lambda t, f, m: seen.append(f) or real(t, f, m))
    ensembles.choose_ensemble(ledger)
    assert [[fold.repeat for fold in folds] for folds in seen] == [[0], [0], [1], [1], [2], [2]]
