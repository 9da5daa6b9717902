"""The sections of a sweep file other than `training`, and the sweep as a whole."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from orchestrator.errors import InputError
from orchestrator.stats.names import METRICS, TASK_METRICS
from orchestrator.sweep.configuration import Configuration, Count, Positive
from orchestrator.sweep.fields import ONE_OR_MORE, Integer, Number, Section, Texts, one_of, validate
from orchestrator.sweep.parts import Part, parts_in
from orchestrator.sweep.space import MAX_CONFIGURATIONS, WITH_GPUS, Space

MOST_FOLDS = 100
Fraction = Annotated[Number, Field(gt=0, lt=1)]
Trials = Annotated[Integer, Field(ge=1, le=MAX_CONFIGURATIONS)]
TrackerName = Annotated[str, one_of(("tensorboard", "mlflow"))]
StopOrSkip = Annotated[str, one_of(("stop", "skip"))]


def _pattern(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(f"'{value}' is not a regular expression: {error}.") from None
    return value


def _test_share(value: object) -> float | str:
    if value == "given":
        return "given"
    if isinstance(value, int | float) and 0 <= value < 1:
        return float(value)
    raise ValueError(f"must be `given` or a share from 0 up to 1, such as 0.2, not {value!r}.")


def _folds(value: object) -> int | str:
    text = str(value).strip().removesuffix(".0")
    if text.isdecimal() and 1 <= int(text) <= MOST_FOLDS:
        return int(text)
    if isinstance(value, str) and re.search(r"[^\d.+-]", text):
        return text
    raise ValueError(f"must be a number from 1 to {MOST_FOLDS} or a column's name, not {value!r}.")


def _classes(value: object) -> object:
    names = [value] if isinstance(value, str) else value
    return {str(name): name for name in names} if isinstance(names, list) else value


class Columns(Section, place="data.columns"):
    image: str | None = None
    label: Texts = ()
    split: str | None = None


class Source(Section):
    path: str | None = None
    name: str | None = None
    root: str | None = None
    patient: str = "auto"
    columns: Columns = Columns()
    where: dict[str, Texts] = Field(default_factory=dict)
    split: Annotated[str, one_of(("train", "validation", "test"))] | None = None
    masks: str | None = None
    label: str | None = None
    label_pattern: Annotated[str, AfterValidator(_pattern)] | None = None


class Data(Source, place="data"):
    sources: tuple[Source, ...] = ()
    task: Annotated[str, one_of(TASK_METRICS)] = "multiclass"
    uncertain: Annotated[str, one_of(("ignore", "positive", "negative"))] = "ignore"
    classes: Annotated[dict[str, Texts], BeforeValidator(_classes)] = Field(default_factory=dict)
    focus: str | None = None
    unreadable: StopOrSkip = "stop"
    ambiguous: StopOrSkip = "stop"

    @model_validator(mode="after")
    def _has_one_kind_of_source(self) -> Self:
        if self.sources and (beside := self.model_fields_set & Source.model_fields.keys()):
            raise ValueError(f"`{min(beside)}` cannot stand beside `sources`. Move it into one.")
        return self

    @model_validator(mode="after")
    def _label_has_one_class(self) -> Self:
        labels = [name for names in self.classes.values() for name in {n.casefold() for n in names}]
        if twice := sorted({label for label in labels if labels.count(label) > 1}):
            raise ValueError(f"classes puts '{twice[0]}' in two classes. Keep it in one.")
        return self


class Validation(Section, place="validation"):
    folds: Annotated[Any, PlainValidator(_folds)] = 5
    repeats: Annotated[Integer, Field(ge=1, le=100)] = 1
    share: Fraction = 0.2
    test: Annotated[Any, PlainValidator(_test_share)] = 0.0
    seed: Annotated[Integer, Field(ge=0, lt=2**31)] = 0

    @property
    def column(self) -> str | None:
        """The one whose values are the folds."""
        return self.folds if isinstance(self.folds, str) else None

    @property
    def likely_fits(self) -> int:
        """For each configuration, before the data has been read."""
        return (5 if self.column else self.folds) * self.repeats


class Search(Section, place="search"):
    method: Annotated[str, one_of(("grid", "random", "tpe"))] = "grid"
    metric: Annotated[str, one_of(METRICS)] = "auc"
    race: bool = False
    halving: bool = False
    ensemble: bool = False
    trials: Trials | None = None
    minutes: Positive | None = None
    batch: Trials | None = None
    seed: Annotated[Integer, Field(ge=0, lt=2**31)] = 0

    @property
    def rules(self) -> list[str]:
        """Those that drop configurations."""
        return [rule for rule in ("halving", "race") if getattr(self, rule)]

    @model_validator(mode="after")
    def _has_a_budget(self) -> Self:
        budget = self.trials or self.minutes
        if self.method != "grid" and not budget:
            raise ValueError(f"method {self.method} needs a budget. Set `trials` or `minutes`.")
        if self.method == "grid" and budget:
            raise ValueError("a grid has no budget. Set `method` to random or tpe, or remove it.")
        return self


class Resources(Section, place="resources"):
    cpus: Annotated[Count, Field(ge=1)] | None = None
    gpus: Annotated[Number, Field(ge=0)] | None = None
    workers: Annotated[Count, Field(ge=1)] = 1
    cache_gb: Annotated[Number, Field(ge=0)] = 20.0
    keep: Count = 3

    @model_validator(mode="after")
    def _gpus_can_be_shared_out(self) -> Self:
        if self.gpus and (self.gpus > 1 or (self.workers > 1 and self.gpus < 1)):
            raise ValueError(
                "`gpus` is one worker's share, at most 1. For N GPUs set `workers: N`."
            )
        return self


class Report(Section, place="report"):
    subgroups: Texts = ()
    specificity: Fraction = 0.9
    configurations: Texts = ()
    occlusion: bool = True
    track: Annotated[tuple[TrackerName, ...], ONE_OR_MORE] = ()


class _Block(Section):
    with_gpus: Count = 0


class _Sections(Section):
    data: Data = Data()
    validation: Validation = Validation()
    training: Any = None
    search: Search = Search()
    resources: Resources = Resources()
    report: Report = Report()


class Sweep:
    """A validated sweep. `written` is what the user gave; its paths are relative to `base`."""

    def __init__(self, written: dict[str, Any], base: str) -> None:
        sections = validate(_Sections, written)
        if sections.search.ensemble and sections.validation.folds == 1:
            raise InputError(
                "search.ensemble: each fold's members are chosen on the other folds, and a single "
                "split has none. Set validation.folds to 2 or more, or search.ensemble to false."
            )
        usable = TASK_METRICS[task := sections.data.task].for_search
        if sections.search.metric not in usable:
            raise InputError(
                f"search.metric: a {task} search cannot use {sections.search.metric}. "
                f"Choose from: {', '.join(usable)}."
            )
        self.written = written
        self.base = base
        self.data = sections.data
        self.validation = sections.validation
        self.search = sections.search
        self.resources = sections.resources
        self.report = sections.report

    @cached_property
    def space(self) -> Space:
        return Space(self.written.get("training"))

    def on(self, gpus: Callable[[], int]) -> "Sweep":
        """Without the blocks that want more GPUs. What is left is the same on any machine."""
        written = self.written.get("training") or {}
        blocks = written if isinstance(written, list) else [written]
        asked = ({WITH_GPUS: block.get(WITH_GPUS, 0)} for block in blocks)
        if not any(fewest := [validate(_Block, one, "training").with_gpus for one in asked]):
            return self
        have = 0 if self.resources.gpus == 0 else gpus()
        pairs = zip(blocks, fewest, strict=True)
        if not (kept := [block | {WITH_GPUS: 0} for block, wanted in pairs if wanted <= have]):
            raise InputError(f"training: every block wants more than {have} GPUs. Lower with_gpus.")
        return Sweep(self.written | {"training": kept}, self.base)

    @property
    def needs_masks(self) -> bool:
        return any(p.region != "whole" for one in self.known_configurations for p in one.phases)

    @property
    def parts(self) -> set[Part]:
        return parts_in(self.written.get("training"))

    @property
    def known_configurations(self) -> list[Configuration]:
        """The grid, or for an adaptive search, enough to show each value of each axis."""
        return self.space.grid if self.search.method == "grid" else self.space.examples
