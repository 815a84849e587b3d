"""Two tiers under spraying: the fabric is a pool of uplinks for each T0, in each direction."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow import demands
from twin.engine.flow.build import BuiltModel
from twin.engine.flow.capacity.model import (
    CapacityModel,
    Connections,
    Shares,
    Values,
    is_about_compute,
    kills,
)
from twin.engine.flow.patterns import TrafficPattern
from twin.engine.flow.state import PER_T0
from twin.faults.timeline import Transition
from twin.topology.multiplane import Multiplane
from twin.topology.selections import Selection
from workloads.program import Numbers

_MOST_SUSPECTS = 64
"""At most this many of an all-to-all's ranks that may be cut off are tried against all others."""
_Index = tuple[slice, ...]
_NOWHERE = (slice(0, 0),)
_ALL = slice(None)


def _span(axis: Sequence[int]) -> slice:
    return slice(axis[0], axis[-1] + 1)


def _dirty(
    pattern: TrafficPattern, is_slow: NDArray[np.bool_], is_cut: NDArray[np.bool_]
) -> Connections:
    """Finds the connections that may be slowed, or in an all-to-all those that may be cut."""
    gpus, nodes = pattern.ranks["gpu"], pattern.ranks["node"]
    if edges := pattern.edges:
        rows, numbers = np.nonzero(np.logical_or(*edges.at_ends(is_slow[gpus])))
        first, second = edges.senders[rows, numbers], edges.receivers[rows, numbers]
    else:
        cut = is_cut[gpus]
        rows, places = np.nonzero(cut & (cut.cumsum(axis=1) <= _MOST_SUSPECTS))
        others = np.tile(np.arange(gpus.shape[1]), len(rows))
        rows, places = np.tile(rows.repeat(gpus.shape[1]), 2), places.repeat(gpus.shape[1])
        first, second = np.append(places, others), np.append(others, places)
    on_fabric = nodes[rows, first] != nodes[rows, second]
    on_fabric &= (first - second) % pattern.ranks["relays"][0, 0] == 0
    columns = (
        pattern.first_bundle + pattern.bundle_of_row[rows],
        gpus[rows, first],
        gpus[rows, second],
        0 * rows,  # Every lane has the same paths.
    )
    return Connections(*(column[on_fabric].astype(np.int64) for column in columns))


