"""Building blocks of the schema, and its errors in plain words."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from orchestrator.errors import InputError, suggest
from orchestrator.sweep.parts import part_of


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}.")
    return value


Integer = Annotated[int, BeforeValidator(_not_boolean)]
Number = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Texts = Annotated[tuple[str, ...], ONE_OR_MORE]


def one_of(names: Collection[str], *, or_part: bool = False) -> AfterValidator:
    def check(value: str) -> str:
        if value not in names and not (or_part and part_of(value)):
            raise ValueError(f"'{value}' is not known. {suggest(value, names)}")
        return value

    return AfterValidator(check)


def named(table: Mapping[str, Mapping[str, Any]], *, or_part: bool = False) -> BeforeValidator:
    """Lets a name stand for a mapping of settings."""

    def expand(value: object) -> object:
        if isinstance(value, dict | BaseModel):
            return value
        if or_part and part_of(value):
            return {"part": value}
        if str(value) not in table:
            raise ValueError(f"'{value}' is not known. {suggest(value, table)}")
        return table[str(value)]

    return BeforeValidator(expand)


_PLACED: list[type["Section"]] = []


class Section(BaseModel):
    place: ClassVar[str]  # in a sweep
    model_config = ConfigDict(
        frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True, defer_build=True
    )

    def __init_subclass__(cls, place: str = "") -> None:
        if place:
            cls.place = place
            _PLACED.append(cls)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: object) -> object:
        if value is None:
            return {}
        if not isinstance(value, dict):
            raise ValueError(f"must hold keys and values, not {value!r}.")
        fields = cls.model_fields
        for key in value:
            if key not in fields:
                raise ValueError(unknown_key(key, fields))
        return value


def unknown_key(key: object, allowed: Collection[str]) -> str:
    if homes := [one.place for one in _PLACED if key in one.model_fields]:
        return f"unknown key '{key}'. It belongs under {' or '.join(homes)}."
    return f"unknown key '{key}'. {suggest(key, allowed, most=50)}"


S = TypeVar("S", bound=Section)


def validate(section: type[S], value: object, where: str = "") -> S:
    try:
        return section.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part) for part in (where, *first["loc"]) if part != "")
        if first["type"] == "value_error":
            problem = first["msg"].removeprefix("Value error, ")
        else:
            problem = f"{first['msg'].removeprefix('Input ')}, not {first['input']!r}."
        raise InputError(f"{key or 'The sweep'}: {problem}") from None
