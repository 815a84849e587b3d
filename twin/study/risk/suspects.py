"""Finds the parts that lie on every path of a QP. No other part can cut it off by failing alone.

Paths are followed by the engines' kernels. A part is *certain* to cut a QP off if it takes all the
ports that the QP could use at one end, or if the QP's paths are fixed. For the other suspects,
routing may find a way round.
"""

from twin.engine.flow.capacity import qp_planes, reachability
from twin.engine.flow.capacity.connections import Connection
from twin.engine.flow.capacity.qp_planes import QpPlanes
from twin.engine.flow.capacity.reachability import Network, channel_of, live_hops, qp_count
from twin.fabric.routing import ecmp
from twin.jit import I8, I32, NONE, Record, State, Table, entry, inline, kernel
from twin.transport.ev import evs
from twin.transport.multipath import opening

PARTS_PER_HOP = 4
_ROUTES_TRIED = 16
"""Of a QP with one path, in each plane. A part that is on them all by chance is cleared later."""


class Suspect(Record):
    part: I32
    connection: I32
    is_certain: I8


class Search(State):
    network: Network
    choices: QpPlanes
    sprays: bool
    has_planes: bool
    reroutes: bool
    """Whether routing converges before a QP gives up."""
    has_fixed_paths: bool
    """Whether no switch, and no NIC, moves a path in that time."""
    nic_ports: int
    peers: Table[I32]
    switch_of: Table[I32]
    optic_of: Table[I32]
    """This and `switch_of` give parts' numbers by port, or NONE."""
    is_certain: Table[I8]
    """Whether each part is certain to cut off some QP."""
    is_listed: Table[I8]
    """Whether a part that is certain is to be listed in `found` with each of its connections."""
    met: Table[I32]
    met_count: int
    """The parts of the latest path."""
    common: Table[I32]
    common_count: int
    """The parts of all the paths so far, or NONE before the first."""
    ends: Table[I32]
    end_count: int
    """The parts at the QP's ends that are certain."""
    found: Table[Suspect]
    found_count: int
    most_per_connection: int


@kernel
def _meet(search: Search, port: int) -> None:
    """Note a port's link, with its optics and the switch that it leads to."""
    peer = search.peers[port]
    for part in (
        min(port, peer),
        search.switch_of[peer] + 0,
        search.optic_of[port] + 0,
        search.optic_of[peer] + 0,
    ):
        search.met[search.met_count] = part
        search.met_count += part != NONE


@kernel
def _meet_route(search: Search) -> None:
    """Note the path that was last followed to its end."""
    for hop in range(len(search.network.route)):
        port = search.network.route[hop]
        _meet(search, port)
        if search.peers[port] < search.nic_ports:
            return


@inline
def _has(parts: Table[I32], count: int, part: int) -> bool:
    for index in range(count):  # noqa: SIM110
        if parts[index] == part:
            return True
    return False


@kernel
def _intersect(search: Search) -> bool:
    """Keep the common parts that the latest path has, and return whether none is left."""
    kept = 0
    if search.common_count == NONE:
        for index in range(search.met_count):
            part = search.met[index]
            if search.is_certain[part] and not search.is_listed[part]:
                continue
            if not (_has(search.ends, search.end_count, part) or _has(search.common, kept, part)):
                search.common[kept] = part
                kept += 1
    for index in range(search.common_count):
        search.common[kept] = search.common[index]
        kept += _has(search.met, search.met_count, search.common[index])
    search.common_count, search.met_count = kept, 0
    return kept == 0


@kernel
def _report(search: Search, row: int, is_certain: bool) -> None:
    for index in range(search.common_count):
        part = search.common[index]
        search.is_certain[part] |= is_certain
        if search.is_listed[part] or not is_certain:
            suspect = search.found[search.found_count]
            suspect.part, suspect.connection, suspect.is_certain = part, row, is_certain
            search.found_count += 1
    search.common_count = NONE


@kernel
def _open_planes(search: Search, nic: int, peer: int) -> int:
    """Return at least the ports by which a NIC could come to talk to a peer."""
    network, mask = search.network, 0
    transport, routes = network.transport, network.transport.routes
    heeds_denials = search.sprays and search.has_planes and not transport.multipath.follows_routes
    for plane in range(transport.settings.planes):
        port = nic * transport.settings.planes + plane
        is_open = not (network.dead[port] and network.dead[search.peers[port]])
        is_open = is_open and not (heeds_denials and transport.paths.denied[port])
        if is_open and routes.mode != ecmp.SRV6:
            is_open = ecmp.count_of(routes.live, routes.next_switch[port], peer) > 0
        mask |= is_open << plane
    return mask


