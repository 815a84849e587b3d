"""Sorts the parts that the job would survive into groups whose failures cost alike.

A failure takes capacity from a NIC, from what two NICs have in common, or from a switch's uplinks.
Parts are alike if they are of one kind and tier, and the weakest of those has as much left today.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.jit import NONE
from twin.study.risk.fatal import Exposure
from twin.study.risk.parts import ELEMENTS
from twin.topology.graph import Numbers

Shares = NDArray[np.float64]
_LEVELS = 1000
"""Shares that differ by less than one in so many are alike."""


class Candidates(NamedTuple):
    element: str
    tier: int
    parts: Numbers
    """The one that the job loads most comes first."""
    left: float
    """The least share of its capacity that anything which they serve has today."""
    because_of: tuple[str, ...]
    """The targets that have weakened what the first serves."""


class Grouping:
    """Its arrays are by port, with a link's values at its lower port."""

    def __init__(self, exposure: Exposure) -> None:
        self._exposure, self._parts = exposure, exposure.parts
        self._graph = graph = exposure.parts.graph
        self._left = exposure.damage.left
        self._loads = exposure.finder.link_loads(exposure.connections)
        ports = np.flatnonzero((graph.switch_of >= 0) & (graph.peers >= graph.nic_ports))
        near, far = graph.switch_of[ports], graph.switch_of[graph.peers[ports]]
        self._uplinks = ports[graph.tiers[far] >= graph.tiers[near]]
        self._own, self._shared = np.ones(len(graph.peers)), np.ones(len(graph.peers))
        """What is left of the NIC or the uplinks that a link serves, and of its weakest pair."""
        self._peer = np.full(graph.nic_ports, NONE)
        """The other NIC of that pair."""
        self._is_used = np.zeros(len(graph.peers), bool)
        self._weigh_nic_links()
        self._weigh_trunks()
        self._is_used &= self._left > 0

    def _weigh_nic_links(self) -> None:
        graph, connections = self._graph, self._exposure.connections
        own, left = slice(graph.nic_ports), self._left[: graph.nic_ports].reshape(graph.gpus, -1)
        ends = connections["source"], connections["destination"]
        self._is_used[own] = np.isin(np.arange(graph.gpus), ends).repeat(graph.planes)
        self._own[own] = self._shared[own] = left.mean(axis=1).repeat(graph.planes)
        is_weak = (left < left.max(axis=0)).any(axis=1) & graph.has_planes
        weak = connections[is_weak[ends[0]] | is_weak[ends[1]]]
        nics = np.append(weak["source"], weak["destination"]).astype(np.int64)
        nics, peers = np.divmod(
            np.unique(nics << 32 | np.append(weak["destination"], weak["source"])), 2**32
        )
        common = np.minimum(left[nics], left[peers])
        rows, planes = np.nonzero(common)
        ports, shares = nics[rows] * graph.planes + planes, common.mean(axis=1)[rows]
        np.minimum.at(self._shared, ports, shares)
        is_weakest = (shares == self._shared[ports]) & (shares < self._own[ports])
        self._peer[ports[is_weakest]] = peers[rows][is_weakest]

    def _weigh_trunks(self) -> None:
        """Routing may move a flow to any uplink of a switch, so all are in use if one is."""
        graph, ports = self._graph, self._uplinks
        switches, links = graph.switch_of[ports], np.minimum(ports, graph.peers[ports])
        shares = (
            np.bincount(switches, self._left[ports])[switches] / np.bincount(switches)[switches]
        )
        np.minimum.at(self._own, links, shares)
        self._shared[links] = self._own[links]
        self._is_used[links[np.bincount(switches, self._loads[links])[switches] > 0]] = True

    def _members(self) -> tuple[Numbers, Numbers]:
        """Each part with each of its links that is in use."""
        graph, parts = self._graph, self._parts
        links = np.flatnonzero(self._is_used)
        ends = np.append(links, graph.peers[links])
        switches = np.where(
            ends < graph.nic_ports, NONE, parts.first_switch + graph.switch_of[ends]
        )
        owners = np.concatenate([links, switches, parts.optic_of[ends]])
        return owners[owners != NONE], np.tile(links, 5)[owners != NONE]

    def groups(self, is_fatal: NDArray[np.bool_]) -> tuple[list[Candidates], int]:
        """The groups, the likeliest to hurt first, and the number of parts that cannot hurt."""
        parts, (owners, links) = self._parts, self._members()
        tiers, own, shared = np.zeros(parts.count, np.int64), *np.ones((2, parts.count))
        np.maximum.at(tiers, owners, parts.topology.link_tiers(links))
        tiers[parts.first_switch : parts.first_optic] = self._graph.tiers
        np.minimum.at(own, owners, self._own[links])
        np.minimum.at(shared, owners, self._shared[links])
        loads = np.bincount(owners, self._loads[links], parts.count)
        is_used = np.bincount(owners, minlength=parts.count) > 0
        harmless = int(((parts.kinds != NONE) & ~is_used & ~is_fatal).sum())
        chosen = np.flatnonzero(is_used & ~is_fatal)
        is_named = np.isin(chosen, list(parts.optic_names))
        levels = (np.round(each[chosen] * _LEVELS).astype(np.int64) for each in (shared, own))
        keys = np.zeros(len(chosen), np.int64)
        for column in (*levels, tiers[chosen], parts.kinds[chosen], is_named):
            keys = keys * (_LEVELS + 1) + column.astype(np.int64)
        order = np.lexsort((-loads[chosen], keys))
        alike = np.split(chosen[order], np.flatnonzero(np.diff(keys[order])) + 1)
        found = [
            Candidates(
                ELEMENTS[parts.kinds[each[0]]],
                int(tiers[each[0]]),
                each,
                float(shared[each[0]]),
                self._causes(each[:1]),
            )
            for each in alike
            if len(each)
        ]
        return _in_turns(found), harmless

    def _causes(self, part: Numbers) -> tuple[str, ...]:
        graph, links = self._graph, self._parts.links_of(part)
        links = links[self._is_used[links]]
        is_weakest = self._shared[links] == self._shared[links].min()
        links = links[is_weakest | (self._own[links] == self._own[links].min())]
        at_nics, trunks = links[links < graph.nic_ports], links[links >= graph.nic_ports]
        nics = np.append(at_nics // graph.planes, self._peer[at_nics])
        ends = np.intersect1d(np.append(trunks, graph.peers[trunks]), self._uplinks)
        uplinks = np.intersect1d(graph.ports_of(np.unique(graph.switch_of[ends])), self._uplinks)
        nic_ports = np.add.outer(nics[nics != NONE] * graph.planes, np.arange(graph.planes))
        return self._exposure.damage.targets_at(np.append(nic_ports, uplinks))


def _in_turns(groups: list[Candidates]) -> list[Candidates]:
    """The weakest group of each kind and tier, then the next of each, and so on. Within a turn,
    what lies nearer to the NICs has less to fall back on."""
    turns: dict[tuple[str, int], int] = {}

    def place(group: Candidates) -> tuple[int, int, float]:
        turn = turns[group.element, group.tier] = turns.get((group.element, group.tier), -1) + 1
        return turn, group.tier, group.left

    return sorted(groups, key=place)
