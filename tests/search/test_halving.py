import itertools
import math

import numpy as np
import pytest

import orchestrator
from orchestrator.data.phantoms import make_phantoms
from orchestrator.scheduling.nodes import Cluster, Node
from orchestrator.search.proposals import Proposer
from orchestrator.search.rungs import RUNGS, expected_shares, ladder
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from orchestrator.training import loop
from orchestrator.work import pack
from tests.in_process import InProcess, without_ray
from tests.support import assert_same_predictions, probabilities, tiny_sweep

RATES = [1e-9, 1e-7, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2]


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    return make_phantoms(
        tmp_path_factory.mktemp("data") / "xrays", patients=36, size=32, contrast=6
    )


@pytest.fixture
def epochs(monkeypatch):
    """Each epoch that is trained, as its stack's first rate, fold and number."""
    real, seen = loop.Training._epoch, []

    def counted(self, index, *rest):
        seen.append((self.phase.lr, self.split.fold, self.split.first_epoch + index))
        return real(self, index, *rest)

    monkeypatch.setattr(loop.Training, "_epoch", counted)
    return seen


def halved(films, **training):
    settings = {
        "trainable": "all",
        "lr": RATES,
        "epochs": 4,
        "batch_size": 32,
        "schedule": "cosine",
    }
    return tiny_sweep(films, **settings | training) | {"search": {"halving": True}}


def decisions(study):
    records = Ledger(Store.open(study), "auc").halvings
    return [{key: value for key, value in one.items() if key != "time"} for one in records]


def complete(report):
    board = report.leaderboard
    return board.config_id[board.status == "complete"].tolist()


@pytest.fixture(scope="module")
def undisturbed(films, tmp_path_factory):
    study = tmp_path_factory.mktemp("halved")
    with without_ray():
        return study, orchestrator.run(halved(films), study)


@pytest.mark.parametrize(
    ("length", "folds", "rungs"),
    [(9, 5, [0, 1, 2, 3]), (9, 2, [0, 1, 2]), (9, 1, [0, 1]), (3, 5, [0, 2, 3]), (1, 1, [])],
)
def test_every_rung_sees_more_than_the_last(length, folds, rungs):
    assert ladder([length], folds) == [RUNGS[index] for index in rungs]


def test_a_grid_of_44_trains_an_eighth_of_its_epochs():
    epochs = 44 * 9 * expected_shares(44, ladder([9], 5), 9, 5).sum()
    assert epochs == pytest.approx(44 + 22 * 2 + 8 * 6 + 4 * 9 + 2 * 27)


@pytest.mark.parametrize("folds", [1, 3])
def test_survivors_equal_fits_that_never_paused(films, tmp_path, here, epochs, folds):
    head = {"hidden": [8], "dropout": 0.2}
    sweep = halved(films, augmentation="light", head=head) | {"validation": {"folds": folds}}
    report = orchestrator.run(sweep, tmp_path / "halved")
    assert len(epochs) == len(set(epochs)) == 8 * 1 + 4 * 1 + 2 * (4 * folds - 2)
    board = report.leaderboard
    assert board.status.tolist() == ["complete"] * 2 + ["dropped"] * 6
    assert board.stopped_epoch[2:].tolist() == [2, 2, 1, 1, 1, 1] and board.auc[2:].isna().all()
    assert board.lr[:2].min() > 1e-5 and report.summary["partly_corrected"]
    assert report.history.groupby("config_id").epoch.max()[board.config_id[7]] == 1
    assert not (tmp_path / "halved/checkpoints").exists()
    plain = {"search.halving": False, "training.lr": board.lr[:2].tolist()}
    unpaused = orchestrator.run(sweep, tmp_path / "plain", overrides=plain)
    assert_same_predictions(probabilities(report), probabilities(unpaused), 0)


def test_the_report_says_where_each_stopped_and_against_whom(undisturbed):
    study, report = undisturbed
    rates, problems = report.leaderboard.set_index("config_id").lr, report.table("problems")
    assert len(problems) == 6 and "After 1 of 4 epochs" in problems.reason[5]
    for row in problems.itertuples():
        assert f"for “test_resnet, lr {rates[row.against]:.4g}”, the last" in row.reason
    assert report.table("rungs").went_on.tolist() == [4, 2]
    assert "halving kept the best 4 of 8 after a ninth" in (study / "report/index.html").read_text()
    assert orchestrator.status(study).fits["dropped"] == 18


class Watching(orchestrator.Observer):
    def __init__(self, study):
        self.study, self.most = study, 0

    def progress(self, progress):
        held = sum(file.stat().st_size for file in self.study.glob("checkpoints/*"))
        self.most = max(self.most, held)


class LastFirst(InProcess):
    def collect(self):
        self.queue.rotate()
        return super().collect()


