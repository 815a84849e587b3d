"""Partitions the cluster into shards."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from twin.engine.layout import Layout
from twin.errors import ScenarioError
from twin.topology.interface import Topology
from workloads import Program

_PORTS_PER_PEER = 32
"""A busy port costs its actors about 3 us a round, and each peer of an actor about 50 us. So with n
actors, work per actor is twice the talk when there are this many times n squared ports."""


@dataclass(frozen=True)
class Partition:
    """The NICs and switches that one shard holds. Either range may be empty."""

    role: Literal["nic", "switch", "mixed"]
    nics: range
    switches: range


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


def _checked(count: int, actors: str, available: int, devices: str) -> int:
    if not 1 <= count <= available:
        raise ScenarioError(
            f"{count} {actors} actors: use from 1 to {available}, the number of {devices}"
        )
    return count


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
        _checked(count, "mixed", *min(nodes, (topology.switches, "switches")))
        halves = zip(
            _cut_nics(topology, count, program), _cut_switches(topology, count), strict=True
        )
        return [Partition("mixed", nics, switches) for nics, switches in halves]
    nics, switches = (1 if n is None else n for n in (layout.nic_actors, layout.switch_actors))
    _checked(nics, "NIC", *nodes)
    _checked(switches, "switch", topology.switches, "switches")
    return [Partition("nic", part, range(0)) for part in _cut_nics(topology, nics, program)] + [
        Partition("switch", range(0), part) for part in _cut_switches(topology, switches)
    ]


def layout_for(topology: Topology, busy_nics: int, cpus: int) -> Layout:
    """Choose an actor for each free CPU, but none that would mostly talk to the others.

    Mixed actors have equal work whatever the job, and keep some packets at home. They need whole
    planes, or rounds would be short. Past that, the NICs get actors of their own.
    """
    worthwhile = math.isqrt(busy_nics * topology.planes // _PORTS_PER_PEER)
    actors = max(2, min(cpus, worthwhile))
    planes = len(topology.graph.first_switches) - 1
    if (mixed := min(actors, planes, topology.nodes)) > 1 and 2 * actors <= 3 * mixed:
        return Layout(mixed_actors=mixed)
    switch_actors = min((actors + 1) // 2, topology.switches)
    if switch_actors < 2 * planes:  # whole planes, as long as that leaves the NICs an actor
        switch_actors = min(planes, actors - 1)
    return Layout(
        nic_actors=min(actors - switch_actors, topology.nodes), switch_actors=switch_actors
    )
