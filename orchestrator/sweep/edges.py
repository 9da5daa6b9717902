"""Where a configuration lies at the end of an axis, and the setting that would look beyond."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from orchestrator.errors import InputError
from orchestrator.sweep.configuration import Configuration, has_effect
from orchestrator.sweep.overrides import apply_overrides
from orchestrator.sweep.schema import Sweep
from orchestrator.sweep.space import Axis, Product, Range, Space, value_at

OUTER_SHARE = 0.1  # of a range, which counts as its end
NOT_TUNED = ("fraction", "micro_batch")


class Edge(NamedTuple):
    axis: str
    value: float
    is_highest: bool
    override: str  # for --set


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _beyond(axis: Axis, end: float, inner: float) -> Iterator[float]:
    """Values past `end`, by preference. Equal steps keep an image's side a multiple of a patch."""
    is_even = axis.path[-1] == "image_size" or not inner
    step = 2 * end - inner if is_even else end * end / inner
    for value in (max(1, round(step)) if axis.is_whole else float(f"{step:.2g}"), (end + 1) / 2):
        if (value - end) * (end - inner) > 0:
            yield value


def _wider(axis: Axis, value: float) -> Iterator[tuple[bool, Any]]:
    """Whether the value is at the high end, with the axis made wider there."""
    if isinstance(span := axis.values, Range):
        scale = math.log if span.log else float
        place = (scale(value) - scale(span.low)) / (scale(span.high) - scale(span.low))
        if min(place, 1 - place) <= OUTER_SHARE:
            key = "high" if place > 0.5 else "low"
            end, other = axis.examples[:: -1 if key == "high" else 1]
            inner = end * 10 ** (1 if key == "low" else -1) if span.log else (end + other) / 2
            for new in _beyond(axis, end, inner):
                yield key == "high", span.model_dump() | {key: new}
    elif all(map(_is_number, span)) and len(ordered := sorted(set(span))) > 1:
        for end, inner in (ordered[:2], ordered[:-3:-1]):
            for new in _beyond(axis, end, inner) if end == value else ():
                yield end > inner, [*span, new]


def edges(sweep: Sweep, settings: dict[str, Any], tried: Iterable[dict[str, Any]]) -> list[Edge]:
    """Nothing for an end that is a limit, or that a like recipe among `tried` has passed."""
    training, found = sweep.written.get("training") or {}, dict[str, Edge]()
    blocks, own = training if isinstance(training, list) else [training], Configuration(settings)
    index = next((i for i, block in enumerate(blocks) if Space(block).locate(own)), None)
    kind = ("backbone", "optimizer", "trainable")
    alike = [one for one in tried if all(one[key] == settings[key] for key in kind)]
    for axis in Product(blocks[index]).axes if index is not None else ():
        value = value_at(settings, axis.path)
        if axis.path[-1] in NOT_TUNED or not _is_number(value):
            continue
        # A setting carries on into the later phases.
        phases = own.phases[int(axis.path[1]) + 1 :] if axis.path[0] == "then" else own.phases
        if not any(has_effect(str(axis.path[-1]), vars(phase)) for phase in phases):
            continue
        key = f"training.{axis.name}" if blocks is not training else f"training.{index}.{axis.name}"
        for is_highest, values in _wider(axis, value):
            ends = sorted(axis.examples)
            others = filter(_is_number, (value_at(one, axis.path) for one in alike))
            if any(other > ends[-1] if is_highest else other < ends[0] for other in others):
                break
            with suppress(InputError):
                override = f"{key}={json.dumps(values)}"
                Space(apply_overrides(sweep.written, None, override)["training"])
                found.setdefault(axis.name, Edge(axis.name, value, is_highest, override))
    return list(found.values())


def larger_budget(sweep: Sweep) -> list[str]:
    """A search that has spent its budget would try nothing in a wider space."""
    budgets = {key: getattr(sweep.search, key) for key in ("trials", "minutes")}
    return [f"search.{key}={2 * spent:g}" for key, spent in budgets.items() if spent]
