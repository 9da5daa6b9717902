"""The run's loop with several slots, where jobs end in any order."""

import random
from collections import Counter

import pytest

import orchestrator
from orchestrator.scheduling.nodes import Cluster, Node
from orchestrator.search.planner import Planner
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from orchestrator.sweep.load import load_sweep
from orchestrator.work.outcomes import Interrupted
from orchestrator.work.pack import TrainPack
from tests.in_process import InProcess, without_ray
from tests.stand_in import stand_in
from tests.support import assert_same_predictions, probabilities, tiny_sweep

FOUR_CORES = Cluster([Node(4, 0, 64e9)])


class LastFirst(InProcess):
    """The newest pack ends first, and so the first is the slowest."""

    def collect(self):
        if all(isinstance(job, TrainPack) for job, _ in self.queue):
            job, outcomes = self.queue.pop()
            return [(job, outcome) for outcome in outcomes]
        return super().collect()


def test_a_phase_starts_as_soon_as_its_own_parent_has_ended(phantoms, tmp_path):
    sweep = tiny_sweep(phantoms, trainable="all", epochs=1, then=[{}])
    with without_ray(FOUR_CORES, LastFirst) as ran:
        orchestrator.run(sweep, tmp_path)
    assert [(stack.fold, stack.epochs.start) for stack in ran] == [
        (fold, phase) for fold in (2, 1, 0) for phase in (0, 1)
    ]


def test_order_and_interruptions_change_nothing(phantoms, tmp_path):
    chance = random.Random(0)

    class Unruly(InProcess):
        def collect(self):
            self.queue.rotate(chance.randrange(4))
            if isinstance(self.queue[0][0], TrainPack) and chance.random() < 0.2:
                return [(self.queue.popleft()[0], Interrupted())]
            return super().collect()

    sweep = tiny_sweep(phantoms, c=[1, 2], epochs=1, augmentation="light", optimizer="sgd")
    sweep["training"]["then"] = [{"trainable": 1, "image_size": [32, 48]}]
    sweep["resources"] = {"keep": 1, "cpus": 1}
    with without_ray(FOUR_CORES, Unruly):
        unruly = orchestrator.run(sweep, tmp_path / "unruly")
    with without_ray():
        calm = orchestrator.run(sweep, tmp_path / "calm")
    assert_same_predictions(probabilities(unruly), probabilities(calm))
    results = Ledger(Store.open(tmp_path / "unruly"), "auc").all_trainings()
    assert set(Counter((one.config_id, one.fold) for one in results).values()) == {1}


@pytest.mark.parametrize("search", [{}, {"method": "tpe", "trials": 99}])
def test_planning_writes_nothing(study, phantoms, search):
    files = (store := Store.open(study)).root.files()
    sweep = load_sweep(tiny_sweep(phantoms, c=[7, 8]) | {"search": search})
    (proposed,) = Planner(Ledger(store, "auc"), sweep).plan().decisions
    assert len(proposed.configurations) == 2 and store.root.files() == files


def test_a_cluster_that_loses_its_gpus_waits_for_others(phantoms, tmp_path):
    head = Node(4, 0, 64e9)

    class Shrinking(InProcess):
        is_private = False

        def survey(self, wanted=()):
            return Cluster([head], True) if self.ran.jobs else self.cluster

    sweep = tiny_sweep(phantoms, trainable=1, epochs=1, batch_size=64, c=list(range(1, 13)))
    with stand_in(), without_ray(Cluster([head, Node(4, 1, 64e9)], True), Shrinking) as ran:
        orchestrator.run(sweep, tmp_path)
    assert {pack.resources["GPU"] for pack in ran.packs} == {1}
    assert len(ran.packs) == 5  # of 36 fits, so that an autoscaler has work for more nodes
