"""Several findings an image, from the manifest to the exported model."""

import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from sklearn import metrics as sk
from torch.nn import functional

import orchestrator
from orchestrator import InputError, cli
from orchestrator.inference.model import Model
from orchestrator.storage import Location
from orchestrator.study.store import Store
from orchestrator.training import draws
from tests.findings import FINDINGS, RADIUS, findings_sweep, make_findings
from tests.support import assert_same_predictions, probabilities, write_sweep

SCORED = ["Bands", "Mass", "Referred", "Septa"]


@pytest.fixture(scope="module")
def report(findings_study):
    return orchestrator.open_study(findings_study)


def leaders(report, table, split="validation"):
    rows = report.table(table)
    rows = rows[rows.config_id == report.summary["leader"]]
    return rows[rows.split == split]


def youden(rows, name):
    false, true, thresholds = sk.roc_curve(rows.y, rows[f"p_{name}"], drop_intermediate=False)
    return thresholds[(true - false).round(9).argmax()]


def known(rows, name):
    rows = rows.dropna(subset=f"y_{name}")
    return rows.assign(y=rows[f"y_{name}"].astype(int))


@pytest.mark.parametrize("name", SCORED)
def test_each_findings_scores_equal_scikit_learns(report, name):
    rows = known(leaders(report, "predictions"), name)
    ours = leaders(report, "classes").set_index("label").loc[name]
    for key, metric in (
        ("auc", sk.roc_auc_score),
        ("average_precision", sk.average_precision_score),
    ):
        by_fold = [metric(part.y, part[f"p_{name}"]) for _, part in rows.groupby("fold")]
        assert ours[key] == pytest.approx(np.mean(by_fold))
    thresholds = rows.fold.map({f: youden(rows[rows.fold != f], name) for f in range(3)})
    said = rows[f"p_{name}"] >= thresholds
    assert ours.kappa == pytest.approx(sk.cohen_kappa_score(rows.y, said))
    counts = leaders(report, "confusion").query("label == @name")["count"]
    assert counts.tolist() == sk.confusion_matrix(rows.y, said, labels=[1, 0]).ravel().tolist()

    test = known(leaders(report, "predictions", "test"), name)
    said = test[f"p_{name}"] >= youden(rows, name)
    kappa = leaders(report, "classes", "test").set_index("label").kappa[name]
    assert kappa == pytest.approx(sk.cohen_kappa_score(test.y, said))


def test_the_mean_says_that_it_leaves_out_a_rare_finding(report, findings_study):
    classes, rows = leaders(report, "classes").set_index("label"), leaders(report, "predictions")
    assert np.isnan(classes.auc["Rare"]) and "too rare" in classes.undefined["Rare"]
    assert report.summary["covered"] == SCORED
    assert "cover 4 of 5. Too rare to score, and left out: Rare." in " ".join(
        report.summary["answer"]
    )
    assert report.summary["score"] == pytest.approx(classes.auc[SCORED].mean())
    assert report.summary["score"] == pytest.approx(orchestrator.status(findings_study).score)
    assert report.summary["score_low"] < report.summary["score"] < report.summary["score_high"]
    cells = pd.concat(known(rows, n).assign(p=lambda t, n=n: t[f"p_{n}"]) for n in classes.index)
    assert report.leaderboard.log_loss[0] == pytest.approx(sk.log_loss(cells.y, cells.p), abs=1e-5)
    assert "label" not in rows and rows.y_Mass.isna().any()


def test_its_table_of_predictions_reads_back(report, findings_study, tmp_path):
    report.predictions.sample(frac=1, random_state=0).to_csv(tmp_path / "theirs.csv", index=False)
    again = orchestrator.report(tmp_path / "theirs.csv", tmp_path / "out")
    columns = ["config_id", "auc", "average_precision", "kappa", "brier"]
    pd.testing.assert_frame_equal(
        again.leaderboard[columns], report.leaderboard[columns], atol=1e-6
    )
    both = orchestrator.report([findings_study, tmp_path / "theirs.csv"], tmp_path / "both")
    assert both.comparisons.paired.all()
    with pytest.raises(InputError, match="Choose from: auc, average_precision"):
        orchestrator.report(findings_study, tmp_path / "no", metric="accuracy")


