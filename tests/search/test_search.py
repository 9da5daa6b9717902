import math

import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.data.phantoms import make_phantoms
from orchestrator.scheduling.nodes import Cluster, Node
from orchestrator.scheduling.placement import Placement
from orchestrator.search.proposals import Proposer
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from orchestrator.sweep.schema import Resources, Search
from orchestrator.sweep.space import Space
from orchestrator.training import loop
from orchestrator.work.shard_jobs import ViewJob
from tests.support import assert_same_predictions, probabilities, tiny_sweep, trained

RATES = {"low": 1e-6, "high": 1.0, "log": True}


def search(method, seed, trials, space):
    proposer, tried = Proposer(space, Search(method=method, trials=trials, seed=seed)), []
    merits = {}
    while new := proposer.propose(tried, merits, min(4, trials - len(tried))):
        tried += new
        merits |= {one.id: -abs(math.log10(one.last.lr) + 3) - abs(one.last.c - 4) for one in new}
    return tried, merits


def test_tpe_closes_in_where_random_search_does_not():
    space = Space({"lr": RATES, "c": {"low": 1, "high": 9}})
    late = {
        m: sum(sum(list(search(m, s, 40, space)[1].values())[24:]) for s in range(3))
        for m in ("tpe", "random")
    }
    assert late["tpe"] > 0.75 * late["random"]


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_proposals_never_repeat_and_end_with_the_space(method):
    space = Space([{"lr": [1, 2, 3], "optimizer": ["sgd", "adam"]}, {"then": [{"c": [2, 3]}]}])
    assert sorted(one.id for one in search(method, 0, 50, space)[0]) == sorted(
        one.id for one in space.grid
    )


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_more_trials_go_on_as_one_longer_search_would(phantoms, tmp_path, here, method):
    sweep = tiny_sweep(phantoms, lr=RATES, epochs={"low": 1, "high": 2})
    sweep["search"] = {"method": method, "trials": 8, "batch": 4}
    orchestrator.run(sweep, tmp_path / "extended")
    extended = orchestrator.resume(tmp_path / "extended", overrides=["search.trials=12"])
    assert len(trained(here)) == len(set(trained(here))) == 12 * 3
    assert max(len(pack.fits) for pack in here) > 1
    direct = orchestrator.run(sweep, tmp_path / "direct", overrides=["search.trials=12"])
    assert_same_predictions(probabilities(extended), probabilities(direct))


def test_a_spent_time_budget_ends_the_search(phantoms, tmp_path, here):
    sweep = tiny_sweep(phantoms, lr=RATES) | {
        "search": {"method": "random", "minutes": 1e-6, "batch": 3}
    }
    assert len(orchestrator.run(sweep, tmp_path).leaderboard) == 3
    assert len(orchestrator.resume(tmp_path).leaderboard) == 3
    assert (
        len(
            orchestrator.resume(
                tmp_path, overrides=["search.minutes=9", "search.trials=7"]
            ).leaderboard
        )
        == 7
    )


def test_racing_drops_the_beaten_and_can_be_undone(tmp_path, here):
    data = make_phantoms(tmp_path / "xrays", patients=180, size=48, contrast=4)
    sweep = tiny_sweep(data, backbone="test_vit", lr=[1e-9, 1e-8, 2e-2, 3e-2], epochs=8)
    sweep["search"] = {"race": True, "metric": "log_loss"}
    raced = orchestrator.run(sweep, tmp_path / "study")
    board = raced.leaderboard.set_index("lr")
    assert (
        board.loc[[1e-9, 1e-8], ["status", "folds_done"]].to_numpy().tolist()
        == [["dropped", 1]] * 2
    )
    assert raced.leaderboard.status[0] == "complete" and raced.summary["partly_corrected"]
    assert "of resamples" in raced.table("problems").reason[0]
    packs, rounds = len(here), Ledger(Store.open(tmp_path / "study"), "log_loss").rounds
    orchestrator.resume(tmp_path / "study")
    assert (len(here), Ledger(Store.open(tmp_path / "study"), "log_loss").rounds) == (packs, rounds)
    full = orchestrator.resume(tmp_path / "study", overrides=["search.race=false"])
    assert set(full.leaderboard.status) == {"complete"}
    assert full.summary["leader"] == raced.summary["leader"]
    assert len(trained(here)) == len(set(trained(here))) == 12


