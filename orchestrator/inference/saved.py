"""Finds a leaderboard row's weights, in a study or an exported folder. It needs no PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from orchestrator.data.folds import REFIT
from orchestrator.errors import DamagedFileError, InputError
from orchestrator.inference.familiarity import Familiar
from orchestrator.inference.held_out import HeldOut
from orchestrator.stats.tasks import Task, task_of
from orchestrator.storage import Location
from orchestrator.study.arrays import Header, Tensors, read_header, read_tensors
from orchestrator.study.backbones import BackboneFacts, Backbones
from orchestrator.study.code import Code
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import check_format
from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.parts import Part, parts_in

MODEL_FORMAT = 2


def fold_file(fold: int) -> str:
    return f"fold-{fold}.safetensors"


def mixed_up(folder: Location, cause: str) -> InputError:
    return InputError(
        f"The files in {folder} do not belong to one model: {cause}. Copy the whole folder of "
        "one export, or export it again."
    )


@dataclass
class SavedMember:
    config_id: str
    configuration: Configuration
    backbones: list[BackboneFacts]
    backbone_folder: Location
    fold_states: dict[int, Callable[[], Tensors]]  # in an ensemble, only the folds that chose it


def _in_study(ledger: Ledger, row: str, name: str, refit: bool) -> SavedMember:
    store, configuration = ledger.store, Configuration(ledger.settings[name])
    chosen = (fold for fold in range(ledger.folds.count) if name in ledger.members(row, fold))
    states = {}
    for fold in [0] if refit else chosen:
        result = ledger.with_weights(name, REFIT if refit else fold)
        assert result is not None
        states[fold] = partial(read_tensors, store.weights / str(result.weights), f"{name}/")
    backbones = Backbones(store).of(configuration.last)
    return SavedMember(name, configuration, backbones, store.backbones, dict(states))


def _in_folder(folder: Location, described: dict[str, Any]) -> SavedMember:
    config_id, folds = described["config_id"], described["folds"]
    backbones = [BackboneFacts(**facts) for facts in described["backbones"]]
    return SavedMember(
        config_id,
        Configuration(described["settings"]),
        backbones,
        folder,
        {f: partial(read_tensors, folder / fold_file(f), f"{config_id}/") for f in folds},
    )


def _header(folder: Location, name: str) -> Header:
    mend = "Copy the whole folder, or export it again."
    if not (folder / name).exists():
        raise InputError(f"{folder} lacks {name}. {mend}")
    try:
        return read_header(folder / name)
    except DamagedFileError:
        raise InputError(f"{folder / name} is damaged. {mend}") from None


def _check_files(folder: Location, members: list[SavedMember], checksums: dict[str, str]) -> None:
    """Release 0.1.0 listed no checksums of folds, so those are also judged by what they hold."""
    for facts in (facts for member in members for facts in member.backbones):
        if _header(folder, facts.file).checksum != facts.digest:
            raise mixed_up(folder, f"{facts.file} is not the one that model.json describes")
    seen: dict[str | None, str] = {}
    for fold in sorted({fold for member in members for fold in member.fold_states}):
        header = _header(folder, name := fold_file(fold))
        # A file that notes its fold was exported together with a list of checksums.
        unlisted = (checksums or "fold" in header.notes) and header.checksum != checksums.get(name)
        owners = {member.config_id for member in members if fold in member.fold_states}
        if unlisted or owners != {tensor.partition("/")[0] for tensor in header.names}:
            raise mixed_up(folder, f"{name} is not the one that model.json describes")
        if not checksums and seen.setdefault(header.checksum, name) != name:
            raise mixed_up(folder, f"{name} and {seen[header.checksum]} are the same")


@dataclass
class SavedModel:
    task: Task
    channels: int
    synthetic: bool
    members: list[SavedMember]  # one, unless it is an ensemble
    thresholds: np.ndarray | None = None  # [classes], where the task has them
    is_refit: bool = False
    temperature: float = 1.0  # it comes before every threshold
    flags: dict[str, float] = field(default_factory=dict)  # thresholds for a sensitivity, by class
    familiar: Familiar | None = None

    @property
    def folds(self) -> list[int]:
        return sorted({fold for member in self.members for fold in member.fold_states})

    @property
    def needs_masks(self) -> bool:
        return any(member.configuration.last.region != "whole" for member in self.members)

    def calibrated(self, scores: np.ndarray) -> np.ndarray:
        if self.temperature == 1:
            return scores
        return self.task.temper(scores, self.temperature).astype(np.float32)

    def shares(self, member: SavedMember) -> list[float]:
        """What each of its fold models weighs in the mean."""
        sizes = (sum(f in one.fold_states for one in self.members) for f in member.fold_states)
        return [1 / (size * len(self.folds)) for size in sizes]

    @property
    def classes(self) -> Sequence[str]:
        return self.task.classes

    @property
    def parts(self) -> set[Part]:
        """The code that predicting runs."""
        return parts_in(
            {"backbone": [facts.name for one in self.members for facts in one.backbones]}
        )

    @classmethod
    def from_study(cls, ledger: Ledger, config_id: str, *, refit: bool = False) -> Self:
        members = [_in_study(ledger, config_id, name, refit) for name in ledger.members(config_id)]
        info = ledger.store.info
        task, held = ledger.folds.task, HeldOut.of(ledger, config_id)
        thresholds = task.thresholds(held.labels, held.probabilities)
        own = None if thresholds is None else thresholds[0]
        return cls(task, info["channels"], info["synthetic"], members, own, refit)

    @classmethod
    def from_folder(cls, folder: Location, *, trust_code: bool = False) -> Self:
        file = folder / "model.json"
        if not file.exists():
            raise InputError(f"{folder} is not a model. Make one with `orchestrator export STUDY`.")
        about = file.read_json()
        check_format(file, about.get("format"), MODEL_FORMAT)
        try:
            members = [_in_folder(folder, one) for one in about["members"]]
            model = cls(task_of(about), about["channels"], about["synthetic"], members)
            if thresholds := about.get("thresholds"):
                model.thresholds = np.array(
                    [thresholds[name] for name in model.classes], np.float32
                )
            model.temperature = float(about.get("temperature", 1))
            model.flags = {name: one["threshold"] for name, one in about.get("flags", {}).items()}
            model.familiar = (
                Familiar.from_json(about["familiar"]) if about.get("familiar") else None
            )
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{file} is not as `export` wrote it. Export it again.") from None
        _check_files(folder, members, about.get("checksums", {}))
        Code(folder).admit(model.parts, trust=trust_code)
        return model

    def of_fold(self, fold: int) -> Self:
        own = (member for member in self.members if fold in member.fold_states)
        members = [replace(one, fold_states={fold: one.fold_states[fold]}) for one in own]
        return replace(self, members=members)
