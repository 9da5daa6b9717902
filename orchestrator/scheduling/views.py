"""What a backbone's frozen part makes of every image, epoch by epoch."""

from dataclasses import dataclass
from functools import cached_property

from orchestrator.study.backbones import BackboneFacts
from orchestrator.sweep.configuration import Configuration, Phase
from orchestrator.text import short_hash
from orchestrator.training import TRAINING_VERSION


@dataclass(frozen=True)
class View:
    backbone: BackboneFacts
    phase: Phase
    cut: int | None = None  # the last stage that is frozen, unless all are

    @cached_property
    def _keys(self) -> tuple[str, str]:
        phase = self.phase
        plain = [TRAINING_VERSION, self.backbone.name, self.backbone.digest, phase.head.pool]
        plain += [phase.framing, phase.normalize, phase.precision, self.cut]
        return short_hash(plain), short_hash([plain, phase.augmentation.model_dump()])

    def folder(self, epoch: int | None) -> str:
        """In the cache. Without augmentation, every epoch is the plain view: epoch None."""
        if epoch is None or not self.phase.augmentation.active:
            return f"views/{self._keys[0]}/plain"
        return f"views/{self._keys[1]}/{epoch:05d}"

    def epochs(self, trained: range) -> list[int | None]:
        """The distinct views that training and scoring read."""
        return [None, *(trained if self.phase.augmentation.active else ())]

    def bytes_per_image(self) -> int:
        return 4 * self.backbone.width(self.phase.head.pool, self.cut)


def views_of(configuration: Configuration, backbones: list[BackboneFacts]) -> list[View]:
    """One for each branch, or none if any branch has nothing frozen to share."""
    views = [View(b, configuration.last, b.cut(configuration.phases)) for b in backbones]
    if configuration.backbone_is_pristine:
        return views
    # A pack whose backbone has stopped changing does better to compute all of it once.
    cut = all(view.cut is not None for view in views)
    return views if cut and not configuration.last.has_fixed_features else []
