"""What the rest of the twin may ask of a fabric's shape.

A kind of fabric must give `wire` and `describe`. All else follows from its graph, and a kind
overrides only what it can answer by a formula, or calls by names of its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from twin.topology import distances
from twin.topology.graph import UNPLUGGED, Graph, Numbers
from twin.topology.selections import ElementKind, Selection, index_of, only

if TYPE_CHECKING:
    from twin.topology.multiplane import Multiplane


class Tier(NamedTuple):
    """The links that lead down from a tier's switches, and the time through one of those."""

    rate_bps: int
    latency_ps: int
    pipeline_ps: int


class PortLocation(NamedTuple):
    """Where a port is."""

    tier: str
    """The tier is "nic", "t0", "t1" and so on."""
    plane: int
    device: int
    """The NIC's number, or the switch's within its plane and tier."""
    port: int
    """The port's number on its device. A NIC's is the plane; a T0 has its downlinks first."""
    device_name: str


@dataclass(frozen=True)
class Labels:
    """What a user's own table calls things."""

    hosts: tuple[str, ...]
    """The hosts' names. All hosts have the same number of NICs."""
    switches: tuple[str, ...]
    ports: tuple[str, ...]

    @cached_property
    def numbers(self) -> Mapping[str, int]:
        """The numbers of hosts and then switches, by name in lower case."""
        return {name.lower(): i for i, name in enumerate((*self.hosts, *self.switches))}