@kernel
def _report_ends(search: Search, connection: Connection, row: int, planes: int) -> None:
    """Report the parts that take all the ports at either end, given the planes of the QP."""
    count, search.end_count = search.network.transport.settings.planes, 0
    near = planes & _open_planes(search, connection.source, connection.destination)
    far = _open_planes(search, connection.destination, connection.source)
    if search.has_planes:
        near = far = near & far
    for nic, mask in ((connection.source, near), (connection.destination, far)):
        for plane in range(count):
            if mask >> plane & 1:
                _meet(search, nic * count + plane)
                if _intersect(search):
                    break
        for index in range(search.common_count):
            search.ends[search.end_count] = search.common[index]
            search.end_count += 1
        _report(search, row, True)


@kernel
def _follow_evs(search: Search, connection: Connection, planes: int) -> None:
    network = search.network
    transport, qp = network.transport, network.transport.qps[0]
    for position in range(min(evs.per_plane(transport, qp), qp.paths)):
        for plane in range(transport.settings.planes):
            path = evs.path_of(qp, position << evs.PLANE_BITS | plane)
            if planes >> plane & 1 and reachability.is_answered(network, connection, plane, path):
                _meet_route(search)
                live_hops(network, connection.source, connection.destination, plane, path, False)
                _meet_route(search)
                if _intersect(search):
                    return


@kernel
def _search_sprayed(search: Search, connection: Connection, row: int) -> None:
    network = search.network
    transport, qp = network.transport, network.transport.qps[0]
    planes = reachability.sprayed_planes(network, connection)
    paths = opening.paths_between(transport, connection.source, connection.destination)
    _report_ends(search, connection, row, NONE)
    for index in range(qp_count(network, connection)):
        qp.channel = channel_of(network, connection, index)
        opening.choose_evs(transport, qp, paths)
        _follow_evs(search, connection, planes)
        _report(search, row, search.has_fixed_paths)


@kernel
def _follow_routes(search: Search, connection: Connection, planes: int) -> None:
    """Follow some of the routes that a QP could be given. Each has a way back."""
    network, source, peer = search.network, connection.source, connection.destination
    for entropy in range(_ROUTES_TRIED):
        for plane in range(network.transport.settings.planes):
            if planes >> plane & 1 and live_hops(network, source, peer, plane, entropy, False):
                _meet_route(search)
                if _intersect(search):
                    return


@kernel
def _follow_own_route(search: Search, connection: Connection, plane: int, channel: int) -> None:
    network, source, peer = search.network, connection.source, connection.destination
    seed = network.transport.routes.seed
    entropy = ecmp.qp_entropy(seed, source, peer, channel)
    hops = live_hops(network, source, peer, plane, entropy, False)
    if hops:
        _meet_route(search)
        back = search.peers[network.route[hops - 1]] % network.transport.settings.planes
        if live_hops(
            network, peer, source, back, ecmp.qp_entropy(seed, peer, source, channel), True
        ):
            _meet_route(search)
        _intersect(search)


@kernel
def _search_one_path(search: Search, connection: Connection, row: int) -> None:
    network, choices, done = search.network, search.choices, 0
    usable = qp_planes.usable_planes(choices, network, connection, row)
    for index in range(qp_count(network, connection)):
        plane = qp_planes.plane_of(choices, network, connection, row, usable, index)
        planes = usable if choices.is_bonded else 1 << plane
        if search.reroutes and done & planes:
            continue
        done |= planes
        _report_ends(search, connection, row, NONE if choices.is_bonded else planes)
        if search.reroutes:
            _follow_routes(search, connection, planes)
        else:
            _follow_own_route(search, connection, plane, channel_of(network, connection, index))
        _report(search, row, search.has_fixed_paths)


@entry
def search_from(search: Search, connections: Table[Connection], first: int) -> int:
    """Returns the connection at which `found` ran out of room, or NONE."""
    search.common_count = NONE
    for row in range(first, len(connections)):
        if search.found_count + search.most_per_connection > len(search.found):
            return row
        if search.sprays:
            _search_sprayed(search, connections[row], row)
        else:
            _search_one_path(search, connections[row], row)
    return NONE
