"""Follows connections through the fabric as their packets would go, and adds up what they cross."""

from twin.fabric.routing import ecmp, srv6
from twin.fabric.routing.ecmp import Routes
from twin.fabric.routing.srv6 import Paths
from twin.jit import F64, I8, I32, NONE, Record, State, Table, entry, inline, kernel, random

RESOURCES_PER_PORT = 2
_MOST_TRIES = 256
"""A connection that sprays tries at most this many paths in one plane."""


class TracedConnection(Record):
    weight: F64
    """The number of connections that this one stands for."""
    owner: I32
    source: I32
    destination: I32
    lane: I32
    is_cut: I8


class Load(Record):
    connections: F64
    owner: I32
    resource: I32


class Tracer(State):
    paths: Paths
    routes: Routes
    sprays: bool
    is_bonded: bool
    samples: int
    """Live paths to follow in each plane, for a connection that sprays."""
    stripes: int
    planes: int
    dead: Table[I8]
    denied: Table[I8]
    """NIC ports that a QP with one path is not put on."""
    resources: Table[I32]
    """Each port's resources, padded with NONE."""
    route: Table[I32]
    found: Table[Load]
    found_count: int
    """The rows of `found` that the connection being traced has filled."""
    rows: Table[I32]
    """Each resource's latest row in `loads`."""
    loads: Table[Load]
    load_count: int


@kernel
def _live_hops(tracer: Tracer, source: int, destination: int, plane: int, path: int) -> int:
    """Fill in `route` and return its length, or 0 if it is dead. With routing, `path` is the
    entropy."""
    route = tracer.route
    if tracer.routes.mode == ecmp.SRV6:
        hops = srv6.path_ports(tracer.paths, source, destination, plane, path, route)
    else:
        hops = ecmp.routed_ports(tracer.routes, source, destination, plane, path, route)
    for hop in range(hops):
        if tracer.dead[route[hop]]:
            return 0
    return hops


@kernel
def _follow(tracer: Tracer, connection: TracedConnection, plane: int, path: int) -> bool:
    """Note a path's resources, unless it is dead."""
    hops = _live_hops(tracer, connection.source, connection.destination, plane, path)
    route = tracer.route
    for hop in range(hops):
        for column in range(RESOURCES_PER_PORT):
            found = tracer.found[tracer.found_count]
            found.resource = tracer.resources[RESOURCES_PER_PORT * route[hop] + column]
            found.connections = 1.0
            tracer.found_count += found.resource != NONE
    return hops > 0


@kernel
def _spray_in(tracer: Tracer, connection: TracedConnection, plane: int) -> bool:
    source, destination, count = connection.source, connection.destination, _MOST_TRIES
    if tracer.routes.mode == ecmp.SRV6:
        count = srv6.path_count(tracer.paths, source, destination, plane)
    first, live = tracer.found_count, 0
    start = random.below(source, destination, max(count, 1))
    for turn in range(min(count, _MOST_TRIES)):
        # A few in a row keep the mix of short paths and detours. Later ones leap over what is dead.
        path = start + turn * (1 if turn < tracer.samples else max(1, count // _MOST_TRIES))
        live += _follow(tracer, connection, plane, path % count)
        if live == tracer.samples:
            break
    for row in range(first, tracer.found_count):
        tracer.found[row].connections /= live
    return live > 0


@inline
def _plane_of(tracer: Tracer, connection: TracedConnection, channel: int) -> int:
    """Peers and channels take the ports in turn. In a bond they skip those without a route."""
    planes, routed = tracer.planes, -1
    if tracer.is_bonded:
        routed = ecmp.planes_to(tracer.routes, connection.source, connection.destination)
    for turn in range(planes):
        plane = (connection.source + connection.destination + channel + turn) % planes
        ends = connection.source * planes + plane, connection.destination * planes + plane
        if routed >> plane & 1 and not (tracer.denied[ends[0]] or tracer.denied[ends[1]]):
            return plane
    return 0


@kernel
def _trace(tracer: Tracer, connection: TracedConnection) -> int:
    """Traces a connection, and returns how many planes, or QPs, share it."""
    tracer.found_count, live = 0, 0
    if tracer.sprays:
        for plane in range(tracer.planes):
            live += _spray_in(tracer, connection, plane)
        connection.is_cut = live == 0
        return live
    for channel in range(connection.lane * tracer.stripes, (connection.lane + 1) * tracer.stripes):
        ends = connection.source, connection.destination
        entropy = ecmp.qp_entropy(tracer.routes.seed, ends[0], ends[1], channel)
        plane = _plane_of(tracer, connection, channel)
        if _follow(tracer, connection, plane, entropy):  # Its answers have a path of their own.
            entropy = ecmp.qp_entropy(tracer.routes.seed, ends[1], ends[0], channel)
            live += _live_hops(tracer, ends[1], ends[0], plane, entropy) > 0
    connection.is_cut = live < tracer.stripes
    return tracer.stripes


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
def trace_from(tracer: Tracer, connections: Table[TracedConnection], first: int) -> int:
    """Traces connections in order of owner. Returns where `loads` ran out of room, or NONE."""
    for index in range(first, len(connections)):
        if tracer.load_count + len(tracer.found) > len(tracer.loads):
            return index
        connection = connections[index]
        ways = _trace(tracer, connection)
        for row in range(tracer.found_count):
            found = tracer.found[row]
            load = _load_of(tracer, connection.owner, found.resource)
            load.connections += connection.weight * found.connections / ways
    return NONE
