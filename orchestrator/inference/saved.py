"""Finds a leaderboard row's weights, in a study or an exported folder. It needs no PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from orchestrator.errors import InputError
from orchestrator.storage import Location
from orchestrator.study.arrays import Tensors, read_tensors
from orchestrator.study.backbones import BackboneFacts, Backbones
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import check_format
from orchestrator.sweep.configuration import Configuration

MODEL_FORMAT = 1


def fold_file(fold: int) -> str:
    return f"fold-{fold}.safetensors"


@dataclass
class SavedMember:
    config_id: str
    configuration: Configuration
    backbones: list[BackboneFacts]
    backbone_folder: Location
    fold_states: dict[int, Callable[[], Tensors]]  # in an ensemble, only the folds that chose it


def _in_study(ledger: Ledger, row: str, name: str) -> SavedMember:
    store, configuration = ledger.store, Configuration(ledger.settings[name])
    states = {}
    for fold in range(ledger.folds.count):
        if name in ledger.members(row, fold):
            result = ledger.with_weights(name, fold)
            assert result is not None
            states[fold] = partial(read_tensors, store.weights / str(result.weights), f"{name}/")
    backbones = Backbones(store).of(configuration.last)
    return SavedMember(name, configuration, backbones, store.backbones, dict(states))


def _in_folder(folder: Location, described: dict[str, Any]) -> SavedMember:
    config_id, folds = described["config_id"], described["folds"]
    backbones = [BackboneFacts(**facts) for facts in described["backbones"]]
    for name in (*map(fold_file, folds), *(backbone.file for backbone in backbones)):
        if not (folder / name).exists():
            raise InputError(f"{folder} lacks {name}. Copy the whole folder, or export it again.")
    return SavedMember(
        config_id,
        Configuration(described["settings"]),
        backbones,
        folder,
        {f: partial(read_tensors, folder / fold_file(f), f"{config_id}/") for f in folds},
    )


@dataclass
class SavedModel:
    classes: Sequence[str]
    channels: int
    synthetic: bool
    members: list[SavedMember]  # one, unless it is an ensemble

    @classmethod
    def from_study(cls, ledger: Ledger, config_id: str) -> Self:
        members = [_in_study(ledger, config_id, name) for name in ledger.members(config_id)]
        info = ledger.store.info
        return cls(ledger.folds.classes, info["channels"], info["synthetic"], members)

    @classmethod
    def from_folder(cls, folder: Location) -> Self:
        file = folder / "model.json"
        if not file.exists():
            raise InputError(f"{folder} is not a model. Make one with `orchestrator export STUDY`.")
        about = file.read_json()
        check_format(file, about.get("format"), MODEL_FORMAT)
        members = [_in_folder(folder, one) for one in about["members"]]
        return cls(about["classes"], about["channels"], about["synthetic"], members)

    def of_fold(self, fold: int) -> Self:
        own = (member for member in self.members if fold in member.fold_states)
        members = [replace(one, fold_states={fold: one.fold_states[fold]}) for one in own]
        return replace(self, members=members)