def test_decisions_depend_neither_on_order_nor_on_kills(films, tmp_path, undisturbed, monkeypatch):
    real, calls = Store.add_results, itertools.count(1)

    def dies_now_and_then(self, *arguments):
        if next(calls) % 5 == 0:  # after the checkpoint, and before its record
            raise KeyboardInterrupt
        return real(self, *arguments)

    monkeypatch.setattr(Store, "add_results", dies_now_and_then)
    with without_ray(Cluster([Node(1, 0, 16e9)] * 3), LastFirst):
        for kills in itertools.count():  # noqa: B007
            try:
                report = orchestrator.run(halved(films), tmp_path)
                break
            except KeyboardInterrupt:
                continue
    assert kills > 2 and decisions(tmp_path) == decisions(undisturbed[0])
    assert_same_predictions(probabilities(report), probabilities(undisturbed[1]), 0)


def test_turning_it_off_completes_what_was_dropped(films, tmp_path, here, epochs):
    sweep = halved(films, lr=RATES[::2], epochs=2) | {"validation": {"folds": 2}}
    assert len(complete(orchestrator.run(sweep, tmp_path / "study"))) == 2
    epochs.clear()
    orchestrator.resume(tmp_path / "study")
    assert epochs == []
    off = {"search.halving": False}
    full = orchestrator.resume(tmp_path / "study", overrides=off | {"search.race": True})
    plain = orchestrator.run(sweep, tmp_path / "plain", overrides=off)
    assert len(complete(full)) == 4 and full.table("rungs").empty
    assert_same_predictions(probabilities(full), probabilities(plain), 0)


def test_waiting_checkpoints_stay_within_the_budget(films, tmp_path, here, undisturbed, epochs):
    budget = {"resources.cache_gb": 0.015}
    report = orchestrator.run(
        halved(films), tmp_path, overrides=budget, observer=(seen := Watching(tmp_path))
    )
    assert 10e6 < seen.most <= 15e6
    assert 0 < len(epochs) - len(set(epochs)) < 4  # only the weakest survivors start again
    assert decisions(tmp_path) == decisions(undisturbed[0])
    assert_same_predictions(probabilities(report), probabilities(undisturbed[1]), 0)


def test_a_survivor_that_diverges_gives_its_place_to_the_next(
    films, tmp_path, here, undisturbed, monkeypatch
):
    real, board = loop.Training.conclude, undisturbed[1].leaderboard

    def fails_late(self):
        real(self)
        if self.split.fold == 2 and self.phase.lr in set(board.lr[:2]):
            self.model.parts[0].head.layers[0].bias.data.fill_(math.nan)

    monkeypatch.setattr(loop.Training, "conclude", fails_late)
    assert set(complete(orchestrator.run(halved(films), tmp_path))) == set(board.config_id[2:4])


def test_it_leaves_cheap_stacks_alone_and_spares_each_kind_for_the_ensemble(films, tmp_path, here):
    sweep = halved(films, lr=RATES[4:], epochs=2)
    weak = sweep["training"] | {"backbone": "test_vit", "lr": 1e-9}
    sweep["training"] = [sweep["training"], weak, weak | {"trainable": "head", "lr": RATES}]
    sweep["search"] |= {"ensemble": True, "race": True}
    board = orchestrator.run(sweep, tmp_path).leaderboard
    assert set(board.backbone[board.status == "dropped"]) == {"test_resnet"}
    assert "ensemble" in set(board.backbone)
    heads = [stack for stack in here if stack.phase.trainable == "head"]
    assert [(len(stack.fits), stack.pause) for stack in heads] == [(8, None)] * 3


def test_rungs_count_the_epochs_of_every_costly_phase(films, tmp_path, here, epochs):
    later = [{"trainable": "all", "lr": RATES[::2], "epochs": 8}, {"epochs": 1, "c": [1, 2]}]
    sweep = halved(films, trainable="head", lr=0.5, epochs=1, then=later) | {
        "validation": {"folds": 1}
    }
    report = orchestrator.run(sweep, tmp_path / "halved")
    # Two that share a paused phase tie there, and so go on or stop together.
    assert report.leaderboard.stopped_epoch.dropna().tolist() == [3, 3, 1, 1, 1, 1]
    assert len(epochs) == 1 + 4 * 1 + 2 * 2 + 5 + 2
    plain = {"search.halving": False, "training.then.0.lr": report.leaderboard["then.0.lr"][0]}
    unpaused = orchestrator.run(sweep, tmp_path / "plain", overrides=plain)
    assert_same_predictions(probabilities(report), probabilities(unpaused), 0)


