"""Follows connections through the fabric as their packets would go, and adds up what they cross."""

from twin.engine.flow.capacity import qp_planes, reachability
from twin.engine.flow.capacity.connections import Connection
from twin.engine.flow.capacity.qp_planes import QpPlanes
from twin.engine.flow.capacity.reachability import Network, channel_of, live_hops, qp_count
from twin.fabric.routing import ecmp, srv6
from twin.jit import F64, I8, I32, NONE, Record, State, Table, entry, inline, kernel, random

RESOURCES_PER_PORT = 2
_MOST_TRIES = 256
"""The loads of a connection that sprays are looked for on at most this many paths in one plane."""


class Load(Record):
    connections: F64
    owner: I32
    resource: I32


class Tracer(State):
    network: Network
    sprays: bool
    """Whether NICs spray. If not, switches still may, within a QP's plane."""
    follows_answers: bool
    """Whether to note where the answers of QPs with one path go, in place of their data."""
    has_silent_trunks: bool
    """Whether any dead link between switches is still in the routing tables."""
    is_harmed: Table[I8]
    """Whether each NIC has a link that is dead or avoided."""
    samples: int
    """Live paths to follow in each plane, for a connection that is sprayed."""
    peers: Table[I32]
    """The port at the other end of each port's link."""
    resources: Table[I32]
    """Each port's resources, padded with NONE."""
    qps_by_plane: Table[I32]
    found: Table[Load]
    found_count: int
    """The rows of `found` that the connection being traced has filled."""
    rows: Table[I32]
    """Each resource's latest row in `loads`."""
    loads: Table[Load]
    load_count: int


@kernel
def _note(tracer: Tracer, hops: int) -> None:
    """Note the resources of the path that was last followed."""
    route = tracer.network.route
    for hop in range(hops):
        for column in range(RESOURCES_PER_PORT):
            found = tracer.found[tracer.found_count]
            found.resource = tracer.resources[RESOURCES_PER_PORT * route[hop] + column]
            found.connections = 1.0
            tracer.found_count += found.resource != NONE


@kernel
def _spray_in(tracer: Tracer, connection: Connection, plane: int, weight: int) -> bool:
    network, source, destination = tracer.network, connection.source, connection.destination
    first, live, count = tracer.found_count, 0, _MOST_TRIES
    if network.transport.routes.mode == ecmp.SRV6:
        count = srv6.path_count(network.transport.paths, source, destination, plane)
    start, leap = random.below(source, destination, max(count, 1)), 1
    for turn in range(min(count, _MOST_TRIES)):
        # A few in a row keep the mix of short paths and detours. Later ones leap over what is dead.
        if turn == tracer.samples and count > _MOST_TRIES:
            leap = random.coprime(source, destination, count)
        path = (start + turn * leap) % count
        if not (tracer.sprays and reachability.is_denied(network, plane, path)):
            hops = live_hops(network, source, destination, plane, path, False)
            _note(tracer, hops)
            live += hops > 0
        if live == tracer.samples:
            break
    for row in range(first, tracer.found_count):
        tracer.found[row].connections *= weight / live
    return live > 0


@kernel
def _trace_sprayed(tracer: Tracer, connection: Connection) -> int:
    planes, connection.planes = reachability.sprayed_planes(tracer.network, connection), 0
    for plane in range(tracer.network.transport.settings.planes):
        if planes >> plane & 1:
            connection.planes += _spray_in(tracer, connection, plane, 1)
    return connection.planes


@kernel
def _answer_hops(tracer: Tracer, connection: Connection, channel: int, hops: int) -> int:
    """Follow the answer to the data that was last followed, from the port that it reached."""
    network, source, peer = tracer.network, connection.source, connection.destination
    plane = tracer.peers[network.route[hops - 1]] % network.transport.settings.planes
    entropy = ecmp.qp_entropy(network.transport.routes.seed, peer, source, channel)
    return live_hops(network, peer, source, plane, entropy, True)


@kernel
def _trace_qps(tracer: Tracer, memory: QpPlanes, connection: Connection, row: int) -> int:
    """Under adaptive routing, too, a QP is cut if the path of its own hash is dead: that is the
    choice of an idle switch, and so the path of the first packet of every retry."""
    network, source, peer = tracer.network, connection.source, connection.destination
    routes, planes = network.transport.routes, network.transport.settings.planes
    is_adaptive, qps = routes.mode == ecmp.ADAPTIVE, qp_count(network, connection)
    usable, connection.cut_lane = qp_planes.usable_planes(memory, network, connection, row), NONE
    # Routing withdraws links both ways. So otherwise every route works, and has a way back.
    is_at_risk = tracer.has_silent_trunks or (tracer.is_harmed[source] | tracer.is_harmed[peer]) > 0
    for plane in range(planes):
        tracer.qps_by_plane[plane] = 0
    for index in range(qps):
        plane = 0
        if planes > 1:
            plane = qp_planes.plane_of(memory, network, connection, row, usable, index)
        tracer.qps_by_plane[plane] += 1
        if is_adaptive and not is_at_risk:
            continue
        channel = channel_of(network, connection, index)
        entropy = ecmp.qp_entropy(routes.seed, source, peer, channel)
        hops = live_hops(network, source, peer, plane, entropy, False)
        if tracer.follows_answers:
            _note(tracer, _answer_hops(tracer, connection, channel, hops) if hops else 0)
            continue
        _note(tracer, 0 if is_adaptive else hops)
        if hops == 0 or (is_at_risk and _answer_hops(tracer, connection, channel, hops) == 0):
            connection.cut_lane = channel // network.qps_per_lane
    for plane in range(planes if is_adaptive else 0):
        count = tracer.qps_by_plane[plane]
        if count and not _spray_in(tracer, connection, plane, count):
            connection.cut_lane = max(connection.cut_lane, connection.first_lane)
    return qps


@inline
def _load_of(tracer: Tracer, owner: int, resource: int) -> Load:
    row = tracer.rows[resource]
    if row < tracer.load_count:
        load = tracer.loads[row]
        if load.owner == owner and load.resource == resource:
            return load
    load, tracer.rows[resource] = tracer.loads[tracer.load_count], tracer.load_count
    load.connections, load.owner, load.resource = 0.0, owner, resource
    tracer.load_count += 1
    return load


@entry
def trace_from(tracer: Tracer, memory: QpPlanes, connections: Table[Connection], first: int) -> int:
    """Traces connections in order of owner. Returns where `loads` ran out of room, or NONE."""
    for index in range(first, len(connections)):
        if tracer.load_count + len(tracer.found) > len(tracer.loads):
            return index
        connection, tracer.found_count = connections[index], 0
        if tracer.sprays:
            ways = _trace_sprayed(tracer, connection)
        else:
            ways = _trace_qps(tracer, memory, connection, index)
        for row in range(tracer.found_count):
            found = tracer.found[row]
            load = _load_of(tracer, connection.owner, found.resource)
            load.connections += connection.weight * found.connections / ways
    return NONE
