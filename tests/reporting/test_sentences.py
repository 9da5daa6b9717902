"""The first screen and the methods say what is true of the study."""

import html
import re
import shlex

import pytest

import orchestrator
from orchestrator.data.phantoms import make_phantoms
from orchestrator.reporting import recipes, wording
from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.from_study import read_study
from orchestrator.reporting.model import Options
from orchestrator.study.store import Store
from orchestrator.sweep.configuration import Augmentation, Configuration, Phase
from orchestrator.sweep.edges import edges, larger_budget
from orchestrator.sweep.labels import columns, telling
from orchestrator.sweep.schema import Sweep
from tests.support import tiny_sweep, trained


def methods(study):
    page = (study / "report/index.html").read_text()
    return html.unescape(re.search(r"<h2>Methods</h2>\s*<p>(.*?)</p>", page, re.S)[1])


def test_listed_recipes_are_no_grid_and_no_yaml(phantoms, tmp_path, here):
    sweep = tiny_sweep(
        phantoms, augmentation={"rotate": 5}, head={"hidden": [4]}, then=[{"lr_scale": 0.1}]
    )
    sweep["training"] = [
        sweep["training"] | own for own in ({"lr": [0.1, 0.01]}, {"optimizer": "adamw"})
    ]
    orchestrator.run(sweep, tmp_path)
    text = methods(tmp_path)
    assert "3 configurations, from a list of recipes" in text and "optimizer (Adam, AdamW)" in text
    assert "rotation by up to 5 degrees" in text and "further phase with 0.1 times the rate" in text
    assert not re.search(r"momentum|grid|weight c|[{}\[\]]", text)
    assert "After weighting" in (tmp_path / "report/index.html").read_text()
    orchestrator.run(tiny_sweep(phantoms, loss="cross_entropy"), tmp_path / "plain")
    assert "After weighting" not in (tmp_path / "plain/report/index.html").read_text()


def test_every_setting_has_words():
    assert set(Phase.model_fields) - set(recipes.SETTINGS) == {"momentum"}
    bounds = dict.fromkeys(set(Augmentation.model_fields) - {"part", "flip_x", "flip_y"}, 0.5)
    settings = Configuration({"augmentation": bounds | {"flip_x": True, "flip_y": True}}).settings
    assert recipes.value("augmentation", settings).count(",") == len(bounds)


def test_an_external_set_reaches_the_first_screen_and_keeps_the_gallery(study, tmp_path, here):
    orchestrator.resume(study, images=True)
    north = make_phantoms(tmp_path / "north", 20, 64, seed=1)
    report = orchestrator.evaluate(study, north, other_patients=True)
    answer = " ".join(report.summary["answer"])
    for row in (
        report.table("held_out").query("config_id == @report.summary['leader']").itertuples()
    ):
        assert f"({row.images} images), its AUC is {row.auc:.3f}" in answer
    assert "external set north" in answer and "sealed test set" in answer and "recall of" in answer
    text = methods(study)
    assert "external set north (" in text and "a grid over" in text
    assert "(SGD with momentum 0.9; Adam)" in text and text.count("momentum") <= 2
    assert '<img src="data:image/jpeg' in (study / "report/index.html").read_text()


def test_opening_a_study_keeps_its_readers(study, tmp_path):
    films = orchestrator.open_study(study).predictions.drop_duplicates("image")
    films[["image", "label"]].to_csv(tmp_path / "ann.csv", index=False)
    made = orchestrator.report(study, readers=tmp_path / "ann.csv")
    assert "ann agrees with every label" in " ".join(made.summary["cautions"])
    assert len(orchestrator.open_study(study).table("readers")) == len(made.table("readers")) > 0


def test_a_score_that_is_corrected_upward_is_not_called_optimistic(finished_study):
    source = read_study(Store.open(finished_study), Options())
    for metric, gain, is_optimistic in (("auc", -1, True), ("auc", 1, False), ("brier", 1, True)):
        analysis = Analysis(source, Options(metric))
        analysis.summary["corrected"] = analysis.summary["score"] + gain / 100
        assert ("optimistic" in wording.correction(analysis, [source], "it")) == is_optimistic


def test_the_suggested_setting_extends_the_sweep(study, here):
    sentence = next(s for s in orchestrator.open_study(study).summary["answer"] if "--set" in s)
    report = orchestrator.resume(study, overrides=shlex.split(sentence.partition("with ")[2])[1::2])
    assert len(report.leaderboard) == 36 and len(trained(here)) == 20 * 3


@pytest.mark.parametrize(
    ("training", "best", "expected"),
    [
        ({"lr": [1e-2, 1e-3, 1e-4]}, {"lr": 1e-3}, []),
        ({"lr": [1e-2, 1e-3]}, {"lr": 1e-2}, ["training.lr=[0.01, 0.001, 0.1]"]),
        ({"lr": [1e-2, 1e-3]}, {"lr": 0.5}, []),
        ({"weight_decay": [0, 0.1], "batch_size": [1, 2]}, {"batch_size": 1}, []),
        ({"momentum": [0.5, 0.9]}, {}, []),
        (
            {"momentum": [0.5, 0.9], "optimizer": "sgd"},
            {"optimizer": "sgd"},
            ["training.momentum=[0.5, 0.9, 0.95]"],
        ),
        ({"epochs": [2, 10]}, {"epochs": 2}, ["training.epochs=[2, 10, 1]"]),
        ({"image_size": [224, 336]}, {"image_size": 336}, ["training.image_size=[224, 336, 448]"]),
        (
            [{"lr": [1, 2], "optimizer": "sgd"}, {"lr": [1e-3, 1e-4]}],
            {},
            ["training.1.lr=[0.001, 0.0001, 0.01]"],
        ),
        ({"then": [{"c": [1, 2]}]}, {"then": [{"c": 2}]}, ["training.then.0.c=[1, 2, 4.0]"]),
        ({"lr": {"low": 1e-5, "high": 0.1, "log": True}}, {}, []),
        (
            {"lr": {"low": 1e-5, "high": 0.1, "log": True}},
            {"lr": 0.09},
            ['training.lr={"low": 1e-05, "high": 1.0, "log": true}'],
        ),
    ],
)
def test_edges(training, best, expected):
    sweep, settings = Sweep({"training": training}, "."), Configuration(best).settings
    assert [edge.override for edge in edges(sweep, settings, [settings])] == expected


def test_an_edge_that_an_earlier_sweep_passed_is_none():
    sweep = Sweep({"training": {"lr": [1e-3, 1e-4]}, "search": {"method": "tpe", "trials": 9}}, ".")
    best, beyond = (Configuration({"lr": lr}).settings for lr in (1e-3, 1e-2))
    assert edges(sweep, best, [best]) and not edges(sweep, best, [best, beyond])
    assert larger_budget(sweep) == ["search.trials=18"]


def test_of_many_settings_one_names_those_that_change_with_it():
    tuned = {"trainable": "all", "epochs": 3, "batch_size": 8, "schedule": "cosine", "warmup": 1}
    rows = [{}, {"lr": 0.1}, tuned, tuned | {"backbone": "resnet50"}]
    assert telling([columns(Configuration(row).settings) for row in rows]) == [
        "backbone",
        "lr",
        "trainable",
    ]
