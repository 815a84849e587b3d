"""The places in a fabric that a user's device can take. A link is the lower of its two ports."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from twin.scenario.targets.built_in import is_labelled, select
from twin.topology.graph import UNPLUGGED
from twin.topology.interface import Topology
from twin.topology.selections import ElementKind

Role = str
"""It is `HOST`, or a switch's tier: t0, t1 and so on."""
HOST = "host"


def tier_of(role: Role) -> int:
    return -1 if role == HOST else int(role[1:])


def role_of(tier: int) -> Role:
    return HOST if tier < 0 else f"t{tier}"


def from_position(count: int, first: int) -> Iterator[int]:
    """All of range(count), going round from `first`."""
    return ((first + step) % count for step in range(count))


class Position(NamedTuple):
    role: Role
    plane: int = 0
    """A switch's island. Where links join the planes, all are in the first."""
    switch: int = 0
    gpus: tuple[int, ...] = ()
    """A host's GPUs, which need not be those of one of the fabric's hosts."""


class Cable(NamedTuple):
    port: int
    far_port: int
    far: Position

    @property
    def link(self) -> int:
        return min(self.port, self.far_port)


class Layout:
    """A topology's hosts and switches, and the links between them.

    It looks only at the ports of the devices that it is asked about, so a large fabric is no cost.
    """

    def __init__(self, topology: Topology, is_infiniband: bool) -> None:
        self.is_infiniband = is_infiniband
        self.topology, self._graph = topology, topology.graph
        self.hosts = len(topology.labels.hosts) if topology.labels else topology.hosts
        self.gpus_per_host = topology.gpus // self.hosts
        self.planes = len(self._graph.islands)
        self.top_tier = int(self._graph.tiers.max())
        self._switches = [
            Position(role_of(tier), plane, number)
            for number, (tier, plane) in enumerate(
                zip(self._graph.tiers.tolist(), self._graph.island_of.tolist(), strict=True)
            )
        ]
        self._by_tier: defaultdict[tuple[Role, int], list[Position]] = defaultdict(list)
        for spot in self._switches:
            self._by_tier[spot.role, spot.plane].append(spot)
        self._neighbours: dict[Position, dict[Position, list[int]]] = {}
        self._nic_ports: dict[Position, set[int]] = {}

    @property
    def host_kind(self) -> ElementKind:
        """What a server is called. Where it is a whole node, `host7` is left to the user's own."""
        return "node" if self.topology.hosts == self.topology.nodes else "host"

    def host(self, number: int) -> Position:
        size = self.gpus_per_host
        return Position(HOST, gpus=tuple(range(number * size, (number + 1) * size)))

    def switch(self, number: int) -> Position:
        return self._switches[number]

    def switches(self, role: Role, plane: int) -> Sequence[Position]:
        return self._by_tier.get((role, plane), ())

    def at_port(self, port: int) -> Position:
        if port < self.topology.nic_ports:
            return self.host(port // self.topology.planes // self.gpus_per_host)
        return self._switches[int(self._graph.switch_at(port))]

    def ends_of(self, link: int) -> tuple[Position, Position]:
        """The lower end, and the upper."""
        return self.at_port(link), self.at_port(int(self.topology.peers(np.array([link]))[0]))

    def cables(self, spot: Position) -> list[Cable]:
        """A device's cables, in the order of its ports."""
        planes = self.topology.planes
        if spot.gpus:
            ports = np.add.outer(np.array(spot.gpus) * planes, np.arange(planes)).ravel()
        else:
            ports = np.arange(*self._graph.first_ports[spot.switch : spot.switch + 2])
        peers = self.topology.peers(ports)
        rows = zip(
            ports.tolist(), peers.tolist(), self._graph.switch_at(peers).tolist(), strict=True
        )
        return [
            Cable(port, peer, self.at_port(peer) if switch < 0 else self._switches[switch])
            for port, peer, switch in rows
            if peer != UNPLUGGED
        ]

    def neighbours(self, spot: Position) -> Mapping[Position, list[int]]:
        """The devices that it is cabled to, each with the links to it."""
        if spot not in self._neighbours:
            links: dict[Position, list[int]] = {}
            for cable in self.cables(spot):
                links.setdefault(cable.far, []).append(cable.link)
            self._neighbours[spot] = links
        return self._neighbours[spot]

    def nic_ports(self, switch: Position) -> set[int]:
        """Which of their ports hosts have cabled to it: its rail, its plane or its level."""
        if switch not in self._nic_ports:
            each, ends = self.gpus_per_host * self.topology.planes, self.neighbours(switch).items()
            self._nic_ports[switch] = {link % each for far, own in ends if far.gpus for link in own}
        return self._nic_ports[switch]

    def links_between(self, one: Position, other: Position) -> Sequence[int]:
        near, far = (other, one) if other.gpus else (one, other)
        return self.neighbours(near).get(far, ())

    @cached_property
    def _usual(self) -> dict[tuple[Role, Role], list[int]]:
        """For two roles: how many links the first device of one has to each of the other."""
        firsts = {role: own[0] for (role, _), own in reversed(self._by_tier.items())}
        counts = defaultdict(list)
        for spot in (self.host(0), *firsts.values()):
            for far, links in self.neighbours(spot).items():
                counts[spot.role, far.role].append(len(links))
        return dict(counts)

    def joins(self, one: Role, other: Role) -> bool:
        return (one, other) in self._usual or (other, one) in self._usual

    def count_neighbours(self, role: Role, far: Role | None = None) -> int:
        """How many devices one of that role is cabled to, in all or of the role `far`."""
        pairs = self._usual.items()
        return sum(len(own) for (a, b), own in pairs if a == role and far in (None, b))

    def most_links(self, role: Role) -> int:
        """The most links between a device of that role and one switch."""
        pairs = self._usual.items()
        return max((max(own) for (a, b), own in pairs if a == role and b != HOST), default=1)

    # Targets

    def targets(self, spot: Position) -> list[str]:
        if not spot.gpus:
            return [self.topology.switch_name(spot.switch)]
        number = spot.gpus[0] // self.gpus_per_host
        if spot != self.host(number):
            return [self.numbered("nic", gpu) for gpu in spot.gpus]
        labels = self.topology.labels
        return [labels.hosts[number] if labels else self.numbered(self.host_kind, number)]

    def numbered(self, kind: ElementKind, number: int) -> str:
        """A name like gpu7, with as many zeros as keep it from being a name in the wiring."""
        name = f"{kind}{number}"
        while is_labelled(name, self.topology.labels):
            name = re.sub("(?=[0-9])", "0", name, count=1)
        return name

    def read_position(self, targets: list[str]) -> Position:
        """Raises ValueError unless the targets are one switch, or the GPUs of one host."""
        selections = [select(target, self.topology).selection for target in targets]
        first = selections[0]
        is_one = [each.count == 1 or len(each.gpus) == self.gpus_per_host for each in selections]
        if all(is_one) and all(each.computes or each.kind == "nic" for each in selections):
            return Position(HOST, gpus=tuple(gpu for each in selections for gpu in each.gpus))
        if len(targets) == 1 and first.count == 1 and first.kind == "switch":
            return self._switches[first.number(0)]
        like = f"{self.topology.switch_name(0)} or {self.targets(self.host(0))[0]}"
        raise ValueError(f"{', '.join(targets)} is not one switch or one host, like {like}")

    def read_switches(self, targets: list[str]) -> list[Position]:
        selections = (select(target, self.topology).selection for target in targets)
        numbers = (each.numbers.tolist() for each in selections if each.kind == "switch")
        return [self._switches[number] for own in numbers for number in own]

    def read_gpu(self, targets: list[str]) -> int:
        """Raises ValueError unless the targets are one GPU, or its NIC."""
        first, *others = (select(target, self.topology).selection for target in targets)
        if others or len(first.gpus) != 1 or first.kind == "nic_link":
            raise ValueError(f"{', '.join(targets)} is not one GPU or one NIC, like host3/gpu1")
        return first.gpus[0]

    def read_links(self, targets: list[str]) -> list[int]:
        """Raises ValueError unless each is a link. A NIC stands for all its links."""
        links = []
        for target in targets:
            selection = select(target, self.topology).selection
            if selection.kind not in ("nic", "nic_link", "link") or "*" in target:
                like = self.topology.link_name(self.cables(self.switch(0))[-1].port)
                raise ValueError(f"{target} is not a link like nic7/p0 or {like}")
            links += self.topology.ports_of(selection).tolist()
        return links
