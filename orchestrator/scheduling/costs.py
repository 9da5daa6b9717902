"""Rough sizes of a fit, for packing it, placing it and telling the time left."""

import itertools
import math

from orchestrator.data.folds import Folds
from orchestrator.study.backbones import BackboneFacts, Backbones
from orchestrator.sweep.configuration import Configuration, Phase
from orchestrator.sweep.schedules import SCHEDULES
from orchestrator.sweep.schema import Sweep

EPOCHS_FOR_A_REPEAT = 10**8
PROCESS_BYTES = 10**9
# Weights, gradients, two optimizer moments, and an optimizer's working copies.
BYTES_PER_LEARNED_WEIGHT = 4 * 7
STEP_OPERATIONS = 3e6  # a small step's overhead, as arithmetic that would take as long
WORKER_START_SECONDS, STACK_STEP_SECONDS, HEAD_STEP_SECONDS = 3, 5e-4, 1e-5


def backbone_memory(facts: BackboneFacts) -> float:
    """Loading holds the weights twice."""
    return PROCESS_BYTES + 8 * facts.parameters


def useful_workers(sweep: Sweep, images: int) -> float:
    """Linear heads on shared views can take less time than starting a worker does."""
    known = sweep.known_configurations
    small = (
        p.trainable == "head" and not p.head.hidden and p.head.pool != "flatten" and one.can_stack
        for one in known
        for p in one.phases
    )
    if sweep.search.method != "grid" or not all(small):
        return math.inf
    seconds, stacks = 0.0, set[str]()
    for one in known:
        runs = ((SCHEDULES[phase.schedule], phase.run(images)) for phase in one.phases)
        steps = sweep.validation.likely_fits * sum(schedule.steps(run) for schedule, run in runs)
        seconds += steps * (HEAD_STEP_SECONDS + STACK_STEP_SECONDS * (one.shape not in stacks))
        stacks.add(one.shape)
    return math.ceil(seconds / WORKER_START_SECONDS)


class Costs:
    def __init__(self, folds: Folds, backbones: Backbones) -> None:
        self.folds, self.backbones = folds, backbones
        self._known: dict[tuple[str, int], tuple[range, float]] = {}

    def _of_shape(self, configuration: Configuration, fold: int) -> tuple[range, float]:
        """A sweep of many thousand fits has only a few shapes."""
        if (key := (configuration.shape, fold)) not in self._known:
            epochs = self._epochs(configuration, fold)
            self._known[key] = epochs, max(1, len(epochs)) * self._epoch_work(configuration, fold)
        return self._known[key]

    def epochs(self, configuration: Configuration, fold: int) -> range:
        """The epochs of the last phase, numbered on from those before it."""
        return self._of_shape(configuration, fold)[0]

    def work(self, configuration: Configuration, fold: int) -> float:
        """Arithmetic operations, leaving out what shared views do."""
        return self._of_shape(configuration, fold)[1]

    def _epochs(self, configuration: Configuration, fold: int) -> range:
        *before, own = (self.folds.epochs(phase, fold) for phase in configuration.phases)
        # Augmentation follows the epoch's number, so each repeat has numbers of its own.
        first = sum(before) + self.folds.repeat_of(fold) * EPOCHS_FOR_A_REPEAT
        return range(0) if configuration.is_fresh_fusion else range(first, first + own)

    def head_parameters(self, phase: Phase) -> int:
        rest = [*phase.head.hidden, len(self.folds.classes)]
        return sum(
            (inputs + 1) * outputs
            for facts in self.backbones.of(phase)
            for inputs, outputs in itertools.pairwise([facts.width(phase.head.pool), *rest])
        )

    def learned_parameters(self, configuration: Configuration) -> int:
        """At most."""
        own = 0 if configuration.backbone_is_pristine else 1
        backbone = sum(facts.parameters for facts in self.backbones.of(configuration.last))
        return self.head_parameters(configuration.last) + own * backbone

    def memory(self, configuration: Configuration, members: int) -> float:
        phase = configuration.last
        activations = sum(facts.activations for facts in self.backbones.of(phase))
        images = min(phase.batch_size, phase.micro_batch or phase.batch_size)
        kept = images if phase.trainable != "head" else 1
        weights = members * self.learned_parameters(configuration) * BYTES_PER_LEARNED_WEIGHT
        return (
            max(map(backbone_memory, self.backbones.of(phase))) + weights + 10 * kept * activations
        )

    def _epoch_work(self, configuration: Configuration, fold: int) -> float:
        phase = configuration.last
        passes = {"head": 0 if configuration.backbone_is_pristine else 1, "all": 3}
        backbone = sum(facts.operations for facts in self.backbones.of(phase))
        head = self.head_parameters(phase)
        step = STEP_OPERATIONS + 100 * head
        image = passes.get(phase.trainable, 1.5) * backbone + 6 * head + step / phase.batch_size
        return self.folds.run(phase, fold).images * image
