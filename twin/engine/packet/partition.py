"""Partitions the cluster into shards."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from twin.engine.layout import Layout
from twin.errors import ScenarioError
from twin.scenario.transport.section import TransportSettings
from twin.topology.interface import Topology
from twin.units import SECOND
from workloads import Program

_PORTS_PER_PEER = 32
"""A busy port costs its actors about 3 us a round, and each peer of an actor about 50 us. So with n
actors, work per actor is twice the talk when there are this many times n squared ports."""
_PACKETS_PER_SHORT_ROUND = 2000
"""With so many, a round's fixed cost of about 0.1 ms is a tenth of its work."""
PORTS_FOR_SHORT_ROUNDS = 65_536
"""With so many busy, rounds are short on any actors, which keeps frames and outboxes small."""


@dataclass(frozen=True)
class Partition:
    """The NICs and switches that one shard holds. It may have none of either."""

    role: Literal["nic", "switch", "mixed"]
    nics: range
    switches: tuple[range, ...]
    """In order, and none of them empty."""


def _ranges(starts: NDArray[np.int64], total: int) -> list[range]:
    """Cut 0 to `total` into ranges that start as near to `starts` as leaves none empty."""
    places = np.arange(len(starts))
    spare = np.maximum.accumulate(np.clip(starts - places, 0, total - len(starts)) * (places > 0))
    return [range(start, stop) for start, stop in pairwise([*(spare + places).tolist(), total])]


def _cut_nics(topology: Topology, count: int, program: Program | None) -> list[range]:
    """Split the NICs by whole nodes, so that the ranges have equally many NICs with traffic."""
    gpus, size = topology.gpus, topology.gpus_per_node
    busy = np.arange(gpus) if program is None or count == 1 else program.senders()
    busy = busy if len(busy) else np.arange(gpus)
    nodes = _ranges(busy[len(busy) * np.arange(count) // count] // size, topology.nodes)
    return [range(each.start * size, each.stop * size) for each in nodes]


def _cut_switches(topology: Topology, count: int) -> list[range]:
    """Split the switches by whole planes, which exchange nothing; with too few planes, by ports."""
    starts, switches = topology.graph.first_switches, topology.switches
    planes = len(starts) - 1
    if count <= planes:
        return _ranges(starts[planes * np.arange(count) // count], switches)
    first_ports = topology.graph.first_ports
    even = np.linspace(first_ports[0], first_ports[-1], count, endpoint=False)
    return _ranges(np.searchsorted(first_ports, even), switches)


def _cut_tiers(topology: Topology, nics: list[range]) -> list[tuple[range, ...]]:
    """Give each range of NICs its own leaves, and an equal share of each other tier.

    Leaves whose NICs alternate, as a pod's rails do, are dealt among the ranges that share them.
    """
    graph = topology.graph
    owners = graph.places * len(nics) // np.bincount(graph.tiers)[graph.tiers]
    leaves, first_nics, sizes = np.unique(graph.leaves[:, 0], return_index=True, return_counts=True)
    order = np.argsort(first_nics)
    nics_before = np.cumsum(sizes[order]) - sizes[order]
    owners[leaves[order]] = np.searchsorted([each.stop for each in nics], nics_before, "right")
    starts = np.flatnonzero(np.diff(owners, prepend=-1, append=-1)).tolist()
    runs: list[list[range]] = [[] for _ in nics]
    for start, stop in pairwise(starts):
        runs[owners[start]].append(range(start, stop))
    return [*map(tuple, runs)]


def _check_count(count: int, role: str, available: int, devices: str) -> None:
    if not 1 <= count <= available:
        raise ScenarioError(
            f"--{role}-actors {count}: use from 1 to {available}, the number of {devices}"
        )


def shares_of(
    topology: Topology, layout: Layout, program: Program | None = None
) -> list[Partition]:
    nodes = (
        topology.nodes,
        "GPUs" if topology.gpus_per_node == 1 else "nodes, which are never split",
    )
    is_split = layout.nic_actors is not None or layout.switch_actors is not None
    if layout.mixed_actors is not None or (layout.local and not is_split):
        count = 1 if layout.mixed_actors is None else layout.mixed_actors
        _check_count(count, "mixed", *min(nodes, (topology.switches, "switches")))
        parts = _cut_nics(topology, count, program)
        is_shared = count > 1 and len(topology.graph.islands) == 1
        runs = _cut_tiers(topology, parts) if is_shared else zip(_cut_switches(topology, count))
        return [Partition("mixed", *each) for each in zip(parts, runs, strict=True)]
    nics, switches = (1 if n is None else n for n in (layout.nic_actors, layout.switch_actors))
    _check_count(nics, "nic", *nodes)
    _check_count(switches, "switch", topology.switches, "switches")
    return [Partition("nic", part, ()) for part in _cut_nics(topology, nics, program)] + [
        Partition("switch", range(0), (part,)) for part in _cut_switches(topology, switches)
    ]


def _bears_short_rounds(topology: Topology, transport: TransportSettings, busy_nics: int) -> bool:
    """Balance repays them where switches route each packet, which is four times the NICs' work."""
    round_bits = busy_nics * topology.tier(0).rate_bps * topology.switch_hop_ps / SECOND
    is_full = round_bits >= 8 * transport.mtu_bytes * _PACKETS_PER_SHORT_ROUND
    return (is_full and transport.routing == "adaptive") or busy_nics >= PORTS_FOR_SHORT_ROUNDS


def layout_for(
    topology: Topology, transport: TransportSettings, busy_nics: int, cpus: int
) -> Layout:
    """Choose an actor for each free CPU, but none that would mostly talk to the others.

    Mixed actors have equal work whatever the job, and keep some packets at home. They take whole
    planes, since sharing one makes rounds short. A lone plane is shared by its leaves if that pays,
    or if it must be shared anyway. Otherwise the NICs get actors of their own.
    """
    worthwhile = math.isqrt(busy_nics * topology.planes // _PORTS_PER_PEER)
    actors = max(2, min(cpus, worthwhile))
    planes = len(topology.graph.first_switches) - 1
    if (mixed := min(actors, planes, topology.nodes)) > 1 and 2 * actors <= 3 * mixed:
        return Layout(mixed_actors=mixed)
    if topology.planes == 1 and (actors > 2 or _bears_short_rounds(topology, transport, busy_nics)):
        leaves = len(np.unique(topology.graph.leaves))
        if (mixed := min(actors, leaves, topology.nodes)) > 1:
            return Layout(mixed_actors=mixed)
    switch_actors = min((actors + 1) // 2, topology.switches)
    if switch_actors < 2 * planes:  # whole planes, as long as that leaves the NICs an actor
        switch_actors = min(planes, actors - 1)
    return Layout(
        nic_actors=min(actors - switch_actors, topology.nodes), switch_actors=switch_actors
    )
