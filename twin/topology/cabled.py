"""A fabric of a user's own cables. It does not depend on the order in which they are listed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import itemgetter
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


Devices = dict[str, list[Cable]]
"""By name in lower case: a device's cables, in the order of its ports, which are their `near`.
Every end spells a device the same way."""
_NEAR, _FAR, _RATE = map(itemgetter, range(3))
_DEVICE, _PORT = map(itemgetter, range(2))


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


def in_natural_order(devices: Devices, ports: Iterable[str]) -> Devices:
    """Sorts the devices, and the cables of each. `ports` has the names of all their ports."""
    ranks = {port: n for n, port in enumerate(sorted(ports, key=lambda p: (_natural(p), p)))}
    return {
        name: sorted(devices[name], key=lambda cable: ranks[cable[0][1]])
        for name in sorted(devices, key=lambda name: (_natural(name), name))
    }


def peers_of(cables: Iterable[Cable]) -> Iterator[str]:
    """The devices at the far ends of these cables, each once and in lower case."""
    return map(str.lower, dict.fromkeys(map(_DEVICE, map(_FAR, cables))))


def spread(starts: Iterable[str], switches: Devices) -> dict[str, int]:
    """The switches that can be reached from `starts`, each with its distance."""
    found = dict.fromkeys(starts, 0)
    waiting = list(found)
    for name in waiting:
        if len(found) == len(switches):
            break
        for far in peers_of(switches[name]):
            if far in switches and far not in found:
                found[far] = found[name] + 1
                waiting.append(far)
    return found


def _islands(edge: list[Cable], planes: int, switches: Devices) -> dict[str, int]:
    """Finds the fabric's unconnected parts. `edge` has the cable of each NIC port."""
    islands: dict[str, int] = {}
    for plane, first in enumerate(edge[:planes]):
        if (start := first.far.device.lower()) not in islands:
            islands |= dict.fromkeys(spread([start], switches), len(set(islands.values())))
        for leaf in peers_of(edge[plane::planes]):
            if islands.get(leaf) != islands[start]:
                near, far, _ = next(c for c in edge[plane::planes] if c.far.device.lower() == leaf)
                raise ValueError(
                    f"no switches join {' port '.join(near)} to {' port '.join(first.near)}, "
                    "and the same port of every NIC must reach the others'. They are on "
                    f"{far.device} and {first.far.device}. If one of those has lost its uplinks, "
                    "or is of another network, leave it out with fabric.ignore"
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
    tiers = spread(peers_of(edge), switches)
    names = sorted(switches, key=lambda name: (islands[name], tiers[name]))
    numbers = {switches[name][0].near.device: number for number, name in enumerate(names)}
    own = list(chain.from_iterable(switches[name] for name in names))
    nears = np.repeat(np.arange(len(names)), [len(switches[name]) for name in names])
    fars = np.array([numbers.get(device, -1) for device in map(_DEVICE, map(_FAR, own))])
    upward = np.flatnonzero(fars > nears)
    upward = upward[np.lexsort((fars[upward], nears[upward]))]
    trunks, lower, upper = [own[n] for n in upward.tolist()], nears[upward], fars[upward]
    leaves = np.array([numbers[device] for device in map(_DEVICE, map(_FAR, edge))])
    ends = chain(map(_FAR, edge), map(_FAR, trunks), map(_NEAR, trunks))
    order = np.argsort(np.concatenate([leaves, upper, lower]), kind="stable")
    tier_of = np.array([tiers[name] for name in names])
    rates_bps = np.fromiter(map(_RATE, chain(edge, trunks, trunks)), np.int64)
    at_switches = np.fromiter(map(_PORT, ends), object)[order]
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
        ports=(*map(_PORT, map(_NEAR, edge)), *at_switches),
    )
    by_port_bps = np.append(rates_bps[: len(edge)], rates_bps[order])
    return Cabling(name, content, graph, labels, by_port_bps)


def _as_clos_if_as_short(graph: Graph) -> Graph:
    clos = replace(graph, is_clos=True, memo={})
    return clos if np.array_equal(between_leaves(clos)[0], between_leaves(graph)[0]) else graph
