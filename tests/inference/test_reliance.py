"""Whether the winner reads the lungs, and what it decides."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageOps
from scipy.special import softmax
from sklearn import metrics as sk

import orchestrator
from orchestrator import InputError
from orchestrator.data import framing
from orchestrator.data.phantoms import make_phantoms
from orchestrator.inference.held_out import HeldOut
from orchestrator.reporting.decisions import decision_tables
from orchestrator.reporting.model import Block, Cohort
from orchestrator.reporting.occlusion import still_found
from orchestrator.stats.decisions import Wishes, decide, fit_temperature, threshold_for
from orchestrator.stats.tasks import Task
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from orchestrator.training import loop
from tests.in_process import without_ray
from tests.support import Notices, assert_same_predictions, probabilities, tiny_sweep

COVID = "synthetic_covid"


def with_masks(folder, *, marker, contrast, patients=90):
    """In the layout of the COVID-19 Radiography Database, whose masks have a size of their own."""
    make_phantoms(folder, patients, 48, contrast=contrast)
    mask = Image.new("L", (40, 40))
    ImageDraw.Draw(mask).ellipse((3, 7, 19, 33), 255)
    ImageDraw.Draw(mask).ellipse((21, 7, 37, 33), 255)
    for file in list(folder.glob("*/*.png")):
        film = Image.open(file).copy()
        if marker and file.parent.name == COVID:
            film.paste(255, (0, 0, 4, 8))
        for name, image in (("images", film), ("masks", mask)):
            (file.parent / name).mkdir(exist_ok=True)
            image.save(file.parent / name / file.name)
        file.unlink()
    return folder


def occluded(data, **training):
    settings = {"head": {"pool": "flatten"}, "image_size": 48, "epochs": 8, "lr": 3e-3}
    settings |= {"backbone": "test_vit", "loss": "cross_entropy"}
    return tiny_sweep(data, **settings | training) | {"report": {}}


def covid_auc(report):
    table = report.table("occlusion").query("label == @COVID")
    return table[table.config_id == report.summary["leader"]].set_index("shown").auc


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    return with_masks(tmp_path_factory.mktemp("marked") / "xrays", marker=True, contrast=0)


@pytest.mark.parametrize("chest", ["lung masks", "a central region"])
def test_a_model_that_reads_a_marker_is_exposed(marked, tmp_path, here, chest):
    data = shutil.copytree(marked, tmp_path / "xrays")
    if chest != "lung masks":
        (lost := min(data.glob("*/masks/*"))).unlink()
    report = orchestrator.run(occluded(data), tmp_path / "study", observer=(notices := Notices()))
    auc = covid_auc(report)
    assert auc["all but the chest"] > 0.9 and auc["the chest alone"] < 0.75
    assert set(report.table("occlusion").chest) == {chest}
    assert chest == "lung masks" or f"{lost.name}: it has none" in notices.text
    assert f"With the chest hidden, the leader still finds {COVID}" in report.summary["cautions"][0]
    orchestrator.export(tmp_path / "study", tmp_path / "model")
    assert "With the chest hidden" in (tmp_path / "model/README.md").read_text()
    engines = here.engines
    orchestrator.resume(tmp_path / "study")
    assert here.engines == engines


def test_a_model_that_reads_the_lesions_passes(tmp_path, here):
    data = with_masks(tmp_path / "x", marker=False, contrast=6, patients=180)
    sweep = occluded(
        data, backbone="test_resnet", trainable="all", head="linear", lr=3e-3, schedule="cosine"
    )
    report = orchestrator.run(sweep, tmp_path / "study")
    auc = covid_auc(report)
    assert auc["the whole film"] > 0.9 and auc["the chest alone"] > 0.8
    assert not any("chest hidden" in sentence for sentence in report.summary["cautions"])


def test_training_on_the_lungs_removes_the_shortcut(marked, tmp_path, here):
    data, study = shutil.copytree(marked, tmp_path / "xrays"), tmp_path / "study"
    sweep = occluded(data, region=["whole", "lungs", "outside"]) | {
        "validation": {"folds": 3, "test": 0.2}
    }
    board = orchestrator.run(sweep, study).leaderboard.set_index("region").config_id
    report = orchestrator.report(study, configs=[board["lungs"]])
    auc = (
        report.classes.query("label == @COVID and split == 'validation'").set_index("config_id").auc
    )
    assert auc[board["lungs"]] < 0.7 < 0.95 < min(auc[board["whole"]], auc[board["outside"]])

    orchestrator.export(study, model := tmp_path / "model", config=board["lungs"], calibrate=False)
    sealed = probabilities(report, board["lungs"], "test").droplevel(0)
    found = orchestrator.predict(model, data).set_index("image").filter(like="p_")
    assert_same_predictions(found.loc[sealed.index], sealed)
    film = shutil.copy(data / sealed.index[0], tmp_path)
    with pytest.raises(InputError, match="--masks"):
        orchestrator.predict(model, film)
    with pytest.raises(InputError, match="it has none"):
        orchestrator.predict(model, data / COVID / "images", masks=data / COVID / "images")
    given = orchestrator.explain(model, film, tmp_path / "maps", masks=data / COVID / "masks")
    assert given.filter(regex="^p_").to_numpy() == pytest.approx(sealed[:1].to_numpy(), abs=1e-4)

    Image.linear_gradient("L").resize((40, 60)).save(mask := min(data.glob("*/masks/*")))
    with pytest.raises(InputError, match=f"masks of these images have changed(?s:.*){mask.name}"):
        orchestrator.resume(study)
    shutil.rmtree(study / "cache")
    with pytest.raises(InputError, match="masks of these images have changed"):
        orchestrator.export(study, tmp_path / "refit", config=board["lungs"], refit=True)
    with pytest.raises(InputError, match=f"{mask.name}: it is 48 × 48, and its mask 40 × 60"):
        orchestrator.check(sweep)


def test_masks_come_later_and_a_set_without_them_is_scored_by_the_others(marked, tmp_path, here):
    data, study = shutil.copytree(marked, tmp_path / "xrays"), tmp_path / "study"
    lost = min(data.glob("*/masks/*"))
    lost.rename(tmp_path / "lost.png")
    first = orchestrator.run(occluded(data, epochs=2), study)
    assert set(first.table("occlusion").chest) == {"a central region"}
    (tmp_path / "lost.png").rename(lost)
    report = orchestrator.run(occluded(data, epochs=2, region=["whole", "lungs"]), study)
    assert set(report.table("occlusion").chest) == {"lung masks"}
    ids, notices = report.leaderboard.set_index("region").config_id, Notices()
    outside = make_phantoms(tmp_path / "outside", 6, 48, seed=1)
    report = orchestrator.evaluate(
        study, outside, configs=list(ids), other_patients=True, observer=notices
    )
    assert list(report.table("held_out").config_id) == [ids["whole"]]
    assert f"no lung masks: {ids['lungs']}" in notices.text


def test_each_film_is_hidden_from_its_own_fold_model(findings, tmp_path, here, monkeypatch):
    """With nothing hidden, the test must give the held-out predictions."""
    monkeypatch.setattr(framing, "CHEST", (0, 0, 100, 100))
    sweep = tiny_sweep(findings, trainable=["head", "all"], lr=1e-2, epochs=1) | {
        "data": {"path": str(findings), "task": "multilabel"},
        "validation": {"folds": 2, "repeats": 2},
        "search": {"ensemble": True},
        "report": {},
    }
    report = orchestrator.run(sweep, study := tmp_path / "study")
    ids = report.leaderboard.config_id.tolist()
    orchestrator.resume(study, overrides={"report.configurations": ids})
    ledger = Ledger(Store.open(study), "auc")
    assert sorted(ledger.occlusions) == sorted(ids)
    for name, record in ledger.occlusions.items():
        held = HeldOut.of(ledger, name)
        first = pd.DataFrame(held.probabilities[0], held.rows)[held.repeats == 0]
        assert np.array(record["rest"]) == pytest.approx(
            first.loc[record["rows"]].to_numpy(), abs=1e-4
        )

    orchestrator.export(study, model := tmp_path / "model")
    orchestrator.export(study, raw := tmp_path / "raw", calibrate=False)
    found, about = (
        orchestrator.predict(model, findings.parent),
        json.loads((model / "model.json").read_text()),
    )
    assert found.predicted.equals(orchestrator.predict(raw, findings.parent).predicted)
    assert about["temperature"] != 1
    for name, threshold in about["thresholds"].items():
        assert (found[f"p_{name}"] >= threshold).tolist() == [
            name in said for said in found.predicted
        ]


def test_one_lucky_finding_among_many_is_not_named():
    table = pd.DataFrame({"label": range(14), "auc": [0.73, 0.9, *[0.5] * 12]})
    table = table.assign(config_id="x", shown="all but the chest", auc_low=table.auc - 0.2)
    assert [label for label, _ in still_found(table, "x")] == [1]
    assert [label for label, _ in still_found(table[:1], "x")] == [0]


def test_repeats_do_not_pass_for_more_images():
    scores = np.arange(30.0)
    assert threshold_for(0.95, scores.repeat(3), 3) == threshold_for(0.95, scores) == 0


def test_a_class_in_one_fold_has_no_cross_fitted_sensitivity():
    task, rows = Task(("no", "yes")), np.arange(60)
    labels = pd.DataFrame({"label": np.where(rows < 10, "yes", "no"), "group": rows})
    scores = np.random.default_rng(0).dirichlet([1, 1], 60)
    block = Block(
        ["x"], "validation", Cohort(labels, task), rows, 0 * rows, rows // 20, [scores.view]
    )
    tables = dict(decision_tables(block, [], Wishes({"yes": 0.9})))
    assert tables["operating_points"].sensitivity.isna().all()


def test_masks_from_a_column_and_a_class_from_one_source(marked, phantoms, tmp_path):
    files = sorted(marked.glob("*/images/*"))
    table = pd.DataFrame({"image": files, "label": [file.parts[-3] for file in files]})
    table["lungs"] = [str(file).replace("/images/", "/masks/") for file in files]
    table["hospital"] = np.where(table.label == COVID, "a", np.where(table.index % 2, "b", "c"))
    sweep = tiny_sweep("", region="lungs") | {"data": {"masks": "lungs"}}
    alarms = " ".join(orchestrator.check(sweep, data=table).alarms)
    assert f"{COVID} comes from a source of its own. No setting can mend that" in alarms
    with pytest.raises(InputError, match=r"none\.png cannot be read"):
        orchestrator.check(sweep, data=table.assign(lungs=["none.png", *table.lungs[1:]]))
    with pytest.raises(InputError, match="needs lung masks"):
        orchestrator.check(tiny_sweep(phantoms, region="lungs"))


def test_a_temperature_undoes_overconfidence_and_stops_short_of_certainty():
    random, task = np.random.default_rng(0), Task(("a", "b", "c"))
    logits = random.normal(size=(5000, 3)) * 2
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(task, labels, softmax(3 * logits, 1)) == pytest.approx(3, rel=0.05)
    for scale, expected in ((4, 2), (0.5, 0.5)):
        scores, for_a_mean = softmax(scale * logits, 1), Wishes({}, averaged=True)
        assert decide(task, labels, scores, 0 * labels, for_a_mean)[0] == pytest.approx(
            expected, rel=0.05
        )
    perfect = softmax(2 * np.eye(3)[labels[:50]], 1)
    assert 0.95 < task.temper(perfect, fit_temperature(task, labels[:50], perfect)).max() < 0.999


@pytest.mark.parametrize("folds_agree", [True, False])
def test_a_threshold_reaches_its_sensitivity_on_new_patients(tmp_path, folds_agree):
    """Each world is a study of 200 patients. New patients get the mean of five fold models."""
    random, worlds, noise = np.random.default_rng(0), 120, 0 if folds_agree else 0.5
    labels = np.arange(400) // 2 % 2

    def scores(labels, patients, models):
        signal = 2 * labels - 1 + 0.7 * random.normal(size=patients.max() + 1)[patients]
        signal = signal + 0.7 * random.normal(size=len(labels))
        return (1 / (1 + np.exp(-signal - noise * random.normal(size=(models, len(labels)))))).mean(
            0
        )

    task, groups = Task(("no", "yes")), np.arange(400) // 2
    cohort = Cohort(pd.DataFrame({"label": np.array(task.classes)[labels], "group": groups}), task)
    new = scores(np.ones(50_000), np.arange(50_000), 5)
    reached, inside = [], []
    for _ in range(worlds):
        held = np.column_stack([1 - (p := scores(labels, groups, 1)), p])
        block = Block(
            ["x"], "validation", cohort, np.arange(400), 0 * groups, groups // 2 % 5, [held.view]
        )
        (point,) = dict(decision_tables(block, [], Wishes({"yes": 0.9})))[
            "operating_points"
        ].itertuples()
        reached.append(np.mean(new >= threshold_for(0.9, p[labels == 1])))
        inside.append(
            point.sensitivity_low <= reached[-1]
            and (reached[-1] <= point.sensitivity_high or noise > 0)
        )
    assert 0.895 < np.mean(reached) < (0.91 if folds_agree else 0.94) and np.mean(inside) >= 0.93


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    data = make_phantoms(folder / "xrays", 120, 64, contrast=4)
    sweep = tiny_sweep(data, backbone="test_vit", lr=[2e-2, 1e-3], epochs=8)
    with without_ray():
        orchestrator.run(sweep, study := folder / "study", overrides=["validation.test=0.2"])
        orchestrator.evaluate(
            study, make_phantoms(folder / "outside", 12, 64, seed=1), other_patients=True
        )
    orchestrator.export(study, folder / "model", sensitivity=[f"{COVID.upper()}=0.8"])
    return study, folder / "model"


def test_an_export_is_calibrated_and_flags_and_its_card_has_every_result(exported):
    study, model = exported
    report, about = orchestrator.open_study(study), json.loads((model / "model.json").read_text())
    rows = report.predictions.query("config_id == @about['config_id']").set_index("image")
    held, sealed = rows[rows.split == "validation"], rows[rows.split == "test"]

    def tempered(rows, temperature=about["temperature"]):
        return softmax(np.log(rows.filter(like="p_").to_numpy(float)) / temperature, 1)

    fitted = max(about["temperature"], about["temperature"] ** 2)
    losses = [sk.log_loss(held.label, tempered(held, fitted * f)) for f in (0.7, 1, 1.4)]
    assert np.argmin(losses) == 1
    found = (
        orchestrator.predict(model, study.with_name("xrays")).set_index("image").loc[sealed.index]
    )
    assert found.filter(like="p_").to_numpy() == pytest.approx(tempered(sealed), abs=1e-3)
    assert found.predicted.tolist() == sealed.filter(like="p_").idxmax(axis=1).str[2:].tolist()
    point = report.table("operating_points").set_index("split").loc["test"]
    assert point.threshold == pytest.approx(about["flags"][COVID]["threshold"], abs=1e-5)
    assert point.specificity == pytest.approx(
        1 - found[f"flagged_{COVID}"][sealed.label != COVID].mean()
    )
    assert np.mean(tempered(held)[held.label == COVID, 0] >= point.threshold - 1e-6) >= 0.8

    card = (model / "README.md").read_text()
    assert f"its AUC is {report.summary['corrected']:.3f}" in card and "cross-fitted" in card
    assert "Sealed test set" in card and "External set outside" in card


@pytest.mark.parametrize(
    ("wish", "words"),
    [("covid=0.9", "no class"), (f"{COVID}=95", "between 0 and 1"), (f"{COVID}=0.99", "needs 99")],
)
def test_a_sensitivity_that_cannot_be_had_is_refused(exported, tmp_path, wish, words):
    with pytest.raises(InputError, match=words):
        orchestrator.export(exported[0], tmp_path / "model", sensitivity=[wish])
    assert not (tmp_path / "model").exists()


def test_a_refit_trains_on_all_but_the_test_set(phantoms, tmp_path, here, monkeypatch):
    sweep = tiny_sweep(phantoms, lr=[1e-2, 1e-3], then=[{"trainable": 1}]) | {
        "search": {"ensemble": True}
    }
    before = orchestrator.run(sweep, study := tmp_path / "study", overrides=["validation.test=0.2"])
    real, seen = loop.Training.advance, []
    monkeypatch.setattr(
        loop.Training, "advance", lambda s, *a: seen.append(s.split.train) or real(s, *a)
    )
    orchestrator.export(
        study,
        model := tmp_path / "model",
        config=before.table("ensembles").config_id[0],
        refit=True,
    )
    training = np.flatnonzero(Store.open(study).folds.places[0] >= 0)
    assert len(seen) == 1 + 2 and all(np.array_equal(rows, training) for rows in seen)
    assert [file.name for file in model.glob("fold-*")] == ["fold-0.safetensors"]
    assert "Every score below is inherited" in (model / "README.md").read_text()
    assert len(orchestrator.predict(model, phantoms)) == 84
    pd.testing.assert_frame_equal(orchestrator.resume(study).leaderboard, before.leaderboard)


def test_unfamiliar_pictures_are_marked_and_counted(exported, tmp_path):
    films = [
        Image.open(f) for f in make_phantoms(tmp_path, 60, 64, seed=2, contrast=4).glob("*/*.png")
    ]
    model = orchestrator.load_model(exported[1], observer=(notices := Notices()))
    assert model.predict(films).unfamiliar.mean() <= 0.05
    random, some = np.random.default_rng(0), films[:10]
    odd = [ImageOps.invert(film) for film in some]
    odd += [film.rotate(angle) for film in some for angle in (90, 180, 270)]
    odd += [np.full((64, 64), grey, np.uint8) for grey in (0, 128, 255)]
    odd += [
        random.random((64, 64)),
        Image.linear_gradient("L"),
        Image.effect_mandelbrot((64, 64), (-2, -1, 1, 1), 50),
    ]
    odd += [
        np.clip(np.asarray(film) / 255 + random.normal(0, 0.2, (64, 64)), 0, 1) for film in some
    ]
    assert model.predict(odd).unfamiliar.all() and "56 of 56 images" in notices.text


def test_a_loaded_model_takes_paths_arrays_and_pictures(exported, phantoms):
    model, file = orchestrator.load_model(exported[1]), min(phantoms.glob("*/*.png"))
    expected = orchestrator.predict(exported[1], file).filter(like="p_").to_numpy()
    array = np.asarray(film := Image.open(file))
    forms = [
        file,
        str(file),
        film,
        film.convert("RGB"),
        array,
        array / 255,
        array[None],
        array[..., None],
    ]
    table = model.predict(forms)
    assert table.filter(like="p_").to_numpy() == pytest.approx(expected.repeat(8, 0), abs=1e-5)
    assert table.image.tolist()[1:3] == [str(file), "2"]
    assert [len(model.predict(given)) for given in (array, np.stack([array] * 2), phantoms)] == [
        1,
        2,
        84,
    ]
    with pytest.raises(InputError, match="from 0 to 1"):
        model.predict(array.astype(float))


def test_explain_writes_the_raw_map_and_a_plain_overlay(exported, phantoms, tmp_path):
    Image.open(min(phantoms.glob("*/*.png"))).resize((90, 70)).save(tmp_path / "film.png")
    row = orchestrator.explain(exported[1], tmp_path / "film.png", tmp_path).iloc[0]
    assert Image.open(tmp_path / row.overlay).size == (90, 70) and not row.unfamiliar
    heat = np.load(tmp_path / row["map"])
    assert heat.shape == (32, 32) and 0 <= heat.min() <= heat.max() <= 1
