"""A picture of where parts are in a fabric. It asks only the graph, and so draws every kind.

Each island that has a marked part gets a panel, with a row for each tier and one for the hosts. A
row has a cell for each device or, if they are many, for each run of them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.scenario import Fault, Scenario
from twin.scenario.targets.resolver import Resolver
from twin.telemetry.wording import counted
from twin.topology.graph import UNPLUGGED, Numbers
from twin.topology.interface import Topology
from twin.topology.selections import Selection

MOST_NUMBERED = 10
_MOST_PANELS, _MOST_CELLS, _MOST_LINES = 8, 64, 64
_MOST_CABLED_PORTS, _MOST_CABLES = 4096, 320
"""An island beyond either is drawn without its healthy cables."""
_MOST_RESOLVED = 2048
"""Of the targets of one mark. More would only fall on the same cells."""
_ROW_PX, _TOP_PX = 62, 16
_BADGE_GAP = 0.085
_HOSTS = -1
"""The tier of the hosts' row."""

Point = tuple[float, float]
"""A share of the panel's width, and pixels from its top."""


class Mark(NamedTuple):
    selections: Sequence[Selection]
    style: str
    """A class of brief.css."""
    number: int | None = None
    label: str = ""
    """For the legend. A page that has explained the number already gives none."""


class Named(NamedTuple):
    """A mark, by the targets that the scenario's faults would take."""

    label: str
    targets: Sequence[str]
    style: str


def faults_named(faults: Sequence[Fault]) -> list[Named]:
    return [
        Named(f"Faulty already: {target} ({fault.kind})", [target], "doubtful")
        for fault in faults
        for target in fault.target
    ]


