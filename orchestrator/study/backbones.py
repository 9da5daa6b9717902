"""The starting weights of a study's backbones. They are kept, as every model builds on them."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from orchestrator.errors import DamagedFileError
from orchestrator.storage import Location
from orchestrator.study.store import Store
from orchestrator.sweep.configuration import Phase
from orchestrator.text import short_hash


def file_digest(file: Location) -> str:
    with file.local_path().open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:20]


@dataclass(frozen=True)
class BackboneFacts:
    """One backbone at one image size."""

    name: str
    file: str  # in backbones/
    digest: str
    source_digest: str | None  # of the user's weights file, if there is one
    fixed_size: bool
    mean: list[float]
    std: list[float]
    channels: int
    positions: int
    parameters: int
    operations: int  # for one image
    activations: int  # for one image
    stages: list[dict[str, int]]  # before the last: channels, values and layers_after
    last_stage_layers: int
    checked: bool = False  # that a weights file filled it, which release 0.1.0 did not
    recipe: dict[str, Any] | None = None  # a repository's settings, or a part's seed

    @property
    def version(self) -> str:
        revision = (self.recipe or {}).get("revision")
        return f"{self.digest}, of revision {revision}" if revision else self.digest

    def width(self, pool: str, cut: int | None = None) -> int:
        """Values for one image: the head's inputs, or those that pass a cut."""
        means = sum(stage["channels"] for stage in self.stages[:cut]) if pool == "stages" else 0
        if cut is not None:
            return means + self.stages[cut]["values"]
        return means + self.channels * (self.positions if pool == "flatten" else 1)

    def cut(self, phases: Iterable[Phase]) -> int | None:
        """The last stage that stays frozen in all these phases, and after which work can resume."""
        named = {"head": 0, "last_stage": self.last_stage_layers, "all": math.inf}
        learning = max(named.get(phase.trainable, phase.trainable) for phase in phases)
        frozen = [i for i, stage in enumerate(self.stages) if stage["layers_after"] >= learning > 0]
        return max(frozen, default=None)


class Backbones:
    def __init__(self, store: Store) -> None:
        self.folder = store.backbones
        self._facts: dict[tuple[str, bool | str, int], BackboneFacts] = {}

    def facts_file(self, name: str, phase: Phase) -> Location:
        return self.folder / f"{short_hash([name, phase.pretrained])}-{phase.image_size}.json"

    def _read(self, file: Location, name: str) -> BackboneFacts:
        """The name in it decides which code is run, so it must be the one that was trusted."""
        if (facts := BackboneFacts(**file.read_json())).name != name:
            raise DamagedFileError(file)
        return facts

    def get(self, name: str, phase: Phase) -> BackboneFacts:
        key = name, phase.pretrained, phase.image_size
        if key not in self._facts:
            self._facts[key] = self._read(self.facts_file(name, phase), name)
        return self._facts[key]

    def of(self, phase: Phase) -> list[BackboneFacts]:
        return [self.get(name, phase) for name in phase.backbones]

    def has(self, name: str, phase: Phase) -> bool:
        stored = self.facts_file(name, phase).exists()
        return stored and (self.folder / self.get(name, phase).file).exists()

    def every_size(self, name: str, phase: Phase) -> list[BackboneFacts]:
        key = short_hash([name, phase.pretrained])
        files = (file for file in self.folder.files() if file.startswith(f"{key}-"))
        return [self._read(self.folder / file, name) for file in files]

    def put(self, phase: Phase, facts: BackboneFacts) -> None:
        self.facts_file(facts.name, phase).write_json(asdict(facts))
        self._facts.clear()