def test_a_race_spares_each_kind_of_model_for_the_ensemble(tmp_path, here):
    data = make_phantoms(tmp_path / "xrays", patients=180, size=48, contrast=4)
    sweep = tiny_sweep(data, backbone="test_vit", lr=[1e-9, 2e-2, 3e-2], epochs=8)
    weak = sweep["training"] | {"backbone": "test_resnet", "lr": 1e-9, "epochs": 1}
    sweep["training"] = [sweep["training"], weak]
    sweep["search"] = {"race": True, "ensemble": True, "metric": "log_loss"}
    board = orchestrator.run(sweep, tmp_path / "study").leaderboard
    hopeless = board[board.lr == 1e-9].set_index("backbone").status
    assert hopeless.to_dict() == {"test_vit": "dropped", "test_resnet": "complete"}
    # The only one of its kind trained all its folds in the first round.
    folds = [pack.fold for pack in here if pack.phase.backbone == "test_vit"]
    assert sum(pack.phase.backbone == "test_resnet" for pack in here[:4]) == 3 and folds == [
        0,
        1,
        2,
    ]


def test_racing_works_with_tpe(tmp_path, here):
    data = make_phantoms(tmp_path / "xrays", patients=180, size=48, contrast=4)
    sweep = tiny_sweep(data, backbone="test_vit", lr={"low": 1e-8, "high": 3e-2, "log": True})
    sweep["training"]["epochs"] = 8
    sweep["search"] = {"method": "tpe", "trials": 16, "race": True, "metric": "log_loss"}
    board = orchestrator.run(sweep, tmp_path / "study").leaderboard
    assert len(board) == 16 and set(board.status) == {"complete", "dropped"}
    assert len(trained(here)) == board.folds_done.sum()


def test_racing_waits_until_there_is_enough_to_tell(phantoms, tmp_path, here):
    sweep = tiny_sweep(phantoms, lr=[1e-9, 3e-2]) | {"search": {"race": True}}
    assert set(orchestrator.run(sweep, tmp_path).leaderboard.status) == {"complete"}
    assert not (tmp_path / "races").exists()


def test_common_first_phases_are_trained_once(phantoms, tmp_path, here):
    sweep = tiny_sweep(phantoms, epochs=1, augmentation="light", optimizer="sgd")
    sweep["training"]["then"] = [
        {"trainable": "last_stage", "lr_scale": 0.1},
        {"c": [1, 5], "trainable": "head"},
    ]
    both = orchestrator.run(sweep, tmp_path / "both")
    assert [pack.epochs for pack in here] == [range(1)] * 3 + [range(1, 2)] * 3 + [range(2, 3)] * 6
    assert sorted(both.leaderboard["then.1.c"]) == [1, 5]
    assert both.history.groupby("epoch").phase.first().to_dict() == {1: 0, 2: 1, 3: 2}
    alone = orchestrator.run(sweep, tmp_path / "alone", overrides=["training.then.1.c=5"])
    assert_same_predictions(probabilities(alone), probabilities(both, alone.summary["leader"]))


def test_a_later_phase_starts_from_the_earlier_ones_weights(phantoms, tmp_path, here):
    idle = {"lr": 1e-20, "trainable": "head"}
    report = orchestrator.run(
        tiny_sweep(phantoms, trainable="all", then=[[], [idle], [idle, idle]]), tmp_path
    )
    first, *later = (
        probabilities(report, name).droplevel(0) for name in report.leaderboard.config_id
    )
    assert len(later) == 2 and len(here) == 9
    for one in later:
        assert_same_predictions(first, one)


def test_no_phase_trains_on_the_patients_that_a_later_one_stops_on(
    phantoms, tmp_path, here, monkeypatch
):
    real, splits = loop.Training.__init__, {}

    def watched(self, model, feed, phases, split, team):
        splits.setdefault(split.first_epoch, []).append(split)
        real(self, model, feed, phases, split, team)

    monkeypatch.setattr(loop.Training, "__init__", watched)
    stopping = [{}, {"early_stopping": 1}, {"early_stopping": 0}]
    sweep = tiny_sweep(phantoms, epochs=1, then=[[], stopping]) | {"validation": {"folds": 1}}
    orchestrator.run(sweep, tmp_path)
    (stops,), (after,) = splits[2], splits[3]
    everyone = len(stops.train) + len(stops.inner)
    assert len(stops.inner) > 0 and len(after.train) == everyone
    assert sorted(len(one.train) for one in splits[0]) == [len(stops.train), everyone]
    assert splits[1][0].train.tolist() == stops.train.tolist()


