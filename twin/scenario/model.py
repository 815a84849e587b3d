"""The base of the scenario's models, and the reading of one mapping into one of them."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import pairwise
from typing import Any, Literal, Self, TypeVar, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    GetJsonSchemaHandler,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, ErrorDetails, PydanticUndefined

from twin.scenario.notation import Notation, Reading, Schema, choice, shown
from twin.scenario.problems import Key, Problems, advice, closest

DERIVED: Any = -1
"""The default of a field that follows from other settings. `load` leaves none behind."""


def _without_unit(name: str) -> str:
    return re.sub(r"_(ps|bytes|bps)$", "", name)


class SettingsModel(BaseModel):
    """The base of all settings. Attributes carry their unit, and the keys of a file do not."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=_without_unit,
        validate_by_name=True,
        validate_by_alias=False,
        defer_build=True,  # An actor validates nothing, and a run only the kinds that it uses.
    )

    @model_validator(mode="after")
    def _complete(self, info: ValidationInfo) -> Self:
        if info.context is None and (open_ := [name for name, value in self if value == DERIVED]):
            raise ValueError(f"give {', '.join(open_)}, or let load() derive them")
        return self

    def given(self, name: str) -> bool:
        return name in self.model_fields_set

    def with_defaults(self, **defaults: object) -> Self:
        """A copy in which these values fill the fields that were left out."""
        update = {name: value for name, value in defaults.items() if not self.given(name)}
        return self.model_copy(update=update)

    def unused(self) -> set[str]:
        """The attributes that have no effect, given the others. A file cannot have their keys."""
        return set()

    @classmethod
    def __get_pydantic_json_schema__(
        cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> Schema:
        """The schema of the model in a file, where a key that may be left out may also be null."""
        reference = handler(core_schema)
        schema = handler.resolve_ref_schema(reference)
        if schema.pop("title", None) is None:  # The model has been here before, from another key.
            return reference
        fields, properties = described_fields(cls), {}
        for (key, field), own in zip(fields.items(), schema["properties"].values(), strict=True):
            own = {name: own[name] for name in own if name not in ("title", "default")}
            if own.pop("description", None) or field.description:
                own = {"description": one_line(field.description)} | own
            if (default := written_default(field)) is not None:
                own["default"] = default
            properties[key] = own if field.is_required() else _or_null(own)
        required = [key for key, field in fields.items() if field.is_required()]
        schema.update(description=one_line(cls.__doc__), properties=properties, required=required)
        return reference


M = TypeVar("M", bound=SettingsModel)


def one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def gives(*keys: str) -> Schema:
    """The schema of a mapping that has these keys, for the rules in a `json_schema_extra`."""
    return {"required": list(keys), "properties": {key: {"not": {"type": "null"}} for key in keys}}


def _or_null(schema: Schema) -> Schema:
    null = {"type": "null"}
    if "enum" in schema or "const" in schema:
        words = schema.pop("enum", None) or [schema.pop("const")]
        schema.pop("type", None)
        return schema | {"enum": [*words, None]}
    if types := schema.get("type"):
        return schema | {"type": [*([types] if isinstance(types, str) else types), "null"]}
    cases = schema.pop("anyOf", None) or [{"$ref": schema.pop("$ref")}]
    return schema | {"anyOf": cases if null in cases else [*cases, null]}


def fields_by_key(model: type[SettingsModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


@cache
def described_fields(model: type[SettingsModel]) -> dict[str, FieldInfo]:
    """`fields_by_key`, with their docstrings. pydantic would read these in every process."""
    for name, field in model.model_fields.items():
        owner = next(each for each in model.__mro__ if name in inspect.get_annotations(each))
        field.description = _docstrings(owner).get(name)
    return fields_by_key(model)


@cache
def _docstrings(owner: type) -> dict[str, str]:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
    return {
        ast.unparse(field.target): ast.literal_eval(below.value)
        for field, below in pairwise(ast.iter_child_nodes(definition))
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


@cache
def notation_of(field: FieldInfo) -> Notation | None:
    """How a field's values are written, or None for a field that holds other models or a file.

    A `Literal` needs no notation: it is a choice of its words.
    """
    own = next((each for each in field.metadata if isinstance(each, Notation)), None)
    if own is None and get_origin(field.annotation) is Literal:
        return choice(*get_args(field.annotation))
    return own


def written_default(field: FieldInfo) -> object:
    """A field's default as a file has it, or None if it has no fixed one."""
    notation = notation_of(field)
    if notation is None or field.default in (None, DERIVED, PydanticUndefined):
        return None
    return notation.write(field.default)


def as_mapping(value: object, key: Key, problems: Problems) -> dict[str, Any] | None:
    """The entries of a mapping. One whose value is null counts as left out."""
    if value is None or value == "":
        return {}
    if not isinstance(value, Mapping):
        problems.add(key, f"must be a mapping of keys to values, not {shown(value)}")
        return None
    return {name: item for name, item in value.items() if item is not None}


def as_list(value: object, key: Key, problems: Problems) -> list[Any]:
    if value is None or value == "":
        return []
    if not isinstance(value, list):
        problems.add(key, f"must be a list, with a dash before each item, not {shown(value)}")
        return []
    return value


def read_model(
    model: type[M],
    value: object,
    key: Key,
    problems: Problems,
    reading: Reading | None = None,
    other_keys: Iterable[str] = (),
    kind: str | None = None,
) -> M | None:
    """Validates a mapping, but for the keys that hold models, which the caller reads.

    Keys at fault are reported and left out, so that the rest can still be checked. The result is
    None if a required one is among them. Messages call the model `kind`.
    """
    entries = as_mapping(value, key, problems)
    if entries is None:
        return None
    fields = fields_by_key(model)
    explained = report_unknown(entries, [*fields, *other_keys], key, problems)
    values = {
        name: item
        for name, item in entries.items()
        if name in fields and notation_of(fields[name]) is not None
    }
    for _ in range(2):
        try:
            return model.model_validate(
                values, context=reading or Reading(), by_alias=True, by_name=False
            )
        except ValidationError as failure:
            for error in failure.errors():
                name = str(error["loc"][0])
                if error["type"] != "missing":
                    problems.add((*key, name), _refusal(fields[name], values.pop(name), error))
                elif name not in explained:
                    need = f", and {kind} needs it" if kind else ""
                    meaning = one_line(described_fields(model)[name].description)
                    problems.add((*key, name), f"is missing{need}. {meaning}")
                explained.add(name)
    return None


def _refusal(field: FieldInfo, value: object, error: ErrorDetails) -> str:
    if error["type"] == "literal_error" and (words := notation_of(field)):
        return words.refusal(value, None) or error["msg"]
    return error["msg"].removeprefix("Value error, ")


def report_unknown(
    entries: Iterable[str], known: list[str], key: Key, problems: Problems
) -> set[str]:
    """Reports unknown keys, and returns the missing keys that those reports explain."""
    explained: set[str] = set()
    for name in entries:
        if name not in known:
            problems.add((*key, name), f"unknown key; {advice(name, known)}")
            explained.add(closest(name, known) or name)
    return explained
