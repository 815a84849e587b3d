"""The files of `--map`: cabling tables, and names or patterns such as `leaf{n}: p0-t0-{n-1}`."""

import ast
import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from twin.errors import ScenarioError
from twin.io.cabling import cable_rows, find_cabling
from twin.io.device_names import PortId, device_name, outside_fabric, port_name
from twin.io.files import InputFile
from twin.io.tables import InputTable, find_columns, find_table
from twin.scenario.document import Parser
from twin.scenario.targets.resolver import Names, walk

BETWEEN_ENDS = " to "
"""Stands between the ends in the name of a link, where both are known."""

_NAMES = {"name": "name|pattern|device", "target": "target|twin( name)?"}
_MOST_YAML_BYTES = 2 * 10**6
_FIELD = re.compile(r"\{([^{}]*)\}")
_MOST_WILDCARDS = 8
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def split_name(name: str) -> PortId:
    """Reads `leaf01`, `leaf01:Ethernet8` or `leaf01 Ethernet8`."""
    device, *port = re.split(r"[:\s]+", name.strip(), maxsplit=1)
    return PortId(device_name(device), port_name("".join(port)))


class Pattern:
    def __init__(self, name: str, targets: list[str], origin: str) -> None:
        """Raises ValueError. `origin` is the file and line."""
        self.origin, self._targets = origin, targets
        port = split_name(name)
        self._is_for_ports = bool(port.name)
        parts = re.split(r"(\{[a-z]\w*\}|\*+)", str(port).lower())
        self._fields = [part[1:-1] for part in parts[1::2] if part[0] == "{"]
        if "{" in "".join(parts[::2]) or len(set(self._fields)) < len(self._fields):
            raise ValueError("each number needs a word of its own in braces, as in leaf{n}")
        if len(parts) // 2 > _MOST_WILDCARDS:
            raise ValueError(f"has more than {_MOST_WILDCARDS} numbers and stars")
        parts[::2] = map(re.escape, parts[::2])
        parts[1::2] = ("([0-9]{1,9})" if part[0] == "{" else ".*" for part in parts[1::2])
        self._regex = re.compile("".join(parts))
        self._fill(dict.fromkeys(self._fields, 1))

    def targets_of(self, port: PortId) -> list[str] | None:
        match = self._is_for_ports == bool(port.name) and self._regex.fullmatch(str(port).lower())
        if not match:
            return None
        return self._fill(dict(zip(self._fields, map(int, match.groups()), strict=True)))

    def _fill(self, numbers: Mapping[str, int]) -> list[str]:
        def value(field: re.Match[str]) -> str:
            try:
                return str(_evaluate(ast.parse(field[1][:100].strip().lower(), mode="eval").body))
            except (SyntaxError, KeyError, ValueError, ZeroDivisionError):
                raise ValueError(
                    f"{field[0]} must be made of the name's own numbers and + - * / %"
                ) from None

        def _evaluate(node: ast.expr) -> int:
            if isinstance(node, ast.BinOp):
                return int(_OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right)))
            if isinstance(node, ast.Constant) and isinstance(node.value, int):
                return node.value
            return numbers[node.id if isinstance(node, ast.Name) else ""]

        return [_FIELD.sub(value, target) for target in self._targets]


class MappedCable(NamedTuple):
    near: PortId
    far: PortId
    origin: str


class MapEntry(NamedTuple):
    targets: list[str]
    origin: str


@dataclass
class NameMap:
    entries: dict[PortId, MapEntry] = field(default_factory=dict)
    patterns: list[Pattern] = field(default_factory=list)
    cables: list[MappedCable] = field(default_factory=list)

    def find(self, spellings: Iterable[str], port: str = "") -> MapEntry | None:
        """A name in full comes before any pattern, and patterns come in their order."""
        names = [PortId(device, port) for device in spellings]
        for name in names:
            if name in self.entries:
                return self.entries[name]
        for pattern in self.patterns:
            for name in names:
                try:
                    if targets := pattern.targets_of(name):
                        return MapEntry(targets, pattern.origin)
                except ValueError as refusal:
                    raise ScenarioError(f"{pattern.origin}: {name}: {refusal}") from None
        return None

    def read(self, file: InputFile) -> None:
        known = len(self.entries), len(self.patterns), len(self.cables)
        if table := find_cabling(file):
            self._read_cabling(file, table)
        elif table := find_table(file, lambda cells: len(find_columns(cells, _NAMES)) == 2):
            name, target = find_columns(table.header, _NAMES).values()
            for line, cells in table.rows:
                self._add(cells[name], cells[target].replace(",", " ").split(), file, line)
        else:
            self._read_yaml(file)
        if known == (len(self.entries), len(self.patterns), len(self.cables)):
            raise file.refusal("adds no name and no cable of the fabric")

    def adopt(self, names: Names) -> None:
        """The names of a scenario, such as those of an earlier import, hold too."""
        for name in names:
            items = walk(name, names, set())
            targets = [item for item, is_new in items if is_new and item not in names]
            for end in name.removesuffix(" (host)").split(BETWEEN_ENDS):
                self.entries.setdefault(split_name(end), MapEntry(targets, "names"))

    def _read_cabling(self, file: InputFile, table: InputTable) -> None:
        for row in cable_rows(file, table):
            near = PortId(device_name(row.device), port_name(row.port))
            far = PortId(device_name(row.peer_device), port_name(row.peer_port))
            if not outside_fabric(*near) and not outside_fabric(*far):
                self.cables.append(MappedCable(near, far, f"{file.path}:{row.line}"))

    def _read_yaml(self, file: InputFile) -> None:
        forms = (
            "a map is either a table with the header device,port,peer_device,peer_port, "
            'or lines like "leaf{n}": p0-t0-{n-1}'
        )
        if file.is_workbook or file.size_bytes > _MOST_YAML_BYTES:
            raise file.refusal(f"has no such header, and is no short list of names; {forms}")
        parser = Parser(str(file.path), numbered=True)
        try:
            content = parser.parse("".join(file.lines()))
        except ScenarioError as refusal:
            raise ScenarioError(f"{refusal}; {forms}") from None
        if not isinstance(content, dict):
            raise file.refusal(f"is not a map; {forms}")
        for key, message in parser.duplicates:
            raise file.refusal(f"{key[-1]} {message}", parser.lines[key])
        for name, value in content.items():
            targets = [str(each) for each in (value if isinstance(value, list) else [value])]
            self._add(name, targets, file, parser.lines[(name,)])

    def _add(self, name: str, targets: list[str], file: InputFile, line: int) -> None:
        origin = f"{file.path}:{line}"
        try:
            if not name or not targets or not all(targets):
                raise ValueError("needs a name and a target, as in leaf01: p0-t0-0")
            pattern = Pattern(name, targets, origin)
        except ValueError as refusal:
            raise file.refusal(f"{name}: {refusal}", line) from None
        if "*" in name or "{" in name:
            self.patterns.append(pattern)
        elif (
            self.entries.setdefault(split_name(name), MapEntry(targets, origin)).targets != targets
        ):
            raise file.refusal(f"{name} already has another target", line)