def test_a_diverged_first_phase_is_not_trained_further(phantoms, tmp_path, here):
    report = orchestrator.run(
        tiny_sweep(phantoms, optimizer="sgd", lr=1e38, c=1e38, then=[{}, {}]), tmp_path
    )
    assert (report.leaderboard.status.tolist(), len(here), report.summary["leader"]) == (
        ["diverged"],
        3,
        None,
    )


def test_views_stay_within_the_budget(phantoms, tmp_path, here):
    one_family = 3 * 84 * 96 * 4
    sweep = tiny_sweep(phantoms, augmentation="light", normalize=["unit", "backbone", "per_image"])
    orchestrator.run(sweep, tmp_path, overrides={"resources.cache_gb": 1.5 * one_family / 1e9})
    assert len(here) == 9 and all(pack.views for pack in here)
    assert (
        sum(file.stat().st_size for file in tmp_path.glob("cache/views/*/*/*")) < 1.6 * one_family
    )


def test_placement_needs_no_settings():
    cluster = Cluster([Node(8, 0, 3e10), Node(16, 2, 6e10), Node(16, 2, 6e10)])
    assert ((placement := Placement(cluster, Resources())).gpus, placement.slots) == (1, 4)
    assert Placement(cluster, Resources(gpus=0)).slots == 40
    with pytest.raises(InputError, match="no node"):
        Placement(cluster, Resources(workers=5))


def test_losing_to_a_leader_that_later_diverges_is_undone(tmp_path, here, monkeypatch):
    real = loop.Training.advance

    def fails_late(self, *arguments):
        yield from real(self, *arguments)
        if self.split.fold == 2 and self.phase.epochs == 8:
            self.model.parts[0].head.layers[0].bias.data.fill_(math.nan)

    monkeypatch.setattr(loop.Training, "advance", fails_late)
    data = make_phantoms(tmp_path / "xrays", patients=180, size=48, contrast=6)
    sweep = tiny_sweep(data, backbone="test_vit") | {"search": {"race": True, "metric": "log_loss"}}
    rivals = [{"lr": 1e-9, "epochs": 1}, {"lr": 3e-2, "epochs": 8}]
    sweep["training"] = [sweep["training"] | rival for rival in rivals]
    board = orchestrator.run(sweep, tmp_path / "study").leaderboard
    assert board.status.tolist() == ["complete", "diverged"]
    assert (
        board.config_id[0]
        in Ledger(Store.open(tmp_path / "study"), "log_loss").rounds[0]["dropped"]
    )


def test_ranges_of_widths_layers_and_sizes_stay_within_the_budget(phantoms, tmp_path, here):
    ranges = {"trainable": {"low": 0, "high": 1}, "image_size": {"low": 32, "high": 48}}
    sweep = tiny_sweep(phantoms, head={"hidden": [{"low": 4, "high": 9}]}, epochs=1, **ranges)
    sweep |= {"search": {"method": "tpe", "trials": 8, "batch": 4}, "validation": {"folds": 1}}
    board = orchestrator.run(sweep, tmp_path, overrides=["resources.cache_gb=0"]).leaderboard
    assert board.status.tolist() == ["complete"] * 8 and set(board.trainable) == {"head", "1"}
    assert board.image_size.nunique() > 2 and len(list(tmp_path.glob("cache/pixels/*/*"))) == 1
    assert len(list(tmp_path.glob("backbones/*.safetensors"))) == 1


def test_later_phases_catch_up_before_more_first_phases_fill_the_disk(phantoms, tmp_path, here):
    sweep = tiny_sweep(phantoms, trainable="all", epochs=1, lr=[1e-4, 2e-4, 3e-4], then=[{}])
    orchestrator.run(sweep, tmp_path, overrides=["validation.folds=1", "resources.cache_gb=0"])
    assert [pack.epochs.start for pack in here] == [0, 1, 0, 1, 0, 1]


def test_packs_compute_their_own_views_if_sharing_fails(phantoms, tmp_path, here, monkeypatch):
    monkeypatch.setattr(ViewJob, "__call__", lambda self, store: 1 / 0)
    assert orchestrator.run(tiny_sweep(phantoms), tmp_path).leaderboard.status[0] == "complete"
    assert not any(pack.views for pack in here)
