"""The files of `--map`: cabling tables, and names or patterns such as `leaf{n}: p0-t0-{n-1}`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from twin.errors import ScenarioError
from twin.io.cabling import cable_rows, find_cabling
from twin.io.device_names import PortId, device_name, outside_fabric, port_name
from twin.io.files import InputFile, Source
from twin.io.hostlists import expand_hostlist, is_hostlist, split_list
from twin.io.tables import find_columns, find_table
from twin.scenario.document import Parser
from twin.scenario.targets.patterns import HOST_SUFFIX, Pattern, is_pattern, split_name
from twin.scenario.targets.resolver import Names, Resolver
from twin.scenario.wiring.formats.kinds import KNOWN_FORMATS, Content, read_wiring
from twin.scenario.wiring.formats.slurm import SlurmTopology
from twin.scenario.wiring.hosts import is_service, other_devices
from twin.scenario.wiring.layout import names_on
from twin.scenario.wiring.notes import Notes
from twin.scenario.wiring.slurm_hosts import with_gpu_hosts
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
    lasting: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The names and patterns that stand for elements, which the new scenario keeps."""
    _others: dict[str, str] = field(default_factory=dict)
    """Storage servers and the like, each with its file. They are ignored unless a name has them."""
    _slurms: list[SlurmTopology] = field(default_factory=list)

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
        origins = (self._others[name.device] for name in names if name.device in self._others)
        return None if port else next((MapEntry(["ignore"], origin) for origin in origins), None)

    def read(self, path: Path) -> None:
        known = len(self.entries), len(self.patterns), len(self.cables), len(self._slurms)
        file = None if path.is_dir() else InputFile(path)
        if file and (table := find_cabling(file)):
            rows = list(cable_rows(file, table))  # Here one of a cable's ports may be unknown.
            self._add_cables([row[:5] for row in rows], path)
            devices = {device_name(name) for row in rows for name in (row.device, row.peer_device)}
            self._others |= dict.fromkeys(filter(is_service, devices), str(path))
        elif wiring := read_wiring(path):
            self._add_wiring(wiring.content, path)
        elif file and (table := find_table(file, lambda row: len(find_columns(row, _NAMES)) == 2)):
            name, target = find_columns(table.header, _NAMES).values()
            for line, cells in table.rows:
                self._add(cells[name], _targets_in(cells[target]), file, line)
        elif file:
            self._read_yaml(file)
        if known == (len(self.entries), len(self.patterns), len(self.cables), len(self._slurms)):
            raise Source(path).refusal("adds no name and no cable of the fabric")

    def adopt(self, names: Names, topology: Topology) -> None:
        """The names of a scenario, such as those of an earlier import, hold too."""
        for slurm in self._slurms:
            self._add_slurm(slurm, topology)
        resolver = Resolver(names, topology)
        for name, targets in names.items():
            bare = name.removesuffix(HOST_SUFFIX)
            if is_pattern(name):
                self.patterns.append(Pattern(bare, targets))
                continue
            for end in bare.split(BETWEEN_ENDS):
                self.entries.setdefault(split_name(end), MapEntry(resolver.expand(name), "names"))

    def _add_cables(self, rows: Iterable[tuple[int, str, str, str, str]], path: Path) -> None:
        for line, device, port, peer, peer_port in rows:
            near = PortId(device_name(device), port_name(port))
            far = PortId(device_name(peer), port_name(peer_port))
            if not outside_fabric(*near) and not outside_fabric(*far):
                self.cables.append(MappedCable(near, far, f"{path}:{line}" if line else str(path)))

    def _add_wiring(self, content: Content, path: Path) -> None:
        if isinstance(content, SlurmTopology):
            self._slurms.append(content)
            return
        cables = (cable for own in content.devices().values() for cable in own)
        self._add_cables(((0, *near, *far) for near, far, _ in cables if near < far), path)
        self._others |= dict.fromkeys(map(device_name, other_devices(content)), str(path))

    def _add_slurm(self, slurm: SlurmTopology, topology: Topology) -> None:
        try:
            names = names_on(with_gpu_hosts(slurm, None, Notes()), topology)
        except ValueError as refusal:
            raise slurm.file.refusal(f"does not fit the fabric of --into: {refusal}") from None
        others = (device_name(host) for host in slurm.hosts if host not in names)
        self._others |= dict.fromkeys(others, str(slurm.file.path))
        for name, targets in names.items():
            is_device = name not in slurm.blocks and len(targets) == 1 and "*" not in targets[0]
            if is_device:
                entry = MapEntry([*targets], str(slurm.file.path))
                self.entries.setdefault(split_name(name), entry)
            self.lasting.setdefault(name, targets)

    def _read_yaml(self, file: InputFile) -> None:
        forms = f'a map is lines like "leaf{{n}}": p0-t0-{{n-1}}, or {KNOWN_FORMATS}'
        if file.is_workbook or file.size_bytes > _MOST_YAML_BYTES:
            raise file.refusal(f"is of an unknown format, or too long a list of names; {forms}")
        parser = Parser(str(file.path), numbered=True)
        try:
            content = parser.parse("".join(file.lines()))
        except ScenarioError as refusal:
            raise ScenarioError(f"{refusal}; {forms}") from None
        if not isinstance(content, dict):
            raise file.refusal(f"is of an unknown format; {forms}")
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
                if not _is_role(own[0]) and (is_pattern(each) or "*" not in each):
                    self.lasting.setdefault(each.strip(), tuple(own))
                if "*" in each or "{" in each:
                    self.patterns.append(pattern)
                    continue
                entry = self.entries.setdefault(split_name(each), MapEntry(own, origin))
                if entry.targets != own:
                    raise ValueError("already has another target")
        except ValueError as refusal:
            raise file.refusal(f"{name}: {refusal}", line) from None


def _is_role(target: str) -> bool:
    return re.fullmatch("(?i)[a-z]+|t[0-9]", target) is not None


def _targets_in(cell: str) -> list[str]:
    return [word for item in split_list(cell) for word in item.split()]


def _paired(name: str, targets: list[str]) -> list[tuple[str, list[str]]]:
    """A hostlist of names goes with as many targets, in order, or with a role or a formula."""
    items = [item for each in targets for item in expand_hostlist(each)]
    names = expand_hostlist(name) if is_hostlist(name) else [name]
    if len(names) == 1 or "{" in name or _is_role(items[0]):
        return [(each, items) for each in names]
    if len(names) != len(items):
        raise ValueError(f"has {len(names):,} names, and so needs as many targets")
    return [(each, [item]) for each, item in zip(names, items, strict=True)]