def map_of(scenario: Scenario, parts: Sequence[Named]) -> "FabricMap":
    """The first parts get numbers and a line in the legend, and the rest share marks."""
    resolver = Resolver(scenario.names, scenario.fabric.topology)

    def selections(targets: Sequence[str]) -> list[Selection]:
        sample = targets[:: len(targets) // _MOST_RESOLVED + 1]
        return [part.selection for target in sample for part in resolver.parts(target)]

    parts, rest = [each for each in parts if each.targets], defaultdict[str, list[Named]](list)
    marks = [
        Mark(selections(targets), style, number, label)
        for number, (label, targets, style) in enumerate(parts[:MOST_NUMBERED], 1)
    ]
    for each in parts[MOST_NUMBERED:]:
        rest[each.style].append(each)
    for style, own in rest.items():
        label = own[0].label + f", and {len(own) - 1:,} more" * (len(own) > 1)
        marks.append(
            Mark(selections([t for each in own for t in each.targets]), style, None, label)
        )
    return FabricMap(scenario.fabric.topology, marks)


class _Located(NamedTuple):
    switches: Numbers
    hosts: Numbers
    ports: Numbers
    """One end of each link."""


def _located(topology: Topology, selections: Sequence[Selection]) -> _Located:
    switches, hosts, ports = ([np.zeros(0, np.int64)] for _ in range(3))
    for each in selections:
        if each.kind == "switch":
            switches.append(each.numbers)
        elif each.computes or each.kind == "nic":
            hosts.append(np.arange(each.gpus.start, each.gpus.stop) // topology.gpus_per_host)
        elif each.kind == "plane" and topology.has_planes:
            switches.append(np.flatnonzero(np.isin(topology.graph.island_of, each.numbers)))
        else:
            ports.append(topology.ports_of(each))
    return _Located(*map(np.concatenate, (switches, hosts, ports)))


class Row(NamedTuple):
    label: str
    devices: int
    y: int

    @property
    def cells(self) -> int:
        return min(self.devices, _MOST_CELLS)


@dataclass
class Panel:
    title: str
    rows: dict[int, Row]
    """By tier, the highest first."""
    cables: list[tuple[Point, Point]] = field(default_factory=list)
    lines: dict[tuple[Point, Point], str] = field(default_factory=dict)
    cells: dict[tuple[Point, float], str] = field(default_factory=dict)
    """The style of each marked cell, by its middle and its width."""
    is_sampled: bool = False
    """Whether some marked links have no line."""
    badges: list[tuple[Point, Mark]] = field(default_factory=list)

    @property
    def height_px(self) -> int:
        return 2 * _TOP_PX + _ROW_PX * (len(self.rows) - 1)

    def spread_badges(self) -> Iterator[tuple[Point, float, Mark]]:
        """Each with the place beside its part at which it covers no other badge."""
        for y in {y for (_, y), _ in self.badges}:
            level = sorted((b for b in self.badges if b[0][1] == y), key=lambda b: b[0][0])
            x = -_BADGE_GAP / 2
            for index, (point, mark) in enumerate(level):
                x = min(max(point[0], x + _BADGE_GAP), 1 - (len(level) - index - 0.5) * _BADGE_GAP)
                yield point, x, mark


@dataclass(frozen=True)
class FabricMap:
    template: ClassVar[str] = "fabric_map.html"
    topology: Topology
    marks: Sequence[Mark]
    """The most important first."""

    def __bool__(self) -> bool:
        return bool(self.marks)

    @cached_property
    def _parts(self) -> list[_Located]:
        return [_located(self.topology, mark.selections) for mark in self.marks]

    def _islands_of_ports(self, ports: Numbers) -> Numbers:
        graph = self.topology.graph
        return graph.island_of[graph.switch_at(np.maximum(ports, self.topology.peers(ports)))]

    @cached_property
    def _marked_islands(self) -> list[int]:
        islands: dict[int, None] = {}
        for part in self._parts:
            own = self.topology.graph.island_of[part.switches], self._islands_of_ports(part.ports)
            islands |= dict.fromkeys(np.unique(np.concatenate(own)).tolist())
        return list(islands)

    @property
    def _noun(self) -> str:
        return "plane" if self.topology.has_planes else "separate network"

    @property
    def caption(self) -> str:
        marked, all_ = len(self._marked_islands), len(self.topology.graph.islands)
        text = ""
        if marked > _MOST_PANELS:
            text += (
                f"Marked but not drawn: {counted(marked - _MOST_PANELS, f'more {self._noun}')}. "
            )
        if 0 < marked < all_:
            text += f"Nothing is marked in the {counted(all_ - marked, f'other {self._noun}')}. "
        if any(panel.is_sampled for panel in self.panels):
            text += "Of very many marked links, only a sample is drawn. "
        if any(row.devices > row.cells for panel in self.panels for row in panel.rows.values()):
            text += f"In a row of over {_MOST_CELLS} devices, a cell stands for several."
        return text

    @cached_property
    def panels(self) -> list[Panel]:
        return [self._panel(each) for each in sorted(self._marked_islands[:_MOST_PANELS]) or [0]]

    def _panel(self, island: int) -> Panel:
        graph = self.topology.graph
        own = graph.islands[island]
        tiers, counts = np.unique(graph.tiers[own.start : own.stop], return_counts=True)
        sizes = {_HOSTS: self.topology.hosts} | dict(
            zip(tiers.tolist(), counts.tolist(), strict=True)
        )
        rows = {
            tier: Row("hosts" if tier == _HOSTS else f"T{tier}", sizes[tier], _TOP_PX + n * _ROW_PX)
            for n, tier in enumerate(reversed(sizes))
        }
        title = f"{self._noun} {island}" if self._marked_islands else f"any {self._noun}"
        panel = Panel(title.capitalize() if len(graph.islands) > 1 else "", rows)
        first, stop = graph.first_ports[[own.start, own.stop]]
        if stop - first <= _MOST_CABLED_PORTS:
            cables = self._lines(panel, np.arange(first, stop))
            panel.cables = cables if len(cables) <= _MOST_CABLES else []
        for mark, part in zip(self.marks, self._parts, strict=True):
            self._draw(panel, island, mark, part)
        return panel

    def _draw(self, panel: Panel, island: int, mark: Mark, part: _Located) -> None:
        graph = self.topology.graph
        switches = part.switches[graph.island_of[part.switches] == island]
        tiers = np.append(graph.tiers[switches], np.full(len(part.hosts), _HOSTS))
        points = np.unique(
            _points(panel, tiers, np.append(graph.places[switches], part.hosts)), axis=0
        )
        widths = {row.y: 1 / row.cells for row in panel.rows.values()}
        spots: list[Point] = [(x, y) for x, y in points.tolist()]
        for x, y in spots:
            panel.cells.setdefault(((x, y), widths[int(y)]), mark.style)
        lines = self._lines(panel, part.ports[self._islands_of_ports(part.ports) == island])
        room = max(_MOST_LINES - len(panel.lines), mark.number is not None)
        panel.is_sampled |= len(lines) > room
        for line in lines[:: -(-len(lines) // room)] if lines and room else ():
            panel.lines.setdefault(line, mark.style)
            (x0, y0), (x1, y1) = line
            spots.append(((x0 + x1) / 2, (y0 + y1) / 2))
        if spots and mark.number is not None:
            panel.badges.append((spots[len(spots) // 2], mark))

    def _lines(self, panel: Panel, ports: Numbers) -> list[tuple[Point, Point]]:
        """The different lines between cells that the ports' cables make."""
        topology, graph = self.topology, self.topology.graph
        peers, ends = topology.peers(ports), []
        for end in np.sort([ports, peers], axis=0)[:, peers != UNPLUGGED]:
            switches, hosts = graph.switch_at(end), end // topology.planes // topology.gpus_per_host
            tiers = np.where(switches < 0, _HOSTS, graph.tiers[switches])
            ends.append(
                _points(panel, tiers, np.where(switches < 0, hosts, graph.places[switches]))
            )
        lines = np.unique(np.hstack(ends), axis=0).tolist()
        return [((x0, y0), (x1, y1)) for x0, y0, x1, y1 in lines]


def _points(panel: Panel, tiers: Numbers, places: Numbers) -> NDArray[np.float64]:
    """The middle of each device's cell."""
    points = np.zeros((len(tiers), 2))
    for tier, row in panel.rows.items():
        own = tiers == tier
        points[own, 0] = (places[own] * row.cells // row.devices + 0.5) / row.cells
        points[own, 1] = row.y
    return points
