"""Which of today's faults make a part fatal, found by repairing each of them in turn."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.study.risk.cuts import Cuts
from twin.study.risk.fatal import Exposure
from twin.topology.graph import Numbers

MOST_REPAIRS = 200
"""Each takes new routing tables. Those nearest to the connections at risk are tried."""


class Causes(NamedTuple):
    because_of: dict[int, tuple[str, ...]]
    """For each part that only today's faults make fatal."""
    spared: dict[str, Numbers]
    """For each target, the parts that its repair alone makes safe."""
    untried: int


def _near_ports(exposure: Exposure, connections: NDArray[Any]) -> tuple[Numbers, Numbers]:
    """The ports of the connections' NICs, and those of their T0s that lead to other switches."""
    graph, nics = (
        exposure.parts.graph,
        np.union1d(connections["source"], connections["destination"]),
    )
    onward = graph.ports_of(np.unique(graph.leaves[nics]))
    own = np.add.outer(nics.astype(np.int64) * graph.planes, np.arange(graph.planes))
    return own.ravel(), onward[graph.peers[onward] >= graph.nic_ports]


def _nearest_first(exposure: Exposure, connections: NDArray[Any]) -> list[str]:
    """The dead or drained targets that can be on those connections' paths."""
    damage, graph = exposure.damage, exposure.parts.graph
    is_trunk = np.minimum(np.arange(len(graph.peers)), graph.peers) >= graph.nic_ports
    rings = *_near_ports(exposure, connections), np.flatnonzero(is_trunk)
    found = dict.fromkeys(target for ports in rings for target in damage.targets_at(ports))
    return [target for target in found if target in damage.ports]


def _around(exposure: Exposure, connections: NDArray[Any]) -> tuple[str, ...]:
    """What to blame where faults overlap, so that no one repair helps."""
    damage = exposure.damage
    near = damage.targets_at(np.concatenate(_near_ports(exposure, connections)))
    dead = [target for target in near if target in damage.ports]
    return tuple(dead or _nearest_first(exposure, connections))


def causes_of(exposure: Exposure, cuts: Cuts) -> Causes:
    """`cuts` are today's, with the pairs of the parts that are newly fatal."""
    if not len(cuts.pairs):
        return Causes({}, {}, 0)
    parts, finder = cuts.pairs[:, 0], exposure.finder
    rows, places = np.unique(cuts.pairs[:, 1], return_inverse=True)
    connections, is_new = exposure.connections[rows], np.zeros(exposure.parts.count, bool)
    is_new[parts] = True
    causes: dict[int, list[str]] = {part: [] for part in np.unique(parts).tolist()}
    targets, spared = _nearest_first(exposure, connections), {}
    for target in targets[:MOST_REPAIRS]:
        finder.follow(exposure.damage.without(target))
        after = finder.find(connections, is_new)
        is_gone = ~np.isin(parts << 32 | places, after.pairs[:, 0] << 32 | after.pairs[:, 1])
        for part in np.unique(parts[is_gone]).tolist():
            causes[part].append(target)
        spared[target] = np.flatnonzero(is_new & ~after.is_fatal)
    because_of = {}
    for part, found in causes.items():
        own = places[slice(*parts.searchsorted([part, part + 1]))]
        because_of[part] = tuple(found) or _around(exposure, connections[own])
    return Causes(because_of, spared, len(targets[MOST_REPAIRS:]))


def blockers_of(exposure: Exposure) -> list[str]:
    """The targets that keep the job from running today."""
    found, cut_off = exposure.damage.dead_among(exposure.traffic.gpus), exposure.cut_off
    if found or not len(cut_off):
        return list(dict.fromkeys(found))
    for target in _nearest_first(exposure, cut_off)[:MOST_REPAIRS]:
        exposure.finder.follow(exposure.damage.without(target))
        if not exposure.finder.is_cut(cut_off.copy()).all():
            found.append(target)
    return found or list(_around(exposure, cut_off))
