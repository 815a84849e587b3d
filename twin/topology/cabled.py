"""A fabric of a user's own cables. It does not depend on the order in which they are listed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from twin.topology.distances import between_leaves
from twin.topology.graph import Graph, Numbers, plugged
from twin.topology.interface import Labels, Topology

NO_PORT = "missing-"
"""Starts the name of a port whose cable the file does not have."""


class End(NamedTuple):
    device: str
    port: str


class Cable(NamedTuple):
    near: End
    far: End
    rate_bps: int
    """0 if it is not given."""


Devices = Mapping[str, list[Cable]]
"""By name in lower case: a device's cables, in the order of its ports, which are their `near`."""


@dataclass(frozen=True)
class Cabling:
    """A user's table, and what it describes."""

    name: str = field(compare=False)
    content: bytes = field(repr=False)
    graph: Graph = field(compare=False, repr=False)
    labels: Labels = field(repr=False, hash=False)
    rates_bps: Numbers = field(compare=False, repr=False)
    """Each port's rate, and 0 where the table gives none."""

    def host_name(self, gpu: int) -> str:
        return self.labels.hosts[gpu * len(self.labels.hosts) // self.graph.gpus]

    def nic_link_name(self, port: int) -> str:
        return f"{self.host_name(port // self.graph.planes)}:{self.labels.ports[port]}"


@dataclass(frozen=True, kw_only=True)
class Cabled(Topology):
    cabling: Cabling
    file_name: str
    """Equal tables may have different names."""

    def describe(self) -> str:
        return f"of {self.planes} port{'s' * (self.planes > 1)}, cabled as in {self.file_name}"

    def wire(self) -> Graph:
        return self.cabling.graph

    @property
    def labels(self) -> Labels:
        return self.cabling.labels

    def rates_bps(self, ports: Numbers) -> Numbers:
        listed_bps = self.cabling.rates_bps[ports]
        return np.where(listed_bps > 0, listed_bps, super().rates_bps(ports))

    @property
    def slowest_rate_bps(self) -> int:
        return int(self.rates_bps(np.arange(self.ports)).min())

    @property
    def oversubscription(self) -> float:
        """Counts only the cables that are there."""
        graph = self.graph
        is_there = np.array([not name.startswith(NO_PORT) for name in self.labels.ports])
        ports = np.flatnonzero(is_there & (graph.switch_of >= 0))
        down_bps, up_bps = (
            np.bincount(graph.switch_of[own], self.rates_bps(own), self.switches)
            for own in (ports[(graph.peers[ports] < self.nic_ports) == down] for down in (1, 0))
        )
        return float((down_bps[up_bps > 0] / up_bps[up_bps > 0]).max()) if up_bps.any() else 1.0

    def fastest_rate_bps(self, tier: int) -> int:
        return max(self.tier(tier).rate_bps, int(self.rates_bps(np.arange(self.ports)).max()))

    def host_name(self, gpu: int) -> str:
        return self.cabling.host_name(gpu)

    def switch_name(self, switch: int) -> str:
        return self.labels.switches[switch]

    def port_name(self, port: int) -> str:
        return f"{self.place_of(port).device_name} port {self.labels.ports[port]}"

    def _name_of_link(self, lower: int) -> str:
        is_at_nic = lower < self.nic_ports
        return self.cabling.nic_link_name(lower) if is_at_nic else super()._name_of_link(lower)


def _natural(name: str) -> list[tuple[int, str]]:
    """A key that sorts leaf2 before leaf10."""
    parts = re.findall(r"[0-9]+|[^0-9]+", name.lower())
    return [(len(p.lstrip("0")), p.lstrip("0")) if p[0].isdigit() else (-1, p) for p in parts]


def by_device(cables: Iterable[Cable]) -> Devices:
    devices = defaultdict(list)
    for cable in cables:
        devices[cable.near.device.lower()].append(cable)
        devices[cable.far.device.lower()].append(Cable(cable.far, cable.near, cable.rate_bps))
    ports = {port: _natural(port) for port in {c.near.port for cs in devices.values() for c in cs}}
    return {
        name: sorted(devices[name], key=lambda cable: (ports[cable.near.port], cable.near.port))
        for name in sorted(devices, key=lambda name: (_natural(name), name))
    }


def spread(starts: Iterable[str], switches: Devices) -> dict[str, int]:
    """The switches that can be reached from `starts`, each with its distance."""
    found = dict.fromkeys(starts, 0)
    waiting = list(found)
    for name in waiting:
        for cable in switches[name]:
            far = cable.far.device.lower()
            if far in switches and far not in found:
                found[far] = found[name] + 1
                waiting.append(far)
    return found


def _islands(edge: list[Cable], planes: int, switches: Devices) -> dict[str, int]:
    """Finds the fabric's unconnected parts. `edge` has the cable of each NIC port."""
    islands: dict[str, int] = {}
    for port, cable in enumerate(edge):
        leaf, first = cable.far.device.lower(), edge[port % planes]
        if port < planes and leaf not in islands:
            islands |= dict.fromkeys(spread([leaf], switches), len(set(islands.values())))
        if islands.get(leaf) != islands[first.far.device.lower()]:
            raise ValueError(
                f"no switches join {' port '.join(cable.near)} to {' port '.join(first.near)}, "
                "and the same port of every NIC must reach the others'"
            )
    return islands


def cabling_of(
    name: str, content: bytes, hosts: Devices, switches: Devices, planes: int
) -> Cabling:
    """Hosts have equally many cables, all to switches, and each `planes` of them make a NIC.

    Raises ValueError for what cannot be simulated.
    """
    edge = [cable for cables in hosts.values() for cable in cables]
    islands = _islands(edge, planes, switches)
    tiers = spread((cable.far.device.lower() for cable in edge), switches)
    names = sorted(switches, key=lambda name: (islands[name], tiers[name]))
    numbers = {name: number for number, name in enumerate(names)}

    def number(end: End) -> int:
        return numbers.get(end.device.lower(), -1)

    trunks = [c for name in names for c in switches[name] if number(c.far) > numbers[name]]
    trunks.sort(key=lambda cable: (number(cable.near), number(cable.far)))
    ends = [*(c.far for c in edge), *(c.far for c in trunks), *(c.near for c in trunks)]
    owners = np.array([number(end) for end in ends])
    leaves, upper, lower = np.split(owners, [len(edge), len(edge) + len(trunks)])
    order, tier_of = np.argsort(owners, kind="stable"), np.array([tiers[name] for name in names])
    rates_bps = np.array([cable.rate_bps for cable in (*edge, *trunks, *trunks)])
    island_of = [islands[name] for name in names]
    graph = Graph(
        len(edge) // planes,
        planes,
        *plugged(leaves, lower, upper, len(names)),
        tiers=tier_of,
        first_switches=np.searchsorted(island_of, np.arange(island_of[-1] + 2)),
        is_clos=False,
    )
    if not (tier_of[lower] == tier_of[upper]).any():
        graph = _as_clos_if_as_short(graph)
    labels = Labels(
        hosts=tuple(cables[0].near.device for cables in hosts.values()),
        switches=tuple(switches[name][0].near.device for name in names),
        ports=(*(cable.near.port for cable in edge), *(ends[i].port for i in order)),
    )
    by_port_bps = np.append(rates_bps[: len(edge)], rates_bps[order])
    return Cabling(name, content, graph, labels, by_port_bps)


def _as_clos_if_as_short(graph: Graph) -> Graph:
    clos = replace(graph, is_clos=True, memo={})
    return clos if np.array_equal(between_leaves(clos)[0], between_leaves(graph)[0]) else graph