@dataclass(frozen=True, kw_only=True)
class Topology(ABC):
    gpus: int
    planes: int
    """The ports of a NIC."""
    gpus_per_node: int
    gpus_per_host: int
    nic_latency_ps: int
    by_tier: tuple[Tier, ...]
    """From T0 up, two at least. Any higher tiers are like the last."""
    detours: float = 0
    """The share of source paths that take the longer way, to arrive on the port they left by."""

    def __getstate__(self) -> dict[str, object]:
        """Pickles the topology without what was derived from it."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @abstractmethod
    def wire(self) -> Graph: ...

    @abstractmethod
    def describe(self) -> str:
        """The words that follow the number of GPUs, such as "on 8 planes"."""

    @cached_property
    def graph(self) -> Graph:
        return self.wire()

    # What some features need, and only some kinds have

    @property
    def two_tiers(self) -> "Multiplane | None":
        """The arithmetic of planes in which every T0 has the same links to every T1."""
        return None

    @property
    def is_fat_tree(self) -> bool:
        """Whether it is a regular Clos, where a path is a choice of one uplink at each tier."""
        return False

    @property
    def has_planes(self) -> bool:
        return self.graph.has_planes

    @property
    def labels(self) -> Labels | None:
        return None

    # Sizes

    @property
    def nodes(self) -> int:
        return self.gpus // self.gpus_per_node

    @property
    def hosts(self) -> int:
        return self.gpus // self.gpus_per_host

    def gpus_in(self, kind: ElementKind) -> int:
        """The GPUs of one host or node. A GPU or a NIC has one."""
        return {"host": self.gpus_per_host, "node": self.gpus_per_node}.get(kind, 1)

    @property
    def nic_ports(self) -> int:
        return self.gpus * self.planes

    @property
    def ports(self) -> int:
        return int(self.graph.first_ports[-1])

    @property
    def switches(self) -> int:
        return self.graph.switches

    @property
    def links(self) -> int:
        """The number of cables, those of the NICs included."""
        return self.ports // 2

    @property
    def route_count(self) -> int:
        """The next hops that an island would need, or 0 if its size is no cause for refusal."""
        return 0

    @property
    def nics_per_leaf(self) -> int:
        """The most NIC ports on one switch."""
        return int(np.bincount(self.graph.leaves.ravel()).max())

    @property
    def nics_per_block(self) -> int:
        """How many consecutive NICs reach those of their own rail through one switch."""
        return self.nics_per_leaf

    def leaf_of(self, gpus: Numbers) -> Numbers:
        """The switch that the first port of each GPU's NIC is plugged into."""
        return self.graph.leaves[:, 0].take(gpus)

    @property
    def oversubscription(self) -> float:
        """The most that a switch has to NICs over what it has to switches; 1 if none has both."""
        down_ports = np.bincount(self.graph.leaves.ravel(), minlength=self.switches)
        down_bps = down_ports * self.tier(0).rate_bps
        up_bps = self.switch_capacities_bps() - down_bps
        return float((down_bps[up_bps > 0] / up_bps[up_bps > 0]).max()) if up_bps.any() else 1.0

    @property
    def average_path_links(self) -> float:
        """The mean links of a shortest path between two GPUs, or 0 if there is only one."""
        return distances.average_path_links(self.graph, self.gpus)

    @cached_property
    def longest_path_links(self) -> int:
        """The links of the longest path that a QP may be given, detours included."""
        return distances.most_switches(self.graph) + 1

    # Links

    def peers(self, ports: Numbers) -> Numbers:
        """The port at the other end of each port's cable, or UNPLUGGED."""
        return self.graph.peers_of(ports)

    def tier(self, number: int) -> Tier:
        return self.by_tier[min(number, len(self.by_tier) - 1)]

    def switch_tiers(self, ports: Numbers) -> Numbers:
        """The tier of each port's switch, or -1 for a NIC's port."""
        return np.append(self.graph.tiers, -1)[self.graph.switch_of[ports]]

    def link_tiers(self, ports: Numbers) -> Numbers:
        """For each port: 0 for a NIC's link, and else the tier of its upper end, 1 at least."""
        near, far = self.switch_tiers(ports), self.switch_tiers(self.peers(ports))
        return np.where(np.minimum(near, far) < 0, 0, np.maximum(np.maximum(near, far), 1))

    def rates_bps(self, ports: Numbers) -> Numbers:
        rates_bps = np.array([tier.rate_bps for tier in self.by_tier])
        if (rates_bps == rates_bps[0]).all():
            return np.broadcast_to(rates_bps[0], ports.shape)
        return rates_bps.take(self.link_tiers(ports), mode="clip")

    def latencies_ps(self, ports: Numbers) -> Numbers:
        """The propagation time of each port's link."""
        latencies_ps = np.array([tier.latency_ps for tier in self.by_tier])
        return latencies_ps.take(self.link_tiers(ports), mode="clip")

    @property
    def slowest_rate_bps(self) -> int:
        return min(tier.rate_bps for tier in self.by_tier)

    def fastest_rate_bps(self, tier: int) -> int:
        """No link that leads down from that tier is faster than this."""
        return self.tier(tier).rate_bps

    def switch_capacities_bps(self) -> Numbers:
        """The sum of the rates of each switch's cabled ports."""
        return np.add.reduceat(self.rates_bps(np.arange(self.ports)), self.graph.first_ports[:-1])

    @property
    def nic_hop_ps(self) -> int:
        """The least time between a NIC's transport and a switch's port, in either direction."""
        return self.tier(0).latency_ps + self.nic_latency_ps

    @property
    def switch_hop_ps(self) -> int:
        """The least time from a switch's port to the next one's queues, which is the lookahead."""
        pairs = zip(self.by_tier, self.by_tier[1:], strict=False)
        return min(up.latency_ps + min(down.pipeline_ps, up.pipeline_ps) for down, up in pairs)

    # Names

    def host_name(self, gpu: int) -> str:
        return f"nic{gpu}"

    def switch_name(self, switch: int) -> str:
        graph = self.graph
        return f"p{graph.island_of[switch]}-t{graph.tiers[switch]}-{graph.places[switch]}"

    def place_of(self, port: int) -> PortLocation:
        graph, port = self.graph, int(port)
        if not 0 <= port < self.ports:
            raise ValueError(f"the fabric has no port {port}")
        if port < self.nic_ports:
            nic, plane = divmod(port, self.planes)
            return PortLocation("nic", plane, nic, plane, self.host_name(nic))
        switch = int(graph.switch_at(port))
        numbers = graph.island_of[switch], graph.places[switch], port - graph.first_ports[switch]
        plane, device, local = map(int, numbers)
        return PortLocation(
            f"t{graph.tiers[switch]}", plane, device, local, self.switch_name(switch)
        )

    def port_name(self, port: int) -> str:
        """Names a port, as in "nic7 port 2" or "p0-t0-1 port 21"."""
        place = self.place_of(port)
        return f"{place.device_name} port {place.port}"

    def link_name(self, port: int) -> str:
        """Names a port's cable as a fault's target does, which is the same from both ends."""
        if (peer := int(self.peers(np.array([port]))[0])) == UNPLUGGED:
            raise ValueError(f"{self.port_name(port)} has no cable")
        return self.element("link", min(int(port), peer)).name

    def _name_of_link(self, lower: int) -> str:
        if lower < self.nic_ports:
            return self.element("nic_link", lower).name
        ends = self.graph.switch_at(np.append(lower, self.peers(np.array([lower]))))
        name, parallels = "/".join(map(self.switch_name, ends)), self.graph.parallels(lower)
        return f"{name}:{parallels.searchsorted(lower)}" if len(parallels) > 1 else name

    # Targets

    def numbered(self, kind: ElementKind, numbers: range, name: str = "") -> Selection:
        """A run of GPUs, hosts, nodes, NICs or planes."""
        if kind == "plane":
            return Selection(kind, (numbers,), f"p{index_of(numbers)}")
        size = self.gpus_in(kind)
        gpus = range(numbers.start * size, numbers.stop * size)
        return Selection(kind, (numbers,), name or kind + index_of(numbers), gpus)

    def nic_links(self, gpus: range, planes: range, name: str = "") -> Selection:
        firsts = range(gpus.start * self.planes, gpus.stop * self.planes, self.planes)
        name = name or f"nic{index_of(gpus)}/p{index_of(planes)}"
        return Selection("nic_link", (firsts, planes), name, gpus)

    def element(self, kind: ElementKind, number: int) -> Selection:
        """One element. A `link` that ends at a NIC comes back as a `nic_link`."""
        if kind == "switch":
            return Selection(kind, (only(number),), self.switch_name(number))
        if kind not in ("link", "nic_link"):
            return self.numbered(kind, only(number))
        name = self._name_of_link(number) if kind == "link" else ""
        if number >= self.nic_ports:
            return Selection(kind, (only(number),), name)
        gpu, plane = divmod(number, self.planes)
        return self.nic_links(only(gpu), only(plane), name)

    def nth(self, selection: Selection, index: int) -> Selection:
        number = selection.number(index)
        return selection if selection.count == 1 else self.element(selection.kind, number)

    def listed(self, kind: ElementKind, numbers: Numbers, name: str) -> Selection:
        """Switches or links, from their numbers in order. A block of NIC links is `nic_links`."""
        if len(numbers) == 1:
            return self.element(kind, int(numbers[0]))
        if kind == "link" and numbers[-1] < self.nic_ports:
            gpus, planes = (range(a.min(), a.max() + 1) for a in np.divmod(numbers, self.planes))
            if len(gpus) * len(planes) == len(numbers):
                return self.nic_links(gpus, planes, name)
        return Selection(kind, (tuple(numbers.tolist()),), name)

    def switches_named(self, island: str, tier: str, place: str) -> Selection:
        """The switches of a name like p0-t1-*, from its indices. Raises ValueError."""
        graph, name = self.graph, f"p{island}-t{tier}-{place}"
        chosen = np.arange(self.switches)
        for index, axis in ((island, graph.island_of), (tier, graph.tiers), (place, graph.places)):
            among, chosen = chosen, chosen if index == "*" else chosen[axis[chosen] == int(index)]
            if not len(chosen):
                first, last = self.switch_name(among[0]), self.switch_name(among[-1])
                raise ValueError(f"there is no {name}; this fabric has {first} to {last}")
        return self.listed("switch", chosen, name)

    def regular_links(self, lower: Selection, upper: Selection, index: str) -> Selection | None:
        """The links from some NICs or switches up to some switches, if a formula gives them without
        a search of their ports. `index` picks among parallel links. Raises ValueError."""
        return None

    def extent(self, selection: Selection) -> tuple[str | int, ...]:
        """A word for a selection's elements, and its size along each axis. Faults on selections of
        one extent are taken to be alike."""
        return selection.kind, *map(len, selection.axes)

    def ports_of(self, selection: Selection) -> Numbers:
        """A NIC's or a switch's cabled ports, a link's lower end, or a plane's NIC ports."""
        if selection.kind in ("link", "nic_link"):
            return selection.numbers
        if selection.kind == "switch":
            ports = self.graph.ports_of(selection.numbers)
            return np.compress(self.peers(ports) != UNPLUGGED, ports)
        if selection.kind == "plane":
            return np.add.outer(np.arange(self.gpus) * self.planes, selection.numbers).ravel()
        return np.arange(selection.gpus.start * self.planes, selection.gpus.stop * self.planes)

    def all_ports_of(self, selection: Selection) -> Numbers:
        """Both ends of every link that a selection has, each once."""
        graph, own = self.graph, self.ports_of(selection)
        if selection.kind == "plane":
            planes = selection.numbers
            inner = np.arange(*graph.first_ports[graph.first_switches[[planes[0], planes[-1] + 1]]])
            return np.append(own, np.compress(self.peers(inner) != UNPLUGGED, inner))
        far = self.peers(own)
        if selection.kind == "switch":  # two of its switches may share a link
            far = far[~np.isin(graph.switch_at(far), selection.numbers)]
        return np.append(own, far)
