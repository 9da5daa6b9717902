"""The `training` section as a space of configurations: blocks, each with its axes."""

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pydantic import model_validator

from orchestrator.errors import InputError
from orchestrator.sweep.configuration import Configuration, as_swept
from orchestrator.sweep.fields import Number, Section, validate

MAX_CONFIGURATIONS = 100_000
MAX_BLOCKS = 1_000
WITH_GPUS = "with_gpus"  # a block's own key: the fewest GPUs with which it is tried
LIST_VALUED = ("then", "hidden")
WHOLE_NUMBERS = ("batch_size", "image_size", "epochs", "trainable", "micro_batch", "early_stopping")

Path = tuple[str | int, ...]


class Range(Section):
    low: Number = math.nan
    high: Number = math.nan
    log: bool = False

    @model_validator(mode="after")
    def _is_an_interval(self) -> Self:
        if not self.low < self.high:
            raise ValueError("a range needs `low` and `high`, with low below high.")
        if self.log and self.low <= 0:
            raise ValueError("a range with `log: true` needs `low` above 0.")
        return self


@dataclass(frozen=True)
class Axis:
    path: Path
    values: list[Any] | Range

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def is_whole(self) -> bool:
        return self.path[-1] in WHOLE_NUMBERS or "hidden" in self.path

    @property
    def examples(self) -> list[Any]:
        """Every listed value, or the two ends of a range."""
        if isinstance(self.values, list):
            return self.values
        ends = [self.values.low, self.values.high]
        return [round(end) for end in ends] if self.is_whole else ends


def _axes(value: Any, path: Path = ()) -> Iterator[Axis]:
    where = ".".join(map(str, ("training", *path)))
    if isinstance(value, dict):
        if path and {"low", "high", "log"} & value.keys():
            yield Axis(path, validate(Range, value, where))
        else:
            for key, item in value.items():
                yield from _axes(item, (*path, key))
    elif isinstance(value, list):
        if path[-1] in LIST_VALUED and not any(isinstance(item, list) for item in value):
            for index, item in enumerate(value):
                yield from _axes(item, (*path, index))
        elif not value:
            raise InputError(f"{where}: the list is empty. Give at least one value.")
        else:
            yield Axis(path, value)


def _with(settings: Any, path: Path, value: Any) -> Any:
    changed = copy.copy(settings)
    changed[path[0]] = _with(settings[path[0]], path[1:], value) if path[1:] else value
    return changed


def value_at(settings: Any, path: Path) -> Any:
    try:
        for key in path:
            settings = settings[key]
    except (KeyError, IndexError):
        return None
    return settings


class Product:
    """A product of axes. A point has an index for each list and a number for each range."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.axes = list(_axes(settings))

    def configuration(self, point: Sequence[float]) -> Configuration:
        return self._build(
            [
                axis.values[int(place)] if isinstance(axis.values, list) else place
                for axis, place in zip(self.axes, point, strict=True)
            ]
        )

    def _build(self, values: Sequence[Any]) -> Configuration:
        settings = self.settings
        for axis, value in zip(self.axes, values, strict=True):
            settings = _with(settings, axis.path, value)
        return as_swept(settings)

    @cached_property
    def examples(self) -> list[list[Configuration]]:
        """For each axis, a configuration with each of its values."""
        first = [axis.examples[0] for axis in self.axes]
        return [
            [self._build([*first[:i], value, *first[i + 1 :]]) for value in axis.examples]
            for i, axis in enumerate(self.axes)
        ] or [[self._build([])]]

    def locate(self, configuration: Configuration) -> list[float] | None:
        """The point that gives this configuration, if there is one."""
        point: list[float] = []
        for axis, examples in zip(self.axes, self.examples, strict=False):
            value = value_at(configuration.settings, axis.path)
            known = [value_at(example.settings, axis.path) for example in examples]
            if isinstance(axis.values, Range) and value == "head":  # how 0 layers are stored
                value = 0
            if isinstance(axis.values, list) and value in known:
                point.append(known.index(value))
            elif (
                isinstance(axis.values, Range)
                and isinstance(value, int | float)
                and axis.examples[0] <= value <= axis.examples[1]
            ):
                point.append(value)
            else:
                return None
        return point if self.configuration(point).id == configuration.id else None


def _blocks(settings: dict[str, Any]) -> Iterator[Product]:
    """An axis whose values hold axes of their own becomes one block for each value."""
    block = Product(settings)
    for axis in block.axes:
        if isinstance(axis.values, list) and any(any(_axes(v, axis.path)) for v in axis.values):
            for value in axis.values:
                yield from _blocks(_with(settings, axis.path, value))
            return
    yield block


class Space:
    def __init__(self, training: object) -> None:
        written: list[Any] = training if isinstance(training, list) else [training or {}]
        if not written or not all(isinstance(block, dict) for block in written):
            raise InputError("training: must hold settings, or a list of blocks of settings.")
        written = [{k: v for k, v in block.items() if k != WITH_GPUS} for block in written]
        blocks = (block for settings in written for block in _blocks(settings))
        self.blocks = list(itertools.islice(blocks, MAX_BLOCKS + 1))
        if len(self.blocks) > MAX_BLOCKS:
            raise InputError(f"training: has over {MAX_BLOCKS:,} blocks. Split the sweep.")
        # Building these finds a wrong value on any axis, without expanding the grid.
        self.examples = [one for block in self.blocks for some in block.examples for one in some]

    @property
    def ranges(self) -> list[Axis]:
        return [a for block in self.blocks for a in block.axes if isinstance(a.values, Range)]

    @property
    def size(self) -> float:
        if self.ranges:
            return math.inf
        return sum(math.prod(len(axis.examples) for axis in block.axes) for block in self.blocks)

    @cached_property
    def grid(self) -> list[Configuration]:
        if self.ranges:
            raise InputError(
                f"training.{self.ranges[0].name}: a grid cannot cover a range. "
                "List the values, or set search.method to random or tpe."
            )
        if self.size > MAX_CONFIGURATIONS:
            raise InputError(
                f"training: the grid has {self.size:,} configurations, and the limit is "
                f"{MAX_CONFIGURATIONS:,}. Shorten the lists, or set search.method to random or tpe."
            )
        every = (
            block.configuration(point)
            for block in self.blocks
            for point in itertools.product(*(range(len(axis.examples)) for axis in block.axes))
        )
        return list({configuration.id: configuration for configuration in every}.values())

    def locate(self, configuration: Configuration) -> tuple[int, list[float]] | None:
        """The block and point that give this configuration, if any do."""
        for index, block in enumerate(self.blocks):
            if (point := block.locate(configuration)) is not None:
                return index, point
        return None
