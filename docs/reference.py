"""Writes the reference of keys, constants and flags, and the schema: `python docs/reference.py`."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, get_args

import typer
from pydantic.fields import FieldInfo

from twin.cli.app import app
from twin.scenario import Scenario, json_schema, load
from twin.scenario.constants import CONSTANTS, TABLE, Assumed, Calibrated, Constant, Published
from twin.scenario.kinds import Kinds
from twin.scenario.model import (
    SettingsModel,
    described_fields,
    notation_of,
    one_line,
    written_default,
)
from twin.scenario.notation import Notation, rate
from twin.scenario.saving import entries_of
from twin.study.goodput.rates import load_rates
from twin.units import MAX_SIZE_BYTES, MAX_TIME_PS

DOCS = Path(__file__).parent
_NOTICE = "<!-- From here on, `python docs/reference.py` writes this page from the code. -->\n"
_DOCSTRING = re.compile(r"^(.*?)(?: By default ((?:(?!\. ).)*)\.)?$")
_MARKS = {"assumed": "†", "calibrated": "‡"}

Section = Mapping[str, type[SettingsModel]]
"""The models of a section by kind. One without kinds has the kind ""."""
Row = Sequence[str]


def pages() -> dict[Path, str]:
    """Each file as it should be. A page keeps what stands above its notice."""
    texts = {DOCS / "scenario.schema.json": json.dumps(json_schema(), indent=2) + "\n"}
    keys = _keys("", {"": Scenario}, [])
    written = {"keys.md": keys, "constants.md": _constants(), "commands.md": _commands()}
    for name, blocks in written.items():
        by_hand = (DOCS / name).read_text(encoding="utf-8").partition(_NOTICE)[0]
        texts[DOCS / name] = by_hand + "\n".join([_NOTICE, *blocks])
    return texts


def _table(titles: Row, rows: Iterable[Row]) -> str:
    lines = ("|".join(cell.replace("|", r"\|") for cell in row) for row in (titles, *rows))
    head, *body = (f"|{line}|\n" for line in lines)
    return "".join([head, "|-" * len(titles) + "|\n", *body])


def _code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _grouped(pairs: Iterable[tuple[Any, str]]) -> dict[Any, list[str]]:
    groups = defaultdict(list)
    for label, member in pairs:
        groups[label].append(member)
    return groups


def _keys(path: str, section: Section, seen: list[Section]) -> Iterator[str]:
    """The blocks of a section, and then those of the sections within it."""
    fields: dict[str, dict[str, FieldInfo]] = defaultdict(dict)
    for kind, model in section.items():
        for key, field in described_fields(model).items():
            fields[key][kind] = field
    yield f"## `{path}`\n" if path else "## Top level\n"
    if isinstance(section, Kinds):
        del fields[section.tag]
        yield _table((f"`{section.tag}`", "Meaning"), _kind_rows(section))
    else:
        yield one_line(section[""].__doc__) + "\n"
    yield _table(("Key", "Default", "Values", "Meaning"), _key_rows(path, fields, section))
    for key, by_kind in fields.items():
        field = next(iter(by_kind.values()))
        if (inner := _section_in([*field.metadata, field.annotation])) and inner not in seen:
            seen.append(inner)
            yield from _keys(f"{path}.{key}".lstrip("."), inner, seen)


def _section_in(annotations: Sequence[object]) -> Section | None:
    if kinds := [each for each in annotations if isinstance(each, Kinds)]:
        return kinds[0]
    for each in annotations:
        if inner := _section_in([each.items] if isinstance(each, Notation) else get_args(each)):
            return inner
        if isinstance(each, type) and issubclass(each, SettingsModel):
            return {"": each}
    return None


def _kind_rows(section: Kinds[Any]) -> Iterator[Row]:
    for model, kinds in _grouped((model, kind) for kind, model in section.items()).items():
        yield _code(kinds) + ", the default" * (section.default in kinds), one_line(model.__doc__)


def _key_rows(
    path: str, fields: Mapping[str, Mapping[str, FieldInfo]], kinds: Section
) -> Iterator[Row]:
    """A row for each key: first those of every kind, and then the others under their kinds."""
    groups = _grouped((tuple(by_kind), key) for key, by_kind in fields.items())
    for owners in sorted(groups, key=lambda owners: -len(owners)):
        if len(owners) < len(kinds):
            others = [kind for kind in kinds if kind not in owners]
            which = (
                f"Not for {_code(others)}"
                if len(others) == 1 < len(owners)
                else f"Only for {_code(owners)}"
            )
            yield "", "", "", f"**{which}:**"
        for key in groups[owners]:
            default, *rest = (_by_kind(fields[key], cell) for cell in (_default, _values, _meaning))
            yield f"`{key}`", f"{default} {_marks(f'{path}.{key}')}".strip(), *rest


def _marks(key: str) -> str:
    """A key's standing, with the transports for which it holds if it has several."""
    rows = [each for each in CONSTANTS if each.key == key]
    is_mixed = len({each.standing for each in rows}) > 1
    marks = (
        _MARKS[each.standing] + f" ({', '.join(each.under)})" * is_mixed
        for each in rows
        if each.standing in _MARKS
    )
    return " ".join(dict.fromkeys(marks))


