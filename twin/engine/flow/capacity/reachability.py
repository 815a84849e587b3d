"""Whether a QP's data arrives and its answers return, by the packet engine's own kernels.

Those kernels read a NIC's state. Here one NIC with one QP stands in turn for each that is asked
about, beside the real routes, carrier and denylist.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow.capacity.connections import Connection
from twin.fabric import conditions
from twin.fabric.links import Links
from twin.fabric.routing import ecmp, srv6
from twin.fabric.routing.convergence import Routing
from twin.fabric.routing.usids import usids_of
from twin.faults.timeline import Transition
from twin.jit import I32, I64, NONE, State, Table, entry, inline, kernel, table, table_of
from twin.scenario.transport.section import TransportSettings
from twin.topology.graph import FAR
from twin.topology.interface import Topology
from twin.transport.ev import evs, spraying
from twin.transport.multipath import control, opening
from twin.transport.multipath.build import path_settings
from twin.transport.multipath.state import Multipath
from twin.transport.nic.denylist import Denylist
from twin.transport.nic.records import NicRow, QpRow
from twin.transport.nic.state import NicSettings, Transport


class Network(State):
    transport: Transport
    qps_per_lane: int
    dead: Table[I32]
    """For each port, the faults that lose all that it sends."""
    route: Table[I32]
    """The ports of the latest path that `live_hops` followed."""


@kernel
def live_hops(
    network: Network, source: int, destination: int, plane: int, path: int, is_control: bool
) -> int:
    """Follow a packet, and return its links, or 0 if it is lost. Under routing, `path` is its
    entropy."""
    paths, routes, route = network.transport.paths, network.transport.routes, network.route
    if routes.mode == ecmp.SRV6:
        hops = srv6.path_ports(paths, source, destination, plane, path, route)
    else:
        hops = ecmp.routed_ports(routes, source, destination, plane, path, is_control, route)
    for hop in range(hops):
        if network.dead[route[hop]]:
            return 0
    return hops


@inline
def qp_count(network: Network, connection: Connection) -> int:
    qps = connection.lanes * network.qps_per_lane
    return min(qps, connection.turns) if connection.turns else qps


@inline
def channel_of(network: Network, connection: Connection, index: int) -> int:
    """Return the channel of a connection's QP. They are counted lane by lane."""
    lane = connection.first_lane + index // network.qps_per_lane * connection.lane_step
    return lane * network.qps_per_lane + index % network.qps_per_lane


@kernel
def sprayed_planes(network: Network, connection: Connection) -> int:
    """Make the one QP the connection's, and return the planes that it may spray over."""
    transport, source = network.transport, connection.source
    nic, qp = transport.nics[0], transport.qps[0]
    nic.number, nic.live_planes, qp.peer = source, transport.carrier[source], connection.destination
    # After two timeouts a QP doubts what its peer said of its ports, so that bars none for good.
    qp.peer_planes = qp.good_planes = qp.open_planes = (1 << transport.settings.planes) - 1
    if transport.multipath.follows_routes:
        qp.good_planes = ecmp.planes_to(transport.routes, source, qp.peer)
    return spraying.usable_planes(transport, qp)


@inline
def is_denied(network: Network, plane: int, path: int) -> bool:
    """Return whether the denylist bars a path of the QP that `sprayed_planes` has set up."""
    transport = network.transport
    if transport.multipath.follows_routes:
        return False
    return evs.is_denied(transport, transport.qps[0], plane, path)


@kernel
def is_answered(network: Network, connection: Connection, plane: int, path: int) -> bool:
    """Return whether a packet on an EV arrives, and an answer on the same EV returns."""
    transport, source, peer = network.transport, connection.source, connection.destination
    if is_denied(network, plane, path) or not live_hops(network, source, peer, plane, path, False):
        return False
    back = srv6.arrival_plane(transport.paths, source, peer, plane, path)
    if control.is_unplaned(transport):
        back = control.on_a_routed_port(transport, peer, source, transport.carrier[peer], back)
    return live_hops(network, peer, source, back, path, True) > 0


@kernel
def _has_working_ev(network: Network, connection: Connection, planes: int) -> bool:
    transport, qp = network.transport, network.transport.qps[0]
    for position in range(min(evs.per_plane(transport, qp), qp.paths) if planes else 0):
        for plane in range(transport.settings.planes):
            if planes >> plane & 1:
                path = evs.path_of(qp, position << evs.PLANE_BITS | plane)
                if is_answered(network, connection, plane, path):
                    return True
    return False


@entry
def _try_evs(network: Network, connections: Table[Connection]) -> None:
    transport, qp = network.transport, network.transport.qps[0]
    for row in range(len(connections)):
        connection = connections[row]
        planes, connection.cut_lane = sprayed_planes(network, connection), NONE
        paths = opening.paths_between(transport, connection.source, connection.destination)
        for index in range(qp_count(network, connection)):
            qp.channel = channel_of(network, connection, index)
            opening.choose_evs(transport, qp, paths)
            if not _has_working_ev(network, connection, planes):
                connection.cut_lane = qp.channel // network.qps_per_lane
                break


class Reachability:
    """Keeps a `Network` in step with the transitions in force."""

    def __init__(self, topology: Topology, settings: TransportSettings, seed: int) -> None:
        self._topology, self._routing = topology, Routing(topology, settings, seed)
        transport = Transport(
            settings=NicSettings(planes=topology.planes),
            paths=usids_of(topology).paths(settings.address_usids),
            routes=self._routing.routes,
            links=Links(seed=seed),
            nics=table(NicRow, 1),
            qps=table(QpRow, 1),
            carrier=table_of(I64, np.full(topology.gpus, (1 << topology.planes) - 1)),
            multipath=Multipath(**path_settings(settings, topology.planes)),
        )
        self.network = Network(
            transport=transport,
            qps_per_lane=settings.qps_per_peer,
            dead=table(I32, topology.ports),
            route=table(I32, srv6.MOST_HOPS if topology.is_fat_tree else FAR + 1),
        )
        self._denylist = Denylist(topology, transport)
        self._no_carrier = np.zeros((topology.gpus, topology.planes), np.int32)
        self._in_force: dict[tuple[int, ...], Transition] = {}

    def follow(self, in_force: Mapping[tuple[int, ...], Transition]) -> None:
        before, self._in_force = self._in_force, dict(in_force)
        for key, change in before.items():
            if key not in in_force:
                self._apply(change.ended(change.time_ps))
        for key, change in in_force.items():
            if key not in before:
                self._apply(change)
        self._routing.refresh()

    def _apply(self, change: Transition) -> None:
        self._routing.apply(change)
        if change.effect != "deny" and not change.is_dead:
            return
        topology, step = self._topology, 1 if change.begins else -1
        ports = conditions.senders(topology, change)
        if change.effect == "deny":
            self._denylist.apply(ports, change.begins)
            return
        self.network.dead[ports] += step
        if change.effect == "down":
            gpus, planes = np.divmod(ports[ports < topology.nic_ports], topology.planes)
            self._no_carrier[gpus, planes] += step
            has_carrier = self._no_carrier[gpus] == 0
            self.network.transport.carrier[gpus] = has_carrier @ (1 << np.arange(topology.planes))

    def try_evs(self, connections: Any) -> NDArray[Any]:
        """Sets the `cut_lane` of connections that spray, and returns them."""
        _try_evs(self.network, connections)
        return np.asarray(connections)
