"""One numbering for the parts of the network that can fail: links, switches and optics.

A link has the number of its lower port. The switches follow the ports, and the optics follow those.
"""

from functools import cached_property

import numpy as np

from twin.jit import NONE
from twin.scenario import Scenario
from twin.scenario.fabric.prices import load_prices
from twin.scenario.targets.patterns import is_pattern
from twin.scenario.targets.resolver import Resolver
from twin.topology.graph import UNPLUGGED, Numbers

ELEMENTS = ("nic_link", "switch_link", "t0", "upper_switch", "optic")
"""The kinds of part, in the words of the failure rates."""


class Parts:
    """An optic is a name of the user's for several links of one device. A switch's other ports are
    taken to fill modules of the price list's rate in order, downlinks and uplinks apart."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self.topology = scenario, scenario.fabric.topology
        self.graph = self.topology.graph
        self.first_switch = self.topology.ports
        self.first_optic = self.first_switch + self.graph.switches
        self.optic_of = np.full(self.topology.ports, NONE)
        """The optic that each port shares with others, or NONE."""
        self.optic_names: dict[int, str] = {}
        self.count = self.first_optic
        self._add_named_optics()
        self._add_assumed_optics()

    def _add_named_optics(self) -> None:
        graph, names = self.graph, self._scenario.names
        resolver = Resolver(names, self.topology)
        for name, targets in names.items():
            if is_pattern(name) or not (len(targets) > 1 or set("*[,") & set(targets[0])):
                continue
            selections = [part.selection for part in resolver.parts(name)]
            if any(each.kind not in ("link", "nic_link") for each in selections):
                continue
            ends = np.unique(np.concatenate([*map(self.topology.all_ports_of, selections)]))
            devices = np.where(
                ends < graph.nic_ports, ~(ends // graph.planes), graph.switch_of[ends]
            )
            found, counts = np.unique(devices, return_counts=True)
            ports = ends[devices == found[counts.argmax()]]
            if len(ends) == 2 * len(ports) > 2 and (self.optic_of[ports] == NONE).all():
                self.optic_of[ports], self.optic_names[self.count] = self.count, name
                self.count += 1

    def _add_assumed_optics(self) -> None:
        graph, topology = self.graph, self.topology
        ports = np.arange(graph.nic_ports, topology.ports)
        switches, tiers = graph.switch_of[ports], topology.link_tiers(ports)
        is_first = np.diff(switches * (tiers.max() + 1) + tiers, prepend=NONE) != 0
        places = ports - np.maximum.accumulate(np.where(is_first, ports, 0))
        lanes = np.maximum(load_prices().optic_rate_bps // topology.rates_bps(ports), 1)
        modules = np.cumsum(places % lanes == 0) - 1
        is_free = (self.optic_of[ports] == NONE) & (graph.peers[ports] != UNPLUGGED)
        is_shared = is_free & (np.bincount(modules, is_free)[modules] > 1)
        self.optic_of[ports[is_shared]] = self.count + modules[is_shared]
        self.count += int(modules[-1]) + 1

    @cached_property
    def kinds(self) -> Numbers:
        """Each number's index in ELEMENTS, or NONE if no part has that number."""
        graph, kinds = self.graph, np.full(self.count, NONE, np.int8)
        lower = np.flatnonzero(graph.peers > np.arange(self.first_switch))
        kinds[lower] = lower >= graph.nic_ports
        kinds[self.first_switch : self.first_optic] = ELEMENTS.index("upper_switch")
        kinds[self.first_switch + graph.leaves] = ELEMENTS.index("t0")
        kinds[self.optic_of[self.optic_of != NONE]] = ELEMENTS.index("optic")
        return kinds  # type: ignore[return-value]

    @cached_property
    def _optic_ports(self) -> tuple[Numbers, Numbers]:
        ports = np.flatnonzero(self.optic_of != NONE)
        ports = ports[np.argsort(self.optic_of[ports], kind="stable")]
        return ports, self.optic_of[ports]

    def links_of_optic(self, optic: int) -> Numbers:
        ports, owners = self._optic_ports
        ports = ports[slice(*owners.searchsorted([optic, optic + 1]))]
        return np.asarray(np.minimum(ports, self.graph.peers[ports]))

    def links_of(self, parts: Numbers) -> Numbers:
        """The links that go down with those parts."""
        switches = parts[(parts >= self.first_switch) & (parts < self.first_optic)]
        own = [parts[parts < self.first_switch], self.graph.ports_of(switches - self.first_switch)]
        own += map(self.links_of_optic, parts[parts >= self.first_optic].tolist())
        ports = np.concatenate(own)
        links: Numbers = np.unique(np.minimum(ports, self.graph.peers[ports]))
        return np.compress(links != UNPLUGGED, links)

    def is_assumed(self, part: int) -> bool:
        """Whether it is an optic that has no name."""
        return part >= self.first_optic and part not in self.optic_names

    def name(self, part: int) -> str:
        """A target that a fault accepts. An optic without a name is the list of its links."""
        if self.is_assumed(part):
            return ",".join(map(self.name, self.links_of_optic(part).tolist()))
        if part >= self.first_optic:
            return self.optic_names[part]
        own_names = self._scenario.own_names
        if part >= self.first_switch:
            return own_names.of(self.topology.switch_name(part - self.first_switch))
        return own_names.of(self.topology.element("link", part).name)