def _by_kind(fields: Mapping[str, FieldInfo], cell: Callable[[FieldInfo], str]) -> str:
    """The text that most kinds have, and then what the others have in its place."""
    groups = _grouped((cell(field), kind) for kind, field in fields.items())
    usual, *others = sorted(groups, key=lambda text: -len(groups[text]))
    exceptions = (f"{_code(groups[text])}: {text}" for text in others if text)
    return "<br>".join(filter(None, [usual, *exceptions]))


def _default(field: FieldInfo) -> str:
    """The fixed default, or else the rule that ends the docstring as "By default ..."."""
    if field.is_required():
        return "required"
    _, rule = _DOCSTRING.findall(one_line(field.description))[0]
    fixed = written_default(field)
    return rule or ("" if fixed is None else json.dumps(fixed).strip('"'))


def _values(field: FieldInfo) -> str:
    """The words that a key takes, or the limits that it has beyond those of its unit."""
    if (notation := notation_of(field)) is None:
        return ""
    schema = notation.schema
    if "enum" in schema:
        return "" if True in schema["enum"] else ", ".join(schema["enum"])
    if notation.bounds and notation.bounds != rate().bounds:
        low, high = notation.bounds
        least = "" if low <= 1 else notation.write(low)
        most = "" if high in (MAX_TIME_PS, MAX_SIZE_BYTES) else notation.write(high)
        return f"{least} to {most}".strip() if most else least and f"from {least}"
    if schema.get("type") in ("integer", "number"):
        return " to ".join(dict.fromkeys(_number(schema[end]) for end in ("minimum", "maximum")))
    return ""


def _number(value: float) -> str:
    if value > 9999 and isinstance(value, int):
        for base, less in ((2, 0), (2, 1), (10, 0)):
            if base ** (power := round(math.log(value, base))) - less == value:
                return f"{base}^{power}" + "-1" * less
    return f"{value:f}".rstrip("0").rstrip(".")


def _meaning(field: FieldInfo) -> str:
    return str(_DOCSTRING.findall(one_line(field.description))[0][0])


def models_of(section: str) -> Section:
    """The models of a top-level section, by kind."""
    field = Scenario.model_fields[section]
    return _section_in([*field.metadata, field.annotation]) or {}


def _constants() -> Iterator[str]:
    for title, constants in TABLE.items():
        yield f"## {title}\n"
        rows = (
            (_key_of(each), _default_of(each), each.standing, *_grounds(each)) for each in constants
        )
        yield _table(("Key", "Default", "Standing", "Range", "Grounds"), rows)


def _key_of(constant: Constant) -> str:
    under = f" ({', '.join(constant.under)})" * bool(constant.under)
    return f"`{constant.key.removeprefix('rates.')}`{under}"


def _default_of(constant: Constant) -> str:
    if (kind := constant.section.removeprefix("rates.")) != constant.section:
        value = entries_of(load_rates()[kind])[constant.name]
        return value if isinstance(value, str) else f"{value:,.0f}"
    fields = {
        kind: field
        for kind, model in models_of(constant.section).items()
        if (field := described_fields(model).get(constant.name))
        and (constant.section != "transport" or constant.holds_under(kind))
    }
    if not fields:
        raise KeyError(f"twin/scenario/constants.py has a row for {constant.key}, which is no key")

    kinds = constant.under or (list(fields) if constant.section == "transport" else ["mrc"])
    examples = filter(None, (getattr(_example(kind), constant.section) for kind in kinds))
    value = next((v for e in examples if (v := entries_of(e).get(constant.name)) is not None), None)
    fixed = written_default(next(iter(fields.values())))
    if fixed is not None and value in (None, fixed):
        return json.dumps(fixed).strip('"')
    return "derived" if value is None else f"*{_rounded(str(value))}*"


@cache
def _example(transport: str) -> Scenario:
    fabric, step = {"gpus": 512, "gpus_per_node": 8}, [{"op": "all_reduce", "size": "1GB"}]
    return load({"fabric": fabric, "transport": {"kind": transport}, "workload": {"step": step}})


def _rounded(text: str) -> str:
    return re.sub(r"[0-9]+\.[0-9]+", lambda number: f"{float(number[0]):.3g}", text)


def _grounds(constant: Constant) -> tuple[str, str]:
    """The range, and where the default comes from."""
    if isinstance(constant, Assumed):
        return f"{constant.low} to {constant.high}", constant.why
    assert isinstance(constant, Published | Calibrated)
    return "", constant.source if isinstance(constant, Published) else constant.measurement


def _commands() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    rows = {
        name: [*map(_parameter_row, command.params)] for name, command in group.commands.items()
    }
    users = _grouped((row, name) for name in rows for row in rows[name])
    shared = {row: names for row, names in users.items() if len(names) > 1}
    yield "## Flags of several commands\n"
    yield _table(
        ("Flag", "Meaning", "Commands"), ((*row, ", ".join(shared[row])) for row in shared)
    )
    for name, command in group.commands.items():
        yield f"## twin {name}\n"
        yield one_line(command.help) + "\n"
        if own := [row for row in rows[name] if row not in shared]:
            yield "".join(f"- {usage}: {meaning}\n" for usage, meaning in own)


def _parameter_row(parameter: Any) -> tuple[str, str]:
    flags = [each for each in (*parameter.opts, *parameter.secondary_opts) if each[0] == "-"]
    usage = " ".join(filter(None, [", ".join(flags), parameter.metavar]))
    meaning = one_line(parameter.help)
    if flags and parameter.required:
        meaning += " Required."
    elif parameter.default not in (None, False):
        meaning += f" By default {parameter.default}."
    return f"`{usage}`", meaning


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
