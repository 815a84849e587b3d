"""What routing knows of the fabric, and how transitions change that."""

import numpy as np
from numpy.typing import NDArray

from twin.fabric import conditions
from twin.fabric.routing import Routes
from twin.fabric.routing_groups import NextHops
from twin.fabric.topology import Numbers, Topology
from twin.jit import I8, I32, NONE, table, table_of
from twin.scenario import Scenario, Transition
from twin.scenario.routing import MODES

_MRC_PLACE_BITS = 15
"""The low bits of an MRC packet's `ev` name its place in the QP's set, and not its path."""


class Routing:
    """Apply every transition, and `refresh` before `routes` is next read."""

    def __init__(self, scenario: Scenario, topology: Topology) -> None:
        self._topology, self._is_stale = topology, False
        self._counts: dict[str, np.ndarray] = {}
        transport = scenario.transport
        self.routes = routes = Routes(mode=MODES.index(transport.routing))
        if transport.is_source_routed:
            return
        self._counts = {e: np.zeros(topology.ports, np.int32) for e in ("shun", "withdraw", "deny")}
        routes.seed, routes.planes = scenario.seed, scenario.fabric.planes
        routes.entropy_shift = _MRC_PLACE_BITS * transport.sprays
        routes.shunned = table(I8, topology.ports)
        routes.wired = _next_hops(topology, np.zeros(topology.ports, bool))
        routes.live = routes.preferred = routes.wired
        routes.is_whole = True
        _describe_links(routes, topology)

    def apply(self, change: Transition) -> None:
        if (counts := self._counts.get(change.effect)) is None:
            return
        ports = conditions.senders(self._topology, change)
        counts[ports] += 1 if change.begins else -1
        if change.effect == "shun":
            self.routes.shunned[ports] = counts[ports] > 0
        else:
            self._is_stale = True

    def refresh(self) -> bool:
        """Work the tables out anew if they have changed. Returns whether they had."""
        if not self._is_stale:
            return False
        routes, self._is_stale = self.routes, False
        dead = self._counts["withdraw"] > 0
        avoided = dead | (self._counts["deny"] > 0)
        routes.live = _next_hops(self._topology, dead) if dead.any() else routes.wired
        routes.preferred = routes.live
        if (avoided != dead).any():
            routes.preferred = _next_hops(self._topology, avoided)
        routes.is_whole = not avoided.any()
        return True


def _describe_links(routes: Routes, topology: Topology) -> None:
    ports, first_ports = np.arange(topology.ports), topology.first_ports()
    owners = np.searchsorted(first_ports, ports, "right") - 1  # NONE at a NIC
    peers = topology.peers(ports)
    far = np.where(peers == NONE, NONE, owners[peers])
    routes.next_switch = table_of(I32, far)
    tiers = _tiers(owners, far, len(first_ports) - 1)
    climbs = (owners != NONE) & (far != NONE) & (tiers[far] > tiers[owners])
    uplinks = np.bincount(owners[climbs], minlength=len(tiers))
    strides = np.ones(len(tiers), np.int64)
    for tier in range(tiers.max()):
        rising = climbs & (tiers[owners] == tier)
        np.maximum.at(strides, far[rising], (strides * uplinks)[owners[rising]])
    routes.climbs = table_of(I8, climbs)
    lower_ends = np.where(tiers[far] < tiers[owners], far, owners)
    routes.strides = table_of(I32, np.minimum(strides[lower_ends], 2**31 - 1))


def _tiers(owners: Numbers, far: Numbers, switches: int) -> Numbers:
    """How many links each switch is from one that has NICs."""
    tiers, tier = np.full(switches, NONE), 0
    reached = far[(owners == NONE) & (far != NONE)]
    while len(reached):
        tiers[reached] = tier
        reached = far[(owners != NONE) & (far != NONE) & (tiers[owners] == tier) & (tiers[far] < 0)]
        tier += 1
    return tiers


def _next_hops(topology: Topology, dead: NDArray[np.bool_]) -> NextHops:
    fabric = topology.fabric
    return NextHops(
        dead=table_of(I8, dead),
        planes=fabric.planes,
        nic_ports=topology.nic_ports,
        ports_per_plane=topology.ports_per_plane,
        t0s=fabric.t0_per_plane,
        t1s=fabric.t1_per_plane,
        downlinks=fabric.gpus_per_t0,
        parallel=fabric.links_per_pair,
    )
