"""ECMP, Structured EVs and static (D-mod-k) routes: the port by which a switch forwards a packet.

Switches and ports have their numbers in the whole fabric. `convergence` updates the tables.
"""

from twin.fabric.routing import next_hops, walks
from twin.fabric.routing.next_hops import NextHops
from twin.fabric.routing.walks import Walks
from twin.jit import I8, I32, NONE, State, Table, apart, inline, kernel, random, remainder

SRV6, ECMP, STRUCTURED, STATIC, ADAPTIVE = range(5)
IN_USE, DRAINED, DEAD = range(3)


class Routes(State):
    mode: int
    """The kind of routing. With SRV6, no other field is set."""
    seed: int
    planes: int
    entropy_shift: int
    """The low bits of a packet's `ev` that switches do not look at."""
    wired: NextHops
    """The next hops with every link working."""
    live: NextHops
    """The next hops without the links that the whole fabric knows to be dead."""
    preferred: NextHops
    """The next hops without drained links either. Those serve only where nothing else leads on."""
    is_whole: bool
    """Whether `wired`, `live` and `preferred` are the same."""
    shunned: Table[I8]
    """Ports that their own switch knows to be dead."""
    nic_port_states: Table[I8]
    """The state of each NIC port as the whole fabric knows it: IN_USE, DRAINED or DEAD."""
    ordinals: Table[I32]
    """Each NIC's place when they are counted switch by switch."""
    next_switch: Table[I32]
    """The switch that each port's link leads to, or NONE for a NIC."""
    climbs: Table[I8]
    """Whether each port's link leads to a higher tier."""
    strides: Table[I32]
    """The product of the numbers of uplinks in the tiers below each port's link."""
    walks: Walks
    """This is set only where packets are sprayed and links join the planes."""


@inline
def qp_entropy(seed: int, source: int, destination: int, channel: int) -> int:
    """Return the `ev` of all a single-path QP's packets: the 14 free bits of its UDP port."""
    key = random.draw(random.key_for(seed, random.EV_SET, source), destination)
    return random.draw(key, channel) & 0x3FFF


@inline
def count_of(hops: NextHops, switch: int, destination: int) -> int:
    """Return how many equal-cost ports a switch has towards a destination."""
    return next_hops.size(hops, next_hops.group_to(hops, switch, destination))


@inline
def table_for(routes: Routes, switch: int, destination: int) -> NextHops:
    if routes.is_whole or count_of(routes.preferred, switch, destination):
        return routes.preferred
    return routes.live


@inline
def flow_key(routes: Routes, switch: int, source: int, destination: int, entropy: int) -> int:
    """Return a flow's ECMP hash. Each switch has its own, so the tiers choose independently."""
    key = random.key_for(routes.seed, random.ECMP_HASH, switch)
    return random.draw(random.draw(key, source << 32 | destination), entropy)


@apart
def _rehashed(routes: Routes, switch: int, destination: int, key: int, dead_port: int) -> int:
    """Rehash a flow over its group's live ports. With none left, it stays on the dead one."""
    hops, left = table_for(routes, switch, destination), 0
    group = next_hops.group_to(hops, switch, destination)
    count = next_hops.size(hops, group)
    for index in range(count):
        left += routes.shunned[next_hops.port(hops, switch, group, index)] == 0
    wanted = random.below(key, 1, max(left, 1))
    for index in range(count):
        port = next_hops.port(hops, switch, group, index)
        if not routes.shunned[port]:
            if wanted == 0:
                return port
            wanted -= 1
    return dead_port


@inline
def _hashed(routes: Routes, switch: int, source: int, destination: int, entropy: int) -> int:
    hops = table_for(routes, switch, destination)
    group = next_hops.group_to(hops, switch, destination)
    count = next_hops.size(hops, group)
    if count <= 1:
        return next_hops.port(hops, switch, group, 0) if count else NONE
    key = flow_key(routes, switch, source, destination, entropy)
    port = next_hops.port(hops, switch, group, random.below(key, 0, count))
    return _rehashed(routes, switch, destination, key, port) if routes.shunned[port] else port