@pytest.mark.parametrize(
    ("change", "words"),
    [({"y_Mass": 2}, "not all 1, 0"), ({"p_Mass": 1.5}, "from 0 to 1"), ({"y_New": 1}, "p_New")],
)
def test_a_bad_table_is_refused(report, tmp_path, change, words):
    report.predictions.assign(**change).to_parquet(tmp_path / "theirs.parquet")
    with pytest.raises(InputError, match=words):
        orchestrator.report(tmp_path / "theirs.parquet", tmp_path / "out")


@pytest.mark.parametrize(
    ("loss", "trainable"), [("weighted_bce", "head"), ("cross_entropy", "all")]
)
def test_training_equals_a_plain_loop_with_a_masked_loss(
    findings_study, tmp_path, here, loss, trainable
):
    torch.manual_seed(0)
    weights = tmp_path / "net.safetensors"
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), weights)
    manifest = Location.of(Store.open(findings_study).read_sweep().data.path)
    settings = {
        "pretrained": str(weights),
        "loss": loss,
        "trainable": trainable,
        "optimizer": "sgd",
    }
    sweep = findings_sweep(
        manifest, **settings, c=[1, 3], head="linear", lr=2e-4, batch_size=28, image_size=64
    )
    report = orchestrator.run(sweep, tmp_path / "study", overrides=["data.focus=Mass"])
    assert len(here[0].fits) == (2 if trainable == "head" else 1)

    images = pd.read_parquet(tmp_path / "study/images.parquet")
    names = sorted([*SCORED, "Rare"])
    marks = torch.tensor(
        pd.read_csv(manifest.uri).set_index("image").loc[images.image, names].to_numpy()
    )
    films = (Image.open(f"{manifest.parent}/{name}") for name in images.image)
    net = timm.create_model("test_resnet", checkpoint_path=weights)
    net.reset_classifier(0)
    mean, std = (torch.tensor(net.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    pixels = (torch.tensor(np.stack(list(films)))[:, None] / 255 - mean) / std
    train, held = np.flatnonzero(images.fold != 1), np.flatnonzero(images.fold == 1)
    head = torch.nn.Linear(net.num_features, 5)
    first = draws.initial_weights(0, 1, 0, 5, net.num_features)
    head.load_state_dict({"weight": first, "bias": torch.zeros(5)})
    net.train(trainable == "all").requires_grad_(trainable == "all")
    optimizer = torch.optim.SGD([*head.parameters(), *net.parameters()], 2e-4, momentum=0.9)
    share = (marks[train] == 1).sum(0) / (marks[train] >= 0).sum(0)
    positive, negative = (1 - share, share) if loss == "weighted_bce" else torch.ones(2, 5)
    positive = positive * torch.tensor([3 if name == "Mass" else 1 for name in names])
    for epoch in range(2):
        for rows in torch.tensor(draws.batch_order(0, 1, epoch, train)).split(28):
            y = marks[rows]
            weight = torch.where(y == 1, positive, negative) * (y >= 0)
            total = functional.binary_cross_entropy_with_logits(
                head(net(pixels[rows])), (y == 1).float(), weight, reduction="sum"
            )
            optimizer.zero_grad()
            (total / len(rows)).backward()
            optimizer.step()
    name = report.leaderboard.query("c == 3").config_id.item()
    ours = probabilities(report, name).droplevel(0).loc[images.image[held]]
    with torch.no_grad():
        assert ours.to_numpy() == pytest.approx(head(net.eval()(pixels[held])).sigmoid(), abs=1e-4)


def test_export_predict_explain_and_evaluate(findings_study, findings, report, tmp_path, here):
    study = shutil.copytree(findings_study, tmp_path / "study")
    leader = orchestrator.export(study, tmp_path / "model", calibrate=False)
    table = orchestrator.predict(tmp_path / "model", findings.parent).set_index("image")
    sealed = probabilities(report, leader, "test").droplevel(0)
    assert_same_predictions(table.filter(like="p_").loc[sealed.index], sealed)
    called = table.p_Bands >= youden(known(leaders(report, "predictions"), "Bands"), "Bands")
    assert table.predicted.str.contains("Bands").equals(called)
    assert "| Rare | " in (tmp_path / "model/README.md").read_text()

    film = findings.parent / table.index[0]
    row = orchestrator.explain(tmp_path / "model", film, tmp_path / "maps").iloc[0]
    assert len({(tmp_path / "maps" / row[f"gradcam_{n}"]).read_bytes() for n in SCORED}) == 4
    assert "gradcam" in orchestrator.explain(
        tmp_path / "model", film, tmp_path / "one", label="Mass"
    )

    outside = make_findings(tmp_path / "outside", patients=30, seed=1)
    pd.read_csv(outside).rename(columns={"Septa": "Other"}).to_csv(outside, index=False)
    scored = orchestrator.evaluate(study, outside)
    classes = leaders(scored, "classes", "outside").set_index("label")
    assert classes.auc["Bands"] > 0.9 and classes.loc["Septa", ["auc", "specificity"]].isna().all()
    assert leaders(scored, "predictions", "outside").y_Septa.isna().all()
    pd.read_csv(outside)[["image"]].assign(label="No Finding").to_csv(outside, index=False)
    with pytest.raises(InputError, match="map them"):
        orchestrator.evaluate(study, outside, name="healthy")
    raised = orchestrator.resume(study, images=True, overrides=["validation.repeats=2"])
    assert "outside was scored before repeats" in " ".join(raised.summary["cautions"])
    assert "predicted Bands at" in (study / "report/index.html").read_text()


def test_grad_cam_finds_each_planted_finding(findings, tmp_path, here):
    settings = {"trainable": "all", "head": "linear", "image_size": 64, "epochs": 10, "lr": 3e-3}
    sweep = findings_sweep(findings, **settings, schedule="cosine")
    sweep["data"]["classes"] = list(FINDINGS)
    report = orchestrator.run(sweep | {"validation": {"folds": 1}}, tmp_path / "study")
    orchestrator.export(tmp_path / "study", tmp_path / "model", calibrate=False)
    model = Model.from_folder(Location.of(tmp_path / "model"))
    assert report.summary["score"] > 0.95

    def at(heat, name):
        across, down = (
            slice(int(64 * (c - RADIUS)), int(64 * (c + RADIUS))) for c in FINDINGS[name][:2]
        )
        return heat[down, across].mean()

    for wanted, other in itertools.permutations(FINDINGS, 2):
        films = pd.read_csv(findings).query(f"{wanted} + {other} == 2").image[:5]
        read = (next(model.read([str(findings.parent / name)])).pixels for name in films)
        heat = np.mean([model.heat(pixels, model.classes.index(wanted)) for pixels in read], axis=0)
        assert at(heat, wanted) > at(heat, other), (wanted, other)


def test_racing_and_halving_take_findings(findings, tmp_path, here):
    sweep = findings_sweep(findings, lr=[1e-9, 1e-8, 1e-3, 2e-3], trainable="last_stage")
    sweep["training"] = [sweep["training"], sweep["training"] | {"trainable": "head"}]
    sweep["search"] = {"race": True, "halving": True, "metric": "average_precision"}
    board = orchestrator.run(sweep, tmp_path).leaderboard
    assert set(board.status[board.lr < 1e-7]) == {"dropped"} and board.status[0] == "complete"


def test_a_single_split_judges_each_half_by_the_other(findings, tmp_path, here):
    sweep = findings_sweep(findings) | {"validation": {"folds": 1, "share": 0.5}}
    sweep["data"]["classes"] = ["Referred"]
    report = orchestrator.run(sweep, tmp_path)
    rows = known(report.predictions, "Referred")
    groups = pd.read_parquet(tmp_path / "images.parquet").set_index("image").group[rows.image]
    half = groups.rank(method="dense").to_numpy() % 2
    said = rows.p_Referred >= [youden(rows[half != own], "Referred") for own in half]
    assert report.summary["covered"] == ["Referred"]
    assert report.leaderboard.kappa[0] == pytest.approx(sk.cohen_kappa_score(rows.y, said))


def test_check_is_short_and_breaks_no_number(findings, tmp_path, capsys, monkeypatch):
    table = pd.read_csv(findings)
    table["label"] = [f"finding {row % 9}" if row % 2 else f"other {row}" for row in table.index]
    table.to_csv(manifest := tmp_path / "many.csv", index=False)
    sweep = findings_sweep(manifest) | {"validation": {"folds": 5, "test": 0.1}}
    sweep["data"] = {
        "path": str(manifest),
        "root": str(findings.parent),
        "classes": {"a": "finding 1", "b": ["finding 2", "finding 3"]},
    }
    monkeypatch.setenv("COLUMNS", "50")
    cli.app(["check", str(write_sweep(tmp_path, sweep))], standalone_mode=False)
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith("Left out") for line in lines) == 1
    scores = [word for line in lines if line.startswith("AUC, a") for word in line.split()[2:]]
    assert len(scores) == 4 and all(len(word) == 5 for word in scores)
