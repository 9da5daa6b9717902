import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import orchestrator
from orchestrator import InputError
from orchestrator.data.phantoms import make_phantoms
from tests.support import tiny_sweep


def from_matrix(file, matrix, classes):
    cells = [(i, j) for i, row in enumerate(matrix) for j, n in enumerate(row) for _ in range(n)]
    actual, said = np.array(cells).T
    table = pd.DataFrame(np.eye(len(classes))[said], columns=[f"p_{name}" for name in classes])
    table.assign(label=np.array(classes)[actual]).to_csv(file, index=False)
    return file


@pytest.mark.parametrize(
    ("matrix", "precision", "recall", "specificity", "accuracy", "kappa"),
    [
        ([[1085, 0], [76, 1009]], 93.45, 100, 93.00, 96.50, 0.930),
        ([[1085, 0], [163, 922]], 86.94, 100, 84.98, 92.49, 0.850),
        ([[1036, 49], [315, 770]], 76.68, 95.48, 70.97, 83.23, 0.665),
        ([[541, 16, 37], [5, 91, 4], [49, 29, 807]], 66.91, 91, 96.96, 91.13, None),
        ([[554, 2, 38], [12, 85, 3], [63, 4, 818]], 93.41, 85, 99.59, 92.27, None),
    ],
)
def test_the_papers_matrices_give_their_figures(
    tmp_path, matrix, precision, recall, specificity, accuracy, kappa
):
    classes = ["covid", "normal"] if len(matrix) == 2 else ["pneumonia", "covid", "normal"]
    report = orchestrator.report(
        from_matrix(tmp_path / "paper.csv", matrix, classes), tmp_path / "out"
    )
    covid, (row,) = report.classes.set_index("label").loc["covid"], report.leaderboard.itertuples()
    found = 100 * np.array([covid.precision, covid.recall, covid.specificity, row.accuracy])
    assert found == pytest.approx([precision, recall, specificity, accuracy], abs=0.005)
    assert kappa is None or row.kappa == pytest.approx(kappa, abs=0.0005)
    counts = report.confusion.pivot_table("count", "label", "predicted").loc[classes, classes]
    assert counts.to_numpy().tolist() == matrix


def test_a_studys_tables_follow_from_its_predictions(finished_study):
    report = orchestrator.open_study(finished_study)
    board, scored = report.leaderboard, report.predictions.query("split == 'validation'")
    assert (
        board.auc.round(9).is_monotonic_decreasing
        and report.summary["leader"] == board.config_id[0]
    )
    assert scored.groupby("patient").fold.nunique().max() == 1
    for row in board.itertuples():
        own = scored[scored.config_id == row.config_id]
        said = own.filter(like="p_").idxmax(axis=1).str[2:]
        aucs = [
            sk.roc_auc_score(f.label, f.filter(like="p_"), multi_class="ovr")
            for _, f in own.groupby("fold")
        ]
        assert (row.auc, row.kappa) == pytest.approx(
            (np.mean(aucs), sk.cohen_kappa_score(own.label, said))
        )
        assert report.folds.query("config_id == @row.config_id").auc.tolist() == pytest.approx(aucs)
        assert row.auc_low < row.auc < row.auc_high
    assert report.comparisons.difference.tolist() == pytest.approx(
        (board.auc - board.auc[0]).tolist()
    )
    assert report.summary["corrected"] < report.summary["score"]
    effects = report.table("effects").query("axis == 'optimizer'").set_index("level")
    assert effects["mean"].to_dict() == pytest.approx(
        board.groupby("optimizer").auc.mean().to_dict()
    )
    assert effects.importance.iloc[0] == pytest.approx(
        np.corrcoef(board.optimizer == "sgd", board.auc)[0, 1] ** 2
    )


def test_the_sealed_set_scores_the_finalists_alone(study):
    report = orchestrator.open_study(study)
    sealed, board = report.predictions.query("split == 'test'"), report.leaderboard
    assert set(sealed.config_id) == set(board.drop_duplicates("backbone").config_id)
    assert not sealed.patient.isin(report.predictions.query("split == 'validation'").patient).any()
    assert board.config_id[15] in set(
        orchestrator.report(study, configs=[board.config_id[15]]).table("held_out").config_id
    )


def test_a_loss_ranks_from_low_to_high(study):
    report = orchestrator.report(study, metric="log_loss")
    assert report.leaderboard.log_loss.is_monotonic_increasing
    assert (
        report.summary["corrected_low"]
        < report.summary["corrected"]
        < report.summary["corrected_high"]
    )
    assert (report.comparisons.difference >= 0).all() and not report.comparisons.tied.all()


def test_an_incomplete_configuration_is_never_ranked_among_complete_ones(study):
    next(study.glob("results/*")).unlink()
    report = orchestrator.open_study(study)
    assert report.leaderboard.status.tolist() == ["complete"] * 8 + ["pending"] * 8
    assert len(report.comparisons) == 8
    again = orchestrator.report(
        study / "report/predictions.parquet", study.parent / "again"
    ).leaderboard
    assert again[["config_id", "status"]].equals(report.leaderboard[["config_id", "status"]])
    for file in study.glob("results/*"):
        file.unlink()
    assert orchestrator.open_study(study).summary["leader"] is None