class PooledCapacity(CapacityModel):
    def __init__(self, fabric: Multiplane) -> None:
        super().__init__(fabric.gpus)
        self._fabric, self._t0_of = fabric, fabric.leaf_of(np.arange(fabric.gpus))
        trunks = (fabric.planes, fabric.t0_per_plane, fabric.t1_per_plane, fabric.links_per_pair)
        self._dead_ports = np.zeros((fabric.gpus, fabric.planes), np.int32)
        self._dead_trunks = np.zeros(trunks, np.int32)
        self.refresh()

    def _links(self, selection: Selection) -> tuple[_Index, _Index]:
        """Indexes a selection's links: those at NICs, and those between switches."""
        if selection.kind == "plane":
            return (_ALL, *map(_span, selection.axes)), tuple(map(_span, selection.axes))
        if selection.gpus:
            return (_span(selection.gpus), *map(_span, selection.axes[1:])), _NOWHERE
        kind, axes = self._fabric.block_of(selection)
        spans = tuple(map(_span, axes))
        if kind == "t0":
            first, last = (self._fabric.gpus_under(axes[1][end]) for end in (0, -1))
            # Several T0s are always all the rails of their hosts.
            return (
                slice(first.start, last.stop, first.step if first == last else 1),
                spans[0],
            ), spans
        return _NOWHERE, spans if kind == "trunk" else (spans[0], _ALL, spans[1])

    def shares_hit(self, change: Transition) -> Shares:
        fabric, (ports, trunks) = self._fabric, self._links(change.selection)
        nics, t0s = np.zeros(fabric.gpus), np.zeros(fabric.t0_per_plane)
        if change.effect == "slow" and is_about_compute(change):
            return Shares(nics, t0s.repeat(PER_T0))
        if ports is not _NOWHERE:  # whatever else it strikes lies behind these
            nics[ports[0]] = (self._dead_ports[ports] == 0).sum(axis=1) / fabric.planes
        else:
            live = (self._dead_trunks[trunks] == 0).sum(axis=(0, 2, 3))
            t0s[trunks[1]] = live / (fabric.planes * fabric.uplinks)
        return Shares(nics, t0s.repeat(PER_T0))

    def apply(self, change: Transition) -> None:
        super().apply(change)
        if kills(change):
            ports, trunks = self._links(change.selection)
            self._dead_ports[ports] += 1 if change.begins else -1
            self._dead_trunks[trunks] += 1 if change.begins else -1

    def refresh(self) -> None:
        super().refresh()
        fabric = self._fabric
        ports, trunks = (
            (dead == 0).astype(np.float32) for dead in (self._dead_ports, self._dead_trunks)
        )
        for change in self._slow_links():
            for speeds, where in zip((ports, trunks), self._links(change.selection), strict=True):
                speeds[where] *= change.value
        self.ports = ports
        to_t1s = trunks.sum(axis=3)
        self._reaches = to_t1s > 0
        others = to_t1s.sum(axis=1, keepdims=True) - to_t1s
        self._uplinks: NDArray[Any] = np.minimum(to_t1s, others).sum(axis=2, dtype=float).T
        """By T0 and plane: how many uplinks' worth lead on to another T0."""
        self.rates_bps = (self._uplinks.sum(axis=1) * fabric.tier(1).rate_bps).repeat(PER_T0)

    def _thin_t0s(self) -> Numbers:
        """Finds the T0s that reach at most half of a plane's T1s. Of two T0s that have uplinks
        there but no T1 in common, one is among these."""
        reached = self._reaches.sum(axis=2)
        is_thin = (reached > 0) & (reached <= self._fabric.t1_per_plane / 2)
        return np.flatnonzero(is_thin.any(axis=0))

    def far_ports(self) -> NDArray[Any]:
        fabric = self._fabric
        if fabric.t0_per_plane == 1:
            return self.ports
        most = self._uplinks * (fabric.tier(1).rate_bps / fabric.tier(0).rate_bps)
        most[most >= 1] = math.inf
        far: NDArray[Any] = np.minimum(self.ports, most[self._t0_of])
        return far

    def _impaired(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """The GPUs that have less than a NIC's rate to some other, and those that may have none.

        Every such pair has one of them in it.
        """
        fabric, far = self._fabric, self.far_ports()
        is_thin = np.isin(self._t0_of, self._thin_t0s())
        if not is_thin.any() and far.min() == 1:
            return is_thin, is_thin
        is_cut = is_thin | (2 * (far > 0).sum(axis=1) <= fabric.planes)
        has_whole_plane = bool((far > 0).all(axis=0).any()) and not is_thin.any()
        return is_thin | (far < 1).any(axis=1), is_cut & (not has_whole_plane)

    def _paces(self, first: Numbers, second: Numbers) -> Values:
        """The share of a NIC's rate that each pair of GPUs has in common."""
        t0s = self._t0_of[first], self._t0_of[second]
        far, is_near = self.far_ports(), (t0s[0] == t0s[1])[:, None]
        common = np.minimum(far[first], far[second])
        thin = self._thin_t0s()
        dirty = np.flatnonzero(np.isin(t0s[0], thin) | np.isin(t0s[1], thin))
        pairs, which = np.unique(t0s[0][dirty] << 32 | t0s[1][dirty], return_inverse=True)
        meets = (self._reaches[:, pairs >> 32] & self._reaches[:, pairs & 0xFFFFFFFF]).any(axis=2)
        common[dirty] *= meets.T[which]
        near = np.minimum(self.ports[first], self.ports[second])
        paces: Values = np.where(is_near, near, common).mean(axis=1, dtype=float)
        return paces

    def fabric_exposures(self, ranks: NDArray[Any], algorithm: str, shares: Values) -> Values:
        exposures: Values = (ranks["uplink_out"] + ranks["uplink_in"]) * shares[
            PER_T0 * ranks["t0"]
        ]
        return exposures

    def connect(self, built: BuiltModel) -> Connections:
        if not built.model.network.is_pooled:
            built.model.network.is_pooled = True
            demands.set_demands(built.model, built.gpu_demands, demands.uplink_demands(built.model))
        paces = built.model.bundles["pace"]
        paces[:] = 1.0
        is_slow, is_cut = self._impaired()
        if not is_slow.any() or not built.patterns:
            return Connections(*np.zeros((4, 0), np.int64))
        parts = [_dirty(pattern, is_slow, is_cut) for pattern in built.patterns]
        dirty = Connections(*map(np.concatenate, zip(*parts, strict=True)))
        found = self._paces(dirty.sources, dirty.destinations)
        np.minimum.at(paces, dirty.bundles, found)
        return Connections(*(column[found == 0] for column in dirty))
