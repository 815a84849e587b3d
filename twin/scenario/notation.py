"""How each kind of value is written in a scenario: its reader, its writer and its JSON Schema."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from types import NoneType
from typing import Any, get_args

from pydantic import Field, GetCoreSchemaHandler, GetJsonSchemaHandler, WithJsonSchema
from pydantic_core import core_schema

from twin import units
from twin.scenario.problems import advice

Schema = dict[str, Any]
FILE = WithJsonSchema({"type": "string", "minLength": 1})
"""Annotates a field that holds what was read from a file, and is written as that file's name."""
NOT_EMPTY = Field(json_schema_extra={"minItems": 1})
"""Annotates a list that a file must not leave empty."""


@dataclass(frozen=True)
class Reading:
    """The context of values that a user wrote. Without it, an int is in the attribute's unit."""

    start: datetime | None = None


@dataclass(frozen=True, eq=False)
class Notation:
    """Annotates a model's field. `read` raises ValueError with what would be right."""

    read: Callable[[Any, Reading | None], Any]
    schema: Schema
    write: Callable[[Any], Any] = lambda value: value
    bounds: tuple[int, int] | None = None
    """The least and the most of a quantity, which the schema's pattern cannot say."""
    items: type | None = None
    """For a list of mappings, the model that describes their keys."""

    def _validate(self, value: object, reading: Reading | None) -> Any:
        if value == "":
            raise ValueError("has no value; give one, or leave the key out")
        return self.read(value, reading)

    def refusal(self, value: object, reading: Reading | None) -> str | None:
        """What is wrong with a value, if anything is."""
        try:
            self._validate(value, reading)
        except ValueError as error:
            return str(error)
        return None

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        schema = core_schema.with_info_plain_validator_function(
            lambda value, info: self._validate(value, info.context)
        )
        return core_schema.nullable_schema(schema) if NoneType in get_args(source) else schema

    def __get_pydantic_json_schema__(
        self, schema: core_schema.CoreSchema, handler: GetJsonSchemaHandler
    ) -> Schema:
        return dict(self.schema)


def shown(value: object) -> str:
    """A value as a message quotes it."""
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    if isinstance(value, list | tuple | dict):
        return "a mapping" if isinstance(value, dict) else "a list"
    return repr(value) if isinstance(value, str) else str(value)


def _split(value: object) -> tuple[Fraction, str] | None:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    return units.split_quantity(str(value))


def _pattern(suffixes: Iterable[str]) -> str:
    return rf"^\s*{units.NUMBER}\s*({'|'.join(suffixes)})?\s*$"


def _quantity(dimension: units.Dimension, low: int, high: int, bare: bool = False) -> Notation:
    def read(value: object, reading: Reading | None) -> int:
        if type(value) is int and (reading is None or (bare and low <= value <= high)):
            amount = value
        elif isinstance(value, str) or _split(value):
            amount = dimension.read(str(value))
        else:
            raise ValueError(f"{shown(value)} is not a {dimension.noun} like {dimension.example}")
        if amount < low:
            least = "above zero" if low == 1 else f"at least {dimension.write(low)}"
            raise ValueError(f"must be {least}, not {value}")
        if amount > high:
            most = "26 days" if high == units.MAX_TIME_PS else dimension.write(high)
            raise ValueError(f"must be at most {most}, not {value}")
        return amount

    schema: Schema = {
        "type": "string",
        "pattern": _pattern([*dimension.units, *dimension.synonyms]),
    }
    if bare or low == 0:
        schema |= {"type": ["string", "integer"], "minimum": low, "maximum": high if bare else 0}
    return Notation(read, schema, dimension.write, (low, high))


def time(low: int = 0, high: int = units.MAX_TIME_PS) -> Notation:
    return _quantity(units.TIME, low, high)


def size(low: int = 1, high: int = units.MAX_SIZE_BYTES, *, bare: bool = False) -> Notation:
    """The notation of a size. With `bare`, a number in range needs no unit, and is in bytes."""
    return _quantity(units.SIZE, low, high, bare)


def rate() -> Notation:
    return _quantity(units.RATE, 10**6, 10**13)


def integer(low: int, high: int) -> Notation:
    def read(value: object, reading: Reading | None) -> int:
        parts = _split(value)
        if parts is None or parts[1] or parts[0].denominator != 1 or not low <= parts[0] <= high:
            raise ValueError(f"must be a whole number from {low} to {high}, not {shown(value)}")
        return int(parts[0])

    return Notation(read, {"type": "integer", "minimum": low, "maximum": high})


def number(low: float, high: float) -> Notation:
    def read(value: object, reading: Reading | None) -> float:
        parts = _split(value)
        if parts is None or parts[1] or not Fraction(str(low)) <= parts[0] <= high:
            raise ValueError(f"must be a number from {low:g} to {high:g}, not {shown(value)}")
        return float(parts[0])

    return Notation(read, {"type": "number", "minimum": low, "maximum": high})


def _percent(value: float) -> str:
    return units.plain(Decimal(repr(value)) * 100) + "%"


def fraction(low: float = 0.0) -> Notation:
    def read(value: object, reading: Reading | None) -> float:
        parts = _split(value)
        if parts is None or parts[1] not in ("", "%"):
            raise ValueError(f"{shown(value)} is not a fraction like 2% or 0.02")
        amount = parts[0] / 100 if parts[1] else parts[0]
        if not parts[1] and 1 < amount <= 100:
            raise ValueError(f"{value} has no unit; write {value}%, or a fraction from 0 to 1")
        if not Fraction(str(low)) <= amount <= 1:
            raise ValueError(f"must be from {_percent(low)} to 100%, not {value}")
        return float(amount)

    schema = {"type": ["number", "string"], "minimum": low, "maximum": 1, "pattern": _pattern("%")}
    return Notation(read, schema, _percent)


def relative_increase() -> Notation:
    def read(value: object, reading: Reading | None) -> float:
        parts = _split(value)
        if parts is None or parts[1] not in ("", "%", "x"):
            raise ValueError(f"{shown(value)} is not a slowdown like 5% or 1.05x")
        amount, unit = parts
        if unit == "%":
            amount /= 100
        elif unit == "x" or (amount >= 1 and reading is not None):
            amount -= 1
        if not 0 <= amount <= 10**9:
            raise ValueError(f"must be at least 0%, which is 1x, and finite, not {value}")
        return float(amount)

    schema = {"type": ["number", "string"], "minimum": 0, "pattern": _pattern("%x")}
    return Notation(read, schema, _percent)


_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def boolean() -> Notation:
    def read(value: object, reading: Reading | None) -> bool:
        if isinstance(value, bool | str) and str(value).lower() in _TRUTH:
            return _TRUTH[str(value).lower()]
        raise ValueError(f"must be true or false, not {shown(value)}")

    return Notation(read, {"enum": [True, False, *_TRUTH]})


def choice(*words: str) -> Notation:
    def read(value: object, reading: Reading | None) -> str:
        if isinstance(value, str) and value in words:
            return value
        raise ValueError(f"{shown(value)} is unknown; {advice(str(value), words)}")

    return Notation(read, {"enum": list(words)})


def text() -> Notation:
    def read(value: object, reading: Reading | None) -> str:
        if isinstance(value, float) and math.isfinite(value):
            return str(value)
        if type(value) not in (str, int) or re.search(r"[\x00-\x1f\x7f]", str(value)):
            raise ValueError(f"must be one line of text, not {shown(value)}")
        return str(value)

    return Notation(read, {"type": ["string", "number"], "minLength": 1})
