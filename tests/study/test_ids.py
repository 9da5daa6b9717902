"""A configuration keeps the id that it had in format 1, whatever keys are added."""

from typing import Annotated

import pytest

from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from orchestrator.sweep import configuration
from orchestrator.sweep.catalog import AUGMENTATIONS, HEADS
from orchestrator.sweep.configuration import Augmentation, Configuration, Head, Phase
from orchestrator.sweep.fields import named
from tests.study.test_format_1 import FIXTURE

# As release 0.1.0 gave them: the ids of the earlier phases, and then the configuration's own.
FORMAT_1 = [
    (["f506031f0a68"], {}),
    (
        ["66d6d69954fa"],
        {
            "optimizer": "sgd",
            "lr": 0.1,
            "c": 5.5,
            "loss": "cross_entropy",
            "head": "dense4096",
            "augmentation": "heavy",
        },
    ),
    (
        ["e567960cee8a"],
        {
            "trainable": 3,
            "pretrained": False,
            "schedule": "cosine",
            "early_stopping": 2,
            "micro_batch": 8,
        },
    ),
    (
        ["f506031f0a68", "891f428b1373", "93dfd40e5132", "e6af3bac25fd"],
        {
            "backbone": "resnet18.a1_in1k+vgg16.tv_in1k",
            "then": [{"trainable": "all", "lr_scale": 0.1}, {"augmentation": "light"}],
        },
    ),
]


@pytest.fixture
def later_release(monkeypatch):
    """It has a new key at each level."""

    class LaterHead(Head):
        gated: bool = False

    class LaterAugmentation(Augmentation):
        blur: float = 0.0

    class LaterPhase(Phase):
        head: Annotated[LaterHead, named(HEADS)] = LaterHead()
        augmentation: Annotated[LaterAugmentation, named(AUGMENTATIONS)] = LaterAugmentation()
        mixup: float = 0.0

    monkeypatch.setattr(configuration, "Phase", LaterPhase)
    configuration.later_defaults.cache_clear()
    yield
    configuration.later_defaults.cache_clear()


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize(("ids", "settings"), FORMAT_1)
def test_ids_are_those_of_format_1(ids, settings, later, request):
    if later:
        request.getfixturevalue("later_release")
    assert [one.id for one in Configuration(settings).lineage] == ids


def test_a_new_key_counts_once_it_leaves_its_default(later_release):
    different = [
        {},
        {"mixup": 0.2},
        {"head": {"gated": True}},
        {"augmentation": {"blur": 1}},
        {"mixup": 0.2, "then": [{}]},
        {"mixup": 0.2, "then": [{"mixup": 0}]},
        {"then": [{"augmentation": {}}]},
        {"then": [{"augmentation": {"blur": 1}}]},
    ]
    assert len({Configuration(settings).id for settings in different}) == len(different)
    assert Configuration({"mixup": 0, "head": {"gated": False}}).id == Configuration({}).id


def test_stored_settings_gain_the_new_keys(later_release):
    ledger = Ledger(Store.open(FIXTURE / "study"), "auc")
    assert len(ledger.settings) == 2
    for name, settings in ledger.settings.items():
        assert settings == Configuration(settings).settings
        assert ledger.lineage(name)[-1] == [name]
        assert all(ledger.result(parent, 0) for parent in ledger.lineage(name)[0])