def test_wide_heads_and_fusions_are_halved_too(films, tmp_path, here):
    backbones = ["test_resnet", "test_vit", "test_resnet+test_vit"]
    head = {"pool": "flatten", "hidden": [32]}
    sweep = halved(films, backbone=backbones, trainable="head", head=head, lr=[1e-9, 1e-2])
    board = orchestrator.run(sweep, tmp_path).leaderboard
    assert set(board.status) == {"complete", "dropped"}
    assert [len(stack.fits) for stack in here if stack.pause == 1] == [1] * 4


def test_tpe_learns_from_where_each_one_stopped(films, tmp_path, here, monkeypatch):
    real, told = Proposer.propose, []
    monkeypatch.setattr(Proposer, "propose", lambda s, *a: told.append(a[1]) or real(s, *a))
    sweep = halved(films, lr={"low": 1e-9, "high": 1e-2, "log": True}) | {
        "validation": {"folds": 1}
    }
    sweep["search"] |= {"method": "tpe", "trials": 12}
    report = orchestrator.run(sweep, tmp_path)
    first, second, later, *_ = decisions(tmp_path)
    learned = sorted(told[1], key=told[1].get, reverse=True)
    assert learned[2:] == second["ranking"][2:] + first["ranking"][4:]
    assert (len(later["judged"]), len(later["ranking"]), len(report.leaderboard)) == (4, 12, 12)


@pytest.mark.parametrize("extra", [{}, {"early_stopping": 9}, {"then": [{"epochs": 2}]}])
def test_more_epochs_go_on_from_a_kept_fit(films, tmp_path, here, epochs, extra):
    sweep = tiny_sweep(films, trainable="all", augmentation="light", **extra)
    orchestrator.run(sweep, tmp_path / "study")
    epochs.clear()
    more = ["training.then.0.epochs=4" if "then" in extra else "training.epochs=4"]
    longer = orchestrator.resume(tmp_path / "study", overrides=more)
    assert len(epochs) == 3 * 2 and len(complete(longer)) == 2
    direct = orchestrator.run(sweep, tmp_path / "direct", overrides=more)
    name = direct.summary["leader"]
    assert_same_predictions(probabilities(longer, name), probabilities(direct), 0)
    losses = (r.history.set_index("config_id").train_loss[name] for r in (longer, direct))
    np.testing.assert_array_equal(*losses)


@pytest.mark.parametrize("change", ["training.schedule=cosine", "resources.cache_gb=0.001"])
def test_more_epochs_start_again_where_no_state_can_be_kept(films, tmp_path, here, epochs, change):
    orchestrator.run(tiny_sweep(films, trainable="all"), tmp_path, overrides=[change])
    assert not (tmp_path / "checkpoints").exists()
    orchestrator.resume(tmp_path, overrides=["training.epochs=3"])
    assert len(epochs) == 3 * (2 + 3)


def test_only_fits_that_keep_their_weights_keep_their_state(films, tmp_path, here):
    sweep = tiny_sweep(films, trainable="all", epochs=1, lr=RATES[5:]) | {"resources": {"keep": 1}}
    orchestrator.run(sweep, tmp_path)
    assert len(list(tmp_path.glob("checkpoints/*"))) == len(list(tmp_path.glob("weights/*"))) == 3


def test_the_first_estimate_comes_before_any_fit_has_ended(films, tmp_path, here, monkeypatch):
    class First(orchestrator.Observer):
        def progress(self, progress):
            if progress.seconds_left:
                raise KeyboardInterrupt(progress.done)

    monkeypatch.setattr(pack, "SECONDS_TO_FIND_THE_PACE", 1.1)
    with pytest.raises(KeyboardInterrupt, match="0"):
        orchestrator.run(
            tiny_sweep(films, trainable="all", epochs=10**4), tmp_path, observer=First()
        )


def test_check_times_each_kind_of_fit(films, here):
    sweep = halved(films, epochs=900, trainable=["all", "last_stage", "head"])
    seconds = orchestrator.check(sweep, time=True).seconds
    assert 4 < seconds["neither"].most / seconds["halving"].most < 9
    assert seconds["race"] == seconds["neither"]  # too few patients for a race
    assert orchestrator.check(sweep).seconds == {}
    phases = halved(films, lr=1e-3, epochs=300, then=[{}], backbone="test_resnet+test_vit")
    assert orchestrator.check(phases, time=True).seconds["neither"].most > 10


def test_states_of_several_lengths_stay_within_the_budget(films, tmp_path, here):
    sweep = tiny_sweep(films, trainable="all", epochs=[1, 3], lr=RATES[6:])
    orchestrator.run(
        sweep,
        tmp_path,
        overrides=["resources.cache_gb=0.01"],
        observer=(seen := Watching(tmp_path)),
    )
    assert 0 < seen.most <= 10e6