def test_sources_are_paired_where_they_scored_the_same_images(study, tmp_path):
    own = orchestrator.open_study(study)
    leader = own.predictions.query("split == 'validation' and config_id == @own.summary['leader']")
    leader = leader.drop(columns=["config_id", "patient", "split"]).sample(frac=1, random_state=0)
    leader.to_csv(tmp_path / "twin.csv", index=False, sep=";", decimal=",")
    leader.drop(columns="image").to_parquet(tmp_path / "unnamed.parquet")
    report = orchestrator.report(
        [study, tmp_path / "twin.csv", tmp_path / "unnamed.parquet"], tmp_path / "out"
    )
    rows = report.comparisons.set_index("config_id")
    assert rows.loc["twin", ["paired", "difference_low", "difference_high"]].tolist() == [
        True,
        0,
        0,
    ]
    assert not rows.paired["unnamed"] and rows.difference_high["unnamed"] > 0.01
    assert any("Unpaired" in sentence for sentence in report.summary["cautions"])


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("label,score\na,1", "p_<class>"),
        ("label,p_a,p_b\na,0.9,0.9", "row 2"),
        ("label,p_a,p_b\na,,1", "row 2"),
        ("label,p_a,p_b\nc,0.5,0.5", "no p_ column"),
        ("image,label,p_a,p_b\nx,a,1,0\nx,a,0,1", "twice"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, rows, words):
    (tmp_path / "t.csv").write_text(rows)
    with pytest.raises(InputError, match=words):
        orchestrator.report(tmp_path / "t.csv", tmp_path / "out")


def test_subgroups(own_phantoms, tmp_path, here):
    files = sorted(own_phantoms.glob("*/*.png"))
    sexes = ["odd one", *("FM"[i % 2] for i in range(len(files) - 1))]
    table = pd.DataFrame(
        {"path": files, "label": [file.parent.name for file in files], "Sex": sexes}
    )
    table.to_csv(own_phantoms / "manifest.csv", index=False)
    report = orchestrator.run(
        tiny_sweep(own_phantoms), tmp_path / "study", overrides=["report.subgroups=sex"]
    )
    scored = report.predictions.set_index("image").sort_index()
    right = scored.filter(like="p_").idxmax(axis=1).str[2:] == scored.label
    found = report.table("subgroups").set_index("value").accuracy
    assert found.to_dict() == pytest.approx(right.groupby(sexes).mean().to_dict())
    assert "odd one" not in (tmp_path / "study/report/index.html").read_text()


def test_the_page_names_no_one_and_shows_images_only_on_request(study, phantoms, here):
    def page():
        return (study / "report/index.html").read_text()

    with pytest.raises(InputError, match="--images"):
        orchestrator.report(study, images=True)
    orchestrator.resume(study, images=True)
    assert page().count('<img src="data:image/jpeg') > 6
    orchestrator.report(study)
    assert '<img src="data:' not in page() and "predictions.parquet" in page()
    assert not re.search(r"patient0\d+", page())
    assert str(phantoms.parent) not in page() and str(study.parent) not in page()
    orchestrator.report(study, images=True)
    assert "Sample augmentations" in page() and "the image, then 4 draws" in page()


def test_a_table_from_elsewhere_is_described_as_it_is(tmp_path):
    rows = ["Patient ID,fold,split,label,p_a,p_b", "1,0,val,a,.9,.1", "1,1,val,b,.2,.8"]
    rows += ["2,0,val,b,.4,.6", "3,1,val,a,.3,.7", "4,0,train,a,1,0"]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    report = orchestrator.report(tmp_path / "t.csv", tmp_path / "out")
    assert any("1 patient in more than one fold" in text for text in report.summary["cautions"])
    assert "Split train" in (tmp_path / "out/index.html").read_text()


def test_with_nothing_to_choose_from_calibration_error_needs_no_correction(tmp_path):
    random = np.random.default_rng(0)
    p = random.random(400)
    table = pd.DataFrame(
        {"label": np.where(random.random(400) < p, "a", "b"), "p_a": p, "p_b": 1 - p}
    )
    table.to_csv(tmp_path / "t.csv")
    summary = orchestrator.report(
        tmp_path / "t.csv", tmp_path / "o", metric="calibration_error"
    ).summary
    assert summary["corrected"] == pytest.approx(summary["score"])


def test_a_table_without_folds_or_of_the_test_set_is_compared_like_for_like(study, tmp_path):
    own = orchestrator.open_study(study)
    leader = own.predictions[own.predictions.config_id == own.summary["leader"]]
    for split, rows in leader.drop(columns=["config_id", "fold"]).groupby("split"):
        rows.assign(side=rows.index % 2).to_csv(tmp_path / f"{split}.csv", index=False)
    sources = [study, tmp_path / "validation.csv", tmp_path / "test.csv"]
    report = orchestrator.report(sources, tmp_path / "out")
    assert report.leaderboard.auc[:2].tolist() == pytest.approx([own.summary["score"]] * 2)
    assert "test" in set(report.table("held_out").config_id) - set(report.leaderboard.config_id)
    by_side = orchestrator.report(sources[1], tmp_path / "out", subgroups="side").table("subgroups")
    assert by_side.value.tolist() == ["0", "1"]


def test_other_pictures_under_the_same_names_are_not_paired(study, tmp_path, here):
    other = make_phantoms(tmp_path / "xrays", patients=60, size=64, seed=1)
    orchestrator.run(
        tiny_sweep(other), tmp_path / "other", overrides={"validation.test": np.float32(0.2)}
    )
    assert not orchestrator.report(
        [study, tmp_path / "other"], tmp_path / "out"
    ).comparisons.paired.all()