@apart
def _is_in_use(routes: Routes, switch: int, destination: int, port: int) -> bool:
    hops = table_for(routes, switch, destination)
    group = next_hops.group_to(hops, switch, destination)
    for index in range(next_hops.size(hops, group)):
        if next_hops.port(hops, switch, group, index) == port:
            return True
    return False


@inline
def _numbered(routes: Routes, switch: int, destination: int, number: int, upward: bool) -> int:
    """Return the port that this tier's digit of `number` names, or NONE if it is not in use."""
    group = next_hops.group_to(routes.wired, switch, destination)
    count = next_hops.size(routes.wired, group)
    if count == 0:
        return NONE
    first = next_hops.port(routes.wired, switch, group, 0)
    if upward and not routes.climbs[first]:
        return NONE
    digit = remainder(number // routes.strides[first], count) if count > 1 else 0
    port = next_hops.port(routes.wired, switch, group, digit)
    is_in_use = routes.is_whole or _is_in_use(routes, switch, destination, port)
    return port if is_in_use and not routes.shunned[port] else NONE


@apart
def static_port(routes: Routes, switch: int, destination: int) -> int:
    """Choose a port by D-mod-k, which deals destinations out over the uplinks, or else by hash."""
    port = _numbered(routes, switch, destination, routes.ordinals[destination], False)
    if port != NONE:
        return port
    return _hashed(routes, switch, 0, destination, 0)


@apart
def _far_port_address(
    routes: Routes, switch: int, source: int, destination: int, plane: int
) -> int:
    """Return the address of the destination's port that the source's port `plane` sends to.

    Each of the source's ports sends to a port of its own, so that no one link carries all of a QP's
    paths. Once routing has dropped that port, the NIC's nearest takes its packets.
    """
    far_plane = walks.arrival_plane(routes.walks, source, destination, plane, 0)
    address = next_hops.port_address(routes.wired, destination, far_plane)
    return address if count_of(routes.preferred, switch, address) else destination


@kernel
def egress_port(
    routes: Routes, switch: int, source: int, destination: int, plane: int, entropy: int
) -> int:
    """Return a packet's egress port, or NONE. For adaptive routing it is an idle switch's choice.

    `plane` is the port that the packet left its NIC by, and matters only if it is sprayed.
    """
    if routes.mode == STATIC:
        return static_port(routes, switch, destination)
    if routes.walks.may_cross:
        destination = _far_port_address(routes, switch, source, destination, plane)
    if routes.mode == STRUCTURED:
        port = _numbered(routes, switch, destination, entropy, True)
        if port != NONE:
            return port
    return _hashed(routes, switch, source, destination, entropy)


@inline
def _planes_in(routes: Routes, hops: NextHops, source: int, destination: int, worst: int) -> int:
    planes = 0
    for plane in range(routes.planes):
        port = source * routes.planes + plane
        if routes.nic_port_states[port] <= worst and count_of(
            hops, routes.next_switch[port], destination
        ):
            planes |= 1 << plane
    return planes


@apart
def planes_to(routes: Routes, source: int, destination: int) -> int:
    """Return a bit for each of a NIC's ports by which routing would send to the destination."""
    preferred = _planes_in(routes, routes.preferred, source, destination, IN_USE)
    return preferred or _planes_in(routes, routes.live, source, destination, DRAINED)


@inline
def keeps_static_route(routes: Routes, is_control: bool) -> bool:
    """Acknowledgements must keep their order, so they are never routed adaptively."""
    return is_control and routes.mode == ADAPTIVE


@kernel
def routed_ports(
    routes: Routes,
    source: int,
    destination: int,
    plane: int,
    entropy: int,
    is_control: bool,
    out: Table[I32],
) -> int:
    """Fill `out` with a packet's egress ports, the NIC's first. Returns how many.

    That is 0 if there is no route, or none that fits. Some may be dead, unknown to routing.
    """
    port = source * routes.planes + plane
    for hop in range(len(out)):
        out[hop], switch = port, routes.next_switch[port]
        if switch == NONE:
            return hop + 1
        if keeps_static_route(routes, is_control):
            port = static_port(routes, switch, destination)
        else:
            port = egress_port(routes, switch, source, destination, plane, entropy)
        if port == NONE:
            break
    return 0
