"""The files of `--map`: cabling tables, and names or patterns such as `leaf{n}: p0-t0-{n-1}`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from twin.errors import ScenarioError
from twin.io.cabling import cable_rows, find_cabling
from twin.io.device_names import PortId, device_name, outside_fabric, port_name
from twin.io.files import InputFile
from twin.io.hostlists import expand_hostlist, is_hostlist, split_list
from twin.io.tables import InputTable, find_columns, find_table
from twin.scenario.document import Parser
from twin.scenario.targets.patterns import Pattern, is_pattern, split_name
from twin.scenario.targets.resolver import Names, Resolver
from twin.topology.interface import Topology

BETWEEN_ENDS = " to "
"""Stands between the ends in the name of a link, where both are known."""

_NAMES = {"name": "name|pattern|device", "target": "target|twin( name)?"}
_MOST_YAML_BYTES = 2 * 10**6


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
                self._add(cells[name], _targets_in(cells[target]), file, line)
        else:
            self._read_yaml(file)
        if known == (len(self.entries), len(self.patterns), len(self.cables)):
            raise file.refusal("adds no name and no cable of the fabric")

    def adopt(self, names: Names, topology: Topology | None = None) -> None:
        """The names of a scenario, such as those of an earlier import, hold too."""
        resolver = Resolver(names, topology)
        for name, targets in names.items():
            bare = name.removesuffix(" (host)")
            if is_pattern(name):
                self.patterns.append(Pattern(bare, targets))
                continue
            for end in bare.split(BETWEEN_ENDS):
                self.entries.setdefault(split_name(end), MapEntry(resolver.expand(name), "names"))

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
            for each, own in _paired(name, targets):
                pattern = Pattern(each, own, origin)
                if "*" in each or "{" in each:
                    self.patterns.append(pattern)
                    continue
                entry = self.entries.setdefault(split_name(each), MapEntry(own, origin))
                if entry.targets != own:
                    raise ValueError("already has another target")
        except ValueError as refusal:
            raise file.refusal(f"{name}: {refusal}", line) from None


def _targets_in(cell: str) -> list[str]:
    return [word for item in split_list(cell) for word in item.split()]


def _paired(name: str, targets: list[str]) -> list[tuple[str, list[str]]]:
    """A hostlist of names goes with as many targets, in order, or with a role or a formula."""
    items = [item for each in targets for item in expand_hostlist(each)]
    names = expand_hostlist(name) if is_hostlist(name) else [name]
    if len(names) == 1 or "{" in name or items[0].isalpha() or items[0] in ("t0", "t1", "t2", "t3"):
        return [(each, items) for each in names]
    if len(names) != len(items):
        raise ValueError(f"has {len(names):,} names, and so needs as many targets")
    return [(each, [item]) for each, item in zip(names, items, strict=True)]
